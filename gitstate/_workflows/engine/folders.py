"""The folders of a workflow that records files: the user's own for main, and a scratch copy for every other branch."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gitstate._errors import InvalidArgument, RunBusy
from gitstate._files.folder import Notify, listed
from gitstate._files.place import Place, place_of, read_binding, recorded_place, write_binding
from gitstate._files.scratch import Scratch
from gitstate._files.surroundings import Isolation
from gitstate._files.today import Kept
from gitstate._files.workdir import OwnFolder, Workdir, store_folder
from gitstate._format.commits import Commit
from gitstate._format.file_trees import NewFiles
from gitstate._storage.disk import explained
from gitstate._storage.locks import FileLock
from gitstate._store.files import find_file, trees_of
from gitstate._store.history import History
from gitstate._values.records import StepRecord
from gitstate._workflows.events import Event

CommitEdit = Callable[[str, NewFiles], Commit]
"""Commits files on the branch, as a step of this name that no operation made."""


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    folder: Any = None
    """The user's folder, where it is not the one that the run was started in."""
    keep: Sequence[object] = ()
    in_scratch: bool = False
    """Leave the user's folder alone, even on main."""
    opened: OwnFolder | None = None
    """The folder of a run that has just been created."""


def notices(listener: Callable[[Event], object] | None, branch: str) -> Notify:
    """As events; or, where nobody listens, in the log."""

    def tell(notice: str) -> None:
        with contextlib.suppress(Exception):  # a listener's trouble must not stop the run, or hide the notice
            if listener:
                listener(Event("notice", "", branch, "", notice))
                return
        logging.getLogger("gitstate").warning("%s", notice)

    return tell


def check_file_options(history: History, commit: Commit, options: FileOptions) -> None:
    """Before anything is written."""
    if history.files_id(commit) is None:
        if options.folder is not None or options.keep:
            raise InvalidArgument(
                f"Run {history.name!r} records no files.", "Start a run with files=DIR (--files DIR)."
            )
    elif options.keep:
        if (today := _today(history, options)) is None:
            raise InvalidArgument("There is no folder to keep files from.", "Name it with files=DIR (--files DIR).")
        Kept(today, options.keep).check(trees_of(history), history.files_id(commit))


def _today(history: History, options: FileOptions) -> Place | None:
    if options.folder is not None:
        return place_of(options.folder, must_exist=False)
    binding = read_binding(history)
    return place_of(binding.folder, must_exist=False) if binding else None


def hold(folder: str) -> FileLock:
    """Going back to a snapshot would undo another runner's work in the same folder."""
    with explained("open", folder):
        lock = FileLock(folder)
        if not lock.acquire(wait=False):
            lock.close()
            raise RunBusy(f"Another run is working in {folder}.", "Wait until it stops, or use another folder.")
        return lock


class Folders:
    """What the branches of one execution share. A `Driver` has one, and closes it."""

    def __init__(self, history: History, options: FileOptions, notify: Notify, *, replaying: bool, tells: bool) -> None:
        """`tells` is whether anyone is listening for the files that differ today, which takes time to find."""
        self.history, self.options, self.replaying, self._tells = history, options, replaying, tells
        self._notify, self._told = notify, set[str]()
        self.today = _today(history, options)
        self._lock = threading.Lock()
        self._survey: Scratch | None = None
        self.keeps_on_branches = True
        self._open: set[BranchFolder] = set()

    def notify(self, notice: str) -> None:
        """Each notice once, though every parallel branch may have the same to say."""
        if notice not in self._told:
            self._told.add(notice)
            self._notify(notice)

    def for_branch(self, *, is_main: bool) -> BranchFolder:
        is_own = is_main and not (self.replaying or self.options.in_scratch)
        if is_own:  # its parallel branches start from what it has committed
            self._tells = self.keeps_on_branches = False
        self._open.add(folder := UsersFolder(self) if is_own else BranchFolder(self))
        return folder

    def survey(self, commit: Commit) -> Scratch | None:
        """Today's folder is compared, once, with the snapshot at which a replay or a fork first needs files."""
        with self._lock:
            if self._survey is None and ((self.options.keep and self.keeps_on_branches) or self._tells):
                self._survey = Scratch(
                    self.history, commit, self.today, keep=self.options.keep, tells=self._tells, notify=self.notify
                )
            return self._survey

    def forget(self, folder: BranchFolder) -> None:
        self._open.discard(folder)

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for folder in list(self._open):
                closing.callback(folder.close)
            if self._survey:
                closing.enter_context(self._survey)


class BranchFolder:
    """The scratch copy in which one cursor's steps work. It is made when a step first needs it."""

    def __init__(self, folders: Folders) -> None:
        self._folders, self._history = folders, folders.history
        self._workdir: Workdir | None = None
        self._has_kept = False

    def catch_up(self, at: Commit, commit_edit: CommitEdit | None) -> None:
        """Before a live operation; or, with no `commit_edit`, at the end."""
        if commit_edit and self._folders.options.keep and not self._has_kept and self._folders.keeps_on_branches:
            self._has_kept, tree = True, self._tree(at)
            survey = self._folders.survey(at)
            if survey and (kept := survey.with_kept(tree)) != tree:
                survey.commit(kept, functools.partial(commit_edit, "keep today's files"))

    def workdir(self, at: Commit) -> Workdir:
        folders = self._folders
        if self._workdir is None:
            folders.survey(at)
            keep = folders.options.keep if folders.replaying else ()
            # A parallel branch of main is real work, and what it writes through a link must last.
            isolation = Isolation(own_targets=folders.keeps_on_branches)
            self._workdir = Scratch(
                self._history, at, folders.today, keep=keep, notify=folders.notify, isolation=isolation
            )
        return self._workdir

    def begin(self, at: Commit, step: str) -> Workdir:
        """The folder, holding the files of `at`, for one attempt at a step."""
        workdir = self.workdir(at)
        workdir.snapshot()
        workdir.restore(workdir.with_kept(self._tree(at)))
        return workdir

    def commit(self, write: Callable[[NewFiles], Commit]) -> Commit:
        assert self._workdir
        return self._workdir.commit(self._workdir.snapshot(), write)

    def undo(self, at: Commit, step: str) -> None:
        """An attempt has failed."""

    def close(self) -> None:
        self._folders.forget(self)
        if self._workdir:
            self._workdir.close()

    def _tree(self, commit: Commit) -> bytes:
        return find_file(self._history, commit, "").id


class UsersFolder(BranchFolder):
    """Nothing in it is replaced or removed before the run holds it.

    What changes while no step runs is the user's work, and is committed. What a step leaves when it fails or is
    killed is saved on a branch of its own, and undone.
    """

    _workdir: OwnFolder | None

    def __init__(self, folders: Folders) -> None:
        super().__init__(folders)
        self._held: FileLock | None = None
        self._settled: bytes | None = None
        """The snapshot's tree that the folder last agreed with. None while a step may have written since."""

    def catch_up(self, at: Commit, commit_edit: CommitEdit | None) -> None:
        if self._workdir is None and commit_edit is None and not self._is_behind(at):
            return
        workdir, tree = self._open(at), self._tree(at)
        if self._settled is None:
            self._go_back(at, "an unfinished step", self._folders.options.keep)
        elif self._settled != tree:  # a merge, an adoption or a pull has moved the branch
            self._advance(at, self._settled)
        self._settled = tree
        if commit_edit and any(workdir.trees.differences(tree, now := workdir.snapshot())):
            workdir.commit(now, functools.partial(commit_edit, "edit files"))
            self._settled = now

    def workdir(self, at: Commit) -> Workdir:
        return self._open(at)

    def begin(self, at: Commit, step: str) -> Workdir:
        self.undo(at, step)
        self._settled = None
        return self._open(at)

    def commit(self, write: Callable[[NewFiles], Commit]) -> Commit:
        commit = super().commit(write)
        self._settled = self._tree(commit)
        return commit

    def undo(self, at: Commit, step: str) -> None:
        if self._workdir and self._settled is None:
            self._go_back(at, f"the failed step {step}", ())
            self._settled = self._tree(at)

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            closing.callback(super().close)
            if self._held:
                closing.callback(self._held.close)
            if self._workdir and self._settled:
                write_binding(self._history, self._workdir.path, self._settled)

    def _is_behind(self, at: Commit) -> bool:
        binding = read_binding(self._history)
        return self._folders.options.folder is not None or (
            binding is not None and binding.settled != self._tree(at).hex()
        )

    def _open(self, at: Commit) -> OwnFolder:
        if self._workdir:
            return self._workdir
        folders, history, tree = self._folders, self._history, self._tree(at)
        if opened := folders.options.opened:
            self._workdir, self._settled = opened, tree
            return opened
        if (place := folders.today) is None:
            raise InvalidArgument(
                f"Run {history.name!r} records files, and has no folder here: it was started elsewhere, or moved.",
                "Name the folder with --files DIR (files=DIR). A new one is filled from the last snapshot.",
            )
        with explained("write to", place.folder):
            is_new = place.make()
        self._held = hold(place.folder)
        binding = read_binding(history)
        is_bound = binding is not None and place_of(binding.folder, must_exist=False).folder == place.folder
        settled = bytes.fromhex(binding.settled) if binding and binding.settled and is_bound and not is_new else None
        workdir = OwnFolder(
            place,
            trees_of(history),
            settled or tree,
            store_folder(history),
            history.redact,
            folders.notify,
            recorded_place(history, at),
        )
        with contextlib.ExitStack() as unless_sound:
            unless_sound.callback(workdir.close)
            if not is_bound:
                _refuse_unrelated(workdir, tree)
            write_binding(history, workdir.path, None)
            unless_sound.pop_all()
        self._workdir, self._settled = workdir, settled
        return workdir

    def _go_back(self, at: Commit, culprit: str, keep: Sequence[object]) -> None:
        assert self._workdir
        workdir, tree = self._workdir, self._tree(at)
        now = workdir.snapshot(thorough=True)
        is_kept = Kept(workdir.place, keep).holds
        changed = list(workdir.trees.differences(tree, now))
        if (undone := [path for path, _, _ in changed if not is_kept(path)]) and any(workdir.trees.walk(now)):
            saved = self._save(at, now, f"left by {culprit}")
            self._folders.notify(f"Undid what {culprit} left in {listed(undone)}. {saved}")
        kept = {path: new for path, _, new in changed if is_kept(path)}
        workdir.restore(workdir.trees.edit(tree, kept) if kept else tree)

    def _advance(self, at: Commit, settled: bytes) -> None:
        """The user's edits stay, but where the branch changed the same file, the branch's version is taken."""
        assert self._workdir
        workdir = self._workdir
        now = workdir.snapshot()
        merged, clashes = workdir.trees.merge(settled, self._tree(at), now)
        if clashes:
            saved = self._save(at, now, "edits that clashed with the branch")
            self._folders.notify(f"The branch has changed {listed(clashes)}, which you edited too. {saved}")
        assert merged
        workdir.restore(merged)

    def _save(self, at: Commit, tree: bytes, name: str) -> str:
        assert self._workdir
        history, taken = self._history, self._history.heads()
        branch = next(name for number in itertools.count(1) if (name := f"saved-{number}") not in taken)
        step = StepRecord(name=name[:200], branch=branch)
        self._workdir.commit(
            tree, lambda files: history.write(history.tree(), [at], history.state(at), step, files=files)
        )
        return f"The folder as it was is on the branch {branch}."


def _refuse_unrelated(workdir: OwnFolder, tree: bytes) -> None:
    """A slip in the folder's name must not have another project replaced."""
    found = [path for path, _ in workdir.trees.walk(workdir.snapshot())]
    if 2 * sum(workdir.trees.holds(tree, path) for path in found) < len(found):
        raise InvalidArgument(
            f"{workdir.path} does not look like this run's folder: the run lacks most of its files.",
            "Name the run's own folder, or a new one.",
        )
