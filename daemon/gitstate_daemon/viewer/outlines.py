"""A value as the page shows it: a bounded part of it, however large it is, and where the rest begins."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from gitstate._format.file_trees import FileTrees
from gitstate._format.nodes import Node
from gitstate._format.tree import Tree
from gitstate_daemon.viewer.turns import Conversation

Document: TypeAlias = dict[str, Any]

# static/pool.js cuts a report's values in the same way.
_MEMBERS_BY_LEVEL = (50, 12)
_TURNS_AT_ONCE, _TURN_MEMBERS_BY_LEVEL = 30, (1000, 12, 200, 12, 12, 12)
"""Down to the arguments of a turn's tool calls."""
_FIRST_CHARACTERS, _MORE_CHARACTERS = 1500, 30_000


class Outliner:
    """Puts values into documents, for the live page: each as its first part. A report's `Pool` puts them in whole."""

    def value(self, tree: Tree, node: Node) -> Document:
        return outline(tree, node)

    def turns(self, tree: Tree, conversation: Conversation) -> Document:
        return {"size": conversation.size(tree)}

    def folder(self, trees: FileTrees, id: bytes) -> Document:
        return {}


def turns_outline(tree: Tree, conversation: Conversation, start: int) -> Document:
    found = enumerate(itertools.islice(conversation.turns(tree, start), _TURNS_AT_ONCE), start)
    return {"members": [[str(index), outline(tree, turns, 0, _TURN_MEMBERS_BY_LEVEL)] for index, turns in found]}


def outline(tree: Tree, node: Node, start: int = 0, levels: tuple[int, ...] = _MEMBERS_BY_LEVEL) -> Document:
    """`next` is the `start` that gives the following part, or None at the end."""
    node = tree.opened(node)
    count = levels[0] if levels else 0
    members: Iterable[tuple[str, Node]]
    if tree.is_object(node):
        keys = tree.keys(node)
        kind, size, members = "object", len(keys), ((key, tree.child(node, key)) for key in keys[start : start + count])
    elif tree.is_list(node):
        kind, size = "list", tree.length(node)
        members = zip(map(str, range(start, min(start + count, size))), tree.items(node, start), strict=False)
    else:
        kind, text = spelling(tree.load(node))
        end = start + (_MORE_CHARACTERS if start else _FIRST_CHARACTERS)
        return {"type": kind, "size": len(text), "text": text[start:end], "next": end if end < len(text) else None}
    shown = [[key, outline(tree, member, 0, levels[1:])] for key, member in itertools.islice(members, count)]
    return {"type": kind, "size": size, "members": shown, "next": start + count if start + count < size else None}


def spelling(value: Any) -> tuple[str, str]:
    """A scalar's type and text. Numbers travel as text, since JavaScript's would turn 1.0 into 1."""
    if type(value) is str:
        return "text", value
    if type(value) is bytes:
        return "bytes", value.hex()
    if value is None or type(value) is bool:
        return "word", "null" if value is None else str(value).lower()
    return "number", hex(value) if type(value) is int and value.bit_length() > 1024 else repr(value)


def preview(value: Any, limit: int = 120) -> str:
    """A value's scalars on one short line."""
    if type(value) in (dict, list):
        items = list(value.values() if type(value) is dict else value)[:8]
        text = ", ".join(preview(item, limit) for item in items)
    else:
        text = " ".join(spelling(value)[1][: 2 * limit].split())
    return text if len(text) <= limit else text[: limit - 1] + "…"


def error_text(error: Mapping[str, Any]) -> str:
    return f"{error.get('type', 'Error')}: {error.get('message', '')}"
