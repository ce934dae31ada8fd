"""Stored values, and the objects that a change adds before they are committed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from gitstate._errors import CorruptRun, InvalidState
from gitstate._format.memo import Memo
from gitstate._format.objects import BLOB, TREE, GitObject, decode_tree, encode_tree, make_object

# A value's kind is the ending of its name in a folder.
FOLDER, TEXT, JSON, BYTES = "", ".txt", ".json", ".bin"

# Files that say what a folder is. A folder with none is an object.
LIST_MARK, TEXT_MARK, WIDE_MARK = ".list", ".text", ".wide"
KEY_ORDER = ".keys"

# The member of a snapshot's root that holds ordinary files, and so is never read as a value.
FILES = "files"

_CACHED_TREE_BYTES = 8192


class Stored(NamedTuple):
    """A value that has a file or folder of its own."""

    kind: str
    id: bytes


Node: TypeAlias = Any
"""A `Stored`, or a plain value that has been read out of a file or not yet written to one."""

Reader: TypeAlias = Callable[[bytes, int], bytes]


def _decode_folder(data: bytes) -> dict[str, Stored]:
    members: dict[str, Stored] = {}
    for name, entry in decode_tree(data).items():
        stem, dot, ending = name.rpartition(".")
        kind = dot + ending
        if entry.is_folder:
            stem, kind = name, FOLDER
        elif name in (LIST_MARK, TEXT_MARK, WIDE_MARK):
            stem, kind = name, TEXT
        elif not stem or kind not in (TEXT, JSON, BYTES):
            raise malformed(name, "does not end in .txt, .json or .bin")
        if stem in members:
            raise malformed(name, f"and {stem + members[stem].kind!r} hold the same key")
        members[stem] = Stored(kind, entry.id)
    return members


_folders: Memo[Mapping[str, Stored]] = Memo()


class Objects:
    """Reads a run's objects, and holds new ones until they are committed."""

    def __init__(self, read: Reader) -> None:
        self._read = read
        self._new: dict[bytes, GitObject] = {}
        self._new_folders: dict[bytes, Mapping[str, Stored]] = {}

    def read(self, id: bytes, type: int) -> bytes:
        new = self._new.get(id)
        return new.data if new else self._read(id, type)

    def blob(self, id: bytes) -> bytes:
        new = self._new.get(id)
        return new.data if new else self._read(id, BLOB)

    def folder(self, id: bytes) -> Mapping[str, Stored]:
        """The folder's members by stem. The result is shared: do not change it."""
        if id in self._new_folders:
            return self._new_folders[id]
        data = self._read(id, TREE)
        if len(data) > _CACHED_TREE_BYTES:
            return _decode_folder(data)
        return _folders.get(id) or _folders.keep(id, _decode_folder(data))

    def add_file(self, kind: str, data: bytes, family: str) -> Stored:
        blob = make_object(BLOB, data, family + kind)
        self._new[blob.id] = blob
        return Stored(kind, blob.id)

    def add_folder(self, members: Mapping[str, Stored], family: str, mark: str | None = None) -> Stored:
        entries = {stem + kind: (id, not kind) for stem, (kind, id) in members.items()}
        if mark:
            marker = self.add_file(TEXT, b"", mark)
            entries[mark] = marker.id, False
            members = {**members, mark: marker}
        tree = make_object(TREE, encode_tree(entries), family + "/")
        self._new[tree.id] = tree
        self._new_folders[tree.id] = members
        if len(tree.data) <= _CACHED_TREE_BYTES:  # the next step starts from it
            _folders.keep(tree.id, members)
        return Stored(FOLDER, tree.id)

    def needed_by(self, root: Stored, stored_roots: Iterable[Stored]) -> list[GitObject]:
        """The new objects below `root`, less those found at the same depth below `stored_roots`."""
        needed: dict[bytes, GitObject] = {}
        level, known = [root], set(stored_roots)
        unread: str | None = FILES
        while level:
            fresh = [node for node in level if node.id in self._new and node not in known]
            replaced = known.difference(level)
            level = []
            for node in fresh:
                if node.id not in needed:
                    needed[node.id] = self._new[node.id]
                    level += self._new_folders[node.id].values() if node.kind == FOLDER else ()
            folders = [node.id for node in replaced if node.kind == FOLDER] if level else []
            known = {member for id in folders for stem, member in self.folder(id).items() if stem != unread}
            unread = None
        return list(needed.values())[::-1]


def malformed(file: str, problem: str) -> CorruptRun:
    """A fault in one file. `inside` completes the file's path as the error passes up through folders."""
    return CorruptRun(
        f"The file {file!r} {problem}." if file else f"A stored file {problem}.",
        "If it was edited with git, correct it in a new commit; otherwise run `gitstate verify`.",
        file=file,
        problem=problem,
    )


def misread(error: InvalidState) -> CorruptRun:
    """Turn a reader's complaint about the source "" into a fault in the file that is being read."""
    return malformed("", error.message.removeprefix("In ,").strip().removesuffix("."))


def relocate(error: CorruptRun, name: str) -> CorruptRun:
    if not name or "problem" not in error.details:
        return error
    return malformed(f"{name}/{error.file}" if error.file else name, error.problem)


@contextlib.contextmanager
def inside(name: str) -> Iterator[None]:
    try:
        yield
    except CorruptRun as error:
        raise relocate(error, name) from None
