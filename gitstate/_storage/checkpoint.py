"""Moving the journal's contents into files that are durable by themselves. Needs the run's lock."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gitstate._format.objects import COMMIT
from gitstate._storage import disk, sync_notes
from gitstate._storage.failpoints import Point, reach
from gitstate._storage.journal import NAME, Journal, Record
from gitstate._storage.packs import Packs
from gitstate._storage.refs import MAX_LOOSE, Refs

# A second copy of a smaller object costs less than looking for the first.
_WORTH_SEARCHING_FOR = 512


def checkpoint(journal: Journal, packs: Packs, refs: Refs) -> None:
    _drain(journal, packs, refs, {})
    journal.reset()
    packs.tidy()


def retire(root: str, journal: Journal, packs: Packs, refs: Refs) -> None:
    """The last checkpoint, after which there is no journal.

    Its deletion is not synced. If a power cut brings it back, its records change nothing.
    """
    _drain(journal, packs, refs, refs.earlier_times)
    refs.earlier_times = {}
    for name in (disk.SCRATCH, f"{disk.SCRATCH}.pack", f"{disk.SCRATCH}.idx", NAME):
        disk.remove(f"{root}/{name}")
    reach(Point.JOURNAL_REMOVED)
    packs.tidy()


def pack_objects(records: Sequence[Record], packs: Packs) -> str | None:
    """Put the records' objects in a pack whose name is not synced yet. The same records give the same pack."""
    packs.live = {record.live_pack for record in records if record.live_pack}
    objects = [object for record in reversed(records) for object in record.objects]
    large = [object for object in objects if len(object.data) >= _WORTH_SEARCHING_FOR and object.type != COMMIT]
    if held := packs.holding(large):
        objects = [object for object in objects if object.id not in held]
    return packs.add_backed(objects) if objects else None


def _drain(journal: Journal, packs: Packs, refs: Refs, earlier_times: Mapping[str, int]) -> None:
    # From the file, since other processes wrote to it too; and from its bytes, not from the live packs,
    # which an outside `git repack` may have taken.
    records = journal.records()
    first_moves = {record.ref: record for record in reversed(records)}
    if len(first_moves) <= MAX_LOOSE:  # More are about to be packed.
        disk.start_writing_all(map(refs.path, first_moves))
    pack = pack_objects(records, packs)
    # Its name could be a live pack's only if none of its objects were worth compressing.
    packs.remove_live([name for name in packs.live if name != pack])
    packs.live = ()
    reach(Point.LIVE_PACKS_DROPPED)
    # A file that a closed run has had is never packed away: in a backup that is copied over, it would stay and
    # hide the newer value.
    refs.pack_if_many([ref for ref, record in first_moves.items() if record.old == record.packed])
    files = [*map(refs.path, first_moves), *([f"{packs.folder}/{pack}.idx"] if pack else [])]
    with sync_notes.noting_synced(files, after=earlier_times):
        disk.sync_all([packs.folder, *refs.paths_to_sync(first_moves)])
    reach(Point.REFS_SYNCED)
