"""Loose objects. We write none, but plain Git may, in a run of ours."""

from __future__ import annotations

import hashlib
import os
import re
import zlib
from collections.abc import Iterable, Iterator

from gitstate._format.objects import TYPE_NAMES
from gitstate._storage import disk

_TYPES = {name: type for type, name in TYPE_NAMES.items()} | {b"tag": 4}
_FAN_OUT = re.compile(r"[0-9a-f]{2}")
_FILE_NAME = re.compile(r"[0-9a-f]{38}")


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
    """Remove the files that a power cut tore. Git does not, and takes them for the objects."""
    drop(root, [id for id in ids(root) if read(root, id) is None])


def sync(root: str) -> None:
    paths = [path_of(root, id) for id in ids(root)]
    for path in [*paths, *{os.path.dirname(path) for path in paths}, f"{root}/objects"]:
        disk.sync_path(path)


def settle_folders(root: str) -> None:
    """Make deletions final, and give back the megabyte that 256 empty folders take."""
    for folder in folders(root):
        if not disk.remove_if_empty(folder):
            disk.sync_path(folder)
    disk.sync_path(f"{root}/objects")
