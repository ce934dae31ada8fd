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
"""Differences, each as `origin` gives it: those of substance first, and then the earliest."""

# Without a bound, a loop in which every turn varies anew would make the report quadratic.
MOST_ORIGINS = 8
_WORDING = 1 << 40
_MOST_SEARCHED = 64


def origin(index: int, *, is_wording: bool) -> int:
    """Wording sorts last, so that it never crowds a difference of substance out of the bound."""
    return index + _WORDING * is_wording


def indices(origins: Origins) -> list[int]:
    return sorted({each % _WORDING for each in origins})


def only_wording(origins: Origins) -> bool:
    return bool(origins) and origins[0] >= _WORDING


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
        if not self._states:
            return ()
        found: list[Iterable[int]] = []
        for path, outer in itertools.product(paths, _enclosing(lane)):
            place = self._states.get(outer)
            for key in path:
                found.append(place.here if place else ())
                place = place and place.members.get(key)
            if place:
                found += [place.here, itertools.islice(place.below, _MOST_SEARCHED)]
        return earliest(*found)

    def in_flow(self, lane: Lane) -> Origins:
        """The differences that the workflow function has seen. It may keep them in variables for ever."""
        return earliest(*(self._flows.get(outer, ()) for outer in _enclosing(lane)))

    def reach_flow(self, lane: Lane, origins: Origins) -> None:
        if origins:
            self._open(lane)
            self._flows[lane] = earliest(self._flows.get(lane, ()), origins)

    def reach(self, lane: Lane, path: Path, origins: Origins) -> None:
        *above, place = self._chain(lane, path)
        new = [each for each in earliest(place.here, origins) if each not in place.here]
        place.here += tuple(new)
        for parent in above if new else ():
            parent.below.update(new)

    def overwrite(self, lane: Lane, path: Path) -> None:
        """Forget what had reached a path whose value is replaced."""
        if lane not in self._states:
            return
        *above, place = self._chain(lane, path)
        for each, times in [*place.below.items(), *((each, 1) for each in place.here)]:
            for parent in above:
                parent.below[each] -= times
                if not parent.below[each]:
                    del parent.below[each]
        place.here, place.members = (), {}
        place.below.clear()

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
        chain = [self._states.get(lane) or self._states.setdefault(lane, _Place())]
        for key in path:
            members = chain[-1].members
            chain.append(members.get(key) or members.setdefault(key, _Place()))
        return chain


def _enclosing(lane: Lane) -> list[Lane]:
    return [lane[:depth] for depth in range(len(lane) + 1)]
