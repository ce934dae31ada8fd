"""Live packs: how plain Git sees a commit until the next checkpoint. Unsynced, and backed by the journal.

Each commit gets one small, uncompressed pack. That is two files where loose objects would be seven or more,
and making files is the dearest part of a step. Only the journal says which packs are live: in a copy of the
run that has no journal, they are packs like any other.
"""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gitstate._format.objects import GitObject
from gitstate._storage import disk
from gitstate._storage.failpoints import Point, reach
from gitstate._storage.packfile import PackWriter


class LivePack(NamedTuple):
    name: str
    data: bytes
    index_data: bytes


def build(objects: Sequence[GitObject]) -> LivePack:
    """The same objects always give the same bytes, so a lost pack can be made again from its record."""
    file = io.BytesIO()
    writer = PackWriter(file)
    writer.add_uncompressed(objects)
    name, index_data = writer.finish()
    return LivePack(name, file.getvalue(), index_data)


def exists(root: str, name: str) -> bool:
    return all(os.access(f"{root}/objects/pack/{name}{ending}", os.F_OK) for ending in (".idx", ".pack"))


def publish(root: str, pack: LivePack) -> None:
    scratch, path = f"{root}/{disk.SCRATCH}", f"{root}/objects/pack/{pack.name}"
    disk.write(f"{scratch}.pack", pack.data, mode=0o444)
    disk.write(f"{scratch}.idx", pack.index_data, mode=0o444)
    # In Git's own order, since `git gc` deletes an index that has no pack.
    os.rename(f"{scratch}.pack", f"{path}.pack")
    reach(Point.OBJECTS_HALF_PUBLISHED)
    os.rename(f"{scratch}.idx", f"{path}.idx")
    reach(Point.OBJECTS_PUBLISHED)


def restore(root: str, objects: Iterable[Sequence[GitObject]]) -> None:
    """Publish again the packs that are missing or torn."""
    for pack in map(build, filter(None, objects)):
        path = f"{root}/objects/pack/{pack.name}"
        if disk.read(f"{path}.pack") != pack.data or disk.read(f"{path}.idx") != pack.index_data:
            publish(root, pack)
