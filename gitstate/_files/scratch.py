"""Scratch copies, in which replays, forks, probes and parallel branches work."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gitstate._errors import InvalidArgument
from gitstate._files.area import Area
from gitstate._files.folder import Folder, Notify, listed
from gitstate._files.paths import PathMap, mirrored, replacing
from gitstate._files.place import Place, recorded_place
from gitstate._files.project import checked_state
from gitstate._files.surroundings import Isolation, Surroundings
from gitstate._files.today import Today
from gitstate._files.unrecorded import editable_paths
from gitstate._files.workdir import Workdir, select, store_folder
from gitstate._format.commits import Commit
from gitstate._format.file_trees import FileDifference, FileEntry
from gitstate._storage.disk import explained
from gitstate._store.files import find_file, trees_of
from gitstate._store.history import MAIN, History
from gitstate._store.interface import commit_of, history_of
from gitstate._store.snapshot import Snapshot
from gitstate._values.records import RepositoryState


class Scratch(Workdir):
    """A copy of one snapshot's files, which `close` removes. It is no sandbox. No file is written until it is needed.

    `today` is the user's folder, from which come the ignored files, the repository's objects, and the paths in `keep`.
    `kept_before` is what a fork that is now repeated had kept. `ending` is the recording's last snapshot, by default
    the head of main. If the copy `tells`, `notify` learns which files the user has changed since.
    """

    def __init__(
        self,
        history: History,
        commit: Commit,
        today: Place | None,
        *,
        keep: Sequence[object] = (),
        kept_before: Sequence[FileDifference] = (),
        ending: Snapshot | None = None,
        tells: bool = False,
        notify: Notify = lambda notice: None,
        isolation: Isolation | None = None,
    ) -> None:
        self._history, self._commit, self._place = history, commit, recorded_place(history, commit)
        self._first_tree = self._tree = find_file(history, commit, "").id
        self._today_place = today = today if today and os.path.isdir(today.folder) else None
        if keep and not today:
            raise InvalidArgument("There is no folder to keep files from.", "Name it with files= or --files.")
        self.trees, self.notify, self._isolation = trees_of(history), notify, isolation or Isolation()
        self._today = self._survey(keep, compare=tells) if keep or tells else None
        self._surroundings: Surroundings | None = None
        self._is_filled = self._is_closed = False
        self._taken_over: list[Any] = []
        self._ending = (history_of(ending), commit_of(ending)) if ending else None
        kept_now = self._today.kept() if self._today else []
        earlier = {path: FileDifference(path, self.trees.find(self._tree, path), new) for path, _, new in kept_before}
        self.kept = list((earlier | {found.path: found for found in kept_now}).values())
        """The files that are not as recorded: `old` is the recorded one."""
        fresh = {found.path for found in kept_now}
        # A file that the recorded agent changed is its work, not its code, and no record may pass for a newer one.
        self._hidden = [
            found for found in self.kept if found.path not in fresh or self._at_end(found.path) == found.old
        ]

        self._area = Area()
        self._names = [*self._place.names, *(today.names if today else ())]
        self._in_calls = mirrored(self._area.path, [*self._names, *_repository_around(self._place)])
        paths = PathMap(self._in_calls.inward._replace(replacement=self._lead_here), self._in_calls.outward)
        super().__init__(self._area.path + self._place.names[0], paths, self.trees, notify)
        self._tree = self.with_kept(self._tree)
        if self._today and tells:
            self._tell_differences(self._today)

    @property
    def path(self) -> str:
        self._fill()
        return self._path

    def snapshot(self, *, thorough: bool = False) -> bytes:
        with self.lock:
            return super().snapshot(thorough=thorough) if self._is_filled else self._tree

    def restore(self, tree: bytes) -> None:
        with self.lock:
            if self._is_filled:
                super().restore(tree)
            self._tree = tree

    def as_recorded(self, tree: bytes) -> bytes:
        return self._swap(tree, [FileDifference(path, new, old) for path, old, new in self._hidden])

    def with_kept(self, tree: bytes) -> bytes:
        return self._swap(tree, self.kept)

    def is_kept(self, path: str) -> bool:
        return bool(self._today and self._today.is_kept(path))

    def git_state(self) -> RepositoryState | None:
        with self.lock:
            self._project = self._project or (self._surroundings.project if self._surroundings else None)
            return super().git_state() if self._is_filled else checked_state(self._git_taken_over())

    def take_over(self, git: Any) -> None:
        with self.lock, explained("write to", self._path):
            self._taken_over.append(git)
            if self._surroundings:
                self._surroundings.set_git(git)
                self._surroundings.bring_ignored()

    def command(self, words: Sequence[str]) -> list[str]:
        """A command line that was written for the user's folder, made to fit this one."""
        today, here = self._today_place, replacing(self._names, self.path)

        def outside(word: str) -> str:
            """It may have been typed in a subfolder, and the command starts at the top."""
            starts = [today.folder, os.curdir] if today and word.startswith("../") else []
            return next(filter(os.path.lexists, (os.path.abspath(f"{start}/{word}") for start in starts)), word)

        return [here.text(outside(word)) for word in words]

    def environment(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Variables that were set for the user's folder, made to fit this one."""
        here = replacing(self._names, self.path)
        mapped = {
            name: value if name.startswith("GITSTATE_") else here.text(value) for name, value in variables.items()
        }
        own = self._surroundings.packages if self._surroundings else []
        linked = [f"{self.path}/{path}" for path in own]
        if first := editable_paths([*linked, *filter(None, [variables.get("VIRTUAL_ENV")])], self.path, here):
            mapped["PYTHONPATH"] = os.pathsep.join([*first, *filter(None, [mapped.get("PYTHONPATH")])])
        return mapped | {"PWD": self.path}

    def close(self) -> None:
        with self.lock:
            if self._is_filled:
                super().close()
            self._is_closed = True
            self._area.remove()

    def _survey(self, keep: Sequence[object] = (), *, compare: bool = False) -> Today | None:
        if self._today_place:
            try:
                return Today(self._today_place, self._history, self.trees, self._first_tree, keep, compare=compare)
            except InvalidArgument as error:
                if keep or "heaviest" not in error.details:
                    raise
                self.notify(f"The scratch copy lacks the ignored files. {error.message}")
                self._today_place = None
        return None

    def _tell_differences(self, today: Today) -> None:
        """What the recorded agent changed itself is no news."""
        paths = (path for path, _, now in today.differences if now != self._at_end(path))
        if changed := [path for path in paths if not today.is_kept(path)]:
            self.notify(f"Taken as recorded, though they differ today: {listed(changed)}. --keep PATH takes today's.")

    @functools.cached_property
    def _at_end(self) -> Callable[[str], FileEntry | None]:
        history, commit = self._ending or (self._history, self._history.head(MAIN))
        return functools.partial(trees_of(history).find, history.files_id(commit))

    def _swap(self, tree: bytes, changes: list[FileDifference]) -> bytes:
        with self.lock:
            found = {path: self.trees.find(tree, path) for path, _, _ in changes}
            files = {path: None if entry and entry.is_folder else entry for path, entry in found.items()}
            edits = {path: new for path, old, new in changes if files[path] == old}
            return self.trees.edit(tree, edits) if edits else tree

    def _lead_here(self, found: re.Match[str]) -> str:
        """Whoever is given a path in the copy may use it."""
        self._fill()
        return self._in_calls.inward.replacement(found)

    def _fill(self) -> None:
        with self.lock, explained("write to", self._area.path):
            if self._is_filled or self._is_closed:
                return
            history, area, real = self._history, self._area.path, self._area.path + self._place.folder
            self._today = today = self._today or self._survey()
            self._area.lay_out(self._place.folder, self._names)
            self._path = self._path if os.path.realpath(self._path) == real else real
            selection = today.selection if today else select(real, None, store_folder(history), history.redact)
            in_files = mirrored(area, self._names)
            self._folder = Folder(real, self.trees, None, selection, self.notify, in_files)
            written = self._folder.fill(self._tree)
            self._is_filled = True
            if today:
                convert = in_files.inward.content
                self._surroundings = Surroundings(today, area, real, convert, written, self.notify, self._isolation)
                self._surround(self._surroundings)

    def _git_taken_over(self) -> Any:
        return next(filter(None, reversed(self._taken_over)), None)

    def _surround(self, surroundings: Surroundings) -> None:
        steps = map(self._history.step, self._history.lineage(self._commit, follow_adopted=True))
        recorded = (step.meta["git"] for step in steps if "git" in step.meta)
        surroundings.set_git(self._git_taken_over() or next(recorded, None))
        is_first = not (self._commit.parents or self._taken_over)
        surroundings.bring_ignored(self._history.step(self._commit).meta.get("left_out") if is_first else None)


def _repository_around(place: Place) -> list[str]:
    """Its path is mapped too, unless it is a whole home folder."""
    return [place.top] if place.top and not f"{os.path.expanduser('~')}/".startswith(f"{place.top}/") else []
