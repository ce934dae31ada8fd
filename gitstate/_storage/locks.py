"""Locks that die with their process: a run's write lock, and runners' claims.

Each is a `flock` on a descriptor of its own, so it keeps out threads as well as processes.
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import threading
import time
from contextlib import suppress

from gitstate._storage import disk
from gitstate._values.plain import utf8

CLAIM_PREFIX = "gitstate-claim-"

OWNER = "gitstate-owner"
OWNER_TEXT = b"gitstate links this file as <ref>.lock while it moves a branch.\n"
_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK)
# NFS gives EBADF: it locks only what is open for writing, which a folder cannot be.
_NO_LOCKS = (errno.EBADF, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL)

_open_locks: set[FileLock] = set()
_no_fork = threading.RLock()
_forks = 0


class FileLock:
    def __init__(self, path: str, flags: int = os.O_RDONLY) -> None:
        self.path = path
        with _no_fork:
            self._fd = os.open(path, flags, 0o666)
            _open_locks.add(self)

    def __enter__(self) -> FileLock:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def acquire(self, *, wait: bool = True, shared: bool = False) -> bool:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(self._fd, kind if wait else kind | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            reason = "its file system lacks the locks that gitstate needs, as NFS and other network file systems do"
            raise OSError(errno.ENOLCK, reason) from error
        return True

    def is_in_place(self) -> bool:
        """False once the file has been removed or replaced, and in a forked child."""
        try:
            return self in _open_locks and os.path.samestat(os.fstat(self._fd), os.stat(self.path))
        except FileNotFoundError:
            return False

    def close(self) -> None:
        with _no_fork:
            if self in _open_locks:
                _open_locks.remove(self)
                # A child that is between fork and exec still shares the descriptor.
                try:
                    fcntl.flock(self._fd, fcntl.LOCK_UN)
                except OSError:  # then it was never locked
                    return
                finally:
                    os.close(self._fd)


class ThreadLock:
    """Keeps out other threads. A forked child finds it free, even if a thread of its parent was inside."""

    def __init__(self, *, reentrant: bool = False) -> None:
        self._make = threading.RLock if reentrant else threading.Lock
        self._lock, self._forks = self._make(), _forks

    def __enter__(self) -> None:
        if self._forks != _forks:
            with _no_fork:
                if self._forks != _forks:
                    self._lock, self._forks = self._make(), _forks
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def _disown_in_child() -> None:
    global _forks
    _forks += 1
    for lock in _open_locks:
        os.close(lock._fd)
    _open_locks.clear()
    _no_fork.release()


os.register_at_fork(before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_disown_in_child)


def create_marked(root: str, path: str) -> None:
    """Make one of Git's lock files, which outlive a killed process.

    As a hard link to OWNER it is marked as ours from the start, so a dead writer's can be told from a live Git's.
    """
    owner = f"{root}/{OWNER}"
    try:
        os.link(owner, path)
    except OSError as error:
        if error.errno == errno.ENOENT and not os.path.exists(owner):
            disk.replace_durably(root, OWNER, OWNER_TEXT)
            create_marked(root, path)
        elif error.errno in _NO_HARD_LINKS:
            with open(path, "xb") as file:
                file.write(OWNER_TEXT)
        else:
            raise


def is_marked(root: str, path: str) -> bool:
    """Whether `create_marked` made this file. OWNER is never synced, so a power cut may have torn its text."""
    try:
        return disk.read(path) == OWNER_TEXT or os.path.samefile(path, f"{root}/{OWNER}")
    except FileNotFoundError:
        return False


def claim_path(root: str, name: str) -> str:
    digest = hashlib.sha256(utf8(name)).hexdigest()
    return f"{root}/{CLAIM_PREFIX}{digest[:32]}"


def take_claim(path: str) -> FileLock | None:
    """None if somebody holds it."""
    while True:
        lock = FileLock(path, os.O_RDONLY | os.O_CREAT)
        if lock.acquire(wait=False):
            if lock.is_in_place():
                return lock
            lock.close()
            continue
        # A probe holds the lock too, but shared and only for a moment.
        with lock:
            if not lock.acquire(wait=False, shared=True):
                return None
        time.sleep(0.0005)


def release_claim(lock: FileLock) -> None:
    with lock, suppress(OSError):
        if lock.is_in_place():
            disk.remove(lock.path)


def remove_if_dead(path: str) -> None:
    """Claim files are small, but a killed runner leaves one. A runner that starts just now waits a moment."""
    with suppress(FileNotFoundError), FileLock(path) as probe:
        # Shared, like any probe. While it is held nobody can win this file, and whoever wins it later sees
        # that it is no longer in place.
        if probe.acquire(wait=False, shared=True) and probe.is_in_place():
            disk.remove(path)


def is_claimed(path: str) -> bool:
    try:
        with FileLock(path) as probe:
            return not probe.acquire(wait=False, shared=True)
    except FileNotFoundError:
        return False
