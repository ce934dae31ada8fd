"""Garbage collection: one pack of all that the refs reach, and nothing else."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from gitstate._errors import CorruptRun
from gitstate._format.objects import BLOB, TREE, GitObject
from gitstate._storage import disk, layout, locks, loose
from gitstate._storage.packs import Packs
from gitstate._storage.refs import Refs
from gitstate._storage.repository import Repository

GRACE_SECONDS = 3600
"""A stray file younger than this may belong to a git command that is still running."""

_LINK = re.compile(rb"^(?:tree|parent|object) ([0-9a-f]{40})$", re.MULTILINE)
_TREE_ENTRY = re.compile(rb"([0-7]+) ([^\0]+)\0(.{20})", re.DOTALL)
_SUBMODULE = b"160000"


def collect(repository: Repository) -> None:
    """Nothing is removed unless all that is reachable could be read, and is in the new, synced pack."""
    root = str(repository.path)
    with repository.exclusive(), disk.explained("write to", root):
        packs = Packs(root)
        packs.reclaim()
        # Listed before the refs are read, so that what a push brings meanwhile is left alone.
        old_packs = [name for name in packs.names() if not packs.is_being_received(name)]
        old_loose = list(loose.ids(root))
        refs = Refs(root)
        if refs.read("main") is None:
            raise CorruptRun(
                f"The run at {root} has lost its main branch, so its history would be taken for garbage.",
                "Run `gitstate verify --repair` on it first.",
            )
        name = packs.add(_reachable(repository, refs.every_tip()))
        kept = packs.index(name)
        packs.remove([other for other in old_packs if other != name])
        loose.drop(root, [id for id in old_loose if id in kept or is_stale(loose.path_of(root, id))])
        loose.settle_folders(root)
        # Git's cache of the history would go on naming commits that are gone.
        disk.remove(f"{root}/objects/info/commit-graph")
        _remove_leftovers(root, packs)
        layout.reclaim_staging(os.path.dirname(root))


def is_stale(path: str, seconds: float = GRACE_SECONDS) -> bool:
    try:
        return os.lstat(path).st_mtime < time.time() - seconds
    except FileNotFoundError:
        return False


def _reachable(repository: Repository, tips: Iterable[bytes]) -> Iterator[GitObject]:
    """Each commit, then what is new in its tree, then its parents. A path serves as the family."""
    seen: set[bytes] = set()
    pending = [(id, "") for id in tips]
    while pending:
        id, path = pending.pop()
        if id in seen:
            continue
        seen.add(id)
        type, data = repository.read_any(id)
        yield GitObject(id, type, data, path)
        if type == TREE:
            pending += [
                (child, f"{path}/{os.fsdecode(name)}")
                for mode, name, child in _TREE_ENTRY.findall(data)
                if child not in seen and mode != _SUBMODULE
            ]
        elif type != BLOB:
            links = _LINK.findall(data.partition(b"\n\n")[0])
            pending += [(bytes.fromhex(link.decode()), "") for link in reversed(links)]


def _remove_leftovers(root: str, packs: Packs) -> None:
    whole = set(packs.names())
    for name in disk.names(packs.folder):
        path = f"{packs.folder}/{name}"
        if name.rpartition(".")[0] not in whole and (name.endswith(".idx") or is_stale(path)):
            with suppress(IsADirectoryError):
                disk.remove(path)
    for name in disk.names(root):
        if name.startswith(disk.SCRATCH):
            disk.remove(f"{root}/{name}")
        elif name.startswith(locks.CLAIM_PREFIX):
            locks.remove_if_dead(f"{root}/{name}")
