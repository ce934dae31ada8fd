"""Letting a task's writes share the sync of the checkpoint that follows them.

LangGraph hands over the two from different threads, a moment apart. `put_writes` waits that moment, and still returns
only once its writes are durable: with the checkpoint if that came, and else by themselves.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

from gitstate._storage.locks import ThreadLock
from gitstate.integrations.langgraph._pending import Write

LONGEST_WAIT = 0.005
"""Seconds for which writes wait for a checkpoint."""


class Parcel:
    """The writes of one task."""

    def __init__(self, ns: str, id: str, writes: list[Write]) -> None:
        self.ns, self.id, self.writes = ns, id, writes
        self.is_stored = False
        self.returned = threading.Event()


class Outbox:
    """Each `Thread` has one."""

    def __init__(self) -> None:
        self._lock = ThreadLock()
        self._waiting: list[Parcel] = []
        self._passed: tuple[str, str | None] = "", None
        """The checkpoint whose writes wait no more: its child has come, or was not prompt."""

    def send(self, parcel: Parcel) -> bool:
        """Whether a checkpoint has stored it. If not, the caller must."""
        with self._lock:
            # A sender holds one of the threads that tasks run on, so only one waits, and once in a step.
            if self._waiting or self._passed == (parcel.ns, parcel.id):
                return False
            self._waiting.append(parcel)
        if not parcel.returned.wait(LONGEST_WAIT):
            with self._lock:
                if parcel in self._waiting:
                    self._waiting, self._passed = [], (parcel.ns, parcel.id)
                    return False
            parcel.returned.wait()
        return parcel.is_stored

    @contextlib.contextmanager
    def taking(self, ns: str, parent: str | None) -> Iterator[Callable[[], list[Parcel]]]:
        """For a put, which may have overtaken the writes. So it asks for them last, through what this yields.

        What it has not marked as stored by its end goes back to the senders.
        """
        with self._lock:
            parcels, self._waiting = self._waiting, []

        def take() -> list[Parcel]:
            with self._lock:
                parcels.extend(self._waiting)
                self._waiting, self._passed = [], (ns, parent)
            return parcels

        try:
            yield take
        finally:
            for parcel in take():
                parcel.returned.set()
