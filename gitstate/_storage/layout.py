"""What a run's folder holds, and how it appears and disappears whole."""

from __future__ import annotations

import errno
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from gitstate._errors import CorruptRun, RunExists, StorageError, UnsupportedFormat
from gitstate._storage import disk, sync_notes
from gitstate._storage.failpoints import Point, reach
from gitstate._storage.locks import OWNER, OWNER_TEXT, FileLock
from gitstate._storage.refs import Refs

STAGING = ".staging"
REMOVED = "gitstate-removed"
"""A folder that holds this file is no run any more, whatever else is still in it."""
RECEIVED = "gitstate-received"
"""Marks a run that holds commits from a pull or an import."""
FOLDERS = ("objects", "objects/pack", "refs", "refs/heads")
HEAD = b"ref: refs/heads/main\n"

# For plain Git in this folder: sync what you write, refuse to lose history, keep what arrives as packs
# (which we merge), and start no collection of your own.
_SETTINGS = b"""\
[core]
\tfsync = all
[receive]
\tdenyNonFastForwards = true
\tdenyDeletes = true
\tfsckObjects = true
\tautogc = false
[transfer]
\tunpackLimit = 1
[gc]
\tauto = 0
"""
CONFIG = b"[core]\n\trepositoryformatversion = 0\n\tbare = true\n" + _SETTINGS

_VALID_HEAD = re.compile(rb"(ref: refs/\S+|[0-9a-f]{40})\s*")
_OTHER_FORMAT = re.compile(rb"(?im)^\s*(?:objectformat\s*=\s*(sha256)|refstorage\s*=\s*(reftable))")
_SYNCS_ALL = re.compile(rb"(?im)^\s*fsync\s*=\s*all\b")


def create(root: str, files: Mapping[str, bytes], fill: Callable[[str], None]) -> None:
    """`fill` is given the new repository's folder, and makes its first commit durable there."""
    if os.path.exists(f"{root}/HEAD"):
        raise _exists(root)
    contents = {"HEAD": HEAD, "config": CONFIG, **files}
    own_folders = sorted({os.path.dirname(name) for name in contents} - {""})
    with staging(os.path.dirname(root)) as staged:
        for folder in (*FOLDERS, *own_folders):
            os.mkdir(f"{staged}/{folder}")
        for name, data in contents.items():
            disk.write(f"{staged}/{name}", data, mode=0o777 if name.startswith("hooks/") else 0o666)
        disk.write(f"{staged}/{OWNER}", OWNER_TEXT)
        disk.stamp(f"{staged}/{OWNER}")
        disk.start_writing_all(f"{staged}/{name}" for name in contents)
        fill(staged)
        disk.sync_all([*(f"{staged}/{name}" for name in (*contents, *own_folders, "objects", "refs")), staged])
        _name(staged, root)


def install(staged: str, root: str) -> None:
    """Sync a finished repository, and give it a run's name unless that is taken."""
    if not disk.names(f"{staged}/refs/heads"):
        _unpack_main(staged)
    disk.sync_all(_everything_in(staged))
    _name(staged, root)


def _unpack_main(root: str) -> None:
    """Git and many archivers keep no empty folder, and a repository without refs/ is none."""
    refs = Refs(root)
    if main := refs.read("main"):
        refs.write("main", main)


def _everything_in(root: str) -> Iterator[str]:
    for folder, _, names in os.walk(root, topdown=False):
        yield from (f"{folder}/{name}" for name in names)
        yield folder


def _name(staged: str, root: str) -> None:
    reach(Point.CREATE_STAGED)
    if os.path.exists(f"{root}/{REMOVED}"):
        finish_removal(root)
    store = os.path.dirname(root)
    # A store whose creator died may not have its own name yet. One that holds a run has.
    if not _holds_a_run(store):
        with suppress(PermissionError):
            disk.sync_path(os.path.dirname(store))
    with _opened(store) as store_fd:
        try:
            os.rename(staged, root)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR):
                raise _exists(root) from None
            raise
        reach(Point.CREATE_RENAMED)
        with sync_notes.noting_synced([f"{root}/HEAD"]):
            _sync_rename(store_fd, root, "made")


def _holds_a_run(store: str) -> bool:
    with os.scandir(store) as entries:
        return any(entry.name.endswith(".git") for entry in entries)


@contextmanager
def _opened(folder: str) -> Iterator[int]:
    """Opened before a rename, so that the sync which follows it cannot fail for want of a descriptor."""
    fd = os.open(folder, os.O_RDONLY)
    try:
        yield fd
    finally:
        os.close(fd)


def _sync_rename(store_fd: int, root: str, done: str) -> None:
    try:
        disk.sync(store_fd)
    except OSError as error:
        raise StorageError(
            f"The run at {root} was {done}, but that could not be synced: {error.strerror}. Its outcome is unknown.",
            "Check the disk, then see whether the run is there.",
            path=root,
            errno=error.errno,
            outcome="unknown",
        ) from error


def destroy(root: str) -> None:
    """Needs the run's lock, and no free space."""
    store, is_moved = os.path.dirname(root), False
    try:
        with staging(store) as trash, _opened(store) as store_fd:
            os.rename(root, f"{trash}/run")
            is_moved = True
            _sync_rename(store_fd, root, "removed")
            reach(Point.DESTROY_RENAMED)
    except OSError as error:
        # A full disk has no room for the staging folder, and a container cannot rename a folder of its image.
        if is_moved or not (disk.is_full(error) or error.errno == errno.EXDEV):
            raise
        disk.remove(f"{root}/{OWNER}")  # Open handles find the run gone from here on.
        try:
            os.rename(f"{root}/HEAD", f"{root}/{REMOVED}")
        except FileNotFoundError:
            disk.write(f"{root}/{REMOVED}", b"")
        disk.sync_path(root)
        reach(Point.DESTROY_RENAMED)
        _delete_in_place(root)


def finish_removal(root: str) -> None:
    """Delete what is left of a run that was being removed in place, unless its remover is still at it."""
    with suppress(OSError), FileLock(root) as lock:
        if lock.acquire(wait=False) and lock.is_in_place() and os.path.exists(f"{root}/{REMOVED}"):
            _delete_in_place(root)


def _delete_in_place(root: str) -> None:
    for name in set(disk.names(root)) - {REMOVED}:
        path = f"{root}/{name}"
        shutil.rmtree(path) if os.path.isdir(path) and not os.path.islink(path) else disk.remove(path)
    disk.sync_path(root)
    disk.remove(f"{root}/{REMOVED}")
    disk.remove_if_empty(root)
    disk.sync_path(os.path.dirname(root))


@contextmanager
def staging(store: str) -> Iterator[str]:
    """An empty folder on the store's disk, gone afterwards. A dead process's are reclaimed by the next."""
    disk.make_folders(store)
    area = f"{store}/{STAGING}"
    reclaim_staging(store)
    with _new_locked_folder(area) as lock:
        try:
            yield lock.path
        finally:
            shutil.rmtree(lock.path, ignore_errors=True)
            disk.remove_if_empty(area)


def reclaim_staging(store: str) -> None:
    area = f"{store}/{STAGING}"
    for name in disk.names(area):
        with suppress(OSError), FileLock(f"{area}/{name}") as lock:
            if lock.acquire(wait=False):
                shutil.rmtree(lock.path)
    disk.remove_if_empty(area)


def damaged_parts(root: str) -> list[str]:
    """Those of the fixed files and folders that Git could not use. None of them holds any history."""
    config = disk.read(f"{root}/config") or b""
    if other := _OTHER_FORMAT.search(config):
        raise UnsupportedFormat(
            f"{root} is a {(other[1] or other[2]).decode()} repository, which gitstate cannot read.",
            "A run uses SHA-1 ids and plain ref files. Clone it with `git clone --bare --ref-format=files`.",
        )
    is_sound = {
        "config": b"[core]" in config.lower() and b"\0" not in config,
        "HEAD": _VALID_HEAD.fullmatch(disk.read(f"{root}/HEAD") or b""),
        "objects": os.path.isdir(f"{root}/objects"),
        "refs": os.path.isdir(f"{root}/refs"),
    }
    return [name for name, sound in is_sound.items() if not sound]


def check(root: str, damaged: list[str]) -> None:
    if damaged:
        raise CorruptRun(
            f"The run at {root} has a missing or damaged {' and '.join(damaged)}.",
            "Run `gitstate verify --repair` on it. Other runs are not affected.",
        )


def adopt(root: str) -> None:
    """Give a repository that plain Git made what `create` would have. Needs the run's lock."""
    if not os.path.isdir(f"{root}/objects/pack"):
        os.mkdir(f"{root}/objects/pack")
        disk.sync_path(f"{root}/objects")
    config = disk.read(f"{root}/config") or CONFIG
    if not _SYNCS_ALL.search(config):
        # A clone is not synced, and a step of ours is about to depend on all of it.
        disk.sync_all(_everything_in(root))
        disk.sync_with_name(os.path.dirname(root))
        disk.replace_durably(root, "config", config.rstrip(b"\n") + b"\n" + _SETTINGS)
    if not os.path.exists(f"{root}/{OWNER}"):
        disk.replace_durably(root, OWNER, OWNER_TEXT)


def ignores_case(root: str) -> bool:
    return os.access(f"{root}/hEAD", os.F_OK)


def _new_locked_folder(area: str) -> FileLock:
    # Until it is locked, another process may take the folder for a dead one's, or remove the empty area.
    while True:
        path = f"{area}/{os.urandom(8).hex()}"
        with suppress(FileExistsError):
            os.mkdir(area)
            disk.spread_subfolders(area)
        with suppress(FileNotFoundError), ExitStack() as undo:
            undo.callback(disk.remove_if_empty, area)
            os.mkdir(path)
            undo.callback(disk.remove_if_empty, path)
            lock = undo.enter_context(FileLock(path))
            if lock.acquire(wait=False) and lock.is_in_place():
                undo.pop_all()
                return lock


def _exists(root: str) -> RunExists:
    if ignores_case(root) and not disk.is_spelled_so(root):
        return RunExists(
            f"A run exists whose name differs from {root} only by case, which this disk ignores.",
            "Choose another name.",
        )
    return RunExists(f"A run already exists at {root}.", "Open it, or choose another name.")
