"""Live packs: how plain Git sees a commit until the next checkpoint. Unsynced, and backed by the journal.

Each commit gets one small, uncompressed pack. That is two files where loose objects would be seven or more,
and making files is the dearest part of a step. Only the journal says which packs are live: in a copy of the
run that has no journal, they are packs like any other.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gitstate._format.objects import GitObject
from gitstate._storage import disk
from gitstate._storage.failpoints import Point, reach
from gitstate._storage.packfile import encode_index, uncompressed_pack


class LivePack(NamedTuple):
    name: str
    data: bytes
    entries: dict[bytes, tuple[int, int]]

    def index_data(self) -> bytes:
        return encode_index(self.entries, self.data[-20:])


def build(objects: Sequence[GitObject]) -> LivePack:
    """The same objects always give the same bytes, so a lost pack can be made again from its record."""
    data, entries = uncompressed_pack(objects)
    return LivePack(f"pack-{data[-20:].hex()}", data, entries)


def exists(root: str, name: str) -> bool:
    return all(os.access(f"{root}/objects/pack/{name}{ending}", os.F_OK) for ending in (".idx", ".pack"))


class Publication:
    """Puts a live pack where Git finds it. Git passes over a pack until its index is there, so that comes last."""

    def __init__(self, root: str, pack: LivePack) -> None:
        self._pack = pack
        self._scratch, self._path = f"{root}/{disk.SCRATCH}", f"{root}/objects/pack/{pack.name}"
        self._is_new = False

    def prepare(self) -> None:
        """Makes nothing that a crash could leave in Git's way, so it need not wait for the journal's sync."""
        disk.write(f"{self._scratch}.idx", self._pack.index_data(), mode=0o444)

    def finish(self) -> None:
        try:
            fd = os.open(f"{self._path}.pack", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444)
        except FileExistsError:  # Somebody may be reading it, and it may be torn.
            disk.write(f"{self._scratch}.pack", self._pack.data, mode=0o444)
            os.rename(f"{self._scratch}.pack", f"{self._path}.pack")
        else:
            self._is_new = True
            try:
                disk.write_at(fd, self._pack.data, 0)
            finally:
                os.close(fd)
        reach(Point.OBJECTS_HALF_PUBLISHED)
        os.rename(f"{self._scratch}.idx", f"{self._path}.idx")
        reach(Point.OBJECTS_PUBLISHED)

    def withdraw(self) -> None:
        """The deletion is synced: once the journal forgets the pack, one that came back would stay torn."""
        disk.remove(f"{self._scratch}.idx")
        if self._is_new:
            disk.remove(f"{self._path}.idx")
            disk.remove(f"{self._path}.pack")
            disk.sync_path(os.path.dirname(self._path))


def publish(root: str, pack: LivePack) -> None:
    publication = Publication(root, pack)
    publication.prepare()
    publication.finish()


def restore(root: str, objects: Iterable[Sequence[GitObject]]) -> None:
    """Publish again the packs that are missing or torn."""
    for pack in map(build, filter(None, objects)):
        path = f"{root}/objects/pack/{pack.name}"
        if disk.read(f"{path}.pack") != pack.data or disk.read(f"{path}.idx") != pack.index_data():
            publish(root, pack)
