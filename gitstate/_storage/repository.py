"""One run's bare Git repository, safe across threads, processes and forks.

Writers take turns under one lock for the run; readers take none. A handle keeps no descriptor between calls.
"""

from __future__ import annotations

import os
import re
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from gitstate._errors import CorruptRun, GitStateError, RunBusy, RunNotFound
from gitstate._format.objects import COMMIT, TYPE_NAMES, GitObject
from gitstate._storage import cache, disk, layout, locks, recovery
from gitstate._storage.journal import Journal, read_records
from gitstate._storage.locks import OWNER
from gitstate._storage.odb import open_packs
from gitstate._storage.packs import Packs
from gitstate._storage.reader import Reader
from gitstate._storage.refs import Refs
from gitstate._storage.writer import Writer

_Refs = TypeVar("_Refs")
_HEX_PREFIX = re.compile(r"[0-9a-f]{4,40}")
_REPAIR = "Run `gitstate verify --repair` on this run, or restore it from a copy."


class _HeldLocks(threading.local):
    """The runs that this thread has locked, and whether each may be locked again: waiting would never end."""

    def __init__(self) -> None:
        self.runs: dict[tuple[int, tuple[int, ...]], bool] = {}


_held = _HeldLocks()


class Update:
    """A locked branch. Leaving without `commit` changes nothing."""

    def __init__(self, repository: Repository, ref: str, head: bytes | None) -> None:
        self.head = head
        self._repository = repository
        self._ref = ref

    def commit(self, id: bytes, objects: Sequence[GitObject]) -> None:
        """Move the branch to `id`. On return that is durable, and plain Git sees it."""
        self._repository._commit(self._ref, self.head, id, objects)
        self.head = id


class Repository:
    @staticmethod
    def create(
        path: str | os.PathLike[str],
        objects: Sequence[GitObject],
        heads: Mapping[str, bytes],
        files: Mapping[str, bytes] | None = None,
    ) -> None:
        """Make a run appear whole, or raise RunExists. `files` are extra ones, by relative path."""
        root = os.path.abspath(path)
        with disk.explained("create", root):
            layout.create(root, objects, heads, files or {})

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._root = root = os.path.abspath(path)
        self.path = Path(root)
        with disk.explained("open", root):
            ignores_case = layout.ignores_case(root)
            if not disk.names(root) or (ignores_case and not disk.is_spelled_so(root)):
                raise RunNotFound(f"There is no run at {root}.", "Check the name and the store.")
            try:
                layout.check(root)
                # A folder's inode is reused by the next run of its name. This file's time is not.
                self._witness = f"{root}/{OWNER if os.path.exists(f'{root}/{OWNER}') else 'HEAD'}"
                status = os.stat(self._witness)
            except (CorruptRun, FileNotFoundError):
                if os.path.isdir(root):
                    raise
                raise self._gone() from None
            self._identity = _identity(status)
            self._cache_token = object()
            self._refs = Refs(root, ignores_case=ignores_case)
            self._reader = Reader(root)
            self._writer = Writer(root, Packs(root), self._refs)
            self._wrote = False
            self._unapplied: dict[str, recovery.Move] = {}
            weakref.finalize(self, open_packs.release, root).atexit = False
            self._recover_on_open(has_lock_files=status.st_nlink > 1)

    # Reading

    def read(self, id: bytes, type: int) -> bytes:
        found_type, data = self.read_any(id)
        if found_type != type:
            raise CorruptRun(f"{id.hex()} in {self._root} is not a {TYPE_NAMES[type].decode()}.", _REPAIR)
        return data

    def read_any(self, id: bytes) -> tuple[int, bytes]:
        """An object's type and contents."""
        found = cache.objects.get((self._cache_token, id)) or self._load(id)
        if found is None:
            self._check_current()
            raise CorruptRun(f"The object {id.hex()} in {self._root} is missing or damaged.", _REPAIR)
        return found

    def find(self, hex_prefix: str) -> list[bytes]:
        """The ids of the commits that start so."""
        prefix = hex_prefix.lower()
        if not _HEX_PREFIX.fullmatch(prefix):
            return []
        if len(prefix) == 40:
            ids = {bytes.fromhex(prefix)}
        else:
            with disk.explained("read", self._root):
                ids = self._reader.ids(prefix)
        found = {id: cache.objects.get((self._cache_token, id)) or self._load(id) for id in ids}
        self._check_current()
        return sorted(id for id, typed_data in found.items() if typed_data and typed_data[0] == COMMIT)

    def head(self, ref: str) -> bytes | None:
        try:
            if move := self._unapplied.get(ref):
                id = recovery.read_or_none(self._refs, ref)
                id = move.target if id in move.superseded else id
            else:
                id = self._healing(self._refs.read, ref)
        except OSError as error:
            raise disk.storage_error(error, "read", self._root) from error
        self._check_current()
        return id

    def heads(self) -> dict[str, bytes]:
        with disk.explained("read", self._root):
            if self._unapplied:
                names = {*self._refs.loose_names(), *self._refs.read_all_packed(), *self._unapplied}
                return {ref: id for ref in sorted(names) if (id := self.head(ref))}
            heads = self._healing(self._refs.read_all)
        self._check_current()
        return heads

    def is_current(self) -> bool:
        """Whether the folder at `path` is still the one that this handle opened."""
        try:
            return _identity(os.stat(self._witness)) == self._identity
        except (FileNotFoundError, NotADirectoryError):
            return False
        except OSError as error:
            raise disk.storage_error(error, "read", self._root) from error

    # Writing

    @contextmanager
    def update(self, ref: str) -> Iterator[Update]:
        """Lock a branch against every other writer, plain Git included."""
        with self._locked(), self._writer.branch(ref) as head:
            self._unapplied = {}
            yield Update(self, ref, head)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep other gitstate writers out of a run that has no journal, so that Git may maintain it.

        This thread may call `update` inside.
        """
        with self._locked(reentrant=True):
            self._writer.retire()
            try:
                yield
            finally:
                self._cache_token = object()
                self._unapplied = {}
                open_packs.release(self._root)
            # Git syncs files but not folders, so a branch that it dropped could come back.
            with disk.explained("write to", self._root):
                disk.sync_path(f"{self._root}/refs/heads")
                disk.sync_path(self._root)

    def destroy(self) -> None:
        with self._locked(), disk.explained("remove", self._root):
            layout.destroy(self._root)
        self._wrote = False
        self._cache_token = object()
        open_packs.release(self._root)

    def close(self) -> None:
        """Pack what this handle wrote. If that fails, the journal stays and nothing is lost."""
        if self._wrote:
            with suppress(GitStateError), self._locked():
                self._writer.retire()
                self._wrote = False
        open_packs.release(self._root)

    # Runners

    @contextmanager
    def claim(self, name: str) -> Iterator[None]:
        """An exclusive lease that ends with the block or the process."""
        self._check_current()
        with disk.explained("write to", self._root):
            lock = locks.take_claim(locks.claim_path(self._root, name))
        if lock is None:
            raise RunBusy(f"Another runner is working on {name!r} in {self._root}.", "Wait for it to end, or stop it.")
        try:
            self._check_current()
            yield
        finally:
            locks.release_claim(lock)

    def is_claimed(self, name: str) -> bool:
        with disk.explained("read", self._root):
            return locks.is_claimed(locks.claim_path(self._root, name))

    # Internals

    def _commit(self, ref: str, old: bytes | None, new: bytes, objects: Sequence[GitObject]) -> None:
        self._wrote = True
        self._writer.commit(ref, old, new, objects)
        for id, type, data, _ in objects:
            cache.objects.put((self._cache_token, id), (type, data))

    @contextmanager
    def _locked(self, *, wait: bool = True, reentrant: bool = False) -> Iterator[None]:
        """The run's lock is a `flock` on its folder, which needs no file and outlives any journal."""
        held, key = _held.runs, (os.getpid(), self._identity)
        was_reentrant = held.get(key)
        if was_reentrant is False:
            raise RunBusy(f"This thread is already writing to {self._root}.", "Finish that write first.")
        lock = None
        try:
            if was_reentrant is None:
                try:
                    lock = locks.FileLock(self._root)
                    acquired = lock.acquire(wait=wait)
                except OSError as error:
                    self._check_current()
                    raise disk.storage_error(error, "lock", self._root) from error
                if not acquired:
                    raise RunBusy(f"Another writer holds {self._root}.")
            self._check_current()
            held[key] = reentrant
            yield
        finally:
            if was_reentrant:
                held[key] = True
            else:
                held.pop(key, None)
            if lock:
                lock.close()

    def _recover_on_open(self, *, has_lock_files: bool) -> None:
        rebooted, settled = False, True
        if journal := Journal.open(self._root, writable=False):
            rebooted, settled = not journal.is_marked, journal.is_settled()
            journal.close()
        if settled and not has_lock_files:
            return
        # Without a reboot, whoever holds the lock is the writer of what we saw, or is recovering it.
        if not self._try_to(self._writer.recover, wait=rebooted) and rebooted:
            # The disk is read-only or full. Read through the journal what could not be published.
            self._unapplied = recovery.plan_moves(read_records(self._root), files_were_lost=True)

    def _load(self, id: bytes) -> tuple[int, bytes] | None:
        try:
            # Twice, since a checkpoint or `git gc` may have been moving it.
            found = self._reader.read(id, self._publish_again) or self._reader.read(id, self._publish_again)
        except OSError as error:
            raise disk.storage_error(error, "read", self._root) from error
        if found:
            cache.objects.put((self._cache_token, id), found)
        return found

    def _healing(self, read: Callable[..., _Refs], *ref: str) -> _Refs:
        try:
            return read(*ref)
        except CorruptRun:
            self._try_to(self._writer.recover_all)
            return read(*ref)

    def _publish_again(self) -> None:
        """An outside `git repack` took a live pack, and may not have kept its objects."""
        self._try_to(self._writer.restore_objects)

    def _try_to(self, mend: Callable[[], None], *, wait: bool = False) -> bool:
        """A reader mends what it meets if it may write and can have the lock, and reads on either way."""
        if os.access(self._root, os.W_OK):
            with suppress(GitStateError), self._locked(wait=wait):
                mend()
                return True
        return False

    def _check_current(self) -> None:
        if not self.is_current():
            raise self._gone()

    def _gone(self) -> RunNotFound:
        return RunNotFound(f"The run at {self._root} was removed after it was opened.", "Open or create it again.")


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_mtime_ns
