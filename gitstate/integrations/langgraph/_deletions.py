"""Telling a late write to a deleted thread from the first write to a new thread of that name."""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass

from langgraph.checkpoint.base.id import uuid6

from gitstate._errors import RunNotFound
from gitstate._storage.locks import ThreadLock

_MOST_KEPT = 100_000


@dataclass
class _Known:
    uuid: str | None
    """Of the run that holds the thread now."""
    deleted_at: str = ""
    """A checkpoint id made when a deletion was noticed. Ids grow with time."""
    is_begun_again: bool = False


class Deletions:
    """Remembers the threads that a saver has seen, and so notices a deletion by any process or command."""

    def __init__(self) -> None:
        self._lock = ThreadLock()
        self._known: OrderedDict[str, _Known] = OrderedDict()

    def saw(self, name: str, uuid: str | None) -> None:
        """The thread is in this run now, or in none."""
        with self._lock:
            if known := self._known.get(name):
                if known.uuid and known.uuid != uuid:
                    known.deleted_at, known.is_begun_again = str(uuid6(clock_seq=0)), False
                known.uuid = uuid
                self._known.move_to_end(name)
            elif uuid:
                self._known[name] = _Known(uuid)
                if len(self._known) > _MOST_KEPT:
                    self._known.popitem(last=False)

    def begin_again(self, name: str) -> None:
        if known := self._known.get(name):
            known.is_begun_again = True

    def was_deleted(self, name: str) -> bool:
        known = self._known.get(name)
        return bool(known and known.deleted_at)

    def may_be_coming(self, name: str, id: str) -> bool:
        """Whether a checkpoint that is not stored may be one of the new thread's. Writes can come before it."""
        known = self._known.get(name)
        return known is None or (id > known.deleted_at and (known.is_begun_again or known.uuid is not None))


def late_write(name: str) -> RunNotFound:
    return RunNotFound(
        f"Thread {name!r} was deleted, and this write belongs to what it was before. Nothing was stored.",
        "Invoke the graph again, without a checkpoint_id, to start a new thread of that name.",
        run=name,
    )
