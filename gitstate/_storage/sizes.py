"""How much disk a run and its objects take. Needs no lock, so beside a writer the figures are approximate."""

from __future__ import annotations

import os
from contextlib import suppress

from gitstate._storage import disk, loose
from gitstate._storage.packfile import DamagedPack
from gitstate._storage.packs import Packs


def folder_bytes(root: str) -> int:
    """As `du` counts: whole blocks, folders included."""
    total = 0
    for folder, _, names in os.walk(root):
        for name in (".", *names):
            with suppress(FileNotFoundError):
                total += os.lstat(f"{folder}/{name}").st_blocks * 512
    return total


def object_bytes(root: str) -> dict[bytes, int]:
    sizes, packs = {}, Packs(root)
    with disk.explained("read", root):
        for id in loose.ids(root):
            with suppress(FileNotFoundError):
                sizes[id] = os.stat(loose.path_of(root, id)).st_size
        for name in packs.names():
            with suppress(FileNotFoundError, DamagedPack):
                end = os.stat(f"{packs.folder}/{name}.pack").st_size - 20
                for offset, id, _ in reversed(packs.index(name).entries()):
                    sizes[id], end = end - offset, offset
    return sizes
