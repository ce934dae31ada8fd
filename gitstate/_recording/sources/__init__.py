"""Call sources: where a recorder gets the answer to a call, and where it writes a new one."""

from __future__ import annotations

import functools
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple

from gitstate._store.call_log import CallLog
from gitstate._values.records import Call


class Scope(NamedTuple):
    """The step that makes the calls, and where its entries go."""

    log: CallLog
    slot: str
    name: str
    position: str


class FreshCall(Call):
    """A call that no other branch's record may answer."""


@dataclass(frozen=True, kw_only=True)
class OuterCall(Call):
    """A finished call whose function made calls of its own. Whoever uses its record uses theirs up too."""

    inner: tuple[str, ...]


class CallSource:
    """By itself it knows no answer and keeps nothing."""

    def answer(self, call: Call, key: str) -> Call | None:
        """The record to use, or None to pass the call on. Raises if the call may not be made."""
        return None

    def has_former(self, key: str) -> bool:
        """Whether it would answer this key with a record that has no protocol, as those of release 1.0 have none."""
        return False

    def turn(self, record: Call) -> Future[None] | None:
        """What to wait for before the step gets this record, if anything."""
        return None

    def write(self, call: Call, key: str) -> Call:
        """Keep a finished call, and give it back with its id."""
        return call

    def retry(self) -> None:
        """Begin another attempt, which asks again for everything but effects."""


class Chain(CallSource):
    """Sources asked in order until one answers. The lock is for a step's threads and its timed-out attempts."""

    def __init__(self, *sources: CallSource) -> None:
        self._sources, self._lock = sources, threading.Lock()

    def answer(self, call: Call, key: str) -> Call | None:
        with self._lock:
            return next(filter(None, (source.answer(call, key) for source in self._sources)), None)

    def has_former(self, key: str) -> bool:
        with self._lock:
            return any(source.has_former(key) for source in self._sources)

    def write(self, call: Call, key: str) -> Call:
        with self._lock:
            return functools.reduce(lambda kept, source: source.write(kept, key), self._sources, call)

    def retry(self) -> None:
        with self._lock:
            for source in self._sources:
                source.retry()
