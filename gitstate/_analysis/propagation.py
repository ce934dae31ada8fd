"""How differences spread: which of them have reached each path of the state, and the workflow function."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from gitstate._analysis.steps import Lane
from gitstate._values.paths import Path

Origins: TypeAlias = tuple[int, ...]
"""Indices of differences, earliest first."""

# Without a bound, a loop in which every turn varies anew would make the report quadratic.
MOST_ORIGINS = 8


def earliest(*groups: Iterable[int]) -> Origins:
    return tuple(sorted(set(itertools.chain(*groups)))[:MOST_ORIGINS])


@dataclass
class _Place:
    here: Origins = ()
    below: Counter[int] = field(default_factory=Counter)
    members: dict[str, _Place] = field(default_factory=dict)

    def marked(self, path: Path = ()) -> Iterator[tuple[Path, Origins]]:
        if self.here:
            yield path, self.here
        for key, member in self.members.items():
            yield from member.marked((*path, key))


class Propagation:
    """A parallel branch sees what came before the fan-out and its own steps, never its siblings'."""

    def __init__(self) -> None:
        self._states: dict[Lane, _Place] = {}
        self._flows: dict[Lane, Origins] = {}
        self._unmerged: dict[Lane, set[Lane]] = {}

    def at(self, lane: Lane, paths: Iterable[Path]) -> Origins:
        """The differences that a read of these paths can have met."""
        found: list[Iterable[int]] = []
        for path, outer in itertools.product(paths, _enclosing(lane)):
            place = self._states.get(outer)
            for key in path:
                found.append(place.here if place else ())
                place = place and place.members.get(key)
            if place:
                found += [place.here, itertools.islice(place.below, MOST_ORIGINS)]
        return earliest(*found)

    def in_flow(self, lane: Lane) -> Origins:
        """The differences that the workflow function has seen. It may keep them in variables for ever."""
        return earliest(*(self._flows.get(outer, ()) for outer in _enclosing(lane)))

    def reach_flow(self, lane: Lane, origins: Origins) -> None:
        self._open(lane)
        self._flows[lane] = earliest(self._flows.get(lane, ()), origins)

    def reach(self, lane: Lane, path: Path, origins: Origins) -> None:
        *above, place = self._chain(lane, path)
        new = [origin for origin in earliest(place.here, origins) if origin not in place.here]
        place.here += tuple(new)
        for parent in above:
            parent.below.update(new)

    def overwrite(self, lane: Lane, path: Path) -> None:
        """Forget what had reached a path whose value is replaced."""
        *above, place = self._chain(lane, path)
        for origin, times in (place.below + Counter(place.here)).items():
            for parent in above:
                parent.below[origin] -= times
                if not parent.below[origin]:
                    del parent.below[origin]
        place.here, place.below, place.members = (), Counter(), {}

    def merge(self, lane: Lane) -> None:
        """The branches within `lane` end here."""
        for inner in sorted(self._unmerged.pop(lane, ())):
            self.merge(inner)
            for path, origins in self._states.pop(inner, _Place()).marked():
                self.reach(lane, path, origins)
            self.reach_flow(lane, self._flows.pop(inner, ()))

    def _open(self, lane: Lane) -> None:
        for outer, inner in itertools.pairwise(_enclosing(lane)):
            self._unmerged.setdefault(outer, set()).add(inner)

    def _chain(self, lane: Lane, path: Path) -> list[_Place]:
        self._open(lane)
        chain = [self._states.setdefault(lane, _Place())]
        for key in path:
            chain.append(chain[-1].members.setdefault(key, _Place()))
        return chain


def _enclosing(lane: Lane) -> list[Lane]:
    return [lane[:depth] for depth in range(len(lane) + 1)]
