"""The steps that a branch's runner has begun and not finished, for whoever watches the run.

They are noted in the runner's lease file, which is never synced or shared. It outlives a runner that was killed, and
so also says what that one was doing.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from typing import Any

from gitstate._storage import locks
from gitstate._store.history import History

_MOST_NOTED = 20


class InFlight:
    """The holder of a branch's lease has one. Any thread may use it, and a note that cannot be written is dropped."""

    def __init__(self, history: History, branch: str) -> None:
        self._history, self._path = history, _lease_file(history, branch)
        self._steps: dict[object, dict[str, Any]] = {}
        self._lock = locks.ThreadLock()
        self._longest = 0
        with contextlib.suppress(OSError):
            if os.path.getsize(self._path):
                os.truncate(self._path, 0)

    def begin(self, key: object, name: str, branch: str) -> None:
        with self._lock:
            self._steps[key] = {"name": self._history.plain(name), "branch": branch, "since": int(time.time())}
            self._write()

    def end(self, key: object) -> None:
        with self._lock:
            if self._steps.pop(key, None):
                self._write()

    def _write(self) -> None:
        """Spaces cover what a longer note left, since cutting a file short costs far more than writing to it."""
        note = json.dumps(list(self._steps.values())[:_MOST_NOTED]).encode().ljust(self._longest)
        self._longest = len(note)
        with contextlib.suppress(OSError), open(self._path, "r+b", buffering=0) as file:
            file.write(note)


def steps_in_flight(history: History, branch: str) -> list[dict[str, Any]]:
    """The `name`, `branch` and time (`since`) of each of the first few, oldest first."""
    try:
        with open(_lease_file(history, branch), "rb") as file:
            noted = json.loads(file.read(1 << 16))
        return [{"name": str(s["name"]), "branch": str(s["branch"]), "since": int(s["since"])} for s in noted]
    except (OSError, ValueError, TypeError, KeyError, OverflowError, RecursionError):  # none, or half written
        return []


def _lease_file(history: History, branch: str) -> str:
    return locks.claim_path(str(history.repository.path), branch)
