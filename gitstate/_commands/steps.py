"""Writing a command's calls and steps. A disk that fails never stops the command: the record is marked incomplete."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gitstate._commands.records import EXIT, MODEL
from gitstate._commands.workspace import Mark, Workspace
from gitstate._errors import GitStateError, RunCancelled, StaleSnapshot
from gitstate._format.commits import Commit
from gitstate._format.draft import Draft
from gitstate._format.entries import EntryKind
from gitstate._format.file_trees import NewFiles
from gitstate._recording.protocols import read_answer
from gitstate._recording.protocols.endpoints import CHAT
from gitstate._store.call_entries import summarise, write_call
from gitstate._store.call_log import slot_for
from gitstate._store.cancelling import CancelWatch
from gitstate._store.in_flight import InFlight
from gitstate._store.interface import call_log_of, history_of
from gitstate._store.progress import record_status
from gitstate._store.run import Run
from gitstate._values.identity import arguments_digest
from gitstate._values.paths import Path, format_path
from gitstate._values.records import CURRENT_STEP, Call, ErrorRecord, StepMeta, StepRecord
from gitstate._values.tagged import dumps

ANSWER, EXIT_CODE, STDOUT, TOOLS = ("outputs", "answer"), ("outputs", "exit_code"), ("outputs", "stdout"), "tools"
FIRST_STATE: dict[str, Any] = {CURRENT_STEP: None, "outputs": {}}

_LARGEST_ARGUMENTS_KEPT = 1024


class Steps:
    """Adds steps to one branch, in the order of the calls to `commit`. A session that writes has one.

    A fork's branch is made with its first step, by committing `opening` on `base`. So a fork that fails early leaves
    its name free.
    """

    def __init__(
        self, run: Run, branch: str, base: Commit, workspace: Workspace, opening: StepRecord | None = None
    ) -> None:
        self.run, self.branch, self.head = run, branch, base
        self._history, self._log = history_of(run), call_log_of(run)
        self._opening, self._workspace = opening, workspace
        self._unsynced: list[NewFiles] | None = None
        """Within `together`, the files that are in the run only if that succeeds."""
        self._lock = threading.RLock()
        positions = (commit.trailer("Position") for commit in self._history.lineage(base, follow_adopted=True))
        self._position = int(next(filter(str.isdecimal, positions), 0))
        self.has_begun = False
        self.count = 0
        self.incomplete: str | None = None
        self.in_flight = InFlight(self._history, branch)
        self._cancels = CancelWatch(self._history, branch, base)

    def cancellation(self) -> RunCancelled | None:
        try:
            self._cancels.check()
        except GitStateError as error:  # a disk that fails stops nothing
            return error if isinstance(error, RunCancelled) else None
        return None

    def begin(self) -> None:
        with self._lock:
            if self.has_begun:
                return
            if self._opening:
                state = self._history.state(self.head)
                files = self._workspace.with_kept(self._history.files_id(self.head))
                self.head = self._history.write(self._history.tree(), [self.head], state, self._opening, files=files)
                self._note_stored(files)
                self._opening = None
            with self._history.locked():
                if not self.cancellation():
                    record_status(self._log, self.branch, "running")
            self.has_begun = True

    @contextlib.contextmanager
    def surviving(self) -> Iterator[None]:
        try:
            yield
        except GitStateError as error:
            self.incomplete = self.incomplete or error.message

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """For writes that share one sync. If that fails, the next step follows whatever did reach the disk."""
        with self._lock, self.surviving():
            before = self.head, self._opening, self.has_begun
            outer, self._unsynced = self._unsynced, []
            try:
                with self._history.batch():
                    yield
                written = self._unsynced
            except GitStateError:
                self.head, self._opening, self.has_begun = before
                raise
            finally:
                self._unsynced = outer
            for files in written:
                self._note_stored(files)

    def note(self, kind: EntryKind, slot: str, fields: Mapping[str, Any], bodies: Mapping[str, Any]) -> None:
        with self.surviving():
            self._log.append(kind, kind.name, slot, fields, bodies)

    def write(self, call: Call, **fields: Any) -> Call:
        """The call with its id, or without one if it could not be written."""
        with self.surviving():
            return write_call(self._log, call, slot_for("calls", self.branch), **fields)
        return replace(call, id="")

    def commit(
        self, call: Call, meta: StepMeta, reads: Sequence[Path] = (), *, reused: bool = False, mark: Mark | None = None
    ) -> None:
        """The step of one call that is in the call log. Without a `mark`, it has the files as they are now."""
        if not call.id:
            self._workspace.for_step(mark)  # so that the next step holds its changes
            return
        step = StepRecord(
            name=MODEL if call.kind == "model" else call.name,
            reads=[format_path(path) for path in dict.fromkeys(reads)],
            calls=[summarise(call, reused=reused)],
            meta=meta,
        )
        values: dict[Path, Any] = {}
        if call.protocol and call.error:
            step = replace(step, kind="failure", error=_short(call.error))
        elif call.name == CHAT and call.protocol:
            values[ANSWER] = _said(call.response)
        elif not call.protocol:
            values[TOOLS, call.name] = {"error": _short(call.error)} if call.error else call.response
            is_small = len(dumps(call.request)) <= _LARGEST_ARGUMENTS_KEPT
            args = call.request if is_small and call.request else None
            step = replace(step, args=args, args_digest=arguments_digest(call.request))
        self._commit(step, values, mark or self._workspace.mark())

    def end(self, exit_code: int, stdout: str, error: ErrorRecord | None) -> None:
        mark = self._workspace.mark(thorough=True)
        self.incomplete = self.incomplete or self._workspace.failure
        meta: StepMeta = {"incomplete": self.incomplete} if self.incomplete else {}
        step = StepRecord(name=EXIT, reads=[format_path(ANSWER)], error=error, meta=meta)
        self._commit(step, {EXIT_CODE: exit_code, STDOUT: stdout}, mark)

    def report(self, error: ErrorRecord | None) -> None:
        """Where this cannot be written, the branch reads as one whose runner died."""
        if self.incomplete and not error:
            error = {"type": "IncompleteRecording", "message": f"The recording is incomplete. {self.incomplete}"}
        if self.has_begun:
            with self.surviving(), self._history.locked():
                if self.cancellation():
                    return
                fields = {"head": self.head.id.hex(), **({"error": error} if error else {})}
                record_status(self._log, self.branch, "failed" if error else "done", **fields)

    def _commit(self, step: StepRecord, values: dict[Path, Any], mark: Mark | None) -> None:
        history = self._history
        with self._lock, self.surviving():
            self.begin()
            step = replace(step, branch=self.branch, position=str(self._position + 1))
            files, git = self._workspace.for_step(mark)
            step = replace(step, meta={**step.meta, "git": history.plain(git)}) if git else step
            while True:
                draft = Draft(history.tree(), history.state(self.head))
                for path, value in values.items():
                    draft.set(path, value)
                if step.kind != "failure":
                    draft.put((CURRENT_STEP,), step.name)
                try:
                    writes = [format_path(path) for path in values]
                    self.head = history.write(
                        draft.tree, [self.head], draft.root, replace(step, writes=writes), files=files
                    )
                    break
                except StaleSnapshot:  # somebody added a step of their own, which stays
                    newer = history.head(self.branch)
                    if self.cancellation():
                        return
                    self.head = newer
            self._note_stored(files)
            self._position += 1
            self.count += 1

    def _note_stored(self, files: NewFiles | None) -> None:
        if files and self._unsynced is not None:
            self._unsynced.append(files)
        elif files:
            self._workspace.stored(files)


def _said(response: Any) -> Any:
    message = read_answer(response)
    if message is None:
        return None
    asked = [{"name": call.name, "arguments": call.arguments} for call in message.tool_calls]
    return {"text": message.text, "tool_calls": asked} if asked else message.text


def _short(error: Mapping[str, Any]) -> ErrorRecord:
    return {"type": str(error.get("type", "Error")), "message": str(error.get("message", ""))}
