"""Writing and editing values. Every route to a value ends at the same tree.

Nothing is changed in place: each edit returns a new node, and shares all that it did not touch.
"""

from __future__ import annotations

import itertools
import re
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from gitstate._format import lists, wide
from gitstate._format.names import HASH_MARK, key_stems
from gitstate._format.nodes import (
    BYTES,
    JSON,
    KEY_ORDER,
    LIST_MARK,
    TEXT,
    TEXT_MARK,
    WIDE_MARK,
    Node,
    Objects,
    ReadAhead,
    Reader,
    Stored,
    malformed,
)
from gitstate._format.pages import LARGEST_LINE
from gitstate._format.reading import TreeReader
from gitstate._values.paths import MISSING
from gitstate._values.plain import utf8
from gitstate._values.tagged import dumps, dumps_indented, has_surrogate

LARGEST_LIST_FILE = 4096
LONGEST_UNCUT_TEXT = 16384

# Text is cut after line ends, and within a line after a full stop or every 1,000 characters.
_TEXT_PIECE = re.compile(r"[^\n.]{1,1000}+[\n.]?|[\n.]")


class _TooLarge(Exception):
    pass


class Deferred:
    """A value that knows a quicker way to the tree that `Tree.store` would give it."""

    def store(self, tree: Tree, family: str) -> Stored:
        raise NotImplementedError


class Tree(TreeReader):
    """`cut_text` pages long strings too, so that prompts which share a prefix share its pages.

    `family` arguments say roughly where a value stands, to help packing. They never affect an id.
    """

    def __init__(self, read: Reader, *, cut_text: bool = False, read_ahead: ReadAhead | None = None) -> None:
        super().__init__(Objects(read, read_ahead))
        self._cut_text = cut_text

    @classmethod
    def detached(cls) -> Tree:
        """A tree with no run behind it."""

        def nothing_stored(id: bytes, type: int) -> bytes:
            raise LookupError(id.hex())

        return cls(nothing_stored)

    def store(self, node: Node, family: str = "") -> Stored:
        """Give a value a file or folder of its own."""
        kind = type(node)
        if kind is Stored:
            stored: Stored = node
            return stored
        if kind is str and self._cut_text and len(node) > LONGEST_UNCUT_TEXT:
            return self._paged(lists.Builder(self.objects, family, TEXT_MARK).add(map(dumps, _cut(node))))
        if kind is str and _is_plain_text(node):
            return self.objects.add_file(TEXT, node.encode() + b"\n", family)
        if kind is bytes:
            return self.objects.add_file(BYTES, node, family)
        if kind is dict and node:
            return self.store_object(node, family)
        if isinstance(node, Deferred):
            return node.store(self, family)
        if kind is list and node:
            items = [self._item(item, family) for item in node]
            if not _fit_in_file(iter(items)):
                return self._paged(lists.Builder(self.objects, family).add(items))
            node = [self.load(item) for item in node]
        return self.objects.add_file(JSON, dumps_indented(node), family)

    def store_object(self, members: Mapping[str, Node], family: str) -> Stored:
        """Store a non-empty object whose members may be stored already."""
        if len(members) > wide.MOST_NARROW_KEYS:
            changes = {key: self._member(key, node, family) for key, node in members.items()}
            return self._wide(self._buckets.update({}, changes, family), list(members), family)
        keys = tuple(members)
        stems = key_stems(keys)
        files = {stem: self.store(node, f"{family}/{stem}") for stem, node in zip(stems, members.values(), strict=True)}
        if list(keys) != sorted(keys) or any(HASH_MARK in stem for stem in stems):
            files[KEY_ORDER] = self.store(list(keys), f"{family}/{KEY_ORDER}")
        return self.objects.add_folder(files, family)

    def same(self, one: Node, other: Node) -> bool:
        """Exact equality, key order included."""
        if one is other or one is MISSING or other is MISSING:
            return one is other
        if type(one) is not Stored and type(other) is not Stored:
            return dumps(one) == dumps(other)
        return self.store(one) == self.store(other)

    def with_members(self, node: Node, changes: Mapping[str, Node], family: str = "") -> Node:
        """An object with some members replaced, added at the end, or (given MISSING) removed."""
        mark = self.mark(node)
        if mark == WIDE_MARK:
            return self._update_wide(node, changes, family)
        if mark == "" and (folder := self._with_other_values(node, changes, family)):
            return folder
        members = {**(self.opened(node) if mark is None else self.members(node)), **changes}
        for key, child in changes.items():
            if child is MISSING:
                del members[key]
        # Only a folder's members are stored already, so a large plain object need not be looked through.
        if any(type(child) is Stored for child in (changes if mark is None else members).values()):
            return self.store_object(members, family)
        return members

    def _with_other_values(self, folder: Stored, changes: Mapping[str, Node], family: str) -> Stored | None:
        """The quick way, for a narrow object that keeps its keys and will be a folder again."""
        stems = self.stems(self.objects.folder(folder.id))
        stays_stored = len(changes) < len(stems)
        for key, node in changes.items():
            if node is MISSING or key not in stems:
                return None
            stays_stored |= type(node) is Stored
        if not stays_stored:
            return None
        files = {stems[key]: self.store(node, f"{family}/{stems[key]}") for key, node in changes.items()}
        return self.objects.replace_members(folder, files, family)

    def extend(self, node: Node, new: list[Node], family: str = "") -> Node:
        """A list with `new` at its end."""
        if self.mark(node):
            lines = [self._item(item, family) for item in new]
            if folder := lists.extend_last_page(self.objects, node, lines, family):
                return folder
            end = self.length(node)
            return self._paged(lists.Builder(self.objects, family).splice(node, end, end, lines))
        end = self.length(node)
        return self.splice(node, end, end, new, family)

    def splice(self, node: Node, start: int, stop: int, new: list[Node], family: str = "") -> Node:
        """A list with `new` in place of the items from `start` up to `stop`."""
        if self.mark(node) is None:
            old = self.opened(node)
            items = [*old[:start], *new, *old[stop:]]
            return self.store(items, family) if any(type(item) is Stored for item in new) else items
        if new and start == stop and start == self.length(node):
            return self.extend(node, new, family)
        lines = [self._item(item, family) for item in new]
        folder = lists.Builder(self.objects, family).splice(node, start, stop, lines).finish()
        if folder is None:
            return []
        only_grew = start == stop
        return self.load(folder) if not only_grew and _fit_in_file(lists.items_from(self.objects, folder)) else folder

    def _paged(self, builder: lists.Builder) -> Stored:
        folder = builder.finish()
        assert folder is not None
        return folder

    def _item(self, node: Node, family: str) -> lists.Item:
        return self._line(node, b"", b"") or self.store(node, family + "/item")

    def _member(self, key: str, node: Node, family: str) -> wide.Member:
        return self._line(node, b"[%s, " % dumps(key), b"]") or self.store_object({key: node}, family + "/item")

    def _line(self, node: Node, before: bytes, after: bytes) -> bytes | None:
        """The value on one line, or None if that would be too long. Reads no more than it takes to tell."""
        try:
            is_short_text = type(node) is str and len(node) < LARGEST_LINE
            line = before + dumps(node if is_short_text else self._load_within(node, [LARGEST_LINE])) + after
        except _TooLarge:
            return None
        return line if len(line) <= LARGEST_LINE else None

    def _load_within(self, node: Node, room: list[int]) -> Any:
        """`room` is charged at most what the value's line will take, so running out proves it too long."""
        mark = self.mark(node)
        if mark is None:
            node = self.load(node)
        room[0] -= 1 + (len(node) if type(node) in (str, bytes) else 0)
        if room[0] < 0 or mark == TEXT_MARK:
            raise _TooLarge
        if mark == LIST_MARK or type(node) is list:
            return [self._load_within(item, room) for item in self.items(node)]
        if mark == WIDE_MARK:
            keys = self._load_within(self._order(node), room)
            return {key: self._load_within(self.child(node, key), room) for key in keys}
        if mark == "" or type(node) is dict:
            members = node if mark is None else self.members(node)
            return {key: self._load_within(child, room) for key, child in members.items()}
        return node

    def _order(self, folder: Stored) -> Stored:
        order = self.objects.folder(folder.id).get(KEY_ORDER)
        if order is None or not self.is_list(order):
            raise malformed(KEY_ORDER, "of a wide object must hold a list of keys")
        return order

    def _wide(self, buckets: dict[str, Stored], order: Node, family: str) -> Stored:
        files = {**buckets, KEY_ORDER: self.store(order, f"{family}/{KEY_ORDER}")}
        return self.objects.add_folder(files, family, WIDE_MARK)

    def _update_wide(self, folder: Stored, changes: Mapping[str, Node], family: str) -> Node:
        order: Node = self._order(folder)
        order_family = f"{family}/{KEY_ORDER}"
        present = {key for key in changes if self.child(folder, key) is not MISSING}
        removed = [key for key in present if changes[key] is MISSING]
        if len(removed) == 1 and self.mark(order):
            index = lists.position(self.objects, order, self._item(removed[0], family))
            if index is None:
                raise malformed(KEY_ORDER, "of a wide object lacks one of its keys")
            order = self.splice(order, index, index + 1, [], order_family)
        elif removed:
            order = [key for key in self.keys(folder) if changes.get(key) is not MISSING]
        if added := [key for key, node in changes.items() if key not in present and node is not MISSING]:
            end = self.length(order)
            order = self.splice(order, end, end, added, order_family)
        if removed and self.length(order) <= wide.MOST_NARROW_KEYS:
            members = {key: changes[key] if key in changes else self.child(folder, key) for key in self.load(order)}
            return self.with_members({}, members, family)
        lines = {key: None if node is MISSING else self._member(key, node, family) for key, node in changes.items()}
        return self._wide(self._buckets.update(self._buckets.below(folder), lines, family), order, family)


def _is_plain_text(text: str) -> bool:
    """Text that git shows as text, and that cannot be mistaken for an editor's BOM or CRLF."""
    return not ("\0" in text or text.endswith("\r") or text.startswith("\ufeff") or has_surrogate(text))


def _fit_in_file(items: Iterator[lists.Item]) -> bool:
    """Whether the list would take at most LARGEST_LIST_FILE bytes on one line."""
    sizes = (len(item) + 2 if isinstance(item, bytes) else LARGEST_LINE for item in items)
    return all(total <= LARGEST_LIST_FILE for total in itertools.accumulate(sizes))


def _cut(text: str) -> Iterator[str]:
    """Runs of about 1 KB, ended by content, so that an edit moves only the cuts near it."""
    run: list[str] = []
    size = 0
    for piece in _TEXT_PIECE.findall(text):
        run.append(piece)
        size += len(piece)
        if size >= 2000 or zlib.crc32(utf8(piece)) % 1000 < len(piece):
            yield "".join(run)
            run, size = [], 0
    if run:
        yield "".join(run)
