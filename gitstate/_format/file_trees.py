"""The files/ folder of a snapshot: ordinary Git trees, with their edits, differences and merge.

Names and paths are text. Bytes that are not UTF-8 are held as surrogates, as `os.fsdecode` holds them.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gitstate._errors import CorruptRun
from gitstate._format.nodes import FILES, Reader
from gitstate._format.objects import BLOB, TREE, GitObject, decode_tree, make_object

PLAIN, EXECUTABLE, LINK, FOLDER_MODE = 0o100644, 0o100755, 0o120000, 0o40000
EMPTY_TREE = make_object(TREE, b"", "files/")
DEEPEST_PATH = 128

_FOLDERS_KEPT = 50_000
_ENTRY = re.compile(rb"(40000|100644|100755|120000) ([^\0/]+)\0(.{20})", re.DOTALL)


class FileEntry(NamedTuple):
    mode: int
    id: bytes

    @property
    def is_folder(self) -> bool:
        return self.mode == FOLDER_MODE


class FileDifference(NamedTuple):
    """A file or link that differs. None stands for a side that has none at this path."""

    path: str
    old: FileEntry | None
    new: FileEntry | None


class NewFiles(NamedTuple):
    """The files/ of a commit that is yet to be written: its id, or None for none, and objects that the run lacks."""

    id: bytes | None
    objects: Sequence[GitObject] = ()


def name_bytes(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def decode_folder(data: bytes) -> dict[str, FileEntry]:
    entries: dict[str, FileEntry] = {}
    offset = 0
    while offset < len(data):
        match = _ENTRY.match(data, offset)
        if match is None:
            name = data[offset : offset + 256].partition(b"\0")[0].partition(b" ")[2].decode(errors="replace")
            raise bad_file(name, "is not a file, a link or a folder")
        name = match[2].decode(errors="surrogateescape")
        if name in entries:
            raise bad_file(name, "is listed twice")
        entries[name] = FileEntry(int(match[1], 8), match[3])
        offset = match.end()
    return entries


def members(data: bytes, *, in_files: bool) -> Mapping[str, tuple[bytes, bool]]:
    """Each id, and whether it is a folder's, in any tree of a run. Only within files/ may there be links."""
    if in_files:
        return {name: (entry.id, entry.is_folder) for name, entry in decode_folder(data).items()}
    return decode_tree(data)


def files_in(read: Reader, root: bytes) -> bytes | None:
    """The files/ of a commit's tree: a snapshot's, or that of an entry in the call log."""
    entry = decode_tree(read(root, TREE)).get(FILES)
    return entry.id if entry and entry.is_folder else None


def encode_folder(entries: Mapping[str, FileEntry]) -> bytes:
    rows = []
    for name, (mode, id) in entries.items():
        raw = name_bytes(name)
        rows.append((raw + b"/" if mode == FOLDER_MODE else raw, b"%o %s\0%s" % (mode, raw, id)))
    return b"".join([row for _, row in sorted(rows)])


def bad_file(path: str, problem: str) -> CorruptRun:
    return CorruptRun(
        f"In files/, {path!r} {problem}.", "If it was added with git, correct it in a new commit.", file=f"files/{path}"
    )


class FileTrees:
    """Reads the files of a run's snapshots, and holds new objects until they are committed.

    A folder is named by its tree's id. None is a snapshot with no files/, and reads as an empty folder.
    """

    def __init__(self, read: Reader) -> None:
        self.read = read
        self._new: dict[bytes, GitObject] = {}
        self._folders: dict[bytes | None, dict[str, FileEntry]] = {None: {}, EMPTY_TREE.id: {}}
        self._digests: dict[bytes, bytes] = {}

    def folder(self, id: bytes | None) -> Mapping[str, FileEntry]:
        """The result is shared: do not change it."""
        if id not in self._folders:
            assert id is not None
            self._folders[id] = decode_folder(self.read(id, TREE))
        return self._folders[id]

    def content(self, entry: FileEntry) -> bytes:
        """A file's bytes, or a link's target."""
        new = self._new.get(entry.id)
        return new.data if new else self.read(entry.id, BLOB)

    def find(self, root: bytes | None, path: str) -> FileEntry | None:
        entry = FileEntry(FOLDER_MODE, root) if root else None
        for name in path.split("/") if path else ():
            entry = self.folder(folder_id(entry)).get(name)
        return entry

    def walk(self, root: bytes | None) -> Iterator[tuple[str, FileEntry]]:
        """Every file and link, by path."""
        return ((path, new) for path, _, new in self.differences(None, root) if new)

    def differences(self, old: bytes | None, new: bytes | None, prefix: str = "") -> Iterator[FileDifference]:
        """By path. No folder that the two share is read."""
        if old == new:
            return
        _check_depth(prefix)
        before, after = self.folder(old), self.folder(new)
        for name in sorted({name for name, _ in before.items() ^ after.items()}):
            was, now = before.get(name), after.get(name)
            if _leaf(was) or _leaf(now):
                yield FileDifference(prefix + name, _leaf(was), _leaf(now))
            yield from self.differences(folder_id(was), folder_id(now), f"{prefix}{name}/")

    def digest(self, root: bytes, depth: int = 0) -> bytes:
        """The id that the folder would have without its empty folders, which Git does not compare either."""
        if root not in self._digests:
            _check_depth("/" * depth)
            entries = self.folder(root)
            inner = {name: self.digest(entry.id, depth + 1) for name, entry in entries.items() if entry.is_folder}
            self._digests[root] = root
            if any(id == EMPTY_TREE.id or id != entries[name].id for name, id in inner.items()):
                kept = {name: FileEntry(mode, inner.get(name, id)) for name, (mode, id) in entries.items()}
                kept = {name: entry for name, entry in kept.items() if entry.id != EMPTY_TREE.id}
                self._digests[root] = make_object(TREE, encode_folder(kept)).id
        return self._digests[root]

    def holds(self, root: bytes | None, path: str) -> bool:
        """Whether there is a file at this path, or below it."""
        entry = self.find(root, path)
        return entry is not None and (not entry.is_folder or self.digest(entry.id) != EMPTY_TREE.id)

    def add(self, blob: GitObject) -> None:
        self._new[blob.id] = blob

    def add_file(self, path: str, data: bytes, mode: int = PLAIN) -> FileEntry:
        self.add(blob := make_object(BLOB, data, f"files/{path}"))
        return FileEntry(mode, blob.id)

    def add_folder(self, path: str, entries: dict[str, FileEntry]) -> bytes:
        tree = make_object(TREE, encode_folder(entries), f"files/{path}")
        self._new[tree.id], self._folders[tree.id] = tree, entries
        return tree.id

    def edit(self, root: bytes | None, changes: Mapping[str, FileEntry | None], prefix: str = "") -> bytes:
        """The folder with these paths set, or removed where None."""
        _check_depth(prefix)
        entries = dict(self.folder(root))
        below: dict[str, dict[str, FileEntry | None]] = {}
        for path, entry in changes.items():
            name, slash, rest = path.partition("/")
            if slash:
                below.setdefault(name, {})[rest] = entry
            elif entry:
                entries[name] = entry
            else:
                entries.pop(name, None)
        for name, inner in below.items():
            id = self.edit(folder_id(entries.get(name)), inner, f"{prefix}{name}/")
            if id != EMPTY_TREE.id or folder_id(entries.get(name)):
                entries[name] = FileEntry(FOLDER_MODE, id)
        return self.add_folder(prefix, entries)

    def merge(self, base: bytes | None, ours: bytes | None, theirs: bytes | None) -> tuple[bytes | None, list[str]]:
        """Both sides' changes, and the paths that each changed in its own way. Those stay as `ours` has them."""
        if theirs in (base, ours, None) or ours in (base, None):
            return (ours if theirs in (base, None) else theirs), []
        conflicts: list[str] = []
        return self._merge(base, ours, theirs, "", conflicts), conflicts

    def _merge(
        self, base: bytes | None, ours: bytes | None, theirs: bytes | None, prefix: str, conflicts: list[str]
    ) -> bytes:
        _check_depth(prefix)
        before, entries, after = self.folder(base), dict(self.folder(ours)), self.folder(theirs)
        for name in sorted({name for name, _ in before.items() ^ after.items()}):
            was, mine, other = before.get(name), entries.get(name), after.get(name)
            if mine not in (was, other):
                if _leaf(mine) or _leaf(other):
                    conflicts.append(prefix + name)
                    continue
                id = self._merge(folder_id(was), folder_id(mine), folder_id(other), f"{prefix}{name}/", conflicts)
                other = None if id == EMPTY_TREE.id and not (mine and other) else FileEntry(FOLDER_MODE, id)
            if other:
                entries[name] = other
            else:
                entries.pop(name, None)
        return self.add_folder(prefix, entries)

    def borrow(self, other: FileTrees, root: bytes, near: bytes | None, prefix: str = "") -> None:
        """Take from another run whatever its folder `root` does not share with the folder `near` here."""
        _check_depth(prefix)
        entries, known = other.folder(root), self.folder(near)
        for name, entry in entries.items() - known.items():
            if entry.is_folder:
                self.borrow(other, entry.id, folder_id(known.get(name)), f"{prefix}{name}/")
            else:
                self.add_file(prefix + name, other.content(entry))
        self.add_folder(prefix, dict(entries))

    def new_files(self, root: bytes | None) -> NewFiles:
        """`root` with the objects that were added here and that it reaches."""
        needed: dict[bytes, GitObject] = {}
        level: Iterable[bytes | None] = [root]
        while fresh := [self._new[id] for id in level if id in self._new and id not in needed]:
            needed |= {new.id: new for new in fresh}
            level = {entry.id for new in fresh if new.type == TREE for entry in self._folders[new.id].values()}
        return NewFiles(root, list(needed.values())[::-1])

    def forget_new(self, ids: Iterable[bytes]) -> None:
        """These objects are in the run now, and are read from there."""
        for id in ids:
            if self._new.pop(id, None) and len(self._folders) > _FOLDERS_KEPT and id != EMPTY_TREE.id:
                self._folders.pop(id, None)


def folder_id(entry: FileEntry | None) -> bytes | None:
    return entry.id if entry and entry.is_folder else None


def _leaf(entry: FileEntry | None) -> FileEntry | None:
    return None if entry is None or entry.is_folder else entry


def _check_depth(prefix: str) -> None:
    if prefix.count("/") > DEEPEST_PATH:
        raise bad_file(prefix[:80], f"is nested more than {DEEPEST_PATH} folders deep")
