"""Moving the journal's contents into files that are durable by themselves. Needs the run's lock."""

from __future__ import annotations

from gitstate._storage import disk
from gitstate._storage.failpoints import Point, reach
from gitstate._storage.journal import NAME, Journal
from gitstate._storage.packs import Packs
from gitstate._storage.refs import Refs


def checkpoint(journal: Journal, packs: Packs, refs: Refs) -> None:
    _drain(journal, packs, refs)
    journal.reset()
    packs.tidy()


def retire(root: str, journal: Journal, packs: Packs, refs: Refs) -> None:
    """The last checkpoint, after which there is no journal."""
    _drain(journal, packs, refs)
    for name in (disk.SCRATCH, f"{disk.SCRATCH}.pack", f"{disk.SCRATCH}.idx", NAME):
        disk.remove(f"{root}/{name}")
    reach(Point.JOURNAL_REMOVED)
    disk.sync_path(root)
    packs.tidy()


def _drain(journal: Journal, packs: Packs, refs: Refs) -> None:
    # From the file, since other processes wrote to it too; and from its bytes, not from the live packs,
    # which an outside `git repack` may have taken.
    records = journal.records()
    packs.live = live = {record.live_pack for record in records if record.live_pack}
    objects = [object for record in reversed(records) for object in record.objects]
    if unpacked := packs.lacking(objects):
        # Its name could be a live pack's only if none of its objects were worth compressing.
        live.discard(packs.add(unpacked))
    refs.pack_if_many()
    refs.sync({record.ref for record in records})
    reach(Point.REFS_SYNCED)
    packs.remove_live(packs.live)
    packs.live = ()
    reach(Point.LIVE_PACKS_DROPPED)
