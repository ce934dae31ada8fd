"""Removing a run, whole or damaged, and what protects a run from that."""

from __future__ import annotations

import os

from gitstate._errors import RunBusy, RunNotFound
from gitstate._storage import disk, layout, locks
from gitstate._storage.odb import open_packs

PIN = "gitstate-pinned"


def is_pinned(root: str) -> bool:
    return os.path.exists(f"{root}/{PIN}")


def is_running(root: str) -> bool:
    """Whether a workflow holds any of its branches."""
    claims = (name for name in disk.names(root) if name.startswith(locks.CLAIM_PREFIX))
    return any(locks.is_claimed(f"{root}/{name}") for name in claims)


def remove(root: str, name: str, *, force: bool) -> None:
    """Takes the writers' lock without opening the run. A writer that gets it next finds the run gone."""
    if os.path.islink(root):
        with disk.explained("remove", root):
            os.unlink(root)
        return
    with disk.explained("remove", root):
        try:
            lock = locks.FileLock(root)
        except FileNotFoundError:
            raise _gone(name) from None
        with lock:
            if not (lock.acquire() and lock.is_in_place()):
                raise _gone(name)
            if not force and is_pinned(root):
                raise RunBusy(f"Run {name!r} is pinned.", "Unpin it first, or use --force (force=True).", run=name)
            if not force and is_running(root):
                raise RunBusy(f"Run {name!r} is running.", "Let it stop, or use --force (force=True).", run=name)
            layout.destroy(root)
    open_packs.release(root)


def _gone(name: str) -> RunNotFound:
    return RunNotFound(f"Run {name!r} was just removed by someone else.", run=name)
