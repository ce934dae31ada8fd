"""Reading a LangGraph thread's state with each DeltaChannel of messages as a list."""

from __future__ import annotations

from gitstate._format.nodes import Node
from gitstate._format.tree import Tree
from gitstate._values.delta_messages import SEED, SNAPSHOT, WRITES, Placed, as_messages, delta_messages
from gitstate._values.paths import MISSING, Path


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
