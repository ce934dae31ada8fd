"""The few file operations that the rest is built from. Every sync goes through `sync`."""

from __future__ import annotations

import errno
import fcntl
import functools
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from gitstate._errors import StorageError

SCRATCH = "gitstate-tmp"
"""Only the holder of a run's lock writes, so scratch names are fixed and leftovers cannot pile up."""

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2

_FIXES = {
    errno.ENOSPC: "Free some space on that disk, then try again.",
    errno.EDQUOT: "Free some space or raise the quota, then try again.",
    errno.EFBIG: "Raise the limit on file size (ulimit -f), then try again.",
    errno.EROFS: "The file system is read-only. Copy the run to a writable folder to change it.",
    errno.EACCES: "Check the owner and permissions of that folder, or use another store.",
    errno.EPERM: "Check the owner and permissions of that folder, or use another store.",
    errno.EMFILE: "Close some files or raise the limit on open files (ulimit -n).",
    errno.ENAMETOOLONG: "Use a shorter name, or a store with a shorter path.",
    errno.ENOTDIR: "A file stands where a folder is needed. Move it, or use another store.",
    errno.EEXIST: "A file stands where a folder is needed. Move it, or use another store.",
}


def storage_error(error: OSError, verb: str, path: str) -> StorageError:
    fix = _FIXES.get(error.errno or 0, "Check the disk, then run `gitstate verify`.")
    return StorageError(f"Cannot {verb} {path}: {error.strerror or error}.", fix, path=path, errno=error.errno)


@contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise storage_error(error, verb, path) from error


def sync(fd: int, *, data_only: bool = False) -> None:
    if sys.platform == "darwin":
        # There, fsync stops at the drive's cache. Some network file systems offer nothing stronger.
        try:
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
            os.fsync(fd)
    elif data_only:
        os.fdatasync(fd)
    else:
        os.fsync(fd)


def sync_path(path: str) -> bool:
    """Sync a file or a folder. False if it is not there: Git removes both as it packs."""
    try:
        fd = os.open(path, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        sync(fd)
    finally:
        os.close(fd)
    return True


def sync_with_name(folder: str) -> None:
    sync_path(folder)
    with suppress(PermissionError):
        sync_path(os.path.dirname(folder))


def make_folders(folder: str) -> None:
    """Like `mkdir -p`, but durable."""
    if not os.path.isdir(folder):
        make_folders(os.path.dirname(folder))
        os.makedirs(folder, exist_ok=True)
        sync_path(os.path.dirname(folder))


def read(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def changed_at(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except FileNotFoundError:
        return None


def write_at(fd: int, data: bytes, offset: int) -> None:
    written = os.pwrite(fd, data, offset)
    while written < len(data):
        written += os.pwrite(fd, memoryview(data)[written:], offset + written)


def create(path: str, mode: int = 0o666) -> int:
    """Open a new file. A leftover is unlinked, never truncated: after a crash it may have a second name."""
    flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
    try:
        return os.open(path, flags, mode)
    except FileExistsError:
        os.unlink(path)
        return os.open(path, flags, mode)


def write(path: str, data: bytes, *, mode: int = 0o666, synced: bool = False) -> None:
    fd = create(path, mode)
    try:
        write_at(fd, data, 0)
        if synced:
            sync(fd)
    except BaseException:
        remove(path)
        raise
    finally:
        os.close(fd)


def replace_durably(root: str, name: str, data: bytes) -> None:
    """Put a whole, synced file at the top of a run, with a time fine enough to tell it from any other."""
    scratch = f"{root}/{SCRATCH}"
    write(scratch, data, synced=True)
    stamp(scratch)
    os.rename(scratch, f"{root}/{name}")
    sync_path(root)


def replace_unsynced(source: str, target: str) -> None:
    """Rename over a file without starting any I/O.

    ext4 writes out a file that is renamed over another, which costs as much as the journal's sync and gains
    us nothing. Swapping the two is as atomic, and does not.
    """
    swap = _renameat2() if os.path.isfile(target) else None
    if swap and swap(_AT_FDCWD, os.fsencode(source), _AT_FDCWD, os.fsencode(target), _RENAME_EXCHANGE) == 0:
        with suppress(OSError):
            os.unlink(source)
    else:
        os.rename(source, target)


@functools.cache
def _renameat2() -> Callable[..., int] | None:
    try:
        import ctypes
    except ImportError:
        return None
    return getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None


def stamp(path: str) -> None:
    # Inode numbers are reused at once, and the kernel's own file times move in ticks of milliseconds.
    now = time.time_ns()
    os.utime(path, ns=(now, now))


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def remove_if_empty(folder: str) -> bool:
    try:
        os.rmdir(folder)
    except OSError:
        return False
    return True


def is_spelled_so(path: str) -> bool:
    """Whether an existing file has exactly this last name, on a file system that ignores case."""
    folder, name = os.path.split(path)
    if sys.platform == "darwin" and not os.path.islink(path):
        fd = os.open(path, os.O_RDONLY)
        try:
            real = fcntl.fcntl(fd, fcntl.F_GETPATH, bytes(1024))
        finally:
            os.close(fd)
        if os.path.basename(os.fsdecode(real.rstrip(b"\0"))) == name:
            return True
    return name in names(folder)


@functools.cache
def boot_id() -> bytes:
    """Changes whenever unsynced writes may have been lost."""
    if sys.platform == "darwin":
        import ctypes

        value, size = ctypes.create_string_buffer(64), ctypes.c_size_t(64)
        ctypes.CDLL(None).sysctlbyname(b"kern.bootsessionuuid", value, ctypes.byref(size), None, 0)
        found: bytes | None = value.value
    else:
        found = None
        with suppress(OSError):
            found = read("/proc/sys/kernel/random/boot_id")
    # Without one, each process assumes a reboot, which is slower and as safe.
    return found or os.urandom(16)
