"""Leaving generated ids out of a diff."""

from __future__ import annotations

from typing import Any

from gitstate._values.ids import Renaming, find_ids, split_ids
from gitstate._values.paths import MISSING
from gitstate._values.records import Change
from gitstate._values.tagged import fingerprint


def without_id_changes(changes: list[Change], old: Any, new: Any) -> list[Change]:
    """The changes between two whole states, less those that one consistent renaming of generated ids accounts for.

    An id that both states hold was not made anew, so a change from it or to it stays.
    """
    ids = find_ids(old), find_ids(new)
    shared, known, renaming = ids[0] & ids[1], ids[0] ^ ids[1], Renaming()

    def is_renamed(before: Any, after: Any) -> bool:
        if before is MISSING or after is MISSING:
            return False
        (before, was), (after, now) = (split_ids(side, keep=shared, known=known) for side in (before, after))
        return bool(was) and fingerprint(before) == fingerprint(after) and renaming.pair(was, now)

    return [] if is_renamed(old, new) else [change for change in changes if not is_renamed(change.old, change.new)]
