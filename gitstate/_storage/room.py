"""Freeing space on a full disk, where no new pack can be written until some is free. Needs the run's lock.

The blocks that hold only unwanted objects are punched out of their packs. Every other object stays where it is and
stays readable, so a crash loses nothing. Such a pack fails its checksum until `gc` has replaced it.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Container
from contextlib import suppress

from gitstate._errors import StorageError
from gitstate._storage import disk
from gitstate._storage.odb import open_packs
from gitstate._storage.packfile import DamagedPack
from gitstate._storage.packs import Packs
from gitstate._storage.unpacking import base_of

_INDEX_BYTES_AN_OBJECT = 28
# A pack's index, a journal, a live pack and a few refs.
_BLOCKS_BESIDE_THE_PACK = 12


def make_room(root: str, wanted: Container[bytes]) -> None:
    """Free enough to pack the wanted objects anew. If that cannot be done, raise and change nothing."""
    packs, volume = Packs(root), os.statvfs(root)
    block = os.stat(packs.folder).st_blksize
    needed, freed = _BLOCKS_BESIDE_THE_PACK * block, 0
    unwanted_packs, holes = [], {}
    for name in packs.names():
        path = f"{packs.folder}/{name}.pack"
        with suppress(DamagedPack):
            kept_bytes, gaps = _survey(packs, name, wanted)
            # Copying adds nothing, but a delta whose base goes has to be stored whole.
            needed += kept_bytes + kept_bytes // 4
            status = os.stat(path)
            if status.st_nlink > 1 or packs.is_being_received(name):  # a local clone shares the file
                continue
            if not kept_bytes:
                unwanted_packs.append(name)
                freed += status.st_blocks * 512
            elif disk.can_punch_holes():
                whole_blocks = [(-(-start // block) * block, end // block * block) for start, end in gaps]
                holes[path] = [(start, end) for start, end in whole_blocks if start < end]
                freed += max(0, sum(end - start for start, end in holes[path]) - _holes_in(status))
    if (short := needed - freed - volume.f_bavail * volume.f_frsize) > 0:
        raise StorageError(
            f"Cannot shrink {root}: its disk is full, and what would be dropped is too little to make room for the "
            f"rest to be rewritten, by about {short // 1024 + 1:,} KB.",
            "`gitstate rm` and `gitstate expire` need no room. Remove a run, or shrink a larger one first.",
            path=root,
            errno=errno.ENOSPC,
        )
    open_packs.release(root)
    packs.remove(unwanted_packs)
    for path, ranges in holes.items():
        disk.punch_holes(path, ranges)


def _holes_in(status: os.stat_result) -> int:
    return max(0, status.st_size - status.st_blocks * 512)


def _survey(packs: Packs, name: str, wanted: Container[bytes]) -> tuple[int, list[tuple[int, int]]]:
    """The bytes that the wanted objects and their bases take, and the stretches between them."""
    index = packs.index(name)
    if not index.is_intact():
        raise DamagedPack
    entries = index.entries()
    with open(f"{packs.folder}/{name}.pack", "rb", buffering=0) as file:
        ends = [offset for offset, _, _ in entries[1:]] + [file.seek(0, os.SEEK_END) - 20]
        kept = {offset for offset, id, _ in entries if id in wanted}
        pending = list(kept)
        while pending:
            if (base := base_of(file.fileno(), index, pending.pop())) is not None and base not in kept:
                kept.add(base)
                pending.append(base)
    kept_bytes, gaps = 0, list[tuple[int, int]]()
    for (offset, _, _), end in zip(entries, ends, strict=False):
        if offset in kept:
            kept_bytes += end - offset + _INDEX_BYTES_AN_OBJECT
        else:
            gaps.append((gaps.pop()[0] if gaps and gaps[-1][1] == offset else offset, end))
    return kept_bytes, gaps
