"""The runs that a store has written to. Each holds a journal and live packs until it is closed, so they are kept few.

Closing a run and writing to it again costs several commits' worth of syncs. So the limit rises while runs come back
soon after they were closed, as when a few hundred conversations take turns, and falls again when they go quiet.
"""

from __future__ import annotations

import contextlib
import pathlib
import time
from collections import OrderedDict

from gitstate._storage.locks import ThreadLock
from gitstate._storage.repository import Repository

USUAL_LIMIT, HIGHEST_LIMIT = 200, 1000
_QUIET_SECONDS = 60


class UnpackedRuns:
    """Each `Store` has one, which its threads share."""

    def __init__(self) -> None:
        self._lock = ThreadLock()
        self._limit = USUAL_LIMIT
        self._runs: OrderedDict[pathlib.Path, tuple[Repository, float]] = OrderedDict()
        """With the time of the last write, oldest first."""
        self._closed_early: OrderedDict[pathlib.Path, float] = OrderedDict()

    def note_write(self, repository: Repository) -> None:
        path, now = repository.path, time.monotonic()
        with self._lock:
            is_new = self._runs.pop(path, None) is None
            self._runs[path] = repository, now
            if is_new and path in self._closed_early and now - self._closed_early.pop(path) < _QUIET_SECONDS:
                self._limit = min(self._limit + 1, HIGHEST_LIMIT)
            elif self._limit > USUAL_LIMIT and now - next(iter(self._runs.values()))[1] > _QUIET_SECONDS:
                self._limit -= 1
        if len(self._runs) > self._limit:
            self.close_oldest()

    def close_oldest(self, room: int = 0) -> None:
        """Leave room for so many more. Waits for no other writer, since this thread may hold a lock that it wants."""
        with self._lock:
            oldest = [self._runs.popitem(last=False) for _ in range(len(self._runs) + room - self._limit)]
            self._closed_early.update((path, written) for path, (_, written) in oldest)
            while len(self._closed_early) > HIGHEST_LIMIT - self._limit:
                self._closed_early.popitem(last=False)
        for path, (repository, _) in oldest:
            if not repository.close(wait=False):
                with self._lock:
                    self._runs.setdefault(path, (repository, time.monotonic()))

    def close_all(self) -> None:
        with self._lock:
            runs, self._runs, self._limit = self._runs, OrderedDict(), USUAL_LIMIT
        with contextlib.ExitStack() as closing:  # one damaged run must not keep the others from closing
            for repository, _ in runs.values():
                closing.callback(repository.close)
