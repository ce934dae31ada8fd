"""Blame for a report. An answer for every path of every step would not fit, so each step says where its values stood.

A step's table is a tree of `[own, rest, members]`. `own` is the link for that path, and `rest` for every path below it
that no member covers. A member is `[key, count, table]`; a count above 1 covers that many items in a row. A link is
`[parent, path]`, or an object if this step made the value. static/embedded.js follows the links.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

from gitstate._analysis.appends import appended_lines
from gitstate._analysis.contributions import Contributors
from gitstate._analysis.origins import Origin, Origins
from gitstate._analysis.steps import Step
from gitstate._format.diff import common_prefix
from gitstate._format.nodes import Node, Stored
from gitstate._values.paths import MISSING, Path, is_within
from gitstate_daemon.viewer.changes import changed_members
from gitstate_daemon.viewer.explanations import contributions
from gitstate_daemon.viewer.outlines import Document

Link: TypeAlias = Origin | Document
Table: TypeAlias = tuple[Link, Link, list[Any]]

_MADE_HERE: Table = ({}, {}, [])


def origin_table(step: Step, contributors: Contributors) -> Table:
    if not step.commit.parents:
        return _MADE_HERE
    if step.commit.kind == "adopt":
        return _whole(Origin(len(step.commit.parents) - 1, ()))
    return _Tracer(step, contributors).table((), step.before, step.after)


def _whole(origin: Origin) -> Table:
    return origin, origin, []


class _Tracer:
    """Asks `Origins` about each path that can have another answer than "the same path in the first parent"."""

    def __init__(self, step: Step, contributors: Contributors) -> None:
        self._step, self._tree, self._contributors = step, step.tree, contributors
        self._origins, self._is_merge = Origins(step), len(step.commit.parents) > 1
        self._settled = [*self._origins.rules, *self._origins.resolved]
        self._named: dict[Path, dict[str, None]] = {}
        """The keys that lead to what the step's record names: it counts as written even if it is unchanged."""
        for path in self._settled if self._is_merge else step.writes:
            for depth, key in enumerate(path):
                self._named.setdefault(path[:depth], {})[key] = None

    def table(self, path: Path, old: Node, new: Node, *, in_list: bool = False) -> Table:
        """`old` is what the first parent has at this same path."""
        tree = self._tree
        # An ordinary step is asked only about what it wrote or changed, which is its own unless a list has moved it.
        is_own = not (self._is_merge or in_list) and (bool(path) or () in self._named)
        origin = None if is_own else self._origins.of(path)
        if origin and (not self._is_merge or (in_list and path not in self._named)):
            return _whole(origin)
        own = origin or self._made(path)
        if not self._is_merge and not in_list and old is MISSING:
            return _MADE_HERE
        if not self._is_merge and not in_list and path not in self._named and (added := appended_lines(tree, old, new)):
            return own, Origin(0, path), [[str(tree.length(new) - len(added)), len(added), _MADE_HERE]]
        rest, members = Origin(0, path), list[Any]()
        old, new = tree.opened(old), tree.opened(new)
        if type(new) not in (Stored, dict, list):
            return own, {}, []
        is_list, looks_at_all = tree.is_list(new), in_list or any(is_within(path, each) for each in self._settled)
        if is_list:
            start = common_prefix(tree, old, new) if tree.is_list(old) and not in_list else 0
            first = self._origins.of((*path, "0")) if start and self._is_merge else rest
            start, rest = (start, Origin(first.parent, path)) if first else (0, rest)
            keys: Iterable[str] = map(str, range(start, tree.length(new)))
        elif tree.is_object(new):
            is_comparable = tree.is_object(old) and not looks_at_all
            keys = changed_members(tree, old, new) if is_comparable else tree.keys(new)
        else:
            return own, {}, []
        for key in dict.fromkeys([*keys, *self._named.get(path, ())]):
            if (child := tree.child(new, key)) is not MISSING:
                was = MISSING if in_list or is_list else tree.child(old, key)
                _add(members, key, self.table((*path, key), was, child, in_list=in_list or is_list), is_list)
        return own, rest, members

    def _made(self, path: Path) -> Document:
        if not self._is_merge:
            return {}
        found = self._contributors.of(self._step, path)
        return {"rule": self._origins.rule(path), **contributions(found, lambda step: step.snapshot)}


def _add(members: list[Any], key: str, table: Table, is_list: bool) -> None:
    """Items that moved together share one member."""
    if is_list and members and not table[2] and isinstance(origin := table[0], Origin) and origin == table[1]:
        start, count, (first, _, inner) = members[-1]
        is_next = isinstance(first, Origin) and not inner and int(start) + count == int(key)
        if is_next and origin == Origin(first.parent, (*first.path[:-1], str(int(first.path[-1]) + count))):
            members[-1][1] += 1
            return
    members.append([key, 1, table])
