"""A snapshot's files, written out for good or for the length of a block."""

from __future__ import annotations

import os
import pathlib
import shutil
from collections.abc import Sequence

from gitstate._errors import InvalidArgument
from gitstate._files.place import place_of, read_binding
from gitstate._files.scratch import Scratch
from gitstate._files.writing import TreeWriter
from gitstate._format.file_names import NameCheck, is_git_folder
from gitstate._storage.disk import explained
from gitstate._store.files import find_file, trees_of
from gitstate._store.interface import commit_of, history_of
from gitstate._store.snapshot import Snapshot
from gitstate._values.paths import brief

_UNFINISHED = "GITSTATE-CHECKOUT-DID-NOT-FINISH"
"""A file that is there while the others are written, and so stays if the process is killed."""


def checkout(snapshot: Snapshot, folder: str | os.PathLike[str]) -> pathlib.Path:
    """Write a snapshot's files to a new or empty folder, and give its path. Nothing is written outside it."""
    if not isinstance(snapshot, Snapshot):
        hint = "Give run.head() or run.at(revision), of a run that was opened from a Store."
        raise InvalidArgument(f"{brief(snapshot)} cannot be checked out.", hint)
    history = history_of(snapshot)
    tree, trees = find_file(history, commit_of(snapshot), "").id, trees_of(history)
    path = place_of(folder, must_exist=False).folder
    if any(map(is_git_folder, path.split("/"))):
        raise InvalidArgument(f"{path} is within Git's own folder, where a file may be run as a hook.", "Name another.")
    names = NameCheck(trees)
    names.check(tree)
    with explained("write to", path):
        os.makedirs(path, exist_ok=True)
        if _UNFINISHED in (present := os.listdir(path)):
            raise InvalidArgument(f"{path} holds part of a checkout that did not finish.", "Remove it, and try again.")
        if present:
            raise InvalidArgument(f"{path} is not empty.", "Name a new or empty folder: no file is ever overwritten.")
        writer, mark = TreeWriter(trees, "new"), pathlib.Path(path, _UNFINISHED)
        mark.touch(exist_ok=False)
        try:
            writer.write(path, None, tree, names)
        except BaseException:  # half a checkout must not pass for a whole one
            for made in {f"{path}/{changed.partition('/')[0]}" for changed in writer.changed}:
                if os.path.isdir(made) and not os.path.islink(made):
                    shutil.rmtree(made, ignore_errors=True)
                else:
                    pathlib.Path(made).unlink(missing_ok=True)
            raise
        finally:
            mark.unlink()
    return pathlib.Path(path)


def scratch_copy(snapshot: Snapshot, today: str | None = None, *, keep: Sequence[object] = ()) -> Scratch:
    """Use it in a `with` block. `today` is the user's folder; by default, the one that the run was recorded in here."""
    history = history_of(snapshot)
    if today is None and (binding := read_binding(history)):
        today = binding.folder
    return Scratch(history, commit_of(snapshot), place_of(today, must_exist=False) if today else None, keep=keep)
