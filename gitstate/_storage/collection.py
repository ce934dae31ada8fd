"""Garbage collection: one pack of all that the refs reach, and nothing else."""

from __future__ import annotations

import itertools
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress

from gitstate._errors import CorruptRun
from gitstate._format.objects import BLOB, TREE, GitObject
from gitstate._storage import cache_files, disk, layout, locks, loose, room
from gitstate._storage.packs import Packs
from gitstate._storage.refs import Refs
from gitstate._storage.repository import Repository

GRACE_SECONDS = 3600
"""A stray file younger than this may belong to a git command that is still running."""

_LINK = re.compile(rb"^(?:tree|parent|object) ([0-9a-f]{40})$", re.MULTILINE)
_TREE_ENTRY = re.compile(rb"([0-7]+) [^\0]+\0(.{20})", re.DOTALL)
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
        try:
            name = packs.add(_reachable(repository, refs.every_tip()))
        except OSError as error:
            if not disk.is_full(error):
                raise
            make_room(repository)
            name = packs.add(_reachable(repository, refs.every_tip()))
        kept = packs.index(name)
        # Git's cache of the history would go on naming commits that are gone.
        disk.remove(f"{root}/objects/info/commit-graph")
        disk.remove_chain(f"{root}/objects/info/commit-graphs", "commit-graph-chain")
        disk.sync_path(f"{root}/objects/info")
        packs.remove([other for other in old_packs if other != name])
        loose.drop(root, [id for id in old_loose if id in kept or is_stale(loose.path_of(root, id))])
        loose.settle_folders(root)
        _remove_leftovers(root, packs)
        layout.reclaim_staging(os.path.dirname(root))


def make_room(repository: Repository, cut: Mapping[bytes, Collection[bytes]] | None = None) -> None:
    """On a full disk, erase in place what no ref reaches. Each tree in `cut` reaches only the members given."""
    root = str(repository.path)
    with repository.exclusive(), disk.explained("write to", root):
        room.make_room(root, {object.id for object in _reachable(repository, Refs(root).every_tip(), cut or {})})


def is_stale(path: str, seconds: float = GRACE_SECONDS) -> bool:
    try:
        return os.lstat(path).st_mtime < time.time() - seconds
    except FileNotFoundError:
        return False


def _reachable(
    repository: Repository, tips: Iterable[bytes], cut: Mapping[bytes, Collection[bytes]] | None = None
) -> Iterator[GitObject]:
    """Each commit, then what is new in its tree, then its parents."""
    seen: set[bytes] = set()
    families = _Families()
    pending = [(id, "") for id in tips]
    while pending:
        id, family = pending.pop()
        if id in seen:
            continue
        seen.add(id)
        type, data = repository.read_any(id)
        yield GitObject(id, type, data, family)
        if cut and id in cut:
            pending += [(member, "") for member in cut[id]]
        elif type == TREE:
            pending += [child for child in families.of_children(family, data).items() if child[0] not in seen]
        elif type != BLOB:
            links = _LINK.findall(data.partition(b"\n\n")[0])
            pending += [(bytes.fromhex(link.decode()), "") for link in reversed(links)]


class _Families:
    """Works out which objects are versions of one file. Paths will not do: pages are renamed as a list slides."""

    def __init__(self) -> None:
        self._children: dict[str, dict[bytes, str]] = {}
        self._count = itertools.count()

    def of_children(self, family: str, tree: bytes) -> dict[bytes, str]:
        """A child that the tree's last version lacked takes the place of one that this version lacks."""
        before = self._children.get(family, {})
        ids = dict.fromkeys(id for mode, id in _TREE_ENTRY.findall(tree) if mode != _SUBMODULE)
        vacated = (family for id, family in before.items() if id not in ids)
        self._children[family] = {id: before.get(id) or next(vacated, "") or str(next(self._count)) for id in ids}
        return self._children[family]


def _remove_leftovers(root: str, packs: Packs) -> None:
    whole = set(packs.names())
    for name in disk.names(packs.folder):
        path = f"{packs.folder}/{name}"
        # A push may have brought a pack since `whole` was listed, and its index comes last.
        is_orphan = name.endswith(".idx") and not os.path.exists(f"{path[:-4]}.pack")
        if name.rpartition(".")[0] not in whole and (is_orphan or is_stale(path)):
            with suppress(IsADirectoryError):
                disk.remove(path)
    for name in disk.names(root):
        if name.startswith((disk.SCRATCH, cache_files.PREFIX)):
            disk.remove(f"{root}/{name}")
        elif name.startswith(locks.CLAIM_PREFIX):
            locks.remove_if_dead(f"{root}/{name}")
