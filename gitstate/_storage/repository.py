"""One run's bare Git repository, safe across threads, processes and forks.

Writers take turns under one lock for the run; readers take none. A handle keeps no descriptor between calls.
"""

from __future__ import annotations

import errno
import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TypeVar

from gitstate._errors import CorruptRun, GitStateError, RunBusy, RunNotFound, StorageError
from gitstate._format.objects import BLOB, COMMIT, TYPE_NAMES, GitObject
from gitstate._storage import cache, disk, layout, locks, recovery, stale_refs
from gitstate._storage.journal import NAME as JOURNAL
from gitstate._storage.journal import Journal, read_records
from gitstate._storage.locks import OWNER
from gitstate._storage.odb import open_packs
from gitstate._storage.packs import Packs
from gitstate._storage.reader import Reader
from gitstate._storage.refs import Refs
from gitstate._storage.transaction import Transaction
from gitstate._storage.updates import Batch, RunLock, Update, held
from gitstate._storage.writer import Writer

_Refs = TypeVar("_Refs")
_MANY = 8
_HEX_PREFIX = re.compile(r"[0-9a-f]{4,40}")
_REPAIR = "Run `gitstate verify --repair` on this run, or restore it from a copy."


class Repository:
    """A handle on one run's objects and branches. A `Store` makes one for each open run."""

    @staticmethod
    def create(
        path: str | os.PathLike[str],
        objects: Sequence[GitObject],
        heads: Mapping[str, bytes],
        files: Mapping[str, bytes] | None = None,
        bulk: Iterable[GitObject] | None = None,
    ) -> Repository:
        """Make a run appear whole, or raise RunExists. `files` are extra ones, by relative path.

        `bulk` are further objects, which go straight to a pack and are never all in memory.
        """
        root = os.path.abspath(path)

        def fill(staged: str) -> None:
            packs = Packs(staged)
            if bulk is not None:
                packs.add(bulk)
            Writer(staged, packs, Refs(staged)).start(heads, objects)

        with disk.explained("create", root):
            layout.create(root, files or {}, fill)
            # Nothing from here on needs a descriptor, so a run that has appeared is not reported as failed.
            repository = Repository.__new__(Repository)
            repository._attach(root, OWNER, ignores_case=layout.ignores_case(root))
        repository._wrote = True
        repository._keep(objects)
        return repository

    def __init__(self, path: str | os.PathLike[str]) -> None:
        root = os.path.abspath(path)
        with disk.explained("open", root):
            ignores_case, files = layout.ignores_case(root), disk.names(root)
            if layout.REMOVED in files:
                layout.finish_removal(root)
            if not files or layout.REMOVED in files or (ignores_case and not disk.is_spelled_so(root)):
                raise RunNotFound(f"There is no run at {root}.", "Check the name and the store.")
            try:
                damaged = layout.damaged_parts(root)
                layout.check(root, [] if damaged == ["refs"] else damaged)
                status = self._attach(root, OWNER if OWNER in files else "HEAD", ignores_case=ignores_case)
                if damaged and not self._restore_empty_folders(files):
                    layout.check(root, damaged)
            except (CorruptRun, FileNotFoundError):
                if disk.names(root) and not os.path.exists(f"{root}/{layout.REMOVED}"):
                    raise
                raise _gone(root) from None
            self._recover_on_open(has_lock_files=status.st_nlink > 1)
            if "packed-refs" in files:
                self._uncover_packed_refs()

    def _attach(self, root: str, witness: str, *, ignores_case: bool) -> os.stat_result:
        self._root, self.path = root, Path(root)
        # A folder's inode is reused by the next run of its name. This file's time is not.
        self._witness = f"{root}/{witness}"
        status = os.stat(self._witness)
        self._identity = _identity(status)
        self._cache_token = object()
        self._refs = Refs(root, ignores_case=ignores_case)
        self._reader = Reader(root)
        self._writer = Writer(root, Packs(root), self._refs)
        self._wrote = False
        self._batch: tuple[object, Transaction] | None = None
        self._unapplied: dict[str, recovery.Move] = {}
        weakref.finalize(self, open_packs.release, root).atexit = False
        return status

    # Reading

    def read(self, id: bytes, type: int) -> bytes:
        found_type, data = cache.objects.get((self._cache_token, id)) or self.read_any(id)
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

    def read_ahead(self, ids: Sequence[bytes]) -> None:
        """These blobs are about to be read. Many are fetched faster together."""
        token = self._cache_token
        if len(ids) >= _MANY and len(missing := [id for id in ids if not cache.objects.get((token, id))]) >= _MANY:
            with suppress(OSError, MemoryError):  # each is then read by itself, which says what is wrong
                for id, data in self._reader.read_pages(missing).items():
                    cache.objects.put((token, id), (BLOB, data))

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
        """Inside a batch, with the batch's own moves."""
        if self._batch and (transaction := self._own_batch()) and ref in transaction.heads:
            return transaction.heads[ref]
        return self.written_head(ref)

    def written_head(self, ref: str) -> bytes | None:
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
        if transaction := self._own_batch():
            heads = dict(sorted((heads | {ref: id for ref, id in transaction.heads.items() if id}).items()))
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

    def update(self, ref: str) -> Update:
        """For a `with` block: lock a branch against every other writer, plain Git included."""
        return Update(self, ref)

    def batch(self) -> Batch:
        """For a `with` block whose updates, by this thread, share one sync when it ends. Other writers wait.

        If the block raises, none is made. They are made in order: whatever happens, a later one is never there
        without the earlier ones.
        """
        return Batch(self)

    def locked(self) -> AbstractContextManager[object]:
        """For a `with` block that looks and then writes: other gitstate writers wait, and this thread may update."""
        return nullcontext() if self._own_batch() else RunLock(self, reentrant=True)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Keep other gitstate writers out of a run that has no journal, so that Git may maintain it.

        This thread may call `update` inside.
        """
        with RunLock(self, reentrant=True):
            try:
                self._writer.retire()
            except StorageError as error:
                if not disk.is_full(error):
                    raise
                self._writer.retire_on_a_full_disk()
            # A journal that a power cut brought back would undo what is dropped here.
            with disk.explained("write to", self._root):
                disk.sync_path(self._root)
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

    def delete_branch(self, ref: str) -> None:
        """Under locks that are marked as ours, so that a kill leaves none in the next writer's way."""
        with self.exclusive(), disk.explained("write to", self._root):
            self._refs.delete(ref)

    def destroy(self) -> None:
        with RunLock(self), disk.explained("remove", self._root):
            layout.destroy(self._root)
        self._wrote = False
        self._cache_token = object()
        open_packs.release(self._root)

    def close(self, *, wait: bool = True) -> bool:
        """Pack what this handle wrote. If that fails, the journal stays and nothing is lost.

        False if another writer was in the way.
        """
        try:
            if self._wrote:
                with RunLock(self, wait=wait):
                    self._writer.retire()
                    self._wrote = False
        except GitStateError as error:
            return not isinstance(error, RunBusy)
        finally:
            # What is read from now on comes from the packs, so damage to them is not hidden.
            self._cache_token = object()
            open_packs.release(self._root)
        return True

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
            with suppress(OSError):  # the store's index reads a run again when this folder's time has changed
                os.utime(f"{self._root}/refs/heads")
            self._settle()
            yield
        finally:
            locks.release_claim(lock)

    def is_claimed(self, name: str) -> bool:
        with disk.explained("read", self._root):
            return locks.is_claimed(locks.claim_path(self._root, name))

    # Internals

    def _keep(self, objects: Sequence[GitObject]) -> None:
        for id, type, data, _ in objects:
            cache.objects.put((self._cache_token, id), (type, data))

    def _own_batch(self) -> Transaction | None:
        batch = self._batch
        return batch[1] if batch and batch[0] is held.runs else None

    def _settle(self) -> None:
        """Finish the commit of a runner that was killed, which would else appear with the next one's first write."""
        with disk.explained("read", self._root):
            if journal := Journal.open(self._root, writable=False):
                with closing(journal):
                    if not journal.is_settled():
                        self._try_to(self._writer.recover, wait=True)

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

    def _restore_empty_folders(self, files: list[str]) -> bool:
        if JOURNAL in files or not stale_refs.lacks_only_empty_folders(self._root, self._refs, self.read_any):
            return False
        with suppress(OSError):
            os.makedirs(f"{self._root}/refs/heads", exist_ok=True)
            disk.sync_all([f"{self._root}/refs", self._root])
        return True

    def _uncover_packed_refs(self) -> None:
        def uncover() -> None:
            with disk.explained("write to", self._root):
                for ref, move in stale.items():
                    self._refs.uncover(ref, move.superseded)

        stale = stale_refs.find(self._root, self._refs, self.read_any)
        if stale and not self._try_to(uncover, wait=True):
            self._unapplied |= stale

    def _load(self, id: bytes) -> tuple[int, bytes] | None:
        if self._batch and (transaction := self._own_batch()) and (unwritten := transaction.objects.get(id)):
            return unwritten.type, unwritten.data
        try:
            # Twice, since a checkpoint or `git gc` may have been moving it.
            found = self._reader.read(id, self._publish_again) or self._reader.read(id, self._publish_again)
            found = found or self._reader.read_slowly(id)
        except OSError as error:
            raise disk.storage_error(error, "read", self._root) from error
        except MemoryError as error:
            raise disk.storage_error(disk.error_for(errno.ENOMEM), "read", self._root) from error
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
            with suppress(GitStateError), RunLock(self, wait=wait):
                mend()
                return True
        return False

    def _check_current(self) -> None:
        if not self.is_current():
            raise _gone(self._root)


def _gone(root: str) -> RunNotFound:
    return RunNotFound(f"The run at {root} was removed after it was opened.", "Open or create it again.")


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_mtime_ns
