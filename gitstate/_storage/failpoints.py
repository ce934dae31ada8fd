"""The durability boundaries, by name. Crash tests set `hook` to stop a writer at each one."""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum, auto


class Point(StrEnum):
    CREATE_STAGED = auto()
    CREATE_RENAMED = auto()
    JOURNAL_CREATED = auto()
    REF_LOCKED = auto()
    RECORD_WRITTEN = auto()
    RECORD_SYNCED = auto()
    OBJECTS_HALF_PUBLISHED = auto()
    OBJECTS_PUBLISHED = auto()
    REF_PUBLISHED = auto()
    RECORD_MARKED = auto()
    PACK_SYNCED = auto()
    PACK_HALF_RENAMED = auto()
    PACK_INSTALLED = auto()
    PACK_HALF_REMOVED = auto()
    REFS_PACKED = auto()
    REFS_SYNCED = auto()
    LIVE_PACKS_DROPPED = auto()
    JOURNAL_RESET = auto()
    JOURNAL_REMOVED = auto()
    RECOVERY_OBJECTS_RESTORED = auto()
    RECOVERY_REFS_RESTORED = auto()
    DESTROY_RENAMED = auto()


hook: Callable[[Point], None] | None = None


def reach(point: Point) -> None:
    if hook is not None:
        hook(point)
