"""A report's values, each kept once however many steps and prompts hold it. static/pool.js reads them.

A value is the index of its entry, so equal values have equal indices. An entry is one of:

    "text"                        a short text
    [3, 4, 9]                     a rope: these values in a row, with any rope among them spliced in
    ["list", rope]
    ["object", rope]              keys and values by turns
    ["object", rope, list]        a wide one, whose keys have an order of their own
    [type, "spelling"]            any other short scalar
    [type, rope, length]          a long scalar: the pieces of its spelling, and their length as JavaScript counts
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from gitstate._analysis.appends import added_page
from gitstate._format import lists, wide
from gitstate._format.file_trees import FOLDER_MODE, FileEntry, FileTrees
from gitstate._format.nodes import FOLDER, KEY_ORDER, LIST_MARK, WIDE_MARK, Node, Stored
from gitstate._format.pages import parse, split_lines
from gitstate._format.tree import Tree
from gitstate._sharing.credentials import credentials_in, is_secret_name, named_credential, text_of
from gitstate_daemon.viewer.file_view import listing, shown_file
from gitstate_daemon.viewer.outlines import Document, Outliner, spelling
from gitstate_daemon.viewer.turns import Conversation, Turn, turns_of

Entry: TypeAlias = str | tuple[str | int, ...]

_SHORT_TEXT = 400
# Cuts fall at the ends of lines and sentences, so a text that grew or was edited keeps most of its pieces.
_PIECE = re.compile(r"(?s).{1,80}[^\n.]{0,1000}[\n.]?")
_SHORTEST_STRAND, _LONGEST_STRAND = 4, 16
_TEXTS_SEARCHED_AT_ONCE, _PAGE_OPENING = 100, 64

_is_secret_name = functools.lru_cache(maxsize=4096)(is_secret_name)


class _Reading:
    """One way to pool the items of lists, with what it has given for each page and line."""

    def __init__(self, item: Callable[[Tree, Node], int]) -> None:
        self.item = item
        self.known: dict[lists.Part | Stored | bytes | str, int] = {}
        self.pages: dict[bytes, tuple[bytes, int]] = {}
        """The latest page that begins in each way, with its rope."""


class Pool(Outliner):
    def __init__(self) -> None:
        self._indices: dict[Entry, int] = {}
        self._read: dict[Stored | FileEntry, int] = {}
        self._values, self._turns = _Reading(self._value), _Reading(self._item_turns)
        self._long_texts: list[str] = []
        self._has_credential = False
        self.turns_seen: list[Turn] = []

    @property
    def entries(self) -> list[Entry]:
        return list(self._indices)

    def value(self, tree: Tree, node: Node) -> Document:
        return {"pooled": self._value(tree, node)}

    def turns(self, tree: Tree, conversation: Conversation) -> Document:
        opening, items, closing = conversation
        row = [self._turn_list(tree, opening), self._items(tree, items, self._turns), self._turn_list(tree, closing)]
        return {"size": conversation.size(tree), "value": self._keep(("list", self._keep(tuple(row))))}

    def folder(self, trees: FileTrees, id: bytes) -> Document:
        return {"root": self._file(trees, FileEntry(FOLDER_MODE, id))}

    def may_hold_credential(self) -> bool:
        self._search_long_texts()
        short = "\n".join([entry for entry in self._indices if type(entry) is str])
        return self._has_credential or any(credentials_in(short))

    def _search_long_texts(self) -> None:
        """Whole, since a cut can fall within a credential."""
        self._has_credential = self._has_credential or any(credentials_in("\n".join(self._long_texts)))
        self._long_texts.clear()

    def _keep(self, entry: Entry) -> int:
        return self._indices.setdefault(entry, len(self._indices))

    def _value(self, tree: Tree, node: Node) -> int:
        kind = type(node)
        if kind is str and len(node) <= _SHORT_TEXT:
            return self._keep(node)
        if kind is Stored:
            if (known := self._read.get(node)) is None:
                known = self._read[node] = self._stored(tree, node)
            return known
        if kind is dict:
            return self._keep(("object", self._members(tree, node)))
        if kind is list:
            return self._keep(("list", self._rope([self._value(tree, item) for item in node])))
        name, text = spelling(node)
        if kind in (str, bytes):
            self._long_texts.append(text_of(node) if kind is bytes else node)
            if len(self._long_texts) > _TEXTS_SEARCHED_AT_ONCE:
                self._search_long_texts()
        if len(text) <= _SHORT_TEXT:
            return self._keep((name, text))
        length = len(text.encode("utf-16-le", "surrogatepass")) // 2
        return self._keep((name, self._rope(map(self._keep, _PIECE.findall(text))), length))

    def _item_turns(self, tree: Tree, item: Node) -> int:
        return self._turn_list(tree, turns_of(tree.load(item)))

    def _turn_list(self, tree: Tree, turns: list[Turn]) -> int:
        entries, value = len(self._indices), self._value(tree, turns)
        if value >= entries:
            self.turns_seen += turns
        return value

    def _file(self, trees: FileTrees, entry: FileEntry) -> int:
        """A folder is an object by name, and a file an object with its `text` or a `note`."""
        if entry not in self._read:
            if entry.is_folder:
                members = listing(trees, entry.id).items()
                row = [each for name, inner in members for each in (self._keep(name), self._file(trees, inner))]
                self._read[entry] = self._keep(("object", self._rope(row)))
            else:
                self._read[entry] = self._value(Tree.detached(), shown_file(trees, entry))
        return self._read[entry]

    def _stored(self, tree: Tree, node: Stored) -> int:
        """Follows the pages of a long list or a wide object, so that a step costs what it changed."""
        if (mark := tree.mark(node)) == LIST_MARK:
            return self._keep(("list", self._items(tree, node, self._values)))
        if mark == WIDE_MARK:
            files = tree.objects.folder(node.id)
            buckets = [self._bucket(tree, file) for stem, file in files.items() if stem not in (KEY_ORDER, WIDE_MARK)]
            order = [self._value(tree, files[KEY_ORDER])] if KEY_ORDER in files else []
            return self._keep(("object", self._rope(buckets), *order))
        return self._value(tree, tree.members(node) if mark == "" else tree.load(node))

    def _items(self, tree: Tree, items: Node, reading: _Reading) -> int:
        """A list's rope."""
        if tree.mark(items) is None:
            return self._rope([self._plain_item(tree, item, reading) for item in tree.opened(items)])
        known, parts = reading.known, lists.parts(tree.objects, items)
        return self._rope([known.get(part) or self._part(tree, part, reading) for part in parts])

    def _plain_item(self, tree: Tree, item: Node, reading: _Reading) -> int:
        if (key := repr(item)) not in reading.known:
            reading.known[key] = reading.item(tree, item)
        return reading.known[key]

    def _part(self, tree: Tree, part: lists.Part, reading: _Reading) -> int:
        known = reading.known
        if part.node not in known:
            if part.is_item:
                known[part] = reading.item(tree, part.node)
                return known[part]
            if part.is_group:
                known[part.node] = self._items(tree, part.node, reading)
            else:
                known[part.node] = self._page(tree, tree.objects.blob(part.node.id), reading)
        known[part] = known[part.node]
        return known[part]

    def _page(self, tree: Tree, page: bytes, reading: _Reading) -> int:
        """A page that only grew is the earlier page and the new lines."""
        opening = page[:_PAGE_OPENING]
        earlier, rope = reading.pages.get(opening, (b"", 0))
        added = added_page(earlier, page)
        lines = [reading.known.get(line) or self._line(tree, line, reading) for line in split_lines(added or page)]
        rope = self._rope([rope, *lines] if added else lines)
        reading.pages[opening] = page, rope
        return rope

    def _line(self, tree: Tree, line: bytes, reading: _Reading) -> int:
        value = reading.known[line] = reading.item(tree, parse(line))
        return value

    def _bucket(self, tree: Tree, bucket: Stored) -> int:
        key = Stored("bucket", bucket.id)
        if key not in self._read:
            if tree.mark(bucket) == WIDE_MARK:
                files = tree.objects.folder(bucket.id).items()
                self._read[key] = self._rope(self._bucket(tree, file) for stem, file in files if stem != WIDE_MARK)
            else:
                members = tree.members(bucket) if bucket.kind == FOLDER else wide.pairs(tree.load(bucket))
                self._read[key] = self._members(tree, members)
        return self._read[key]

    def _members(self, tree: Tree, members: Mapping[str, Node]) -> int:
        row: list[int] = []
        for key, node in members.items():
            row += self._keep(key), self._value(tree, node)
            if _is_secret_name(key) and tree.mark(node) is None and named_credential(key, tree.load(node)):
                self._has_credential = True
        return self._rope(row)

    def _rope(self, values: Iterable[int]) -> int:
        """Strands end where the values say, not at fixed counts, so a row that shifted still shares them."""
        row = list(values)
        while len(row) > _LONGEST_STRAND:
            strands: list[list[int]] = [[]]
            for value in row:
                last = strands[-1]
                if len(last) == _LONGEST_STRAND or (len(last) >= _SHORTEST_STRAND and last[-1] % 5 == 0):
                    strands.append([])
                strands[-1].append(value)
            row = [self._keep(tuple(strand)) for strand in strands]
        return row[0] if len(row) == 1 else self._keep(tuple(row))
