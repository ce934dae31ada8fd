"""Reading a LangGraph thread's state with each DeltaChannel of messages as a list."""

from __future__ import annotations

import itertools
import operator
from dataclasses import dataclass, field

from gitstate._format.commits import Commit
from gitstate._format.diff import common_prefix
from gitstate._format.nodes import Node, Stored
from gitstate._format.tree import Tree
from gitstate._store.history import History
from gitstate._store.thread_status import is_thread
from gitstate._values.delta_messages import SEED, SNAPSHOT, WRITES, Placed, Reducer, as_messages, delta_messages
from gitstate._values.paths import MISSING, Path

_LINES_FOLLOWED = 8


def in_thread(history: History, commit: Commit) -> bool:
    """A commit that was made with git is not asked, since its run.json may be malformed."""
    return not commit.by_hand and is_thread(history, commit)


def _is_delta(tree: Tree, state: Node, path: Path) -> bool:
    """A path that names a part of the stored form, as `messages/$writes` does, reads that form."""
    if path[1:2] in ((SEED,), (WRITES,), (SNAPSHOT,)):
        return False
    node = tree.child(state, path[0])
    return tree.is_object(node) and any(tree.child(node, key) is not MISSING for key in (WRITES, SNAPSHOT))


def with_messages_listed(tree: Tree, state: Node, path: Path) -> Node:
    """A state in which to read `path`."""
    if path:
        is_delta = _is_delta(tree, state, path)
        return {path[0]: as_messages(tree.load(tree.child(state, path[0])))} if is_delta else state
    return {channel: as_messages(value) for channel, value in tree.load(state).items()}


def placed_messages(tree: Tree, state: Node, path: Path) -> list[Placed] | None:
    """Those of the channel that `path` is in, if it is a DeltaChannel of messages."""
    return delta_messages(tree.load(tree.child(state, path[0]))) if path and _is_delta(tree, state, path) else None


@dataclass
class _Line:
    """One channel on one line of checkpoints, as far as it has been read."""

    seed: Node
    reducer: Reducer
    writes: Node = field(default_factory=list)
    messages: list[Placed] = field(default_factory=list)
    listed: Node = field(default_factory=list)


class ListedMessages:
    """Makes those lists as nodes of `tree`, in memory, so that they can be compared like any stored list.

    When it is asked for checkpoints oldest first, each costs only its own writes.
    """

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._known: dict[Stored, Node] = {}
        self._lines: list[_Line] = []

    def state(self, state: Node) -> Node:
        tree = self._tree
        folder = tree.store(state)  # one that was edited with git comes as a plain value
        members = tree.members(folder) if tree.mark(folder) == "" else {}
        lists = {name: listed for name, node in members.items() if (listed := self.channel(node)) != node}
        return tree.with_members(folder, lists) if lists else state

    def channel(self, node: Node) -> Node:
        """Any other value comes back as it is."""
        if type(node) is not Stored:
            return node
        if node not in self._known:
            self._known[node] = self._listed(node) or node
        return self._known[node]

    def _listed(self, node: Stored) -> Node:
        tree = self._tree
        members = tree.members(node) if tree.mark(node) == "" else {}
        writes: Node = members.get(WRITES, [])
        if members.keys().isdisjoint((WRITES, SNAPSHOT)) or not tree.is_list(writes):
            return None
        line = self._line(members.get(SEED) if WRITES in members else node, writes)
        line.reducer.add(map(tree.load, tree.items(writes, line.reducer.writes)))
        line.writes = writes
        if (now := line.reducer.messages) is None:
            return None
        changed = itertools.compress(itertools.count(), map(operator.is_not, line.messages, now))
        kept = next(changed, min(len(line.messages), len(now)))
        new = [placed.message for placed in now[kept:]]
        line.listed = tree.store(tree.splice(line.listed, kept, len(line.messages), new))
        line.messages = now
        return line.listed

    def _line(self, seed: Node, writes: Node) -> _Line:
        """The one that these writes continue, or a new one."""
        tree = self._tree
        for index, line in enumerate(self._lines):
            if line.seed == seed and common_prefix(tree, line.writes, writes) == line.reducer.writes:
                del self._lines[index]
                break
        else:
            line = _Line(seed, Reducer(tree.load(seed)))
        self._lines = [line, *self._lines[: _LINES_FOLLOWED - 1]]
        return line
