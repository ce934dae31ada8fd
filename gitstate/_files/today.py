"""The user's folder as it is today, beside a snapshot from then. Nothing here writes to it."""

from __future__ import annotations

import os
from collections.abc import Sequence

from gitstate._errors import InvalidArgument
from gitstate._files.folder import Folder
from gitstate._files.listing import Listing
from gitstate._files.place import Place
from gitstate._files.project import find_project
from gitstate._files.workdir import select, store_folder
from gitstate._format.file_trees import FileDifference, FileTrees
from gitstate._format.objects import GitObject
from gitstate._store.history import History
from gitstate._values.paths import brief


class Kept:
    """The files and folders that the user wants as they are today."""

    def __init__(self, place: Place, given: Sequence[object]) -> None:
        self._folder = place.folder
        self.paths = [_within(place, path) for path in ([given] if isinstance(given, str | os.PathLike) else given)]

    def check(self, trees: FileTrees, recorded: bytes | None) -> None:
        for path in self.paths:
            if not os.path.lexists(f"{self._folder}/{path}") and not trees.find(recorded, path):
                raise InvalidArgument(f"There is no {path!r} to keep in {self._folder}.", "Check the path.")

    def holds(self, path: str) -> bool:
        return any(not kept or f"{path}/".startswith(f"{kept}/") for kept in self.paths)


class Today:
    """`keep` names the files and folders to take as they are today. No file is read unless it must be."""

    def __init__(
        self, place: Place, history: History, trees: FileTrees, then: bytes, keep: Sequence[object], *, compare: bool
    ) -> None:
        self.place, self.project = place, find_project(place.folder)
        self.selection = select(place.folder, self.project, store_folder(history), history.redact)
        self._trees, self._then = trees, then
        kept = Kept(place, keep)
        self.keep, self.is_kept = kept.paths, kept.holds
        kept.check(trees, then)
        self.differences: list[FileDifference] = []
        if compare or self.keep or history.redact:
            self.left_out = self._read()
        else:
            self.left_out = self._list()

    def kept(self) -> list[FileDifference]:
        return [found for found in self.differences if self.is_kept(found.path)]

    def _read(self) -> dict[str, str]:
        def keep_content(blob: GitObject) -> None:
            if self.is_kept(blob.family.removeprefix("files/")):
                self._trees.add(blob)

        # Its trees are kept apart, since they name content that is not kept.
        seen = FileTrees(self._trees.read)
        folder = Folder(self.place.folder, seen, self._then, self.selection, lambda notice: None, watch=False)
        self.differences = list(seen.differences(self._then, folder.snapshot(keep=keep_content)))
        return folder.left_out()

    def _list(self) -> dict[str, str]:
        listing = Listing(self.place.folder, self.selection, self._holds, watch=False)
        listing.refresh()
        return listing.left_out()

    def _holds(self, path: str) -> bool:
        return self._trees.holds(self._then, path)


def _within(place: Place, given: object) -> str:
    path = os.fspath(given) if isinstance(given, os.PathLike) else given
    if isinstance(path, str) and path and "\0" not in path:
        for name in place.names:
            inner = os.path.relpath(os.path.join(name, path), name)
            if inner.partition("/")[0] != "..":
                return "" if inner == "." else inner
    raise InvalidArgument(f"{brief(given)} cannot be kept.", f"Give a path within {place.folder}.")
