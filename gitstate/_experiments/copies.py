"""Throwaway copies of a run. Each trial forks in one of its own, so the run itself gains nothing unasked."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any, Self

from gitstate._files.place import read_binding
from gitstate._files.workdir import LENDER_LINK
from gitstate._format.entries import CALL
from gitstate._sharing.install import admit
from gitstate._sharing.workspace import branch_refs, heads_of, temporary_workspace, write_refs
from gitstate._storage.disk import explained
from gitstate._storage.repository import Repository
from gitstate._store.call_index import entry_of
from gitstate._store.history import CALLS_BRANCH, MAIN, History
from gitstate._store.interface import call_log_of, history_of
from gitstate._store.run import Run
from gitstate._store.store import Store
from gitstate._values.positions import is_lane


class RunCopy:
    """It borrows the run's objects, so its cost does not grow with the run. `close` removes it."""

    def __init__(self, original: Run) -> None:
        self._original, lender = original, history_of(original)
        with contextlib.ExitStack() as closing:
            workspace = closing.enter_context(temporary_workspace())
            with explained("write to", workspace.root):
                self._heads = heads_of(lender)
                workspace.borrow(original.path / "objects")
                write_refs(workspace.root, branch_refs(self._heads))
                os.symlink(original.path.parent, f"{workspace.root}/{LENDER_LINK}")
            self._history = History(
                Repository(workspace.root), original.name, functions=lender.functions, redact=lender.redact
            )
            self._closing = closing.pop_all()
        self.run = Run(self._history)

    def new_calls(self) -> Iterator[tuple[dict[str, Any], int]]:
        """The fields and the time of each call that was recorded here, newest first."""
        history, log = self._history, call_log_of(self.run)
        tip = history.repository.head(CALLS_BRANCH)
        for commit in history.lineage(history.commit(tip) if tip else None):
            if commit.id == self._heads.get(CALLS_BRANCH):
                return
            if commit.kind == CALL.name and (entry := entry_of(commit)):
                yield log.fields(entry), commit.time

    def keep(self, branch: str) -> str:
        """Bring a branch into the original, with its lanes and calls. Gives its name there."""
        self._history.repository.close()
        own = heads_of(self._history)
        heads = {name: id for name, id in own.items() if name in (branch, CALLS_BRANCH) or is_lane(name, branch)}
        heads[MAIN] = history_of(self._original).head(MAIN).id
        with temporary_workspace() as workspace, Store(self._original.path.parent) as store:
            workspace.borrow(self.run.path / "objects")
            return admit(store, self._original.name, workspace, heads).diverged.get(branch, branch)

    def close(self) -> None:
        self._closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def folder_of_run(run: Run) -> str | None:
    """The user's folder, in which the run was recorded on this machine."""
    binding = read_binding(history_of(run))
    return binding.folder if binding else None
