"""The steps whose changes a merge combined into one value."""

from __future__ import annotations

from typing import Any, NamedTuple

from gitstate._analysis.appends import appended
from gitstate._analysis.results import Contribution
from gitstate._analysis.steps import Source, Step
from gitstate._analysis.timeline import brought_by, step_at
from gitstate._format.nodes import Node
from gitstate._format.tree import Tree
from gitstate._values.paths import MISSING, Path
from gitstate._values.plain import to_plain


class Contributions(NamedTuple):
    """A list that shares its earlier part with the lists of earlier merges."""

    last: Contribution
    earlier: Contributions | None
    size: int

    def newest(self, most: int) -> list[Contribution]:
        """Oldest first."""
        found: list[Contribution] = []
        link: Contributions | None = self
        while link and len(found) < most:
            found.append(link.last)
            link = link.earlier
        return found[::-1]


class Contributors:
    """Asked of a run's merges oldest first, it passes over each step once for a path."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._known: dict[tuple[bytes, Path], Contributions | None] = {}
        self._brought: dict[bytes, list[Step]] = {}

    def of(self, merge: Step, path: Path) -> Contributions | None:
        line, id = list[bytes](), merge.commit.id
        while id and (id, path) not in self._known:
            if id not in self._brought:
                step = step_at(self._source, id)
                self._brought[id] = [*brought_by(step), step]
            line.append(id)
            id = next(iter(self._brought[id][-1].commit.parents), b"")
        found = self._known.get((id, path))
        for id in reversed(line):
            for step in self._brought[id]:
                found = _with_step(found, step, path)
            if len(self._brought[id]) > 1:
                self._known[id, path] = found
        return found


def _with_step(found: Contributions | None, step: Step, path: Path) -> Contributions | None:
    if len(step.commit.parents) > 1:
        return found
    tree = step.tree
    old, new = tree.at(step.before, path), tree.at(step.after, path)
    if tree.same(old, new):
        return found
    added = _added(tree, old, new)
    if added is None and not step.lane and not tree.is_object(new):
        found = None  # the value was replaced, so nothing earlier is part of it
    if added in (0, []) or tree.opened(new) in ([], {}):
        return found
    return Contributions(Contribution(step=step.ref, added=added), found, found.size + 1 if found else 1)


def _added(tree: Tree, old: Node, new: Node) -> Any:
    if (items := appended(tree, old, new)) is not None:
        return to_plain([tree.load(item) for item in items])
    terms = 0 if old is MISSING else tree.opened(old), tree.opened(new)
    try:
        return terms[1] - terms[0] if all(type(term) in (int, float) for term in terms) else None
    except OverflowError:
        return None
