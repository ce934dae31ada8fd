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

import re
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from gitstate._format import lists, wide
from gitstate._format.nodes import FOLDER, KEY_ORDER, LIST_MARK, WIDE_MARK, Node, Stored
from gitstate._format.pages import parse, split_lines
from gitstate._format.tree import Tree
from gitstate_daemon.viewer.outlines import Document, spelling

Entry: TypeAlias = str | tuple[str | int, ...]

_SHORT_TEXT = 400
# Cuts fall at the ends of lines and sentences, so a text that grew or was edited keeps most of its pieces.
_PIECE = re.compile(r"(?s).{1,80}[^\n.]{0,1000}[\n.]?")
_SHORTEST_STRAND, _LONGEST_STRAND = 4, 16


class Pool:
    def __init__(self) -> None:
        self._indices: dict[Entry, int] = {}
        self._read: dict[Stored | bytes, int] = {}

    @property
    def entries(self) -> list[Entry]:
        return list(self._indices)

    def show(self, tree: Tree, node: Node) -> Document:
        return {"pooled": self._value(tree, node)}

    def _keep(self, entry: Entry) -> int:
        return self._indices.setdefault(entry, len(self._indices))

    def _value(self, tree: Tree, node: Node) -> int:
        if type(node) is Stored:
            if node not in self._read:
                self._read[node] = self._stored(tree, node)
            return self._read[node]
        if type(node) is dict:
            return self._keep(("object", self._members(tree, node)))
        if type(node) is list:
            return self._keep(("list", self._rope([self._value(tree, item) for item in node])))
        kind, text = spelling(node)
        if len(text) <= _SHORT_TEXT:
            return self._keep(text if kind == "text" else (kind, text))
        length = len(text.encode("utf-16-le", "surrogatepass")) // 2
        return self._keep((kind, self._rope(map(self._keep, _PIECE.findall(text))), length))

    def _stored(self, tree: Tree, node: Stored) -> int:
        """Follows the pages of a long list or a wide object, so that a step costs what it changed."""
        mark = tree.mark(node)
        if mark == LIST_MARK:
            return self._keep(("list", self._rope(self._part(tree, part) for part in lists.parts(tree.objects, node))))
        if mark == WIDE_MARK:
            files = tree.objects.folder(node.id)
            buckets = [self._bucket(tree, file) for stem, file in files.items() if stem not in (KEY_ORDER, WIDE_MARK)]
            order = [self._value(tree, files[KEY_ORDER])] if KEY_ORDER in files else []
            return self._keep(("object", self._rope(buckets), *order))
        return self._value(tree, tree.members(node) if mark == "" else tree.load(node))

    def _part(self, tree: Tree, part: lists.Part) -> int:
        if part.is_item:
            return self._value(tree, part.node)
        key = Stored("part", part.node.id)
        if key not in self._read and part.is_group:
            self._read[key] = self._rope(self._part(tree, inner) for inner in lists.parts(tree.objects, part.node))
        elif key not in self._read:
            self._read[key] = self._rope(self._line(tree, line) for line in split_lines(tree.objects.blob(key.id)))
        return self._read[key]

    def _line(self, tree: Tree, line: bytes) -> int:
        if line not in self._read:
            self._read[line] = self._value(tree, parse(line))
        return self._read[line]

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
        return self._rope(
            [each for key, node in members.items() for each in (self._keep(key), self._value(tree, node))]
        )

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
