"""A run's pack folder: adding packs durably, and merging them so that they stay few."""

from __future__ import annotations

import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from gitstate._format.objects import GitObject
from gitstate._storage import disk
from gitstate._storage.failpoints import Point, reach
from gitstate._storage.locks import OWNER_TEXT, create_marked
from gitstate._storage.packfile import DamagedPack, Index, PackWriter

MERGE_AT = 6
"""This many packs of about one size become one."""

# A merge happens inside somebody's commit, so it is kept to about this many bytes. Only when the packs
# too large for that are themselves too many are they merged as well.
QUICK_MERGE_BYTES = 8 << 20
MAX_PACKS = 32

# Indexing an object takes about as long as copying this many bytes for each byte of its index entry.
_INDEX_WEIGHT = 16
_SMALLEST_TIER = 64 << 10
_DAMAGED = ".damaged"
# Files beside a pack that keep it out of merges. All but the first are Git's.
_LEAVE_ALONE = (_DAMAGED, ".keep", ".promisor", ".mtimes")


class Packs:
    """Listing and searching need no lock. Whatever writes needs the run's."""

    def __init__(self, root: str) -> None:
        self._root = root
        self.folder = f"{root}/objects/pack"
        self._synced: set[str] = set()
        self.live: Collection[str] = ()
        """The packs that the journal backs. They are left out of every list."""

    def names(self) -> list[str]:
        files = set(disk.names(self.folder))
        stems = [name[:-4] for name in files if name.endswith(".idx")]
        return sorted(stem for stem in stems if stem not in self.live and f"{stem}.pack" in files)

    def index(self, name: str) -> Index:
        return Index(disk.read(f"{self.folder}/{name}.idx") or b"")

    def ids(self, hex_prefix: str = "") -> set[bytes]:
        found: set[bytes] = set()
        searched: set[str] = set()
        # A merge may replace packs meanwhile, so look again until none is new.
        while fresh := set(self.names()) - searched:
            for name in fresh:
                with suppress(DamagedPack):
                    found.update(self.index(name).ids(hex_prefix))
            searched |= fresh
        return found

    def sync(self) -> list[str]:
        """Make durable the packs that others wrote, since they may not have. Returns all names."""
        names = self.names()
        if fresh := set(names) - self._synced:
            for name in fresh:
                disk.sync_path(f"{self.folder}/{name}.pack")
                disk.sync_path(f"{self.folder}/{name}.idx")
            disk.sync_path(self.folder)
        self._synced = set(names)
        return names

    def lacking(self, objects: Sequence[GitObject]) -> Sequence[GitObject]:
        """The objects that no durable pack holds."""
        for name in self.sync():
            with suppress(DamagedPack, FileNotFoundError, PermissionError):
                index = self.index(name)
                rest = [object for object in objects if object.id not in index]
                if len(rest) < len(objects) and self._ends_with(name, index.pack_checksum):
                    # As Git does: `git gc` spares unreachable objects whose pack is recent.
                    os.utime(f"{self.folder}/{name}.pack")
                    objects = rest
        return objects

    def add(self, newest_first: Iterable[GitObject]) -> str:
        with self._scratch_pack() as writer:
            writer.add(newest_first)
            return self._install(writer)

    def tidy(self) -> None:
        """Merge if it is time. That can wait if it fails, since it only needs room and changes nothing."""
        self.reclaim()
        files = set(disk.names(self.folder))
        names = [name for name in self.names() if not any(name + end in files for end in _LEAVE_ALONE)]
        if len(names) >= MERGE_AT:
            with suppress(OSError):
                self._merge(_choose_merge({name: self._weight(name) for name in names}))

    def reclaim(self) -> None:
        """Remove what a killed packer left."""
        files = set(disk.names(self.folder))
        for file in files:
            name, ending = os.path.splitext(file)
            if ending == ".keep" and disk.read(f"{self.folder}/{file}") == OWNER_TEXT:
                if f"{name}.idx" not in files:
                    self.remove([name])
                disk.remove(f"{self.folder}/{file}")
            elif ending == ".idx" and name.startswith("pack-") and not os.path.exists(f"{self.folder}/{name}.pack"):
                disk.remove(f"{self.folder}/{file}")

    def salvage(self, name: str) -> str | None:
        """Copy what is sound in a damaged pack to a new one, and return the name of that."""
        with self._scratch_pack() as writer, open(f"{self.folder}/{name}.pack", "rb") as file:
            writer.copy(file, self.index(name), salvage=True)
            return self._install(writer) if writer.entries else None

    def is_being_received(self, name: str) -> bool:
        return os.path.exists(f"{self.folder}/{name}.keep")

    def remove(self, names: Collection[str]) -> None:
        # Git's index of several packs would go on naming these.
        disk.remove(f"{self.folder}/multi-pack-index")
        self._unlink(names, (".bitmap", ".rev", ".pack"))
        disk.sync_path(self.folder)
        reach(Point.PACK_HALF_REMOVED)
        self._unlink(names, (".idx", ".mtimes", _DAMAGED))

    def remove_live(self, names: Collection[str]) -> None:
        """These were never synced. Once the journal forgets them, one that came back would stay torn."""
        disk.remove(f"{self.folder}/multi-pack-index")
        self._unlink(names, (".pack", ".idx"))
        disk.sync_path(self.folder)

    def _unlink(self, names: Collection[str], endings: Sequence[str]) -> None:
        for name, ending in itertools.product(names, endings):
            disk.remove(f"{self.folder}/{name}{ending}")

    def _merge(self, names: list[str]) -> None:
        if not names:
            return
        with self._scratch_pack() as writer:
            for name in names:
                try:
                    with open(f"{self.folder}/{name}.pack", "rb") as file:
                        writer.copy(file, self.index(name))
                except DamagedPack:
                    # Left for `verify` to report: a new checksum over it would hide the damage.
                    disk.write(f"{self.folder}/{name}{_DAMAGED}", b"")
                    return
            merged = self._install(writer)
        self.remove([name for name in names if name != merged])

    @contextmanager
    def _scratch_pack(self) -> Iterator[PackWriter]:
        scratch = f"{self._root}/{disk.SCRATCH}"
        try:
            with open(disk.create(f"{scratch}.pack", 0o444), "r+b", buffering=1 << 16) as file:
                yield PackWriter(file)
        finally:
            disk.remove(f"{scratch}.pack")
            disk.remove(f"{scratch}.idx")

    def _install(self, writer: PackWriter) -> str:
        scratch = f"{self._root}/{disk.SCRATCH}"
        name, index = writer.finish()
        disk.write(f"{scratch}.idx", index, mode=0o444)
        disk.sync_path(f"{scratch}.pack")
        disk.sync_path(f"{scratch}.idx")
        reach(Point.PACK_SYNCED)
        # A .keep file stops `git gc` from deleting a pack that has no index yet. Ours is marked, as our locks
        # are, and so tells whoever finds it after a crash that the pack beside it may go.
        path = f"{self.folder}/{name}"
        with suppress(FileExistsError):
            create_marked(self._root, f"{path}.keep")
        disk.sync_path(self.folder)
        os.rename(f"{scratch}.pack", f"{path}.pack")
        reach(Point.PACK_HALF_RENAMED)
        os.rename(f"{scratch}.idx", f"{path}.idx")
        disk.sync_path(self.folder)
        if disk.read(f"{path}.keep") == OWNER_TEXT:
            disk.remove(f"{path}.keep")
        self._synced.add(name)
        reach(Point.PACK_INSTALLED)
        return name

    def _weight(self, name: str) -> int:
        path = f"{self.folder}/{name}"
        return os.stat(f"{path}.pack").st_size + _INDEX_WEIGHT * os.stat(f"{path}.idx").st_size

    def _ends_with(self, name: str, checksum: bytes) -> bool:
        with open(f"{self.folder}/{name}.pack", "rb", buffering=0) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 20))
            return file.read() == checksum


def _choose_merge(weights: dict[str, int]) -> list[str]:
    """At least MERGE_AT packs of about one weight, the lightest such. A byte is copied only log(size) times."""
    names = sorted(weights, key=weights.__getitem__)
    tiny = [name for name in names if weights[name] <= _SMALLEST_TIER]
    if len(tiny) >= MERGE_AT:
        return tiny
    groups = [names[start : start + MERGE_AT] for start in range(len(names) - MERGE_AT + 1)]
    for group in groups:
        is_one_tier = weights[group[-1]] <= MERGE_AT * weights[group[0]] // 2
        is_quick = sum(weights[name] for name in group) <= QUICK_MERGE_BYTES
        if is_one_tier and (is_quick or len(names) > MAX_PACKS):
            return group
    return groups[0] if len(names) > MAX_PACKS else []
