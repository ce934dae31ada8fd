"""The names that main's steps have had, so that a branch's name is known to be no step's without reading them all."""

from __future__ import annotations

import contextlib
import weakref
from typing import NamedTuple

from gitstate._errors import CorruptRun
from gitstate._format.commits import Commit
from gitstate._storage import cache_files
from gitstate._store.ancestry import Ancestry
from gitstate._store.history import History

_FILE = "step-names"
_SAVE_EVERY = 64


class _Names(NamedTuple):
    tip: Commit
    subjects: set[str]
    unsaved: int


_known: weakref.WeakKeyDictionary[History, _Names] = weakref.WeakKeyDictionary()


def subjects_up_to(history: History, tip: Commit) -> set[str]:
    """The subjects of a commit and all its ancestors, and perhaps of others. The result is shared."""
    root = str(history.repository.path)
    known = _known.get(history) or _load(history, root)
    if known and known.tip.id == tip.id:
        new = []
    else:
        try:
            sides = Ancestry(history, [known.tip, tip]) if known else None
        except CorruptRun:  # main was moved back with git, and its old commits are gone
            sides = known = None
        new = [commit for commit, _ in sides.unshared()] if sides else list(history.walk([tip.id]))
    subjects, unsaved = (known.subjects, known.unsaved + len(new)) if known else (set(), len(new))
    subjects.update([commit.subject for commit in new])
    if unsaved >= max(_SAVE_EVERY, len(subjects) // _SAVE_EVERY):
        cache_files.write(root, _FILE, tip.id + "\n".join(subjects.copy()).encode())
        unsaved = 0
    _known[history] = _Names(tip, subjects, unsaved)
    return subjects


def _load(history: History, root: str) -> _Names | None:
    if data := cache_files.read(root, _FILE):
        with contextlib.suppress(CorruptRun):
            return _Names(history.commit(data[:20]), set(data[20:].decode().split("\n")), 0)
    return None
