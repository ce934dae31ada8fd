"""Loose objects: how plain Git sees a commit until the next checkpoint. The journal backs ours."""

from __future__ import annotations

import hashlib
import os
import re
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress

from gitstate._format.objects import TYPE_NAMES, GitObject
from gitstate._storage import disk
from gitstate._storage.failpoints import Point, reach

_TYPES = {name: type for type, name in TYPE_NAMES.items()} | {b"tag": 4}
_FAN_OUT = re.compile(r"[0-9a-f]{2}")
_FILE_NAME = re.compile(r"[0-9a-f]{38}")
_BLOCK = 0xFFFF


def path_of(root: str, id: bytes) -> str:
    name = id.hex()
    return f"{root}/objects/{name[:2]}/{name[2:]}"


def exists(root: str, id: bytes) -> bool:
    return os.access(path_of(root, id), os.F_OK)


def read(root: str, id: bytes) -> tuple[int, bytes] | None:
    """None if the file is missing or damaged."""
    stored = disk.read(path_of(root, id))
    if not stored:
        return None
    try:
        raw = zlib.decompress(stored)
    except zlib.error:
        return None
    if hashlib.sha1(raw, usedforsecurity=False).digest() != id:
        return None
    header, _, data = raw.partition(b"\0")
    return _TYPES.get(header.partition(b" ")[0], 0), data


def publish(root: str, object: GitObject) -> bool:
    """Write an object unless a whole copy is there. True if it wrote."""
    path = path_of(root, object.id)
    if os.access(path, os.F_OK) and read(root, object.id) is not None:
        return False
    scratch = f"{root}/{disk.SCRATCH}"
    disk.write(scratch, _encode(object), mode=0o444)
    for attempts_left in reversed(range(disk.ATTEMPTS)):
        try:
            os.rename(scratch, path)
            break
        except FileNotFoundError:
            if not attempts_left:
                raise
            # Git removes empty folders whenever it likes, even between these two calls.
            with suppress(FileExistsError):
                os.mkdir(os.path.dirname(path))
    reach(Point.OBJECT_PUBLISHED)
    return True


def drop(root: str, ids: Iterable[bytes]) -> None:
    for id in ids:
        disk.remove(path_of(root, id))


def folders(root: str) -> list[str]:
    return [f"{root}/objects/{name}" for name in disk.names(f"{root}/objects") if _FAN_OUT.fullmatch(name)]


def ids(root: str, hex_prefix: str = "") -> Iterator[bytes]:
    for folder in [f"{root}/objects/{hex_prefix[:2]}"] if hex_prefix else folders(root):
        for name in disk.names(folder):
            if name.startswith(hex_prefix[2:]) and _FILE_NAME.fullmatch(name):
                yield bytes.fromhex(folder[-2:] + name)


def sweep(root: str) -> None:
    """Remove torn files. After a power cut even those that a checkpoint deleted can be back."""
    drop(root, [id for id in ids(root) if read(root, id) is None])


def sync_except(root: str, journalled: set[bytes]) -> None:
    paths = [path_of(root, id) for id in ids(root) if id not in journalled]
    for path in [*paths, *{os.path.dirname(path) for path in paths}, f"{root}/objects"]:
        disk.sync_path(path)


def settle_folders(root: str) -> None:
    """Make deletions final, and give back the megabyte that 256 empty folders take."""
    for folder in folders(root):
        if not disk.remove_if_empty(folder):
            disk.sync_path(folder)
    disk.sync_path(f"{root}/objects")


def _encode(object: GitObject) -> bytes:
    """A zlib stream of stored blocks: these files are too short-lived to be worth compressing."""
    raw = b"%s %d\0%s" % (TYPE_NAMES[object.type], len(object.data), object.data)
    parts = [b"\x78\x01"]
    for start in range(0, len(raw), _BLOCK):
        block = raw[start : start + _BLOCK]
        parts += (struct.pack("<BHH", start + _BLOCK >= len(raw), len(block), len(block) ^ 0xFFFF), block)
    parts.append(zlib.adler32(raw).to_bytes(4))
    return b"".join(parts)
