"""Reading values out of a tree, no more of it than is asked for."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gitstate._errors import CorruptRun, InvalidState
from gitstate._format import lists, wide
from gitstate._format.memo import Memo
from gitstate._format.names import HASH_MARK, key_stems, unescape
from gitstate._format.nodes import (
    BYTES,
    FOLDER,
    JSON,
    KEY_ORDER,
    LIST_MARK,
    TEXT,
    TEXT_MARK,
    WIDE_MARK,
    Node,
    Objects,
    Stored,
    inside,
    malformed,
    misread,
    relocate,
)
from gitstate._format.pages import parse, parse_items
from gitstate._format.unfolding import ENTRY_WEIGHT, Unfolding
from gitstate._values.documents import read_text
from gitstate._values.paths import MISSING, Path, list_index
from gitstate._values.plain import MAX_DEPTH

# A load that has read this much has its tree measured, and stops if that unfolds past the allowance.
_READ_UNMEASURED, _FREE_UNFOLDING = 32 << 20, 2 << 30

_PARTS_READ_AHEAD = 128

_stems_by_key: Memo[dict[str, str]] = Memo()


class TreeReader:
    """`by_hand` reads a tree that a person may have edited: only `load` may then be used."""

    def __init__(self, objects: Objects, *, by_hand: bool = False) -> None:
        self.objects = objects
        self._by_hand = by_hand
        self._loading: Stored | None = None
        self._allowance = 0.0

    @property
    def _buckets(self) -> wide.Buckets:
        """Not kept: it refers to this tree, whose objects would then wait for the garbage collector."""
        return wide.Buckets(self.objects, self._only_key)

    def mark(self, node: Node) -> str | None:
        """What a folder's marker file says it is: "" for a narrow object, None if `node` is no folder."""
        if type(node) is not Stored or node.kind != FOLDER:
            return None
        return _mark_in(self.objects.folder(node.id))

    def opened(self, node: Node) -> Node:
        """`node` with a JSON file read, so that only text, bytes and folders are still `Stored`."""
        return self.load(node) if type(node) is Stored and node.kind == JSON else node

    def is_object(self, node: Node) -> bool:
        return self.mark(node) in ("", WIDE_MARK) or type(self.opened(node)) is dict

    def is_list(self, node: Node) -> bool:
        return self.mark(node) == LIST_MARK or type(self.opened(node)) is list

    def at(self, node: Node, path: Path) -> Node:
        for key in path:
            node = self.child(node, key)
        return node

    def child(self, node: Node, key: str) -> Node:
        """The member or item that `key` names, or MISSING."""
        files = self.objects.folder(node.id) if type(node) is Stored and node.kind == FOLDER else {}
        mark = _mark_in(files) if files else None
        if mark == "":
            stem = self.stems(files).get(key)
            return MISSING if stem is None else files[stem]
        if mark == WIDE_MARK:
            bucket = self._buckets.find(node, key)
            if bucket is None or bucket.kind == FOLDER:
                return self.members(bucket).get(key, MISSING) if bucket else MISSING
            return wide.pairs(parse_items(self.objects.blob(bucket.id))).get(key, MISSING)
        node = self.opened(node)
        if type(node) is dict:
            return node.get(key, MISSING)
        index = list_index(key)
        if index is None or not self.is_list(node):
            return MISSING
        return next(self.items(node, index), MISSING)

    def items(self, node: Node, start: int = 0) -> Iterator[Node]:
        """The items of a list from `start` on, read as they are reached."""
        if self.mark(node) is None:
            return itertools.islice(self.opened(node), start, None)
        found = lists.items_from(self.objects, node, start)
        return (item if isinstance(item, Stored) else parse(item) for item in found)

    def length(self, node: Node) -> int:
        """The length of a list."""
        return lists.length(self.objects, node) if self.mark(node) else len(self.opened(node))

    def keys(self, node: Node) -> list[str]:
        mark = self.mark(node)
        if mark == WIDE_MARK:
            return self._key_order(self.objects.folder(node.id))
        return list(self.opened(node) if mark is None else self.members(node))

    def members(self, folder: Stored, depth: int = 0) -> dict[str, Stored]:
        """The members of a narrow object, in order. Files that its key list omits come last, sorted."""
        files = self.objects.folder(folder.id)
        return {key: files[stem] for key, stem in self.stems(files, depth).items()}

    def stems(self, files: Mapping[str, Stored], depth: int = 0) -> Mapping[str, str]:
        """Of a narrow object's folder: the stem of each key, in order. The result is shared: do not change it."""
        # Steps change values far more often than keys, so the names are worked out once for each set of them.
        order = files.get(KEY_ORDER)
        shape = (order.id + order.kind.encode() if order else b"") + "/".join(files).encode()
        stems = None if self._by_hand else _stems_by_key.get(shape)
        if stems is None:
            stems = self._stems(files, depth)
            if len(files) <= wide.MOST_NARROW_KEYS + 1:
                _stems_by_key.keep(shape, stems)
        return stems

    def _stems(self, files: Mapping[str, Stored], depth: int) -> dict[str, str]:
        order = self._key_order(files, depth)
        long_keys = {}
        if any(HASH_MARK in stem for stem in files):
            long_keys = dict(zip(key_stems(tuple(order)), order, strict=True))
        found = {}
        for stem, node in files.items():
            if stem != KEY_ORDER:
                key = long_keys[stem] if stem in long_keys else unescape(stem)
                if key in found:
                    raise malformed(stem + node.kind, "holds the same key as another file")
                found[key] = stem
        return _in_order(found, order)

    def _key_order(self, files: Mapping[str, Stored], depth: int = 0) -> list[str]:
        if KEY_ORDER not in files:
            return []
        node = files[KEY_ORDER]
        with inside(KEY_ORDER + node.kind):
            order = self.load(node, depth + 1) if self.mark(node) in (None, LIST_MARK) else None
        if type(order) is not list or any(type(key) is not str for key in order):
            raise malformed(KEY_ORDER + node.kind, "must hold a list of keys")
        return order

    def _only_key(self, folder: Stored) -> str:
        members = self.members(folder)
        if len(members) != 1:
            raise malformed("", "is a bucket of a wide object, and must hold one member")
        return next(iter(members))

    def differing_keys(self, one: Node, other: Node) -> Iterable[str]:
        """Keys of two objects, among them all whose values differ; `one`'s first, then `other`'s in order."""
        if not self.mark(one) == self.mark(other) == WIDE_MARK:
            return dict.fromkeys(self.keys(one) + self.keys(other))
        keys = set(self._buckets.differing(one, other))
        added = {key for key in keys if self.child(one, key) is MISSING}
        if len(added) > 1:
            return sorted(keys - added) + [key for key in self.keys(other) if key in added]
        return sorted(keys - added) + list(added)

    def load(self, node: Node, depth: int = 0) -> Any:
        """The whole plain value. One that was already plain is returned as it is, not copied."""
        if type(node) is not Stored:
            return node
        if node.kind != FOLDER:
            return self._load_file(node)
        if depth > MAX_DEPTH:
            raise malformed("", "is nested too deep")
        if self._loading:
            return self._load_folder(node, depth)
        self._loading, self._allowance = node, _READ_UNMEASURED
        try:
            return self._load_folder(node, depth)
        finally:
            self._loading = None

    def _read(self, id: bytes) -> bytes:
        data = self.objects.blob(id)
        self._spend(len(data))
        return data

    def _spend(self, size: int = 0) -> None:
        self._allowance -= ENTRY_WEIGHT + size
        if self._allowance < 0 and self._loading:
            self._allowance = math.inf
            if Unfolding(self.objects.read).excess(self._loading.id) > _FREE_UNFOLDING:
                raise malformed("", "is repeated so often that its folder unfolds far beyond its own size")

    def _load_folder(self, node: Stored, depth: int) -> Any:
        self._spend()
        mark = self.mark(node)
        if mark == "":
            return self._load_narrow(node, depth)
        if mark == WIDE_MARK:
            files = self.objects.folder(node.id)
            return _in_order(self._load_buckets(node, depth), self._key_order(files, depth))
        items = self._load_list(node, depth)
        if mark == TEXT_MARK and any(type(item) is not str for item in items):
            raise malformed("", "is a folder of text, and must hold only strings")
        return "".join(items) if mark == TEXT_MARK else items

    def _load_file(self, node: Stored) -> Any:
        data = self._read(node.id)
        if node.kind != TEXT:
            return data if node.kind == BYTES else parse(data, by_hand=self._by_hand)
        try:
            text = read_text(data, "")
        except InvalidState as error:
            raise misread(error) from None
        # gitstate never ends a text file in CRLF, so an editor has converted every line.
        return (text.replace("\r\n", "\n") if text.endswith("\r\n") else text).removesuffix("\n")

    def _load_narrow(self, folder: Stored, depth: int) -> dict[str, Any]:
        value = {}
        for key, node in self.members(folder, depth).items():
            try:
                value[key] = self.load(node, depth + 1)
            except CorruptRun as error:
                stem = next(stem for stem, file in self.objects.folder(folder.id).items() if file == node)
                raise relocate(error, stem + node.kind) from None
        return value

    # Folders of pages and of buckets are walked with a stack: Python's own has room only for the values' nesting.

    def _load_list(self, folder: Stored, depth: int) -> list[Any]:
        items: list[Any] = []
        parts = self._parts_in_order(folder)
        while some := list(itertools.islice(parts, _PARTS_READ_AHEAD)):
            if self.objects.read_ahead:
                self.objects.read_ahead([part.node.id for _, part in some if part.node.kind != FOLDER])
            for within, part in some:
                try:
                    if part.is_item:
                        items.append(self.load(part.node, depth + 1))
                    else:
                        items += parse_items(self._read(part.node.id), by_hand=self._by_hand)
                except CorruptRun as error:
                    raise relocate(error, _joined(within, part.stem, part.node)) from None
        return items

    def _parts_in_order(self, folder: Stored) -> Iterator[tuple[str, lists.Part]]:
        """A list's pages and large items, each with the folder that it is in."""
        stack = [("", 0, lists.Part(0, "", folder, False))]
        while stack:
            within, level, part = stack.pop()
            self._spend()
            if part.is_group:
                name = _joined(within, part.stem, part.node)
                with inside(name):
                    stack += [(name, level + 1, p) for p in reversed(lists.parts(self.objects, part.node, level))]
            else:
                yield within, part

    def _load_buckets(self, folder: Stored, depth: int) -> dict[str, Any]:
        found: dict[str, Any] = {}
        stack = [("", folder)]
        while stack:
            name, node = stack.pop()
            self._spend()
            with inside(name):
                if self._buckets.is_split(node):
                    stack += [(_joined(name, *bucket), bucket[1]) for bucket in self._buckets.checked(node).items()]
                    continue
                if node.kind == FOLDER:
                    members = self._load_narrow(node, depth)
                else:
                    members = wide.pairs(parse_items(self._read(node.id), by_hand=self._by_hand))
                if not found.keys().isdisjoint(members):
                    raise malformed("", "holds the same key as another file")
                found |= members
        return found


def _joined(folder: str, stem: str, node: Stored) -> str:
    return f"{folder}/{stem}{node.kind}".removeprefix("/")


def _in_order(found: dict[str, Any], order: list[str]) -> dict[str, Any]:
    listed = {key: found[key] for key in order if key in found}
    if len(listed) < len(found):
        listed |= {key: found[key] for key in sorted(found.keys() - listed.keys())}
    return listed


def _mark_in(members: Mapping[str, Stored]) -> str:
    if LIST_MARK in members:
        return LIST_MARK
    return WIDE_MARK if WIDE_MARK in members else TEXT_MARK if TEXT_MARK in members else ""
