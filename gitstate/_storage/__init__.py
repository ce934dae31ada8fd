"""Git objects and refs on disk, written durably. Knows nothing of states or steps.

repository   the interface: start here
updates      the blocks in which it is written to; transaction collects their moves
writer       the steps of a commit, in order
journal      the one file that a commit syncs
live, refs   the unsynced copies that plain Git reads
reader       where an object is looked for: the journal, odb (libgit2), loose, then unpacking
checkpoint   moves the journal's contents into a synced pack
recovery     finishes what a dead writer or a power cut left; stale_refs, what a copy did
packs        the pack folder; packfile and deltas have the encodings
layout       what a run's folder holds, and how it appears and disappears whole
collection, room, inspection and sizes serve gc, verify and du.
locks, cache, cache_files, sync_notes, disk and failpoints serve all.
"""

from gitstate._errors import require_posix

require_posix()
