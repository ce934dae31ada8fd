"""The write path. Every method needs the run's lock.

A commit, under Git's own lock on the ref:

1. appends its objects and the ref's move to the journal, and syncs that one file;
2. publishes the objects, as a live pack, and the ref, unsynced, for readers and plain Git;
3. marks the record as published.

Whoever takes the run's lock next first finishes any record that is not marked.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from gitstate._format.objects import COMMIT, GitObject
from gitstate._storage import checkpoint, disk, layout, live, loose, recovery
from gitstate._storage.failpoints import Point, reach
from gitstate._storage.journal import Contents, Journal, Record
from gitstate._storage.packs import Packs
from gitstate._storage.refs import Refs

# A commit this large is searched for objects that a pack holds already, such as the pages of a long prompt.
SEARCH_OBJECTS, SEARCH_BYTES = 32, 256 << 10
# If this much is left, a pack of its own costs less than the journal and a live pack.
PACK_OBJECTS, PACK_BYTES = 200, 1 << 20

_PARENT = re.compile(rb"\nparent ([0-9a-f]{40})")


class Writer:
    def __init__(self, root: str, packs: Packs, refs: Refs) -> None:
        self._root = root
        self._packs = packs
        self._refs = refs
        self._journal: Journal | None = None
        self._contents = Contents()

    @contextmanager
    def branch(self, ref: str) -> Iterator[bytes | None]:
        """Lock a branch, and yield its head. Inside, `commit` may be called."""
        with ExitStack() as stack:
            with disk.explained("write to", self._root):
                stack.callback(self._close_journal)
                # Before the commit and not after it: if this fails, the caller's error is true.
                if (journal := self._open_journal()) and journal.is_full():
                    checkpoint.checkpoint(journal, self._packs, self._refs)
                if self._refs.read(ref) is None:
                    self._refs.check_new(ref)
                if journal is None:
                    layout.adopt(self._root)
                stack.enter_context(self._refs.locked(ref))
                reach(Point.REF_LOCKED)
                head = self._refs.read(ref)
            yield head

    def commit(self, ref: str, old: bytes | None, new: bytes, objects: Sequence[GitObject]) -> None:
        with disk.explained("write to", self._root):
            self._journal = journal = self._journal or Journal.create(self._root)
            self._contents = self._contents.following(journal)
            self._packs.live = self._contents.live_packs
            self._sync_foundations(ref, old, _foundations(new, objects))
            objects = self._pack_if_large(objects)
            pack = live.build(objects) if objects else None
            is_new = pack is not None and not live.exists(self._root, pack.name)
            try:
                journal.append(Record(ref, old, self._refs.read_packed(ref), new, pack.name if pack else None, objects))
                if pack and is_new:
                    live.publish(self._root, pack)
                self._refs.write(ref, new)
            except BaseException:
                # A full disk or an interrupt: unless the ref has moved, this commit must never happen.
                if self._refs.read(ref) != new:
                    self._packs.remove_live([pack.name] if pack and is_new else [])
                    journal.revoke()
                raise
        reach(Point.REF_PUBLISHED)
        # The commit stands even without its mark, which the next writer would make up for.
        with suppress(OSError):
            journal.advance()
        reach(Point.RECORD_MARKED)

    def recover(self) -> None:
        with self._session():
            self._refs.remove_dead_locks()
            self._packs.reclaim()

    def recover_all(self) -> None:
        """As after a reboot: files can also be lost without one, when a disk is unplugged."""
        with self._session() as journal:
            if journal:
                journal.unmark()
        self.recover()

    def restore_objects(self) -> None:
        with self._session() as journal:
            live.restore(self._root, [record.objects for record in journal.records()] if journal else [])

    def retire(self) -> None:
        with self._session() as journal:
            if journal:
                checkpoint.retire(self._root, journal, self._packs, self._refs)

    @contextmanager
    def _session(self) -> Iterator[Journal | None]:
        try:
            with disk.explained("write to", self._root):
                yield self._open_journal()
        finally:
            self._close_journal()

    def _open_journal(self) -> Journal | None:
        self._journal = journal = Journal.open(self._root)
        if journal and not journal.is_settled():
            recovery.recover(self._root, journal, self._refs)
        return journal

    def _close_journal(self) -> None:
        journal, self._journal = self._journal, None
        if journal:
            journal.close()

    def _sync_foundations(self, ref: str, old: bytes | None, commits: set[bytes]) -> None:
        """What the journal does not vouch for may be plain Git's work, and need not have been synced."""
        if unknown := commits - self._contents.commits:
            if any(loose.exists(self._root, id) for id in unknown):
                loose.sync(self._root)
            self._packs.sync()
        if old is not None and old != self._contents.tips.get(ref):
            self._refs.sync([ref])

    def _pack_if_large(self, objects: Sequence[GitObject]) -> Sequence[GitObject]:
        """Returns the objects that are left for the journal."""
        if _exceeds(objects, SEARCH_OBJECTS, SEARCH_BYTES):
            objects = self._packs.lacking(objects)
            if _exceeds(objects, PACK_OBJECTS, PACK_BYTES):
                self._packs.tidy()
                self._packs.add(reversed(objects))
                return []
        return objects


def _exceeds(objects: Sequence[GitObject], count: int, size: int) -> bool:
    return len(objects) > count or sum([len(object.data) for object in objects]) > size


def _foundations(new: bytes, objects: Sequence[GitObject]) -> set[bytes]:
    """The commits that a write relies on and does not bring."""
    commits = {object.id: object.data for object in objects if object.type == COMMIT}
    headers = b"\n".join([data.partition(b"\n\n")[0] for data in commits.values()])
    return {new, *[bytes.fromhex(parent.decode()) for parent in _PARENT.findall(headers)]} - commits.keys()
