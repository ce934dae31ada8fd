"""A run's pack folder: adding packs durably, and merging them so that they stay few."""

from __future__ import annotations

import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from gitstate._format.objects import GitObject
from gitstate._storage import disk, sync_notes
from gitstate._storage.failpoints import Point, reach
from gitstate._storage.locks import create_marked, is_marked
from gitstate._storage.packfile import DamagedPack, Index, PackWriter
from gitstate._storage.unpacking import read_object, read_whole_blob

MERGE_AT = 6
"""This many packs of about one size become one."""

# A merge happens inside somebody's commit, so it is kept to about this many bytes. Only when the packs
# too large for that are themselves too many are they merged as well.
QUICK_MERGE_BYTES = 8 << 20
MAX_PACKS = 32

# Indexing an object takes about as long as copying this many bytes for each byte of its index entry.
_INDEX_WEIGHT = 16
_INDEX_BYTES_A_PAGE = 32 << 10
_MOST_REMEMBERED = 20_000
_SMALLEST_TIER = 64 << 10
_DAMAGED = ".damaged"
_GITS_SCRATCH = ".tmp-"
_SHARED_INDEX = "multi-pack-index"
# Files beside a pack that keep it out of merges. All but the first are Git's.
_LEAVE_ALONE = (_DAMAGED, ".keep", ".promisor", ".mtimes")


class Packs:
    """Listing and searching need no lock. Whatever writes needs the run's."""

    def __init__(self, root: str) -> None:
        self._root = root
        self.folder = f"{root}/objects/pack"
        self._synced: set[str] = set()
        self._found_sound: set[tuple[str, bytes]] = set()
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

    def read(self, id: bytes) -> tuple[int, bytes] | None:
        """Any sound copy of an object. Slow, but what keeps it from being read is raised and not taken for damage."""
        for name in self.names():
            with suppress(DamagedPack, FileNotFoundError):
                if id in (index := self.index(name)):
                    with open(f"{self.folder}/{name}.pack", "rb", buffering=0) as file:
                        return read_object(file.fileno(), index, id)
        return None

    def read_pages(self, ids: Collection[bytes]) -> dict[bytes, bytes]:
        """Those of the blobs that can be had quickly. A pack whose index is larger than they are is passed over."""
        found: dict[bytes, bytes] = {}
        wanted = list(ids)
        for name in self.names():
            with suppress(DamagedPack, OSError):
                if not wanted or os.stat(f"{self.folder}/{name}.idx").st_size > len(ids) * _INDEX_BYTES_A_PAGE:
                    continue
                index = self.index(name)
                if listed := [id for id in wanted if id in index]:
                    with open(f"{self.folder}/{name}.pack", "rb", buffering=0) as file:
                        found |= {id: data for id in listed if (data := read_whole_blob(file.fileno(), index, id))}
                    wanted = [id for id in wanted if id not in found]
        return found

    def lacks_an_index(self) -> bool:
        files = set(disk.names(self.folder))
        return any(name.endswith(".pack") and f"{name[:-5]}.idx" not in files for name in files)

    def sync(self) -> list[str]:
        """Make durable the packs that others wrote, since they may not have. Returns all names."""
        names = self.names()
        fresh = [f"{self.folder}/{name}" for name in names if name not in self._synced]
        if unsure := [stem for stem in fresh if not sync_notes.is_noted_synced(f"{stem}.idx")]:
            with sync_notes.noting_synced(f"{stem}.idx" for stem in unsure):
                disk.sync_all([*(stem + ending for stem in unsure for ending in (".pack", ".idx")), self.folder])
        self._synced = set(names)
        return names

    def holding(self, objects: Sequence[GitObject]) -> set[bytes]:
        """The ids of those objects of which a durable pack holds a copy that can be read."""
        held: set[bytes] = set()
        for name in filter(self._will_stay, self.sync()) if objects else ():
            with suppress(DamagedPack, FileNotFoundError, PermissionError):
                index = self.index(name)
                if listed := [id for id, _, _, _ in objects if id not in held and id in index]:
                    sound = self._sound(name, index, listed)
                    # As Git does: `git gc` spares unreachable objects whose pack is recent.
                    os.utime(f"{self.folder}/{name}.pack")
                    held.update(sound)
        return held

    def forget(self) -> None:
        """Check again what was found sound before."""
        self._found_sound = set()

    def add(self, newest_first: Iterable[GitObject]) -> str:
        with self._scratch_pack() as writer:
            writer.add(newest_first)
            return self._install(writer)

    def add_backed(self, newest_first: Iterable[GitObject]) -> str:
        """For objects that the journal holds, and will until the caller has synced the folder."""
        with self._scratch_pack() as writer:
            writer.add(newest_first, quickly=True)
            return self._install(writer, is_backed=True)

    def tidy(self) -> None:
        """Merge if it is time. That can wait if it fails, since it only needs room and changes nothing."""
        self.reclaim()
        files = set(disk.names(self.folder))
        names = [name for name in self.names() if not any(name + end in files for end in _LEAVE_ALONE)]
        names = [name for name in names if not name.startswith(_GITS_SCRATCH)]
        if len(names) >= MERGE_AT:
            with suppress(OSError):
                self._merge(_choose_merge({name: self._weight(name) for name in names}))

    def reclaim(self) -> None:
        """Remove what a killed packer left."""
        files = set(disk.names(self.folder))
        for file in files:
            name, ending = os.path.splitext(file)
            if ending == ".keep" and is_marked(self._root, f"{self.folder}/{file}"):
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
        self._remove_shared_indexes()
        self._unlink(names, (".bitmap", ".rev", ".pack"))
        disk.sync_path(self.folder)
        reach(Point.PACK_HALF_REMOVED)
        self._unlink(names, (".idx", ".mtimes", _DAMAGED))

    def remove_live(self, names: Collection[str]) -> None:
        """These were never synced. Sync the folder before the journal forgets them, or one could come back torn."""
        self._remove_shared_indexes()
        self._unlink(names, (".pack", ".idx"))

    def _remove_shared_indexes(self) -> None:
        """Git's index of several packs, whole or in layers, would go on naming those that are about to go."""
        disk.remove_chain(f"{self.folder}/{_SHARED_INDEX}.d", f"{_SHARED_INDEX}-chain")
        if os.access(f"{self.folder}/{_SHARED_INDEX}", os.F_OK):
            for name in sorted(disk.names(self.folder)):  # the index, then its bitmap and its reverse index
                if name.startswith(_SHARED_INDEX) and not name.endswith((".d", ".lock")):
                    disk.remove(f"{self.folder}/{name}")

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

    def _install(self, writer: PackWriter, *, is_backed: bool = False) -> str:
        scratch = f"{self._root}/{disk.SCRATCH}"
        name, index = writer.finish()
        disk.write(f"{scratch}.idx", index, mode=0o444)
        files = [f"{scratch}.pack", f"{scratch}.idx"]
        disk.start_writing_all(files)
        disk.sync_all(files)
        reach(Point.PACK_SYNCED)
        # A .keep file stops `git gc` from deleting a pack that has no index yet. Ours is marked, as our locks
        # are, and so tells whoever finds it after a crash that the pack beside it may go.
        path = f"{self.folder}/{name}"
        with suppress(FileExistsError):
            create_marked(self._root, f"{path}.keep")
        if not is_backed:
            disk.sync_path(self.folder)
        os.rename(f"{scratch}.pack", f"{path}.pack")
        reach(Point.PACK_HALF_RENAMED)
        os.rename(f"{scratch}.idx", f"{path}.idx")
        if not is_backed:
            with sync_notes.noting_synced([f"{path}.idx"]):
                disk.sync_path(self.folder)
        if is_marked(self._root, f"{path}.keep"):
            disk.remove(f"{path}.keep")
        reach(Point.PACK_INSTALLED)
        return name

    def _will_stay(self, name: str) -> bool:
        """Git deletes its temporary packs if it fails, and the old objects of a cruft pack whatever the pack's time."""
        return not name.startswith(_GITS_SCRATCH) and not os.access(f"{self.folder}/{name}.mtimes", os.F_OK)

    def _weight(self, name: str) -> int:
        path = f"{self.folder}/{name}"
        return os.stat(f"{path}.pack").st_size + _INDEX_WEIGHT * os.stat(f"{path}.idx").st_size

    def _sound(self, name: str, index: Index, ids: list[bytes]) -> list[bytes]:
        if len(self._found_sound) > _MOST_REMEMBERED:
            self.forget()
        with open(f"{self.folder}/{name}.pack", "rb", buffering=0) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 20))
            if file.read() != index.pack_checksum:
                return []
            for id in ids:
                if (name, id) not in self._found_sound:
                    with suppress(DamagedPack):
                        read_object(file.fileno(), index, id)
                        self._found_sound.add((name, id))
        return [id for id in ids if (name, id) in self._found_sound]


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
