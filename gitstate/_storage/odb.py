"""Reading packed objects through libgit2, with its descriptors and memory bounded across all runs."""

from __future__ import annotations

import operator
import os
import resource
import sys
import threading
from collections import OrderedDict
from typing import TYPE_CHECKING, NamedTuple

from gitstate._format.objects import TYPE_NAMES, object_id
from gitstate._storage import disk

if TYPE_CHECKING:
    import pygit2

# libgit2 maps and caches what it reads for as long as a handle lives. Reopening is cheap, so all handles
# are dropped each time this much has come through them.
_RENEW_AFTER_BYTES = 32 << 20
_MAX_DESCRIPTORS = 256


class _Handle(NamedTuple):
    odb: pygit2.Odb
    packs: pygit2.OdbBackend
    """Of the run's own packs. It belongs to `odb`, and checks no hash."""
    version: object
    descriptors: int


class OpenPacks:
    """libgit2's handles, least recently used first. Dropping the last reference closes one."""

    def __init__(self) -> None:
        self._start()
        os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        # Reentrant because the garbage collector can call `release` at any point.
        self._lock = threading.RLock()
        self._handles: OrderedDict[str, _Handle] = OrderedDict()
        self._bytes_read = 0

    def read_if_open(self, root: str, id: bytes, version: object) -> tuple[int, bytes] | None:
        """The quick way: from the packs that the run's handle knows of, with a hash that is faster than libgit2's."""
        with self._lock:
            handle = self._handles.get(root)
            if handle is None or handle.version != version:
                return None
            pygit2 = sys.modules["pygit2"]
            try:
                type, data = handle.packs.read(pygit2.Oid(raw=id))
            except (KeyError, ValueError, OSError, MemoryError, pygit2.GitError):
                return None
            if root in self._handles:  # or the garbage collector has just released it
                self._handles.move_to_end(root)
            self._count(len(data))
        return (int(type), data) if type in TYPE_NAMES and object_id(type, data) == id else None

    def read(self, root: str, id: bytes, version: object = None, live_packs: int = 0) -> tuple[int, bytes] | None:
        """None if libgit2 cannot read the object, for whatever reason. It checks the hash.

        A handle finds new packs but never lets go of deleted ones, so it is replaced when `version` changes.
        """
        try:
            import pygit2  # Slow to load, and not needed to list runs or to write.
        except (ImportError, MemoryError):  # as when memory or descriptors are short
            return None
        with self._lock:
            try:
                type, data = self._handle(root, version, live_packs).read(pygit2.Oid(raw=id))
            except (KeyError, ValueError, OSError, MemoryError, pygit2.GitError):
                self.release(root)
                return None
            self._count(len(data))
            return int(type), data

    def _count(self, size: int) -> None:
        self._bytes_read += size
        if self._bytes_read > _RENEW_AFTER_BYTES:
            self._handles.clear()
            self._bytes_read = 0

    def release(self, root: str) -> None:
        with self._lock:
            self._handles.pop(root, None)

    def _handle(self, root: str, version: object, live_packs: int) -> pygit2.Odb:
        import pygit2

        handle = self._handles.pop(root, None)
        if handle is None or handle.version != version:
            # Only a pack that is read from takes a descriptor.
            descriptors = max(1, len(disk.names(f"{root}/objects/pack")) // 2 - live_packs)
            self._make_room(descriptors)
            odb = pygit2.Odb(f"{root}/objects")
            handle = _Handle(odb, next(iter(odb.backends)), version, descriptors)
        self._handles[root] = handle
        return handle.odb

    def _make_room(self, needed: int) -> None:
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        budget = min(_MAX_DESCRIPTORS, allowed // 3) if allowed > 0 else _MAX_DESCRIPTORS
        used = sum(map(operator.attrgetter("descriptors"), list(self._handles.values())))
        while self._handles and used + needed > budget:
            used -= self._handles.popitem(last=False)[1].descriptors


open_packs = OpenPacks()
