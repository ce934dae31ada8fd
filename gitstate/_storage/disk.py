"""The few file operations that the rest is built from. Every sync goes through `sync` or `sync_all`."""

from __future__ import annotations

import errno
import fcntl
import functools
import os
import struct
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from gitstate._errors import StorageError

SCRATCH = "gitstate-tmp"
"""Only the holder of a run's lock writes, so scratch names are fixed and leftovers cannot pile up."""

_AT_FDCWD, _RENAME_EXCHANGE, _SYNC_FILE_RANGE_WRITE = -100, 2, 2
_FIRST_READ = 4096
_PUNCH_HOLE_KEEP_SIZE = 3
_GET_FLAGS, _SET_FLAGS, _TOP_FOLDER = 0x80086601, 0x40086602, 0x20000

_FIXES = {
    errno.ENOSPC: "Free some space on that disk, then try again.",
    errno.EDQUOT: "Free some space or raise the quota, then try again.",
    errno.EFBIG: "Raise the limit on file size (ulimit -f), then try again.",
    errno.EROFS: "The file system is read-only. Copy the run to a writable folder to change it.",
    errno.EACCES: "Check the owner and permissions of that folder, or use another store.",
    errno.EPERM: "Check the owner and permissions of that folder, or use another store.",
    errno.ENOMEM: "Free some memory or raise the limit on it (ulimit -v), then try again. Nothing is damaged.",
    errno.ENOLCK: "Keep the store on a local disk, and share runs through a remote or a daemon.",
    errno.ENFILE: "The system has too many open files. Close some, then try again.",
    errno.EMFILE: "Close some files or raise the limit on open files (ulimit -n).",
    errno.ENAMETOOLONG: "Use a shorter name, or a store with a shorter path.",
    errno.ENOTDIR: "A file stands where a folder is needed. Move it, or use another store.",
    errno.EEXIST: "A file stands where a folder is needed. Move it, or use another store.",
}


def storage_error(error: OSError, verb: str, path: str) -> StorageError:
    fix = _FIXES.get(error.errno or 0, "Check the disk, then run `gitstate verify`.")
    return StorageError(f"Cannot {verb} {path}: {error.strerror or error}.", fix, path=path, errno=error.errno)


def error_for(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def is_full(error: BaseException) -> bool:
    return isinstance(error, OSError | StorageError) and getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise storage_error(error, verb, path) from error
    except MemoryError as error:
        raise storage_error(error_for(errno.ENOMEM), verb, path) from error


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


def sync_all(paths: Iterable[str]) -> None:
    """Sync files and folders of one disk, in no order. Those that are not there are passed over."""
    last = None
    try:
        for path in paths:
            with suppress(FileNotFoundError, NotADirectoryError):
                earlier, last = last, os.open(path, os.O_RDONLY)
                if earlier is not None:
                    _sync_and_close(earlier)
        if last is not None:
            sync(last)
    finally:
        if last is not None:
            os.close(last)


def _sync_and_close(fd: int) -> None:
    # On macOS this only hands the data to the drive. One F_FULLFSYNC afterwards makes all that it has durable.
    try:
        os.fsync(fd) if sys.platform == "darwin" else sync(fd)
    finally:
        os.close(fd)


def start_writing(fd: int) -> None:
    """Have the disk begin on what a sync is about to wait for. It promises nothing."""
    if start := _sync_file_range():
        start(fd, 0, 0, _SYNC_FILE_RANGE_WRITE)


def start_writing_all(paths: Iterable[str]) -> None:
    """So that the disk works on these files side by side, where their syncs would wait for one after the other."""
    for path in paths:
        with suppress(OSError):
            fd = os.open(path, os.O_RDONLY)
            try:
                start_writing(fd)
            finally:
                os.close(fd)


def sync_with_name(folder: str) -> None:
    sync_path(folder)
    with suppress(PermissionError):
        sync_path(os.path.dirname(folder))


def make_folders(folder: str) -> None:
    """Like `mkdir -p`. All the names but the last are durable, and that one is synced with a store's first run."""
    if not os.path.isdir(folder):
        if not os.path.isdir(parent := os.path.dirname(folder)):
            make_folders(parent)
            sync_path(os.path.dirname(parent))
        os.makedirs(folder, exist_ok=True)


def read(path: str) -> bytes | None:
    try:
        fd = os.open(path, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        data = os.read(fd, _FIRST_READ)
        if len(data) < _FIRST_READ:
            return data
        with open(fd, "rb", buffering=0, closefd=False) as file:
            return data + file.readall()
    except IsADirectoryError:
        return None
    finally:
        os.close(fd)


def names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def changed_at(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except (FileNotFoundError, NotADirectoryError):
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
        try:
            os.unlink(source)
        except OSError:
            return
    else:
        os.rename(source, target)


def spread_subfolders(folder: str) -> None:
    """Tell ext4, as `chattr +T` does, that the folders to be made here are unrelated and belong far apart.

    Without a journal of its own, it makes a file only after looking at each inode nearby that was freed in the last
    minutes. Runs that lay together would each pay for the live packs that all the others have deleted.
    """
    if sys.platform == "linux" and os.uname().machine in ("x86_64", "aarch64"):  # The numbers differ elsewhere.
        with suppress(OSError):
            fd = os.open(folder, os.O_RDONLY)
            try:
                [flags] = struct.unpack("I4x", fcntl.ioctl(fd, _GET_FLAGS, bytes(8)))
                fcntl.ioctl(fd, _SET_FLAGS, struct.pack("I4x", flags | _TOP_FOLDER))
            finally:
                os.close(fd)


def can_punch_holes() -> bool:
    return _fallocate() is not None


def punch_holes(path: str, ranges: Iterable[tuple[int, int]]) -> None:
    """Give back the blocks of these stretches of a file that may be read-only, where the file system can."""
    punch, mode = _fallocate(), os.stat(path).st_mode
    assert punch
    os.chmod(path, mode | 0o200)
    try:
        with open(path, "r+b", buffering=0) as file:
            for start, end in ranges:
                punch(file.fileno(), _PUNCH_HOLE_KEEP_SIZE, start, end - start)
            sync(file.fileno())  # Some file systems hand out freed blocks only after that.
    finally:
        os.chmod(path, mode)


@functools.cache
def _fallocate() -> Callable[..., int] | None:
    return _linux_call("fallocate64", "c_int", "c_int", "c_int64", "c_int64")


@functools.cache
def _renameat2() -> Callable[..., int] | None:
    return _linux_call("renameat2")


@functools.cache
def _sync_file_range() -> Callable[..., int] | None:
    return _linux_call("sync_file_range", "c_int", "c_int64", "c_int64", "c_uint")


def _linux_call(name: str, *argument_types: str) -> Callable[..., int] | None:
    try:
        import ctypes
    except ImportError:
        return None
    call = getattr(ctypes.CDLL(None), name, None) if sys.platform == "linux" else None
    if call and argument_types:
        call.argtypes = [getattr(ctypes, type) for type in argument_types]
    return call


def stamp(path: str) -> None:
    # Inode numbers are reused at once, and the kernel's own file times move in ticks of milliseconds.
    now = time.time_ns()
    os.utime(path, ns=(now, now))


def remove(path: str) -> None:
    try:
        os.unlink(path)
    except FileNotFoundError:
        return


def remove_chain(folder: str, chain: str) -> None:
    """Remove one of Git's caches that comes in layers. The list of them goes first, so that none is ever missed."""
    if layers := names(folder):
        remove(f"{folder}/{chain}")
        sync_path(folder)
        for name in layers:
            if not name.endswith(".lock"):
                remove(f"{folder}/{name}")
        remove_if_empty(folder)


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
