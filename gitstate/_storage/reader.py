"""Finding an object, with no lock: in the journal, as a loose file of Git's, or in a pack."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from contextlib import closing

from gitstate._storage import disk, live, loose
from gitstate._storage.journal import Contents, Journal
from gitstate._storage.odb import open_packs
from gitstate._storage.packs import Packs


class Reader:
    def __init__(self, root: str) -> None:
        self._root = root
        self._contents = Contents()
        self._version: object = object()
        """Of the packs, as last seen. A handle from before may hold packs that are gone, or those of an earlier run."""

    def read(self, id: bytes, on_unpublished: Callable[[], None]) -> tuple[int, bytes] | None:
        """`on_unpublished` is called if the object is in the journal, but plain Git may not find it."""
        if id not in self._contents and (typed_data := open_packs.read_if_open(self._root, id, self._version)):
            return typed_data
        # Then the journal, so that libgit2 need not keep up with a new live pack for each commit.
        # A checkpoint writes its pack before it resets the journal, so nothing falls between the two.
        version: object
        if journal := Journal.open(self._root, writable=False, seed=self._contents.seed):
            with closing(journal):
                self._contents = contents = self._contents.following(journal)
                found = contents.read(journal, id)
            if found:
                type, data, pack = found
                if not live.exists(self._root, pack):
                    on_unpublished()
                return type, data
            version, live_packs = contents.pack_version, len(contents.live_packs)
        else:
            version, live_packs = disk.changed_at(f"{self._root}/objects/pack"), 0
        if loose.exists(self._root, id):
            typed_data = loose.read(self._root, id)
            # libgit2 turns to the loose file if no pack has the object, and can spin on a truncated one.
            if typed_data or not Packs(self._root).ids(id.hex()):
                return typed_data
        self._version = version
        return open_packs.read(self._root, id, version, live_packs)

    def read_pages(self, ids: Collection[bytes]) -> dict[bytes, bytes]:
        packs = Packs(self._root)
        packs.live = self._contents.live_packs
        return packs.read_pages(ids)

    def read_slowly(self, id: bytes) -> tuple[int, bytes] | None:
        """For when libgit2 has failed: any sound copy, here or in a repository that lends its objects."""
        lenders = os.fsdecode(disk.read(f"{self._root}/objects/info/alternates") or b"").splitlines()
        roots = [self._root, *(os.path.dirname(os.path.join(self._root, "objects", path)) for path in lenders if path)]
        return next(filter(None, (Packs(root).read(id) or loose.read(root, id) for root in roots)), None)

    def ids(self, hex_prefix: str) -> set[bytes]:
        # Loose before packed: Git writes the one before it removes the other.
        return set(loose.ids(self._root, hex_prefix)) | Packs(self._root).ids(hex_prefix)
