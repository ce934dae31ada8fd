"""Files in a comparison, where a file's path is written files/PATH."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gitstate._analysis.evidence import value_diff
from gitstate._analysis.steps import Step
from gitstate._errors import CorruptRun
from gitstate._format.file_trees import EXECUTABLE, LINK, FileTrees
from gitstate._format.nodes import FILES
from gitstate._store.files import file_value, trees_of
from gitstate._store.history import History
from gitstate._store.interface import commit_of, history_of, names_file
from gitstate._store.snapshot import Snapshot
from gitstate._values.paths import MISSING, Path, covers, format_path

ANY_FILE: Path = ("\0files",)
"""What a difference in files reaches. Reads of files are not recorded, so every later step may have read them."""


def file_path(path: str) -> Path:
    return (FILES, *path.split("/"))


def values_at(snapshots: Sequence[Snapshot], path: Path) -> list[Any]:
    """What each holds at a path of its state or its files, or MISSING. Raises `PathNotFound` if none holds anything."""
    inner = "/".join(path[1:])

    def value(snapshot: Snapshot) -> Any:
        if not names_file(snapshot, path):
            return snapshot.get(path, MISSING)
        trees = trees_of(history := history_of(snapshot))
        return file_value(trees, trees.find(history.files_id(commit_of(snapshot)), inner))

    values = list(map(value, snapshots))
    if all(each is MISSING for each in values):  # both errors name the nearest paths
        snapshots[0].read_file(inner) if names_file(snapshots[0], path) else snapshots[0].get(path)
    return values


def end_with_same_files(a: Snapshot, b: Snapshot, ignored: Sequence[Path], within: Path | None) -> bool:
    """True as well where only one of them records files."""
    root_a, root_b = (history_of(side).files_id(commit_of(side)) for side in (a, b))
    paths = differing_files(history_of(a), root_a, history_of(b), root_b) if root_a and root_b else []
    counted = (path for path in paths if within is None or covers(within, path))
    return all(any(covers(pattern, path) for pattern in ignored) for path in counted)


def differing_files(a: History, root_a: bytes | None, b: History, root_b: bytes | None) -> list[Path]:
    """The two may be different runs."""

    def read(id: bytes, type: int) -> bytes:
        try:
            return a.repository.read(id, type)
        except CorruptRun:
            return b.repository.read(id, type)

    return [file_path(found.path) for found in FileTrees(read).differences(root_a, root_b)]


def files_left_otherwise(a: Step, b: Step) -> list[Path]:
    """The files that either step changed, and that the two left different."""
    if a.files_after == b.files_after or not (a.files_after and b.files_after):
        return []
    if not a.commit.parents:
        return differing_files(a.source.history, a.files_after, b.source.history, b.files_after)
    changed = sorted({*a.file_changes, *b.file_changes})
    return [file_path(path) for path in changed if a.file(path) != b.file(path)]


def files_found_otherwise(a: Step, b: Step) -> bool:
    roots = [step.files_before and step.source.files.digest(step.files_before) for step in (a, b)]
    return roots[0] != roots[1]


def file_diff(path: Path, a: Step | None, b: Step | None) -> str:
    """Between what the two steps left. A side without the step has the file as the other step found it."""
    step, inner = a or b, "/".join(path[1:])
    assert step
    sides = [(side or step).source.files for side in (a, b)]
    entries = [side.file(inner) if side else step.source.files.find(step.files_before, inner) for side in (a, b)]
    values = [file_value(trees, entry) for trees, entry in zip(sides, entries, strict=True)]
    if values[0] == values[1]:
        values = [{EXECUTABLE: "executable", LINK: "link"}.get(entry.mode, "plain") for entry in filter(None, entries)]
    return value_diff(format_path(path), *(f"({len(v):,} bytes)" if type(v) is bytes else v for v in values))
