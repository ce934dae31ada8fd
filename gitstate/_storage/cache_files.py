"""Files in a run that only save work. They are never synced, and one that is missing or torn is worked out again."""

from __future__ import annotations

import os
import zlib
from contextlib import suppress

from gitstate._storage import disk

PREFIX = "gitstate-cache-"


def read(root: str, name: str) -> bytes | None:
    try:
        stored = disk.read(f"{root}/{PREFIX}{name}") or b""
    except OSError:
        return None
    data = stored[4:]
    return data if data and zlib.crc32(data).to_bytes(4) == stored[:4] else None


def write(root: str, name: str, data: bytes) -> None:
    """Needs no lock, and does nothing in a run that cannot be written to."""
    scratch = f"{root}/{disk.SCRATCH}-{os.urandom(8).hex()}"
    with suppress(OSError):
        try:
            disk.write(scratch, zlib.crc32(data).to_bytes(4) + data)
            disk.replace_unsynced(scratch, f"{root}/{PREFIX}{name}")
        finally:
            disk.remove(scratch)
