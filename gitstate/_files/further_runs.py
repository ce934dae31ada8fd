"""A new run that starts from the files of a recorded one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from gitstate._files.place import recorded_place
from gitstate._format.file_names import NameCheck
from gitstate._format.file_trees import FOLDER_MODE, FileEntry, NewFiles, folder_id
from gitstate._format.objects import BLOB, TREE, GitObject
from gitstate._store.files import find_file, trees_of
from gitstate._store.interface import commit_of, create_run, history_of
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._store.store import Store


def start_run_like(
    source: Snapshot, store: Store, name: str, state: Any, *, origin: Mapping[str, Any], **options: Any
) -> Run:
    """`create_run`, with the files that another run began with. That may be in another store."""
    history = history_of(source)
    *_, first = history.lineage(commit_of(source))
    trees, root, meta = trees_of(history), find_file(history, first, "").id, history.step(first).meta

    def content() -> Iterator[GitObject]:
        NameCheck(trees).check(root)
        pending = [("files", FileEntry(FOLDER_MODE, root))]
        for path, entry in pending:
            type = TREE if entry.is_folder else BLOB
            yield GitObject(entry.id, type, history.repository.read(entry.id, type), path)
            pending += [(f"{path}/{name}", inner) for name, inner in trees.folder(folder_id(entry)).items()]

    origin = {**origin, "files": recorded_place(history, first).record()}
    return create_run(store, name, state, origin=origin, files=NewFiles(root), content=content(), meta=meta, **options)
