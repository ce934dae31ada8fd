"""Finishing what a dead writer or a power cut left. Every step can be interrupted and run again."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from gitstate._errors import CorruptRun
from gitstate._storage import checkpoint, disk, live, loose
from gitstate._storage.failpoints import Point, reach
from gitstate._storage.journal import Journal, Record
from gitstate._storage.packs import Packs
from gitstate._storage.refs import Refs


class Move(NamedTuple):
    """Where the journal says that a branch belongs."""

    target: bytes
    superseded: set[bytes | None]
    """It moves only from one of these, None being missing or torn. Anything else is somebody's push."""


def recover(root: str, journal: Journal, refs: Refs, packs: Packs) -> None:
    """Publish the records past the mark: after a reboot, all of them. Needs the run's lock."""
    rebooted = not journal.is_marked
    records = journal.adopt_unpublished()
    if rebooted:
        disk.sync_with_name(root)
        loose.sweep(root)
    replay(root, records, refs, files_were_lost=rebooted)
    if rebooted and packs.lacks_an_index():  # as when a checkpoint was cut short
        checkpoint.pack_objects(records, packs)
    refs.remove_dead_locks()
    with suppress(OSError):  # Without the mark, all this is only done again.
        journal.mark_published()


def replay(root: str, records: Sequence[Record], refs: Refs, *, files_were_lost: bool) -> None:
    live.restore(root, [record.objects for record in records])
    reach(Point.RECOVERY_OBJECTS_RESTORED)
    for ref, move in plan_moves(records, files_were_lost=files_were_lost).items():
        if read_or_none(refs, ref) in move.superseded:
            with refs.locked(ref):
                if read_or_none(refs, ref) in move.superseded:
                    refs.write(ref, move.target)
    reach(Point.RECOVERY_REFS_RESTORED)


def plan_moves(records: Sequence[Record], *, files_were_lost: bool) -> dict[str, Move]:
    moves: dict[str, Move] = {}
    for record in records:
        earlier, superseded = moves.get(record.ref) or (record.old, set())
        superseded.update((earlier, record.old))
        if files_were_lost:
            superseded.update((None, record.packed))
        superseded.discard(record.new)
        moves[record.ref] = Move(record.new, superseded)
    return moves


def read_or_none(refs: Refs, ref: str) -> bytes | None:
    try:
        return refs.read(ref)
    except CorruptRun:
        return None
