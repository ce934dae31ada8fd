"""Telling that a list only grew, and by what."""

from __future__ import annotations

import re

from gitstate._format.diff import common_prefix
from gitstate._format.nodes import FOLDER, JSON, LIST_MARK, Node, Stored
from gitstate._format.objects import BLOB, TREE
from gitstate._format.pages import parse, parse_items
from gitstate._format.tree import Tree
from gitstate._values.paths import MISSING

_ID_BYTES = 20
_LIST_ENTRY = f" {LIST_MARK}\0".encode()
_LAST_PART = re.compile(rb"(?:40000 [0-9]+|(?P<page>100644 [0-9]+\.json))\0\Z")
_LIST_END = b"\n]\n"


def appended(tree: Tree, old: Node, new: Node) -> list[Node] | None:
    """The items that `new` has beyond `old`; None unless it is a list that only grew."""
    if _is_surely_no_list(tree, new):
        return None
    if (items := appended_lines(tree, old, new)) is not None:
        return items
    old, new = [] if old is MISSING else tree.opened(old), tree.opened(new)
    if not (tree.is_list(old) and tree.is_list(new)):
        return None
    length = tree.length(old)
    return list(tree.items(new, length)) if common_prefix(tree, old, new) == length else None


def _is_surely_no_list(tree: Tree, node: Node) -> bool:
    if type(node) is not Stored or node.kind == FOLDER:
        return False
    return node.kind != JSON or b"[" not in tree.objects.blob(node.id)


def appended_lines(tree: Tree, old: Node, new: Node) -> list[Node] | None:
    """The usual append, told from the bytes of a list's file or last page. None says nothing."""
    if type(old) is not Stored or type(new) is not Stored or old.kind != new.kind:
        return None
    if new.kind != FOLDER:
        rest = added_page(tree.objects.blob(old.id), tree.objects.blob(new.id)) if new.kind == JSON else None
        return parse(rest) if rest else None
    before, after = tree.objects.read(old.id, TREE), tree.objects.read(new.id, TREE)
    if _LIST_ENTRY not in after:
        return None
    while before[:-_ID_BYTES] == after[:-_ID_BYTES] and (last := _LAST_PART.search(after[-64:-_ID_BYTES])):
        kind = BLOB if last["page"] else TREE
        before, after = (tree.objects.read(data[-_ID_BYTES:], kind) for data in (before, after))
        if kind == BLOB:
            return parse_items(rest) if (rest := added_page(before, after)) else None
    return None


def added_page(before: bytes, after: bytes) -> bytes | None:
    """The items that one file of a list has beyond another, as such a file."""
    kept = before[: -len(_LIST_END)] + b",\n"
    return b"[\n" + after[len(kept) :] if before.endswith(_LIST_END) and after.startswith(kept) else None
