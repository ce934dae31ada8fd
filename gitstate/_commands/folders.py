"""Setting up the folder of a command that is recorded with its files, or runs again from such a recording."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace

from gitstate._commands.options import Options
from gitstate._commands.records import Record
from gitstate._commands.workspace import Workspace
from gitstate._errors import InvalidArgument
from gitstate._files.further_runs import start_run_like
from gitstate._files.place import place_of, read_binding
from gitstate._files.scratch import Scratch
from gitstate._files.surroundings import Isolation
from gitstate._files.workdir import Workdir, folder_for_new_run
from gitstate._format.commits import Commit
from gitstate._format.file_trees import FileDifference
from gitstate._recording.files import CallFiles
from gitstate._store.files import step_differences
from gitstate._store.history import MAIN
from gitstate._store.interface import call_log_of, commit_of, create_run, history_of
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._store.store import Store

KEEP = "keep today's files"


def from_the_top(options: Options, run: Run) -> Options:
    """Within the folder whose files the run records, the user's folder is that one, and not this process's."""
    binding = read_binding(history_of(run)) if options.folder is None else None
    top = os.path.realpath(binding.folder) if binding else None
    return replace(options, folder=top) if top and os.path.realpath(os.curdir).startswith(f"{top}/") else options


class Folders:
    """One execution's. Whatever it opens is closed with `held`."""

    def __init__(self, options: Options, command: Sequence[str], held: contextlib.ExitStack) -> None:
        self._options, self._is_service, self._held = options, not command, held
        self._notices: list[str] = []
        self._own: Workdir | None = None

    def run_maker(self, store: Store, source: Snapshot | None) -> Callable[..., Run]:
        """`create_run`, or what stands in for it so that the first snapshot has its files."""
        options = self._options
        if source and self._has_files(source.run, commit_of(source)):
            return functools.partial(start_run_like, source)
        if source or not options.files:
            return create_run
        folder = self._held.enter_context(folder_for_new_run(options.folder or ".", store, self._notices.append))
        self._own = None if options.in_scratch else folder
        return functools.partial(folder.start_run, binds=True)

    def for_new_run(self, run: Run, source: Snapshot | None, records: Sequence[Record]) -> Workspace:
        if self._own:
            return Workspace(self._options.folder, CallFiles(self._own, call_log_of(run)), (), self._notices)
        head = history_of(run).head(MAIN)
        if history_of(run).files_id(head) is None:
            return Workspace(self._options.folder)
        return self._in_scratch(run, head, records, writes=True, source=source)

    def for_rerun(self, run: Run, head: Commit, records: Sequence[Record], *, writes: bool) -> Workspace:
        """`head` is the last snapshot that the command is to repeat."""
        if not self._has_files(run, head):
            return Workspace(self._options.folder)
        return self._in_scratch(run, head, records, writes=writes)

    def _has_files(self, run: Run, commit: Commit) -> bool:
        has_files = history_of(run).files_id(commit) is not None
        if has_files and self._is_service:
            hint = "Use `gitstate replay` or `gitstate fork`, which start the command in a scratch copy."
            raise InvalidArgument(f"Run {run.name!r} records files, and a service has a folder of its own.", hint)
        if not has_files and (self._options.keep or self._options.files):
            raise InvalidArgument(f"Run {run.name!r} records no files.", "Record it again with --files.")
        return has_files

    def _in_scratch(
        self, run: Run, head: Commit, records: Sequence[Record], *, writes: bool, source: Snapshot | None = None
    ) -> Workspace:
        """A command starts from the top, so its folder starts as the first snapshot has it."""
        history, options = history_of(run), self._options
        lineage = list(history.lineage(head, follow_adopted=True))[::-1]
        openings = (commit for commit in lineage if commit.kind == "fork" or commit.subject == KEEP)
        kept_before: list[FileDifference] = [found for c in openings for found in step_differences(history, c)]
        scratch = Scratch(
            history,
            lineage[0],
            place_of(options.folder or os.curdir),
            keep=options.keep,
            kept_before=kept_before,
            ending=source or run.head(),
            tells=not options.quiet,
            notify=self._notices.append,
            isolation=Isolation(own_packages=bool(options.run_tools), warn=options.warn),
        )
        self._held.enter_context(scratch)
        files = CallFiles(scratch, call_log_of(run) if writes else None, history_of(source) if source else None)
        return Workspace(None, files, records, self._notices, is_further_run=source is not None)
