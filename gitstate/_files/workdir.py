"""The folder in which an agent works, as a run sees it."""

from __future__ import annotations

import contextlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, NamedTuple, Self, TypeVar

from gitstate._errors import InvalidArgument
from gitstate._files.folder import Folder, Notify
from gitstate._files.limits import MB
from gitstate._files.listing import GITSTATE, REPOSITORY, Selection
from gitstate._files.paths import PathMap, moved
from gitstate._files.place import BINDING_FILE, Binding, Place, place_of
from gitstate._files.project import Project, find_project, outer_rules, tracked_though_ignored
from gitstate._format.file_trees import FileTrees, NewFiles
from gitstate._format.objects import BLOB, GitObject
from gitstate._storage.disk import explained
from gitstate._store.files import short_diff
from gitstate._store.history import History
from gitstate._store.interface import create_run, folder_of, history_of, redactor_of
from gitstate._store.run import Run
from gitstate._store.store import Store
from gitstate._values.records import RepositoryState, StepMeta
from gitstate._values.redaction import Redactor

_Written = TypeVar("_Written")
_MOST_LEFT_OUT = 1000
_HELD_IN_MEMORY = 64 * MB


LENDER_LINK = "gitstate-lender"


def select(folder: str, project: Project | None, store: str, redact: Redactor | None) -> Selection:
    rules, tracked = outer_rules(folder, project), tracked_though_ignored(folder, project)
    return Selection(store=store, rules=rules, tracked=tracked, redact=redact)


class Workdir:
    """The user's own folder, or a `Scratch` copy of it. It is safe to share between threads."""

    paths: PathMap
    trees: FileTrees
    _folder: Folder

    def __init__(self, path: str, paths: PathMap, trees: FileTrees, notify: Notify) -> None:
        self._path, self.paths, self.trees, self.notify = path, paths, trees, notify
        self.lock = threading.RLock()
        self._project: Project | None = None
        self._git: tuple[object, RepositoryState | None] = (None, None)
        self._git_reported: RepositoryState | None = None

    @property
    def path(self) -> str:
        """As the agent is to name it."""
        return self._path

    def snapshot(self, *, thorough: bool = False) -> bytes:
        """The id of its tree now. `thorough` looks at every file, whatever change events have said."""
        with self.lock:
            return self._folder.snapshot(thorough=thorough)

    def restore(self, tree: bytes) -> None:
        """Change it from its last snapshot to `tree`. Store that snapshot first, if it holds anything of value."""
        with self.lock:
            self._folder.restore(tree)

    def commit(self, tree: bytes, write: Callable[[NewFiles], _Written]) -> _Written:
        """Have `write` store a tree that `snapshot` gave."""
        with self.lock:
            files = self.trees.new_files(tree)
            written = write(files)
            self.trees.forget_new(new.id for new in files.objects)
            return written

    def as_recorded(self, tree: bytes) -> bytes:
        """The tree with the recorded files in place of those that were kept from today."""
        return tree

    def with_kept(self, tree: bytes) -> bytes:
        return tree

    def is_kept(self, path: str) -> bool:
        return False

    def difference_from(self, recorded: bytes | None, *, thorough: bool = False) -> str:
        """For a replay: a short diff, or "" if the files are as recorded. Kept paths are not compared."""
        with self.lock:
            now = self.as_recorded(self.snapshot(thorough=thorough))
            kept = {path: old for path, old, _ in self.trees.differences(recorded, now) if self.is_kept(path)}
            return short_diff(self.trees, recorded, self.trees.edit(now, kept) if kept else now, ("recorded", "now"))

    def git_state(self) -> RepositoryState | None:
        with self.lock:
            self._project = self._project or find_project(self._folder.path, above=False)
            if self._project and (fingerprint := self._project.fingerprint()) != self._git[0]:
                self._git = fingerprint, self._project.read_state()
            return self._git[1]

    def git_change(self) -> RepositoryState | None:
        """The state of the project's repository, unless it is the one that this gave last."""
        with self.lock:
            state, reported = self.git_state(), self._git_reported
            self._git_reported = state or reported
            return state if state != reported else None

    def take_over(self, git: Any) -> None:
        """A tool was answered from its record. Put in place what it did that snapshots do not hold."""

    def close(self) -> None:
        self._folder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class OwnFolder(Workdir):
    """The user's folder. Its repository is never written to."""

    def __init__(
        self,
        place: Place,
        trees: FileTrees,
        tree: bytes | None,
        store: str,
        redact: Redactor | None,
        notify: Notify,
        recorded: Place | None = None,
    ) -> None:
        if f"{place.folder}/".startswith(os.path.realpath(store) + "/"):
            raise InvalidArgument(f"{place.folder} is the store, or lies in it.", "Keep the store in another folder.")
        has_moved = recorded and recorded.folder != place.folder
        paths = moved(recorded.names, place.names) if recorded and has_moved else PathMap()
        super().__init__(place.names[0], paths, trees, notify)
        self._project = project = find_project(place.folder)
        self.place = place._replace(top=project.top if project and project.top != place.folder else None)
        self._folder = Folder(place.folder, trees, tree, select(place.folder, project, store, redact), notify)

    def start_run(
        self, store: Store, name: str, state: Any, *, origin: Mapping[str, Any], binds: bool, **options: Any
    ) -> Run:
        """`create_run`, with this folder's files in the first snapshot. If it `binds`, the run may write here."""
        with _Spool() as spool:
            with explained("read", self.path):
                files = self.trees.new_files(self._folder.snapshot(keep=spool.add))
            left_out = sorted(
                path for path, why in self._folder.left_out().items() if why not in (GITSTATE, REPOSITORY)
            )
            meta: StepMeta = {"left_out": left_out} if len(left_out) <= _MOST_LEFT_OUT else {}
            if git := self.git_change():
                meta["git"] = git
            binding = Binding(os.path.realpath(folder_of(store, name)), self.path)
            run = create_run(
                store,
                name,
                state,
                origin={**origin, "files": self.place.record()},
                files=files,
                content=spool.objects(),
                meta=meta,
                beside={BINDING_FILE: binding.encode()} if binds else {},
                **options,
            )
        self.trees.read = history_of(run).repository.read
        self.trees.forget_new(new.id for new in files.objects)
        return run


def folder_for_new_run(folder: object, store: Store, notify: Notify) -> OwnFolder:
    return OwnFolder(place_of(folder), FileTrees(_unread), None, str(store.path), redactor_of(store), notify)


def store_folder(history: History) -> str:
    """A throwaway copy of a run lies elsewhere, and names the store that it borrows from."""
    with contextlib.suppress(OSError):
        return os.readlink(history.repository.path / LENDER_LINK)
    return str(history.repository.path.parent)


def _unread(id: bytes, type: int) -> bytes:
    raise AssertionError("A first snapshot refers to no stored object.")


class _Spooled(NamedTuple):
    id: bytes
    size: int
    family: str


class _Spool:
    """The content of a first snapshot, which may be more than memory should hold."""

    def __init__(self) -> None:
        self._held: list[GitObject] = []
        self._room = _HELD_IN_MEMORY
        self._spooled: list[_Spooled] = []
        self._file: IO[bytes] | None = None

    def add(self, blob: GitObject) -> None:
        self._room -= len(blob.data)
        if self._room >= 0:
            self._held.append(blob)
            return
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        self._spooled.append(_Spooled(blob.id, self._file.write(blob.data), blob.family))

    def objects(self) -> Iterator[GitObject]:
        while self._held:
            yield self._held.pop()
        if self._file:
            self._file.seek(0)
            yield from (GitObject(id, BLOB, self._file.read(size), family) for id, size, family in self._spooled)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._file:
            self._file.close()
