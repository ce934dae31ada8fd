"""A value as the page shows it: a bounded part of it, however large it is, and where the rest begins."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from gitstate._format.nodes import Node
from gitstate._format.tree import Tree

Document: TypeAlias = dict[str, Any]
Show: TypeAlias = Callable[[Tree, Node], Document]
"""Puts a value into a document: as an outline for the live page, or as a reference into a report's pool."""

# static/pool.js cuts a report's values in the same way.
_MEMBERS_BY_LEVEL = (50, 12)
_FIRST_CHARACTERS, _MORE_CHARACTERS = 1500, 30_000


def outline(tree: Tree, node: Node, start: int = 0, level: int = 0) -> Document:
    """`next` is the `start` that gives the following part, or None at the end."""
    node = tree.opened(node)
    count = _MEMBERS_BY_LEVEL[level] if level < len(_MEMBERS_BY_LEVEL) else 0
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
    shown = [[key, outline(tree, member, 0, level + 1)] for key, member in itertools.islice(members, count)]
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
