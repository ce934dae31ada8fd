"""Git's objects as bytes. Ids are the 20 raw bytes of a SHA-1."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from typing import NamedTuple

from gitstate._errors import CorruptRun

# Git's own numbers for the types, as packs use them.
COMMIT, TREE, BLOB = 1, 2, 3
TYPE_NAMES = {COMMIT: b"commit", TREE: b"tree", BLOB: b"blob"}

_STARTED = {type: hashlib.sha1(name + b" ", usedforsecurity=False) for type, name in TYPE_NAMES.items()}
_TREE_ENTRY = re.compile(rb"(40000|100644|100755) ([^\0/]+)\0(.{20})", re.DOTALL)


class GitObject(NamedTuple):
    id: bytes
    type: int
    data: bytes
    family: str
    """Successive versions of one file share a family, which tells a packer what to take deltas between."""


class Entry(NamedTuple):
    id: bytes
    is_folder: bool


def object_id(type: int, data: bytes) -> bytes:
    digest = _STARTED[type].copy()  # which takes half the time of making one
    digest.update(b"%d\0" % len(data))
    digest.update(data)
    return digest.digest()


def make_object(type: int, data: bytes, family: str = "") -> GitObject:
    return tuple.__new__(GitObject, (object_id(type, data), type, data, family))


def encode_tree(entries: Mapping[str, tuple[bytes, bool]]) -> bytes:
    # Git sorts by bytes, a folder as if its name ended in "/". Code point order is UTF-8 byte order.
    names = sorted([name + "/" if entry[1] else name for name, entry in entries.items()])
    return b"".join(
        [
            b"40000 %s\0%s" % (name[:-1].encode(), entries[name[:-1]][0])
            if name[-1] == "/"
            else b"100644 %s\0%s" % (name.encode(), entries[name][0])
            for name in names
        ]
    )


def decode_tree(data: bytes) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    offset = 0
    while offset < len(data):
        match = _TREE_ENTRY.match(data, offset)
        if match is None:
            name = data[offset : offset + 256].partition(b"\0")[0].partition(b" ")[2]
            raise _bad_entry(name, "is not a plain file or folder")
        mode, name, id = match.groups()
        try:
            text = name.decode()
        except UnicodeDecodeError:
            raise _bad_entry(name, "has a name that is not UTF-8") from None
        if text in entries:
            raise _bad_entry(name, "is listed twice")
        entries[text] = Entry(id, mode == b"40000")
        offset = match.end()
    return entries


def _bad_entry(name: bytes, problem: str) -> CorruptRun:
    return CorruptRun(
        f"The tree entry {name.decode(errors='replace')!r} {problem}.",
        "A run holds only plain files and folders, with no links or submodules.",
    )
