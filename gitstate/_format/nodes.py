"""Stored values, and the objects that a change adds before they are committed."""

from __future__ import annotations

import contextlib
import functools
import re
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
_ENTRY_ID = re.compile(rb"\0(.{20})", re.DOTALL)


class Stored(NamedTuple):
    """A value that has a file or folder of its own."""

    kind: str
    id: bytes


Node: TypeAlias = Any
"""A `Stored`, or a plain value that has been read out of a file or not yet written to one."""

Reader: TypeAlias = Callable[[bytes, int], bytes]
ReadAhead: TypeAlias = Callable[[list[bytes]], None]
"""Told of blobs that are about to be read."""


_stored = functools.partial(tuple.__new__, Stored)
_listings: Memo[dict[str, str]] = Memo()
"""The kind of each stem, by a tree's bytes less its ids."""


def _decode_folder(data: bytes) -> dict[str, Stored]:
    """Steps change contents far more often than names, so each set of names is parsed and checked once."""
    parts = _ENTRY_ID.split(data)
    names = b"\0".join(parts[::2])
    # A last entry whose id is cut short leaves the same names as a whole one, but fewer ids.
    if (kinds := _listings.get(names)) and not parts[-1]:
        return dict(zip(kinds, map(_stored, zip(kinds.values(), parts[1::2], strict=True)), strict=True))
    members = _checked_folder(data)
    if len(data) <= _CACHED_TREE_BYTES:
        _listings.keep(names, {stem: member.kind for stem, member in members.items()})
    return members


def _checked_folder(data: bytes) -> dict[str, Stored]:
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

    def __init__(self, read: Reader, read_ahead: ReadAhead | None = None) -> None:
        self._read = read
        self.read_ahead = read_ahead
        self._new: dict[bytes, GitObject] = {}
        self._new_folders: dict[bytes, Mapping[str, Stored]] = {}
        self._read_folders: Memo[Mapping[str, Stored]] = Memo()
        self._found_readable: set[bytes] = set()

    def read(self, id: bytes, type: int) -> bytes:
        new = self._new.get(id)
        return new.data if new else self._read(id, type)

    def blob(self, id: bytes) -> bytes:
        new = self._new.get(id)
        return new.data if new else self._read(id, BLOB)

    def folder(self, id: bytes) -> Mapping[str, Stored]:
        """The folder's members by stem. The result is shared: do not change it."""
        members = self._new_folders.get(id) or self._read_folders.get(id)
        if members is None:
            data = self.read(id, TREE)
            if len(data) > _CACHED_TREE_BYTES:
                return _decode_folder(data)
            members = self._read_folders.keep(id, _folders.get(id) or _folders.keep(id, _decode_folder(data)))
        return members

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
        return self._add_tree(encode_tree(entries), members, family)

    def replace_members(self, folder: Stored, changes: Mapping[str, Stored], family: str) -> Stored | None:
        """The folder with other contents under names that it has. None if a name's ending would change."""
        members, data = self.folder(folder.id), self.read(folder.id, TREE)
        for stem, new in changes.items():
            kind, id = members[stem]
            start = b"%s %s\0" % (b"100644" if kind else b"40000", (stem + kind).encode())
            before, *after = data.split(start + id)
            if kind != new.kind or len(after) != 1:  # one name may end in what looks like another's entry
                return None
            data = b"".join((before, start, new.id, after[0]))
        return self._add_tree(data, {**members, **changes}, family)

    def _add_tree(self, data: bytes, members: Mapping[str, Stored], family: str) -> Stored:
        tree = make_object(TREE, data, family + "/")
        self._new[tree.id] = tree
        self._new_folders[tree.id] = members
        if len(data) <= _CACHED_TREE_BYTES:  # the next step starts from it
            _folders.keep(tree.id, members)
        return Stored(FOLDER, tree.id)

    def needed_by(self, root: Stored, stored_roots: Iterable[Stored]) -> list[GitObject]:
        """The new objects below `root`, less those that lie, undamaged, at the same depth below `stored_roots`."""
        new, needed = self._new, dict[bytes, GitObject]()
        level, known = [root], set(stored_roots)
        unread: str | None = FILES
        while level:
            below: list[Stored] = []
            for node in level:
                if node.id in new and node.id not in needed and not (node in known and self._is_readable(node)):
                    needed[node.id] = new[node.id]
                    below += self._new_folders[node.id].values() if node.kind == FOLDER else ()
            replaced, known, level = known.difference(level), set(), below
            for kind, id in replaced if below else ():
                if kind == FOLDER:
                    members = self.folder(id)
                    known.update([members[stem] for stem in members if stem != unread] if unread else members.values())
            unread = None
        return list(needed.values())[::-1]

    def _is_readable(self, node: Stored) -> bool:
        """Whether the run can give back all of a value that was just made anew."""
        stack = [node]
        try:
            while stack:
                kind, id = stack.pop()
                if id in self._new and id not in self._found_readable:
                    self._read(id, BLOB if kind else TREE)
                    self._found_readable.add(id)
                    stack += self._new_folders[id].values() if kind == FOLDER else ()
        except CorruptRun:
            self._found_readable.clear()
            return False
        return True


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
