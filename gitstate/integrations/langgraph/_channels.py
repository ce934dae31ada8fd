"""Channels as members of a state: rewriting only what changed, and keeping a DeltaChannel's writes."""

from __future__ import annotations

from typing import Any

from gitstate._errors import InvalidState
from gitstate._format.nodes import Node
from gitstate._format.tree import Tree
from gitstate._values.delta_messages import SEED, WRITES
from gitstate._values.paths import MISSING
from gitstate.integrations.langgraph._change_detection import ChangeDetector
from gitstate.integrations.langgraph._codec import Codec

_ROUTING = ("branch:", "join:", "start:")
_MOST_SPLICES = 32


def is_routing(channel: str) -> bool:
    """Whether the channel only says which node runs next. Those are kept out of the state."""
    return channel.startswith(_ROUTING)


def channel_nodes(tree: Tree, state: Node) -> dict[str, Node]:
    return dict(tree.members(state)) if tree.mark(state) == "" else tree.load(state)


def store_channel(
    tree: Tree, codec: Codec, channel: str, value: Any, old: Node, earlier: ChangeDetector | None
) -> tuple[Node, ChangeDetector]:
    """The channel's new node. `earlier` are the captures of the value that `old` stores."""
    if earlier and (earlier.kind is not type(value) or old is MISSING):
        earlier = None
    now = ChangeDetector(value, earlier)
    node: Node = MISSING
    if earlier and not now.edits and now.keys == earlier.keys and (now.kind is not dict or _all_text(now.keys)):
        return old, now
    if earlier and now.kind is list:
        node = _edit_list(tree, codec, channel, old, now)
    elif earlier and now.kind is dict:
        node = _edit_object(tree, codec, channel, old, earlier, now)
    if node is MISSING:
        node = codec.dump(_value(now), (channel,))
    return tree.store(node, f"state/{channel}"), now


def _all_text(keys: list[Any]) -> bool:
    return set(map(type, keys)) <= {str}


def _value(now: ChangeDetector) -> Any:
    """The value as it was when the captures were taken: the graph may have gone on to change it."""
    if now.kind is dict:
        return dict(zip(now.keys, now.items, strict=True))
    return now.items if now.kind is list else now.items[0]


def _edit_list(tree: Tree, codec: Codec, channel: str, node: Node, now: ChangeDetector) -> Node:
    if len(now.edits) > _MOST_SPLICES or not tree.is_list(node):
        return MISSING
    for start, stop, items in reversed(now.edits):
        try:
            plain = codec.dump(items, (channel,))
        except InvalidState:  # the whole value is then refused, with the item's own index in the path
            return MISSING
        if type(plain) is not list:
            return MISSING
        node = tree.splice(node, start, stop, plain, f"state/{channel}")
    return node


def _edit_object(
    tree: Tree, codec: Codec, channel: str, node: Node, earlier: ChangeDetector, now: ChangeDetector
) -> Node:
    kept = len(earlier.keys)
    if now.keys[:kept] != earlier.keys or not tree.is_object(node) or tree.keys(node) != earlier.keys:
        return MISSING
    edited = {id(item) for edit in now.edits for item in edit.items}
    changes = {
        key: item
        for index, (key, item) in enumerate(zip(now.keys, now.items, strict=True))
        if index >= kept or item is not earlier.items[index] or id(item) in edited
    }
    plain = codec.dump(changes, (channel,))
    return tree.with_members(node, plain, f"state/{channel}") if list(plain) == list(changes) else MISSING


def is_delta(tree: Tree, node: Node) -> bool:
    """Whether the node stands for a channel that the checkpoint has no value of, only writes."""
    return tree.child(node, WRITES) is not MISSING


def extend_delta(tree: Tree, channel: str, old: Node, writes: list[Any]) -> Node:
    """A DeltaChannel after `writes`. `old` is what it was before: a value, earlier writes, or MISSING."""
    family = f"state/{channel}"
    if not is_delta(tree, old):
        return tree.store_object({WRITES: writes} if old is MISSING else {SEED: old, WRITES: writes}, family)
    if not writes:
        return old
    extended = tree.extend(tree.child(old, WRITES), writes, f"{family}/{WRITES}")
    return tree.with_members(old, {WRITES: extended}, family)
