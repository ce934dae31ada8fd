"""Merging commits: finding the bases, applying the rules, and noticing stale reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gitstate._errors import InvalidArgument, MergeConflict, StaleRead
from gitstate._format.commits import Commit
from gitstate._format.diff import common_prefix
from gitstate._format.merging import Merger, Side
from gitstate._format.metadata import Settings
from gitstate._format.nodes import Node
from gitstate._store.ancestry import Ancestry, first_side
from gitstate._store.file_merge import FileMerge
from gitstate._store.history import History
from gitstate._values.paths import MISSING, Path, PathLike, describe_path, format_path, parse_path
from gitstate._values.plain import to_plain
from gitstate._values.records import Conflict, MergeRecord, StepRecord
from gitstate._values.rules import RuleSet

_MOST_PATHS_SHOWN = 10


class Merge:
    """A merge worked out but not committed. `sides` are (branch, commit), the target first."""

    def __init__(
        self,
        history: History,
        sides: Sequence[tuple[str, Commit]],
        resolutions: Mapping[Any, Any] | None = None,
    ) -> None:
        self._history = history
        self._names = [name for name, _ in sides]
        self._commits = [commit for _, commit in sides]
        self._rules = RuleSet(history.settings(self._commits[0]).rules)
        self._shared: dict[tuple[bytes, ...], Node] = {}
        self._altering: dict[Path, set[int]] = {}
        self._ancestry = Ancestry(history, self._commits)
        self.tree = history.tree()

        settled = self._parse_resolutions(resolutions)
        merger = Merger(self.tree, self._rules, history.functions, self._only_appended, settled)
        self._sides = self._with_bases(self._ancestry, self._commits)
        self.state: Node = merger.merge(history.state(self._commits[0]), self._sides)
        self._files = FileMerge(history, sides, self._ancestry, settled)
        resolved = [*merger.resolved, *self._files.resolved]
        if unused := settled.keys() - set(resolved):
            raise InvalidArgument(
                f"There is no conflict at {describe_path(min(unused))} to resolve.",
                "Preview the merge to see the paths in conflict.",
            )
        self.rules = {format_path(path): rule for path, rule in merger.applied.items()}
        self.resolved = [format_path(path) for path in resolved]
        self.conflicts = [self._conflict(*unsettled) for unsettled in merger.unsettled] + self._files.conflicts
        self.stale_reads = self._stale_reads()

    def commit(self, step: StepRecord, on_stale: str, settings: Settings | None = None) -> Commit:
        self.check(on_stale)
        record: MergeRecord = {
            "branches": self._names[1:],
            "rules": self.rules,
            "resolved": self.resolved,
            "stale_reads": self.stale_reads,
        }
        writes = self._history.changed_paths(self.tree, self._history.state(self._commits[0]), self.state)
        step = replace(step, kind="merge", merge=record, writes=writes)
        parents = list({commit.id: commit for commit in self._commits}.values())
        return self._history.write(self.tree, parents, self.state, step, settings, files=self._files.files)

    def check(self, on_stale: str) -> None:
        if self.conflicts:
            listed = [f"{conflict.path!r} ({conflict.reason})" for conflict in self.conflicts]
            more = f", and {len(listed) - _MOST_PATHS_SHOWN} more" if len(listed) > _MOST_PATHS_SHOWN else ""
            raise MergeConflict(
                f"The merge into {self._names[0]!r} conflicts at {', '.join(listed[:_MOST_PATHS_SHOWN])}{more}.",
                "Declare a rule for each path, or give the merge a resolution for it. Nothing has moved.",
                conflicts=self.conflicts,
            )
        if on_stale == "fail" and self.stale_reads:
            first = self.stale_reads[0]
            raise StaleRead(
                f"Step {first['step']!r} on {first['branch']!r} read {first['path']!r}, "
                f"which step {first['changed_by']!r} on {first['changed_on']!r} changed.",
                "Do the step again on the merged state. Nothing has moved.",
                stale_reads=self.stale_reads,
            )

    def _parse_resolutions(self, resolutions: Mapping[PathLike, Any] | None) -> dict[Path, Node]:
        if not isinstance(resolutions, Mapping | None):
            raise InvalidArgument("resolutions= must map paths to values.", "For example {'cost': 150}.")
        paths = {parse_path(path): value for path, value in (resolutions or {}).items()}
        if () in paths:
            raise InvalidArgument("A resolution needs a path below the top level.", "Use adopt to take a whole state.")
        return {path: v if v is MISSING else self._history.plain(v, path) for path, v in paths.items()}

    def _with_bases(self, ancestry: Ancestry, commits: Sequence[Commit]) -> list[Side]:
        return [
            Side(number, self._shared_state(ancestry.bases(number)), self._history.state(commit))
            for number, commit in enumerate(commits)
            if number
        ]

    def _shared_state(self, bases: list[Commit]) -> Node:
        """The state of all the work that two sides share. With several bases, that is their own merge.

        Subtracting it from a side leaves exactly the changes that the other lacks, so each counts once.
        """
        if len(bases) < 2:
            return self._history.state(bases[0]) if bases else {}
        wanted = tuple(base.id for base in bases)
        stack = [bases]
        while stack:  # criss-crosses may be stacked far deeper than Python recurses
            commits = stack[-1]
            ancestry = Ancestry(self._history, commits)
            below = [ancestry.bases(number) for number in range(1, len(commits))]
            if unmerged := [b for b in below if len(b) > 1 and tuple(c.id for c in b) not in self._shared]:
                stack += unmerged
                continue
            merger = Merger(self.tree, self._rules, self._history.functions, lambda path, number: True)
            state = merger.merge(self._history.state(commits[0]), self._with_bases(ancestry, commits))
            self._shared[tuple(commit.id for commit in stack.pop())] = state
        return self._shared[wanted]

    def _only_appended(self, path: Path, number: int) -> bool:
        if path not in self._altering:
            self._altering[path] = {mark for commit, mark in self._ancestry.unshared() if self._altered(commit, path)}
        involved = (2 << number) - 1
        return all(mark & involved in (0, involved) for mark in self._altering[path])

    def _altered(self, commit: Commit, path: Path) -> bool:
        """Whether a step did more to a list than append to it."""
        if len(commit.parents) != 1:
            return False
        tree, history = self.tree, self._history
        old, new = (tree.at(history.readable_state(c), path) for c in (history.commit(commit.parents[0]), commit))
        return tree.is_list(old) and not (tree.is_list(new) and common_prefix(tree, old, new) == tree.length(old))

    def _conflict(self, path: Path, base: Node, reason: str) -> Conflict:
        def plain(node: Node) -> Any:
            return node if node is MISSING else to_plain(self.tree.load(node))

        tree, ours = self.tree, self.tree.at(self._history.state(self._commits[0]), path)
        sides = (Side(side.number, tree.at(side.base, path), tree.at(side.value, path)) for side in self._sides)
        changed = [side for side in sides if not tree.same(side.base, side.value)]
        if not tree.same(ours, changed[0].base if changed else base):
            changed.insert(0, Side(0, base, ours))
        values = {self._names[side.number]: plain(side.value) for side in changed}
        return Conflict(format_path(path), plain(base), values, reason)

    def _stale_reads(self) -> list[dict[str, str]]:
        """Each read of a path that was changed by a step which no side has together with the reader."""
        steps = [(c, mark, self._history.step(c)) for c, mark in self._ancestry.unshared() if len(c.parents) == 1]
        at: dict[Path, dict[int, list[int]]] = {}
        below: dict[Path, dict[int, list[int]]] = {}
        for index, (_, mark, step) in enumerate(steps):
            for path in map(parse_path, step.writes):
                at.setdefault(path, {}).setdefault(mark, []).append(index)
                for size in range(len(path)):
                    below.setdefault(path[:size], {}).setdefault(mark, []).append(index)
        stale = []
        for commit, mark, step in steps:
            for path in map(parse_path, step.reads):
                groups = [below.get(path, {}), *(at.get(path[:size], {}) for size in range(len(path) + 1))]
                writers = (steps[i] for group in groups for m, found in group.items() if not m & mark for i in found)
                if writer := next((writer for writer in writers if self._changed(writer[0], path)), None):
                    stale.append(
                        {
                            "path": format_path(path),
                            "branch": self._names[first_side(mark)],
                            "step": step.name,
                            "snapshot": commit.id.hex(),
                            "changed_on": self._names[first_side(writer[1])],
                            "changed_by": writer[2].name,
                        }
                    )
        return stale

    def _changed(self, commit: Commit, path: Path) -> bool:
        states = (self._history.readable_state(c) for c in (self._history.commit(commit.parents[0]), commit))
        return not self.tree.same(*(self.tree.at(state, path) for state in states))
