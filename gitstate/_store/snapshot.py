"""One frozen state of a run."""

from __future__ import annotations

import datetime
import functools
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gitstate._errors import PathNotFound
from gitstate._format.commits import Commit
from gitstate._format.diff import differences
from gitstate._format.draft import Draft
from gitstate._format.nodes import Node
from gitstate._format.tree import Tree
from gitstate._store.call_entries import load_call
from gitstate._store.files import read_file, trees_of
from gitstate._store.history import MAIN, nearest, state_folder
from gitstate._store.thread_messages import in_thread, with_messages_listed
from gitstate._values.paths import MISSING, Path, PathLike, describe_path, format_path, parse_path
from gitstate._values.plain import from_state, to_plain
from gitstate._values.records import Call, Change, StepRecord

if TYPE_CHECKING:
    from gitstate._store.run import Run

REQUIRED: Any = object()
"""The default of a `default=`: raise if the path holds nothing."""


class Snapshot:
    """A state and the step that made it, named by a commit hash. It never changes."""

    def __init__(self, run: Run, commit: Commit, branch: str | None = None) -> None:
        self._run = run
        self._history = run._history
        self._commit = commit
        self._branch = branch

    @property
    def run(self) -> Run:
        return self._run

    @property
    def id(self) -> str:
        """The commit's hash."""
        return self._commit.id.hex()

    @property
    def state_id(self) -> str:
        """The hash of the state tree. Equal states have equal ids, in any run and on any machine."""
        return state_folder(self._history.tree(), self._history.state(self._commit)).id.hex()

    @property
    def parents(self) -> list[str]:
        return [parent.hex() for parent in self._commit.parents]

    @property
    def number(self) -> int:
        """Its place along first parents, from 1: the 2 in `v2`."""
        return self._commit.number

    @property
    def time(self) -> datetime.datetime:
        """When it was committed. For people only: nothing is ever ordered by it."""
        return datetime.datetime.fromtimestamp(self._commit.time, datetime.UTC)

    @property
    def branch(self) -> str:
        """The branch that it was reached through, else the one that it was committed on, else main."""
        return self._branch or self.step.branch or MAIN

    @functools.cached_property
    def step(self) -> StepRecord:
        return self._history.step(self._commit)

    @property
    def rules(self) -> dict[str, str]:
        return dict(self._history.settings(self._commit).rules)

    @property
    def schema(self) -> dict[str, Any] | None:
        schema: dict[str, Any] | None = to_plain(self._history.settings(self._commit).schema)
        return schema

    @property
    def state(self) -> dict[str, Any]:
        """The whole state, as a copy that the caller may change."""
        state: dict[str, Any] = self.get(())
        return state

    def get(self, path: PathLike, default: Any = REQUIRED, *, schema: Any = None) -> Any:
        """Read one path, and no more. `schema` is a type, such as a pydantic model, to rebuild the value as."""
        tree, state, keys = self._history.tree(), self._history.state(self._commit), parse_path(path)
        if in_thread(self._history, self._commit):
            state = with_messages_listed(tree, state, keys)
        return read_path(Draft(tree, state), keys, default, schema)

    def calls(self) -> list[Call]:
        """The model and tool calls that its step made, with what was asked and answered."""
        return [
            replace(load_call(self._run._log, call["id"]), reused=bool(call.get("reused"))) for call in self.step.calls
        ]

    def files(self) -> list[str]:
        """The paths of its files, if the run records a folder. They are apart from the state."""
        return [path for path, _ in trees_of(self._history).walk(self._history.files_id(self._commit))]

    def read_file(self, path: str | os.PathLike[str]) -> bytes:
        """One file's bytes, or a link's target. Raises `PathNotFound`."""
        return read_file(self._history, self._commit, path)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<Snapshot {self.id[:8]} v{self.number} {self._commit.subject!r}>"


def read_path(draft: Draft, path: Path, default: Any, schema: Any) -> Any:
    value = draft.get(path)
    if value is not MISSING:
        return value if schema is None else from_state(value, schema, path)
    if default is not REQUIRED:
        return default
    tree, parent = draft.tree, draft.root
    for key in path:
        if (child := tree.child(parent, key)) is MISSING:
            break
        parent = child
    raise PathNotFound(
        f"The state has nothing at {describe_path(path)}.",
        _nearby(tree, parent, key) + "Check the path, or give a default.",
        path=format_path(path),
    )


def _nearby(tree: Tree, parent: Node, key: str) -> str:
    """A hint's first sentence, for a key that `parent` lacks."""
    if tree.is_list(parent):
        length = tree.length(parent)
        return f"That list's items are numbered 0 to {length - 1}. " if length else "That list is empty. "
    siblings = tree.keys(parent)[:1000] if tree.is_object(parent) else []
    if key.partition(".")[0] in siblings:
        return f"Keys are joined by '/', as in {key.replace('.', '/')!r}. "
    return nearest(key, siblings)


def changes_between(tree: Tree, old: Node, new: Node) -> list[Change]:
    changes = []
    for path, before, after in differences(tree, old, new):
        before, after = (Draft(tree, node).get(()) for node in (before, after))
        op: Any = "add" if before is MISSING else "remove" if after is MISSING else "replace"
        changes.append(Change(op, format_path(path), before, after))
    return changes
