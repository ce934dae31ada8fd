"""The `with` blocks in which a `Repository` is written to: its lock, an update of one branch, and a batch of them.

They are classes because every commit enters them, and generators would cost several times as much.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gitstate._errors import RunBusy
from gitstate._format.objects import GitObject
from gitstate._storage import disk, locks
from gitstate._storage.transaction import Transaction

if TYPE_CHECKING:
    from gitstate._storage.repository import Repository


class _HeldLocks(threading.local):
    """The runs that this thread has locked, and whether each may be locked again: waiting would never end."""

    def __init__(self) -> None:
        self.runs: dict[tuple[int, tuple[int, ...]], bool] = {}


held = _HeldLocks()


class _Writing:
    """A `with` block under the run's lock. Inside a batch, it joins the batch's transaction."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository

    def _begin(self) -> None:
        repository = self._repository
        self._lock: RunLock | None = None
        if transaction := repository._own_batch():
            self._transaction = transaction
            return
        lock = RunLock(repository).__enter__()
        try:
            self._transaction = Transaction(repository._root, repository._writer, repository._refs)
        except BaseException:
            lock.__exit__()
            raise
        self._lock = lock
        repository._unapplied = {}

    def _write(self) -> None:
        if self._lock:
            self._repository._wrote = True
            self._repository._keep(self._transaction.write())

    def _end(self) -> None:
        if self._lock:
            try:
                self._transaction.close()
            finally:
                self._lock.__exit__()


class Update(_Writing):
    """A locked branch. Leaving without `commit` changes nothing."""

    def __init__(self, repository: Repository, ref: str) -> None:
        self._repository = repository
        self._ref = ref

    def __enter__(self) -> Update:
        self._begin()
        try:
            self.head = self._transaction.lock(self._ref)
        except BaseException:
            self._end()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._end()

    def commit(self, id: bytes, objects: Sequence[GitObject]) -> None:
        """Move the branch to `id`. On return, or at the end of the batch, that is durable and plain Git sees it."""
        self._transaction.move(self._ref, id, objects)
        self._write()
        self.head = id


class Batch(_Writing):
    """Holds back the updates inside it, and writes them when it ends."""

    def __enter__(self) -> None:
        self._begin()
        if self._lock:
            self._repository._batch = held.runs, self._transaction

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if self._lock:
                self._repository._batch = None
            if error_type is None:
                self._write()
        finally:
            self._end()


class RunLock:
    """A `flock` on the run's folder, which needs no file and outlives any journal."""

    def __init__(self, repository: Repository, *, wait: bool = True, reentrant: bool = False) -> None:
        self._repository, self._wait, self._reentrant = repository, wait, reentrant
        self._key = os.getpid(), repository._identity
        self._file: locks.FileLock | None = None

    def __enter__(self) -> RunLock:
        repository, root = self._repository, self._repository._root
        self._was_reentrant = held.runs.get(self._key)
        if self._was_reentrant is False:
            raise RunBusy(f"This thread is already writing to {root}.", "Finish that write first.")
        try:
            if self._was_reentrant is None:
                try:
                    self._file = locks.FileLock(root)
                    acquired = self._file.acquire(wait=self._wait)
                except OSError as error:
                    repository._check_current()
                    raise disk.storage_error(error, "lock", root) from error
                if not acquired:
                    raise RunBusy(f"Another writer holds {root}.")
            repository._check_current()
            held.runs[self._key] = self._reentrant
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._was_reentrant:
            held.runs[self._key] = True
        else:
            held.runs.pop(self._key, None)
        if self._file:
            self._file.close()
