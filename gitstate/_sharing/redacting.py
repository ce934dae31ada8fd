"""Redacting stored values. Whatever holds no secret keeps its objects, and each page is read once."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

from gitstate._format import lists
from gitstate._format.nodes import FOLDER, KEY_ORDER, LIST_MARK, WIDE_MARK, Node, Stored
from gitstate._format.tree import Tree
from gitstate._values.plain import to_plain
from gitstate._values.redaction import Redactor
from gitstate._values.spelling import JSON_STRING, SPELLING_KEYS, redact_spelt
from gitstate._values.tagged import dumps

_WIDE_TEXT = re.compile(rb"(?:[^\0]\0){3,}+(?:[^\0]\Z)?")


def redacted(value: Any, redact: Redactor) -> Any:
    """Keys and text; and bytes too, unlike when a step is written."""
    return redact_spelt(_in_bytes(to_plain(value, redact=redact), redact), redact)


def _in_bytes(value: Any, redact: Redactor) -> Any:
    if type(value) is bytes:
        text = redact_spelt(redact(value.decode(errors="surrogateescape")), redact)
        data = text.encode(errors="surrogateescape")
        return _WIDE_TEXT.sub(lambda found: _in_utf16(found[0], redact), data) if b"\0" in data else data
    if type(value) is dict:
        return {key: _in_bytes(item, redact) for key, item in value.items()}
    return [_in_bytes(item, redact) for item in value] if type(value) is list else value


def _in_utf16(data: bytes, redact: Redactor) -> bytes:
    """A run of Latin text. Big-endian text reads the same from its second byte, but may lack the last zero."""
    text = data.ljust(len(data) + len(data) % 2, b"\0").decode("utf-16-le")
    cleaned = redact(text)
    return data if cleaned == text else cleaned.encode("utf-16-le", "surrogatepass")[: -(len(data) % 2) or None]


def through_json(redact: Redactor) -> Redactor:
    """Also within the JSON strings in a text, such as a tool call's arguments, whose escapes may disguise a secret."""

    def in_string(found: re.Match[str]) -> str:
        text = json.loads(found[0], strict=False) if "\\" in found[0] else ""
        return found[0] if not text or (cleaned := both(text)) == text else json.dumps(cleaned)

    def both(text: str) -> str:
        text = redact(text)
        return JSON_STRING.sub(in_string, text) if "\\" in text else text

    return both


class Redacting:
    def __init__(self, tree: Tree, redact: Redactor) -> None:
        self.tree, self._redact = tree, redact
        self._nodes: dict[Stored, Stored] = {}
        self._spellings: dict[Stored, Stored] = {}
        self._lists: dict[Stored, list[tuple[int, Node]]] = {}
        self._buckets: dict[Stored, dict[str, Node] | None] = {}

    def node(self, node: Stored, family: str) -> Stored:
        if node not in self._nodes:
            self._nodes[node] = self.tree.store(self._redacted(node, family), family)
        return self._nodes[node]

    def _redacted(self, node: Stored, family: str) -> Node:
        tree, mark = self.tree, self.tree.mark(node)
        if mark == LIST_MARK:
            result: Node = node
            for index, item in self._changed_items(node, family):
                result = tree.splice(result, index, index + 1, [item], family)
            return result
        if mark == WIDE_MARK and (changes := self._changed_members(node, family)) is not None:
            return tree.with_members(node, changes, family) if changes else node
        if mark == "":
            members = tree.members(node)
            keys = to_plain(dict.fromkeys(members), redact=self._redact)
            cleaned = {key: self._member(key, old, family) for key, old in zip(keys, members.values(), strict=True)}
            return node if cleaned == members else tree.store_object(cleaned, family)
        return self._or_same(tree.load(node), lambda: node)

    def _member(self, key: str, node: Stored, family: str) -> Stored:
        if key not in SPELLING_KEYS:
            return self.node(node, f"{family}/{key}")
        if node not in self._spellings:
            cleaned = self._or_same({key: self.tree.load(node)}, lambda: {key: node})
            self._spellings[node] = self.tree.store(cleaned[key], f"{family}/{key}")
        return self._spellings[node]

    def _or_same(self, value: Any, same: Callable[[], Any]) -> Any:
        cleaned = redacted(value, self._redact)
        return same() if dumps(cleaned) == dumps(value) else cleaned

    def _changed_items(self, node: Stored, family: str) -> list[tuple[int, Node]]:
        """Within a page or a folder of pages, by index."""
        if node not in self._lists:
            changed: list[tuple[int, Node]] = []
            if node.kind != FOLDER:
                items = ((index, self._or_same(item, lambda: node)) for index, item in enumerate(self.tree.load(node)))
                changed = [(index, item) for index, item in items if item is not node]
            for part in lists.parts(self.tree.objects, node) if node.kind == FOLDER else ():
                if not part.is_item:
                    changed += [(part.offset + index, item) for index, item in self._changed_items(part.node, family)]
                elif (item := self.node(part.node, family + "/item")) != part.node:
                    changed.append((part.offset, item))
            self._lists[node] = changed
        return self._lists[node]

    def _changed_members(self, bucket: Stored, family: str) -> dict[str, Node] | None:
        """Within a bucket of a wide object. None if a key changes, which moves members between buckets."""
        if bucket not in self._buckets:
            self._buckets[bucket] = self._read_bucket(bucket, family)
        return self._buckets[bucket]

    def _read_bucket(self, bucket: Stored, family: str) -> dict[str, Node] | None:
        tree = self.tree
        if tree.mark(bucket) == WIDE_MARK:
            below = [
                node for stem, node in tree.objects.folder(bucket.id).items() if stem not in (WIDE_MARK, KEY_ORDER)
            ]
            found = [self._changed_members(node, family) for node in below]
            return None if None in found else {key: node for some in found if some for key, node in some.items()}
        members = tree.members(bucket) if bucket.kind == FOLDER else dict(tree.load(bucket))
        if any(self._redact(key) != key for key in members):
            return None
        if bucket.kind == FOLDER:
            return {key: new for key, old in members.items() if (new := self.node(old, family + "/item")) != old}
        return {key: new for key, old in members.items() if (new := self._or_same(old, lambda: bucket)) is not bucket}
