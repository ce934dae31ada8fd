"""Reading the files of snapshots."""

from __future__ import annotations

import itertools
import os
import posixpath
from collections.abc import Iterator
from typing import Any

from gitstate._errors import InvalidArgument, PathNotFound
from gitstate._format.commits import Commit
from gitstate._format.file_trees import FileDifference, FileEntry, FileTrees
from gitstate._store.history import History, nearest
from gitstate._values.file_diff import FileChange, as_value, file_diff
from gitstate._values.paths import MISSING, brief

_MOST_FILES_SHOWN, _MOST_LINES_SHOWN, _LONGEST_LINE = 5, 12, 200
_WORDS = {"add": "only {1}", "remove": "only {0}", "replace": "changed"}


def trees_of(history: History) -> FileTrees:
    return FileTrees(history.repository.read)


def file_path(path: object) -> str:
    """A path within the folder as a snapshot spells it: "" for the folder itself."""
    given = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(given, str):
        raise InvalidArgument(f"{brief(path)} is not a file's path.", "Give text, such as 'src/app.py'.")
    normal = posixpath.normpath(given)
    return "" if normal == "." else normal


def find_file(history: History, commit: Commit, path: str) -> FileEntry:
    """A file, a link or a folder. Raises `PathNotFound`, with the nearest paths."""
    trees, root = trees_of(history), history.files_id(commit)
    if entry := trees.find(root, path):
        return entry
    if root is None:
        hint = "Files are recorded by `gitstate record --files`, and by start(..., files=DIR)."
        raise PathNotFound(f"This snapshot of run {history.name!r} holds no files.", hint, path=path)
    known = (path for path, _ in itertools.islice(trees.walk(root), 2000))
    hint = nearest(path, known) + "Paths start at the recorded folder."
    raise PathNotFound(f"The snapshot has no file {brief(path)}.", hint, path=path)


def read_file(history: History, commit: Commit, path: object) -> bytes:
    entry = find_file(history, commit, inner := file_path(path))
    if entry.is_folder:
        raise PathNotFound(f"{brief(inner or '.')} is a folder.", "Name a file in it.", path=inner)
    return trees_of(history).content(entry)


def file_value(trees: FileTrees, entry: FileEntry | None) -> Any:
    """A file as a plain value: its text or bytes, a folder's names, or MISSING."""
    if entry is None:
        return MISSING
    return sorted(trees.folder(entry.id)) if entry.is_folder else as_value(trees.content(entry))


def step_differences(history: History, commit: Commit) -> Iterator[FileDifference]:
    """The files in which a snapshot differs from its first parent. No file's content is read."""
    if (root := history.files_id(commit)) is None:
        return iter(())
    parent = history.parent(commit)
    return trees_of(history).differences(parent and history.files_id(parent), root)


def short_diff(trees: FileTrees, old: bytes | None, new: bytes | None, names: tuple[str, str]) -> str:
    """For an error's message: the first few files that differ, or "" if none does."""
    rows = []
    for change in itertools.islice(file_changes(trees, old, new), _MOST_FILES_SHOWN):
        rows.append(f"@@ files/{change.path} ({_WORDS[change.op].format(*names)})")
        rows += [line[:_LONGEST_LINE] for line in itertools.islice(file_diff(change, context=1), _MOST_LINES_SHOWN)]
    if more := sum(1 for _ in itertools.islice(trees.differences(old, new), _MOST_FILES_SHOWN, None)):
        rows.append(f"@@ and {more:,} more")
    return "\n".join([f"--- {names[0]}", f"+++ {names[1]}", *rows]) if rows else ""


def file_changes(trees: FileTrees, old: bytes | None, new: bytes | None) -> Iterator[FileChange]:
    for path, before, after in trees.differences(old, new):
        yield FileChange(
            op="add" if before is None else "remove" if after is None else "replace",
            path=path,
            old=trees.content(before) if before else None,
            new=trees.content(after) if after else None,
            old_mode=f"{before.mode:o}" if before else None,
            new_mode=f"{after.mode:o}" if after else None,
        )
