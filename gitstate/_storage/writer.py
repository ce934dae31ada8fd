"""The write path. Every method needs the run's lock.

A commit, under Git's own lock on each ref that it moves:

1. appends its objects and the refs' moves to the journal, and syncs that one file;
2. publishes the objects, as a live pack, and then the refs, unsynced, for readers and plain Git;
3. marks its records as published.

Whoever takes the run's lock next first finishes any record that is not marked. So a commit that fails erases its
records, through the descriptor that it already has.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from gitstate._errors import GitStateError, StorageError
from gitstate._format.objects import COMMIT, GitObject
from gitstate._storage import checkpoint, disk, layout, live, loose, recovery
from gitstate._storage.failpoints import Point, reach
from gitstate._storage.journal import Journal, Record, Tips
from gitstate._storage.packs import Packs
from gitstate._storage.refs import Refs

# A commit this large is searched for objects that a pack holds already, such as the pages of a long prompt.
SEARCH_OBJECTS, SEARCH_BYTES = 32, 256 << 10
# If this much is left, a pack of its own costs less than the journal and a live pack.
PACK_OBJECTS, PACK_BYTES = 200, 1 << 20

_PARENT = re.compile(rb"\nparent ([0-9a-f]{40})")


class Move(NamedTuple):
    ref: str
    old: bytes | None
    new: bytes


class Writer:
    """Writes to one run, and remembers between locks what it knows of the journal. Each `Repository` has one."""

    def __init__(self, root: str, packs: Packs, refs: Refs) -> None:
        self._root = root
        self._packs = packs
        self._refs = refs
        self._tips = Tips()

    def begin(self) -> Journal | None:
        """The journal, ready for a commit. The caller closes it."""
        journal = self._open_journal()
        if journal is None:
            layout.adopt(self._root)
        # Before the commit and not after it: if this fails, the caller's error is true.
        elif journal.is_full():
            try:
                checkpoint.checkpoint(journal, self._packs, self._refs)
            except BaseException:
                journal.close()
                raise
        return journal

    def commit(self, journal: Journal, moves: Sequence[Move], objects: Sequence[GitObject]) -> None:
        """Make the moves in order. If this raises, those that were not made never will be."""
        self._tips = self._tips.following(journal)
        self._packs.live = self._tips.live_packs
        self._sync_foundations(moves, objects)
        if _exceeds(objects, SEARCH_OBJECTS, SEARCH_BYTES):
            objects = self._pack_if_large(objects)
        pack = live.build(objects) if objects else None
        records: list[Record] = []
        for ref, old, new in moves:
            # While a ref is where the journal left it, whatever Git has packed is a value that the journal knows.
            packed = None if old and old == self._tips.by_ref.get(ref) else self._refs.read_packed(ref)
            brings = (pack.name, objects) if pack and not records else (None, ())
            records.append(Record(ref, old, packed, new, *brings))
        publication = live.Publication(self._root, pack) if pack else None
        made = 0
        try:
            journal.append(records)
            # While the disk is busy with the journal.
            self._refs.prepare(moves[0].new)
            if publication:
                publication.prepare()
            journal.sync()
            if publication:
                publication.finish()
            for ref, _, new in moves:
                if made:
                    self._refs.prepare(new)
                self._refs.finish(ref)
                made += 1
                reach(Point.REF_PUBLISHED)
        except BaseException as error:
            self._undo(journal, moves, made, publication, error)
            raise
        # The commit stands even without its mark, which the next writer would make up for.
        try:
            journal.advance()
        except OSError:
            return
        self._tips.note(journal, records)
        reach(Point.RECORD_MARKED)

    def start(self, heads: Mapping[str, bytes], objects: Sequence[GitObject]) -> None:
        """The first commit, in a folder that is still staged."""
        with closing(Journal.create(self._root, is_staged=True)) as journal:
            self.commit(journal, [Move(ref, None, id) for ref, id in heads.items()], objects)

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
        self._packs.forget()
        with self._session() as journal:
            if journal:
                checkpoint.retire(self._root, journal, self._packs, self._refs)

    def retire_on_a_full_disk(self) -> None:
        """The live packs give their room to the pack that replaces them. Plain Git misses their objects meanwhile."""
        try:
            with self._session() as journal:
                if journal:
                    journal.unmark()  # so that whoever comes next publishes them again, should this stop
                    self._packs.remove_live([record.live_pack for record in journal.records() if record.live_pack])
                    checkpoint.retire(self._root, journal, self._packs, self._refs)
        except StorageError:
            self.recover()
            raise

    @contextmanager
    def _session(self) -> Iterator[Journal | None]:
        with disk.explained("write to", self._root):
            if journal := self._open_journal():
                with closing(journal):
                    yield journal
            else:
                yield None

    def _open_journal(self) -> Journal | None:
        journal = Journal.open(self._root, seed=self._tips.seed)
        try:
            if journal and not journal.is_settled():
                recovery.recover(self._root, journal, self._refs, self._packs)
        except BaseException:
            if journal:
                journal.close()
            raise
        return journal

    def _undo(
        self,
        journal: Journal,
        moves: Sequence[Move],
        made: int,
        publication: live.Publication | None,
        error: BaseException,
    ) -> None:
        """Erase the records of the moves that were not made. That needs no space and no new descriptor."""
        try:
            # A call that fails has moved nothing, but an interrupt may come just after one that did.
            if not isinstance(error, OSError) and made < len(moves):
                made += self._refs.read(moves[made].ref) == moves[made].new
            with suppress(OSError):
                disk.remove(f"{self._root}/{disk.SCRATCH}")
                if publication and not made:
                    publication.withdraw()
            journal.revoke(keep=made)
        except (OSError, GitStateError) as failure:
            if isinstance(error, Exception):
                raise _outcome_unknown(self._root, error, failure) from error

    def _sync_foundations(self, moves: Sequence[Move], objects: Sequence[GitObject]) -> None:
        """What the journal does not vouch for may be plain Git's work, and need not have been synced."""
        if unknown := _foundations(moves, objects) - self._tips.commits:
            if any(loose.exists(self._root, id) for id in unknown):
                loose.sync(self._root)
            self._packs.sync()
        first_values = {ref: old for ref, old, _ in reversed(moves)}
        if foreign := [ref for ref, old in first_values.items() if old and old != self._tips.by_ref.get(ref)]:
            self._refs.ensure_synced(foreign)

    def _pack_if_large(self, objects: Sequence[GitObject]) -> Sequence[GitObject]:
        """Returns the objects that are left for the journal."""
        held = self._packs.holding(objects)
        objects = [object for object in objects if object.id not in held]
        if not _exceeds(objects, PACK_OBJECTS, PACK_BYTES):
            return objects
        self._packs.tidy()
        self._packs.add(reversed(objects))
        return []


def _exceeds(objects: Sequence[GitObject], count: int, size: int) -> bool:
    return len(objects) > count or sum([len(object.data) for object in objects]) > size


def _foundations(moves: Sequence[Move], objects: Sequence[GitObject]) -> set[bytes]:
    """The commits that a write relies on and does not bring."""
    relied_on, brought = {move.new for move in moves}, set()
    for id, type, data, _ in objects:
        if type == COMMIT:
            brought.add(id)
            for parent in _PARENT.findall(data.partition(b"\n\n")[0]):
                relied_on.add(bytes.fromhex(parent.decode()))
    return relied_on - brought


def _outcome_unknown(root: str, error: Exception, failure: Exception) -> StorageError:
    cause = error.strerror if isinstance(error, OSError) else type(error).__name__
    return StorageError(
        f"Cannot write to {root}: {cause}. The write could not be taken back either, so its outcome is unknown.",
        "Check the disk, then read the head, or send the step again with the same request_id=.",
        path=root,
        errno=getattr(failure, "errno", None),
        outcome="unknown",
    )
