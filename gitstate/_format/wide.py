"""Wide objects: members in buckets by the SHA-256 of their keys, one hex digit a level.

A bucket is a page of [key, value] lines while they are few and small. Otherwise it splits, until a large
member is alone and can be an ordinary object of one key. The order of the keys is a list kept beside them.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from gitstate._format.nodes import FOLDER, JSON, KEY_ORDER, WIDE_MARK, Objects, Stored, malformed
from gitstate._format.pages import join_lines, parse_items, split_lines
from gitstate._values.plain import utf8

MOST_NARROW_KEYS = 128
BUCKET_BYTES = 16384

Member: TypeAlias = bytes | Stored
"""A [key, value] line, or the one-key object that holds a member too large for a line."""

_DIGITS = frozenset("0123456789abcdef")


def _digest(key: str) -> str:
    return hashlib.sha256(utf8(key)).hexdigest()


def pairs(items: list[object]) -> dict[str, object]:
    """The members that a bucket's page holds."""
    members = {item[0]: item[1] for item in items if type(item) is list and len(item) == 2 and type(item[0]) is str}
    if len(members) != len(items):
        raise malformed("", "is a page of a wide object, and must hold [key, value] pairs with unique keys")
    return members


class Buckets:
    def __init__(self, objects: Objects, only_key: Callable[[Stored], str]) -> None:
        self._objects = objects
        self._only_key = only_key

    def is_split(self, node: Stored) -> bool:
        return node.kind == FOLDER and WIDE_MARK in self._objects.folder(node.id)

    def below(self, folder: Stored) -> dict[str, Stored]:
        return {stem: node for stem, node in self._objects.folder(folder.id).items() if stem in _DIGITS}

    def checked(self, folder: Stored) -> dict[str, Stored]:
        """As `below`, but a file that is no bucket is an error."""
        for stem, node in self._objects.folder(folder.id).items():
            if stem not in _DIGITS and stem not in (WIDE_MARK, KEY_ORDER):
                raise malformed(stem + node.kind, "is in a wide object's folder, where members go in the pages")
        return self.below(folder)

    def find(self, folder: Stored, key: str) -> Stored | None:
        """The one bucket that could hold `key`."""
        for digit in _digest(key):
            bucket = self._objects.folder(folder.id).get(digit)
            if bucket is None or not self.is_split(bucket):
                return bucket
            folder = bucket
        return None

    def differing(self, one: Stored | None, other: Stored | None) -> Iterator[str]:
        """The keys whose members differ between two buckets."""
        if one == other:
            return
        if one and other and self.is_split(one) and self.is_split(other):
            left, right = self.below(one), self.below(other)
            for digit in sorted(left.keys() | right.keys()):
                yield from self.differing(left.get(digit), right.get(digit))
        else:
            before, after = self._members(one), self._members(other)
            yield from (key for key in before | after if before.get(key) != after.get(key))

    def update(
        self, buckets: Mapping[str, Stored], changes: Mapping[str, Member | None], family: str, depth: int = 0
    ) -> dict[str, Stored]:
        """One level of buckets after the changes; None removes a member."""
        groups: dict[str, dict[str, Member | None]] = defaultdict(dict)
        for key, member in changes.items():
            groups[_digest(key)[depth]][key] = member
        result = dict(buckets)
        for digit, group in groups.items():
            if bucket := self._update_one(result.pop(digit, None), group, f"{family}/{digit}", depth + 1):
                result[digit] = bucket
        return result

    def _update_one(
        self, bucket: Stored | None, changes: Mapping[str, Member | None], family: str, depth: int
    ) -> Stored | None:
        if bucket and self.is_split(bucket):
            buckets = self.update(self.below(bucket), changes, family, depth)
            if not self._fit_in_one(buckets):
                return self._objects.add_folder(buckets, family, WIDE_MARK)
            merged = {key: member for b in buckets.values() for key, member in self._members(b).items()}
        else:
            merged = {k: member for k, member in {**self._members(bucket), **changes}.items() if member}
        lines = [member for member in merged.values() if isinstance(member, bytes)]
        if len(merged) <= 1 and not lines:
            return next((member for member in merged.values() if isinstance(member, Stored)), None)
        if len(lines) == len(merged) and len(page := join_lines(sorted(lines))) <= BUCKET_BYTES:
            return self._objects.add_file(JSON, page, family)
        return self._objects.add_folder(self.update({}, merged, family, depth), family, WIDE_MARK)

    def _fit_in_one(self, buckets: Mapping[str, Stored]) -> bool:
        if any(bucket.kind == FOLDER for bucket in buckets.values()):
            return len(buckets) == 1 and not any(map(self.is_split, buckets.values()))
        size = brackets = len(join_lines([b""])) - len(b",\n  ")
        for bucket in buckets.values():
            size += len(self._objects.blob(bucket.id)) - brackets
            if size > BUCKET_BYTES:
                return False
        return True

    def _members(self, bucket: Stored | None) -> dict[str, Member]:
        if bucket is None:
            return {}
        if bucket.kind != FOLDER:
            page = self._objects.blob(bucket.id)
            keys, lines = pairs(parse_items(page)), split_lines(page)
            if len(keys) != len(lines):
                raise malformed("", "is not a page with one item a line")
            return dict(zip(keys, lines, strict=True))
        if self.is_split(bucket):
            return {key: member for b in self.below(bucket).values() for key, member in self._members(b).items()}
        return {self._only_key(bucket): bucket}
