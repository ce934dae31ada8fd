"""Long lists: pages cut by content, in folders cut by content.

Where a cut falls depends only on the items since the cut before it. An edit therefore rewrites the pages around
it and one folder a level, and still gives the tree that writing the whole list afresh would give.
"""

from __future__ import annotations

import bisect
import functools
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from gitstate._format.memo import Memo
from gitstate._format.nodes import FOLDER, JSON, LIST_MARK, TEXT_MARK, Objects, Stored, malformed
from gitstate._format.pages import add_lines, join_lines, measure, split_lines

PAGE_MIN_BYTES, PAGE_SPAN, PAGE_MAX_BYTES, PAGE_MAX_ITEMS = 4096, 8192, 32768, 1024
FOLDER_MIN_PARTS, FOLDER_CUT_BELOW, FOLDER_MAX_PARTS = 8, 16, 64
MAX_LEVELS = 12

_ITEM = ".item"
_PART_NAME = re.compile(r"([0-9]{1,15})(\.item)?")

Item: TypeAlias = bytes | Stored
"""A line of a page, or an item too large for a page."""


class Part(NamedTuple):
    """A member of a list's folder: a page, a large item, or a folder of further parts."""

    offset: int
    stem: str
    node: Stored
    is_item: bool

    @property
    def is_group(self) -> bool:
        return self.node.kind == FOLDER and not self.is_item


_parts: Memo[list[Part]] = Memo()


def parts(objects: Objects, folder: Stored, level: int = 0) -> list[Part]:
    if level > MAX_LEVELS:
        raise malformed("", "is a list whose folders are nested too deep")
    files = objects.folder(folder.id)
    if known := _parts.get(folder.id):
        return known
    found = []
    for stem, node in files.items():
        if stem in (LIST_MARK, TEXT_MARK):
            continue
        name = _PART_NAME.fullmatch(stem)
        if name is None or not (name[2] or node.kind in (JSON, FOLDER)):
            raise malformed(stem + node.kind, "is in a list's folder, where pages are named like 0000.json")
        found.append(Part(int(name[1]), stem, node, bool(name[2])))
    if not found:
        raise malformed("", "is a list's folder with no pages")
    found.sort()
    return _parts.keep(folder.id, found) if len(found) <= FOLDER_MAX_PARTS else found


def length(objects: Objects, folder: Stored, level: int = 0) -> int:
    last = parts(objects, folder, level)[-1]
    if last.is_group:
        return last.offset + length(objects, last.node, level + 1)
    return last.offset + (1 if last.is_item else measure(objects.blob(last.node.id))[0])


def items_from(objects: Objects, folder: Stored, start: int = 0, level: int = 0) -> Iterator[Item]:
    members = parts(objects, folder, level)
    first = max(bisect.bisect_right(members, start, key=lambda part: part.offset) - 1, 0)
    for part in members[first:]:
        skip = max(start - part.offset, 0)
        if part.is_group:
            yield from items_from(objects, part.node, skip, level + 1)
        else:
            yield from _items(objects, part)[skip:]


def _items(objects: Objects, part: Part) -> list[Item]:
    return [part.node] if part.is_item else [*split_lines(objects.blob(part.node.id))]


def position(objects: Objects, folder: Stored, item: Item, level: int = 0) -> int | None:
    """Where an item first stands. Pages are searched as bytes, and only a likely one is split."""
    for part in parts(objects, folder, level):
        if part.is_group:
            if (found := position(objects, part.node, item, level + 1)) is not None:
                return part.offset + found
        elif part.is_item or (isinstance(item, bytes) and item in objects.blob(part.node.id)):
            items = _items(objects, part)
            if item in items:
                return part.offset + items.index(item)
    return None


def shared_prefix(objects: Objects, one: Stored, other: Stored, level: int = 0) -> int:
    """How many leading items two lists surely share, judged by ids alone."""
    offset = 0
    for left, right in zip(parts(objects, one, level), parts(objects, other, level), strict=False):
        offset = min(left.offset, right.offset)
        if left != right:
            both_groups = left.is_group and right.is_group
            return offset + (shared_prefix(objects, left.node, right.node, level + 1) if both_groups else 0)
    return offset


def _ends_page(line: bytes, size: int, count: int) -> bool:
    """`size` and `count` are of the page so far, with this line."""
    is_cut = size >= PAGE_MIN_BYTES and (size >= PAGE_MAX_BYTES or zlib.crc32(line) % PAGE_SPAN < len(line))
    return is_cut or count == PAGE_MAX_ITEMS


def extend_last_page(objects: Objects, folder: Stored, items: list[Item], family: str) -> Stored | None:
    """The quick way to append, which moves no cut. None unless all the items belong in the last page."""
    spine = [(folder, parts(objects, folder))]
    while (last := spine[-1][1][-1]).is_group:
        spine.append((last.node, parts(objects, last.node, len(spine))))
    if last.is_item:
        return None
    page = objects.blob(last.node.id)
    count, size, line = measure(page)
    lines = []
    for item in items:
        if isinstance(item, Stored) or _ends_page(line, size, count):
            return None
        count, size, line = count + 1, size + len(item), item
        lines.append(item)
    node = objects.add_file(JSON, add_lines(page, lines), family + "/page")
    for level, (old, members) in enumerate(reversed(spine)):
        offset, stem, _, _ = members[-1]
        if (new := objects.replace_members(old, {stem: node}, f"{family}/{level}")) is None:
            return None
        _parts.keep(new.id, [*members[:-1], Part(offset, stem, node, False)])
        node = new
    return node


@functools.lru_cache(maxsize=1024)
def _part(offset: int, node: Stored, is_item: bool) -> Part:
    """Cached because a step rebuilds a folder of which only one part is new."""
    return Part(offset, f"{offset:04}{_ITEM if is_item else ''}", node, is_item)


class _Built(NamedTuple):
    node: Stored
    size: int
    is_item: bool


class Builder:
    """Takes items in order, and whole old parts wherever the cuts line up with them."""

    def __init__(self, objects: Objects, family: str, mark: str = LIST_MARK) -> None:
        self._objects, self._family, self._mark = objects, family, mark
        self._lines: list[bytes] = []
        self._bytes = 0
        self._open: list[list[_Built]] = [[] for _ in range(MAX_LEVELS + 2)]

    def add(self, items: Iterable[Item]) -> Builder:
        for item in items:
            if isinstance(item, Stored):
                self._end_page()
                self._push(0, _Built(item, 1, True))
                continue
            self._lines.append(item)
            self._bytes += len(item)
            if _ends_page(item, self._bytes, len(self._lines)):
                self._end_page()
        return self

    def splice(self, folder: Stored, start: int, stop: int, items: list[Item]) -> Builder:
        """Add the list in `folder`, with `items` in place of those from `start` up to `stop`."""
        height, first = 0, parts(self._objects, folder)[0]
        while first.is_group:
            height += 1
            first = parts(self._objects, first.node, height)[0]
        self._copy(folder, height, 0, length(self._objects, folder), start, stop, items)
        return self

    def _copy(self, folder: Stored, level: int, begin: int, end: int, start: int, stop: int, items: list[Item]) -> None:
        members = parts(self._objects, folder)
        ends = [begin + part.offset for part in members[1:]] + [end]
        for part, high in zip(members, ends, strict=True):
            low = begin + part.offset
            # The part that ends at `start` counts as touched: the end of the list, or a large item that is
            # now replaced, may be all that cut it there.
            touched = high >= start and (low < stop or low == 0 == start)
            if not touched and not self._lines and not any(self._open[:level]):
                self._push(level, _Built(part.node, high - low, part.is_item))
            elif part.is_group != (level > 0):
                raise malformed("", "is a list whose pages lie at different depths")
            elif part.is_group:
                self._copy(part.node, level - 1, low, high, start, stop, items)
            else:
                old = _items(self._objects, part)
                self.add(old[: max(start - low, 0)])
                if low < start <= high or low == 0 == start:
                    self.add(items)
                self.add(old[max(stop - low, 0) :])

    def finish(self) -> Stored | None:
        """The list's folder, or None if it has no items."""
        self._end_page()
        for level, waiting in enumerate(self._open):
            if level and len(waiting) == 1 and not any(self._open[level + 1 :]):
                return self._lowest_root(waiting[0].node)
            self._end_folder(level)
        return None

    def _lowest_root(self, folder: Stored) -> Stored:
        """A reused folder may be all that is left of a taller tree."""
        members = parts(self._objects, folder) if len(self._objects.folder(folder.id)) == 2 else []
        return self._lowest_root(members[0].node) if members and members[0].is_group else folder

    def _end_page(self) -> None:
        if self._lines:
            page = self._objects.add_file(JSON, join_lines(self._lines), self._family + "/page")
            count, self._lines, self._bytes = len(self._lines), [], 0
            self._push(0, _Built(page, count, False))

    def _push(self, level: int, part: _Built) -> None:
        waiting = self._open[level]
        waiting.append(part)
        cut = len(waiting) >= FOLDER_MIN_PARTS and part.node.id[0] < FOLDER_CUT_BELOW
        if cut or len(waiting) == FOLDER_MAX_PARTS:
            self._end_folder(level)

    def _end_folder(self, level: int) -> None:
        members, count = [], 0
        for node, size, is_item in self._open[level]:
            members.append(_part(count, node, is_item))
            count += size
        if members:
            self._open[level] = []
            files = {part.stem: part.node for part in members}
            folder = self._objects.add_folder(files, f"{self._family}/{level}", self._mark)
            _parts.keep(folder.id, members)
            self._push(level + 1, _Built(folder, count, False))
