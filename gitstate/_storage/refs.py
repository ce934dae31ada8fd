"""Branches, in the files and under the locks that Git itself uses."""

from __future__ import annotations

import os
import re
import time
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

from gitstate._errors import CorruptRun, InvalidArgument, RunBusy
from gitstate._storage import disk, sync_notes
from gitstate._storage.failpoints import Point, reach
from gitstate._storage.locks import create_marked, is_marked

GIT_LOCK_PATIENCE = 5.0
MAX_LOOSE = 32

# Git removes empty folders whenever it likes, even one that was made a moment ago.
_FOLDER_ATTEMPTS = 10
_HEADS = "refs/heads/"
_LOOSE = re.compile(rb"[0-9a-f]{40}\s*")
PACKED_LINE = re.compile(r"([0-9a-f]{40}) (refs/.+)|#.*|\^[0-9a-f]{40}")


class _Packed(NamedTuple):
    version: tuple[int, ...]
    ids: dict[str, bytes]
    folders: set[str]


_NOTHING_PACKED = _Packed((), {}, set())


class Refs:
    """Reading needs no lock. Whatever writes needs the run's."""

    def __init__(self, root: str, *, ignores_case: bool = False) -> None:
        self._root = root
        self._folder = f"{root}/refs/heads"
        self._scratch = f"{root}/{disk.SCRATCH}"
        self._ignores_case = ignores_case
        self._packed = _NOTHING_PACKED
        self.earlier_times: dict[str, int] = {}
        """By path, the times that refs had before this writer moved them."""

    def read(self, ref: str) -> bytes | None:
        # Loose before packed, here and below: packing writes the one before it removes the other.
        return self.read_loose(ref) or self.read_packed(ref)

    def read_loose(self, ref: str) -> bytes | None:
        text = disk.read(f"{self._folder}/{ref}")
        if text is None or (self._ignores_case and not self._is_spelled_so(ref)):
            return None
        if not _LOOSE.fullmatch(text):
            raise self._torn(_HEADS + ref)
        return bytes.fromhex(text[:40].decode())

    def read_packed(self, ref: str) -> bytes | None:
        return self._load_packed().ids.get(_HEADS + ref)

    def read_all(self) -> dict[str, bytes]:
        loose = {ref: id for ref in self.loose_names() if (id := self.read_loose(ref))}
        return dict(sorted((self.read_all_packed() | loose).items()))

    def read_all_packed(self) -> dict[str, bytes]:
        packed = self._load_packed().ids
        return {name[len(_HEADS) :]: id for name, id in packed.items() if name.startswith(_HEADS)}

    def every_tip(self) -> list[bytes]:
        """What all refs point at, with any tags and notes that people added. `main` comes last."""
        names = [name for name in self._files("../") if not name.endswith(".lock")]
        texts = [disk.read(f"{self._folder}/{name}") or b"" for name in names] + [
            disk.read(f"{self._root}/HEAD") or b""
        ]
        others = [bytes.fromhex(text[:40].decode()) for text in texts if _LOOSE.fullmatch(text)]
        others += [id for name, id in self._load_packed().ids.items() if not name.startswith(_HEADS)]
        heads = self.read_all()
        return [*others, *(heads[ref] for ref in sorted(heads, key="main".__eq__))]

    def loose_names(self) -> list[str]:
        return [name for name in self._files() if not name.endswith(".lock")]

    def write(self, ref: str, id: bytes) -> None:
        """Move a locked ref, unsynced."""
        self.prepare(id)
        self.finish(ref)

    def prepare(self, id: bytes) -> None:
        """The first half of `write`, which nobody can see."""
        disk.write(self._scratch, id.hex().encode() + b"\n")

    def finish(self, ref: str) -> None:
        disk.replace_unsynced(self._scratch, f"{self._folder}/{ref}")

    def lock_branch(self, ref: str, beside: Collection[str] = ()) -> bytes | None:
        """Take Git's lock on a branch that may be new, and give its head. `beside` are about to be written too."""
        try:
            self._lock(_HEADS + ref, wait=True)
        except NotADirectoryError:
            self.check_new(ref)
            raise
        try:
            head = self.read_loose(ref)
            if head is None:
                head = self.read_packed(ref)
                if head is None:
                    self.check_new(ref, beside)
                self._clear_place(ref)
        except BaseException:
            self.unlock_branch(ref)
            raise
        return head

    def unlock_branch(self, ref: str) -> None:
        try:
            os.unlink(f"{self._folder}/{ref}.lock")
        except OSError:  # It is marked as ours, so the next writer removes it.
            return
        if "/" in ref:
            for folder in reversed(_parents(ref)):
                disk.remove_if_empty(f"{self._folder}/{folder}")

    def _clear_place(self, ref: str) -> None:
        """Remove the empty folders that a dropped branch has left where this one's file belongs."""
        if os.path.isdir(path := f"{self._folder}/{ref}"):
            for folder, _, _ in os.walk(path, topdown=False):
                with suppress(FileNotFoundError):
                    os.rmdir(folder)

    def check_new(self, ref: str, beside: Collection[str] = ()) -> None:
        """Refuse a name that Git, or this file system, could not keep apart from an existing one."""
        packed = self._load_packed()
        rivals = [name for name in _parents(ref) if name in beside or self.read(name)]
        rivals += [name for name in beside if name.startswith(f"{ref}/")]
        rivals += [name for name in self._files(f"{ref}/") if not name.endswith(".lock")]
        if _HEADS + ref in packed.folders:
            rivals += [name for name in self.read_all_packed() if name.startswith(f"{ref}/")]
        if rivals:
            raise InvalidArgument(
                f"The branch {ref!r} cannot exist beside {rivals[0]!r}: Git keeps a/b in a folder named a.",
                "Choose another name.",
            )
        if self._ignores_case:
            spellings = {_fold(name): name for name in (*_parents(ref), ref)}
            for other in (*self.read_all(), *beside):
                if any(spellings.get(_fold(name), name) != name for name in (*_parents(other), other)):
                    raise InvalidArgument(
                        f"The branch {ref!r} differs from {other!r} only by case, which this disk ignores.",
                        "Choose another name.",
                    )

    @contextmanager
    def locked(self, ref: str, *, wait: bool = True) -> Iterator[None]:
        self._lock(_HEADS + ref, wait)
        try:
            self._clear_place(ref)
            yield
        finally:
            self.unlock_branch(ref)

    def lock_files(self) -> list[str]:
        paths = [f"{self._folder}/{name}" for name in self._files() if name.endswith(".lock")]
        return [path for path in (*paths, f"{self._root}/packed-refs.lock") if os.path.exists(path)]

    def remove_dead_locks(self) -> None:
        for path in self.lock_files():
            if is_marked(self._root, path):
                disk.remove(path)

    def pack_if_many(self, refs: Collection[str]) -> None:
        """Move these to packed-refs if many are loose: one file takes less room, and one sync instead of many."""
        if refs and len(self.loose_names()) > MAX_LOOSE:
            with suppress(RunBusy, CorruptRun):
                self._pack([ref for ref in refs if ref != "main"])

    def ensure_synced(self, refs: Collection[str]) -> None:
        self.earlier_times |= {path: time for path in map(self.path, refs) if (time := disk.changed_at(path))}
        if unsure := [ref for ref in refs if not sync_notes.is_noted_synced(self.path(ref))]:
            disk.sync_all(self.paths_to_sync(unsure))

    def delete(self, ref: str) -> None:
        """Durably, in a run that has no journal. The packed value goes first, or a crash would uncover it."""
        with self.locked(ref):
            if self.read_packed(ref):
                with self._packed_refs_locked(wait=True):
                    self._write_packed(
                        {name: id for name, id in self._load_packed().ids.items() if name != _HEADS + ref}
                    )
            disk.remove(self.path(ref))
            disk.sync_all(self.paths_to_sync([ref]))

    def uncover(self, ref: str, stale: Collection[bytes | None]) -> None:
        """Remove a branch's file if it still holds a stale value, so that the one in packed-refs counts."""
        with self.locked(ref):
            if self.read_loose(ref) in stale:
                disk.sync_all([f"{self._root}/packed-refs", self._root])
                disk.remove(self.path(ref))

    def path(self, ref: str) -> str:
        return f"{self._folder}/{ref}"

    def paths_to_sync(self, refs: Collection[str]) -> Iterator[str]:
        """The files and folders that these branches rest on. One that Git packs meanwhile is not missed."""
        yield from map(self.path, refs)
        if not all(os.access(self.path(ref), os.F_OK) for ref in refs):
            yield from (f"{self._root}/packed-refs", self._root)
        yield from {self.path(folder) for ref in refs for folder in _parents(ref)}
        yield self._folder

    def _pack(self, refs: list[str]) -> None:
        with self._packed_refs_locked(wait=False):
            values = {ref: id for ref in refs if (id := self.read_loose(ref))}
            self._write_packed(self._load_packed().ids | {_HEADS + ref: id for ref, id in values.items()})
            reach(Point.REFS_PACKED)
            for ref, id in values.items():
                with suppress(RunBusy), self.locked(ref, wait=False):
                    if self.read_loose(ref) == id:
                        disk.remove(f"{self._folder}/{ref}")

    def _write_packed(self, ids: Mapping[str, bytes]) -> None:
        lines = [b"%s %s\n" % (ids[name].hex().encode(), os.fsencode(name)) for name in sorted(ids, key=os.fsencode)]
        disk.replace_durably(self._root, "packed-refs", b"".join([b"# pack-refs with: sorted \n", *lines]))

    @contextmanager
    def _packed_refs_locked(self, *, wait: bool) -> Iterator[None]:
        self._lock("packed-refs", wait)
        try:
            yield
        finally:
            disk.remove(f"{self._root}/packed-refs.lock")

    def _lock(self, name: str, wait: bool) -> None:
        path = f"{self._root}/{name}.lock"
        deadline, attempts = None, 0
        while True:
            try:
                return create_marked(self._root, path)
            except FileNotFoundError:
                if (attempts := attempts + 1) == _FOLDER_ATTEMPTS:
                    raise
                self._make_folders(name)
            except FileExistsError:
                deadline = deadline or time.monotonic() + (GIT_LOCK_PATIENCE if wait else 0)
                # We hold the run's lock, so a lock of ours can only be a dead writer's.
                if is_marked(self._root, path):
                    disk.remove(path)
                elif time.monotonic() < deadline:
                    time.sleep(0.005)
                else:
                    raise RunBusy(
                        f"Another program holds Git's lock on {name} in {self._root}.",
                        f"Try again. If no git command is running, one was killed: delete {path}.",
                    ) from None

    def _make_folders(self, name: str) -> None:
        # One level at a time, so that a run that was deleted under us is not made again.
        for folder in _parents(name):
            with suppress(FileExistsError, FileNotFoundError):
                os.mkdir(f"{self._root}/{folder}")

    def _is_spelled_so(self, ref: str) -> bool:
        try:
            return all(disk.is_spelled_so(f"{self._folder}/{name}") for name in (*_parents(ref), ref))
        except FileNotFoundError:
            return False

    def _load_packed(self) -> _Packed:
        path = f"{self._root}/packed-refs"
        try:
            status = os.stat(path)
        except FileNotFoundError:
            return _NOTHING_PACKED
        packed, version = self._packed, (status.st_ino, status.st_size, status.st_mtime_ns)
        if packed.version != version:
            ids = {}
            for line in filter(None, os.fsdecode(disk.read(path) or b"").replace("\r\n", "\n").split("\n")):
                match = PACKED_LINE.fullmatch(line)
                if match is None:
                    raise self._torn("packed-refs")
                if match[1]:
                    ids[match[2]] = bytes.fromhex(match[1])
            leaves = {name.rpartition("/")[0] for name in ids}
            folders = leaves.union(*map(_parents, leaves))
            packed = self._packed = _Packed(version, ids, folders)
        return packed

    def _files(self, prefix: str = "") -> Iterator[str]:
        try:
            with os.scandir(f"{self._folder}/{prefix}") as scan:
                entries = [(entry.name, entry.is_dir()) for entry in scan if not entry.name.startswith(".")]
        except (FileNotFoundError, NotADirectoryError):
            return
        for name, is_folder in entries:
            if is_folder:
                yield from self._files(f"{prefix}{name}/")
            else:
                yield prefix + name

    def _torn(self, name: str) -> CorruptRun:
        return CorruptRun(f"The file {name} in {self._root} is damaged.", "Run `gitstate verify --repair` on this run.")


def _parents(name: str) -> list[str]:
    """For a/b/c: a, then a/b."""
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts))]


def _fold(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()
