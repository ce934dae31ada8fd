"""Moving the journal's contents into files that are durable by themselves. Needs the run's lock."""

from __future__ import annotations

from gitstate._storage import disk, loose
from gitstate._storage.failpoints import Point, reach
from gitstate._storage.journal import NAME, Journal
from gitstate._storage.packs import Packs
from gitstate._storage.refs import Refs


def checkpoint(root: str, journal: Journal, packs: Packs, refs: Refs) -> None:
    _drain(root, journal, packs, refs)
    journal.reset()
    packs.tidy()


def retire(root: str, journal: Journal, packs: Packs, refs: Refs) -> None:
    """The last checkpoint. With no journal, no open will sweep: so every deletion is synced first."""
    _drain(root, journal, packs, refs)
    packs.tidy()
    loose.settle_folders(root)
    disk.remove(f"{root}/{disk.SCRATCH}")
    disk.remove(f"{root}/{NAME}")
    reach(Point.JOURNAL_REMOVED)
    disk.sync_path(root)


def _drain(root: str, journal: Journal, packs: Packs, refs: Refs) -> None:
    # From the file, since other processes wrote to it too; and from its bytes, not from the loose files,
    # which an outside `git prune` may have taken.
    records = journal.records()
    objects = [object for record in reversed(records) for object in record.objects]
    if unpacked := packs.lacking(objects):
        packs.add(unpacked)
    refs.pack_if_many()
    refs.sync({record.ref for record in records})
    reach(Point.REFS_SYNCED)
    loose.drop(root, {object.id for object in objects})
    reach(Point.LOOSE_DROPPED)
