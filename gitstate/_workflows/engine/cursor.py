"""A workflow's place on one branch: the commits that it has passed, and those still ahead of it."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from gitstate._errors import InvalidArgument, InvalidState
from gitstate._format.batched import BatchedDraft
from gitstate._format.commits import Commit
from gitstate._format.draft import Draft
from gitstate._format.entries import CAUGHT, TRACEBACK
from gitstate._format.file_trees import NewFiles
from gitstate._format.metadata import Settings
from gitstate._recording.exceptions import as_recorded, describe, rebuild, traceback_text
from gitstate._store.call_log import slot_for
from gitstate._store.history import MAIN
from gitstate._store.snapshot import read_path
from gitstate._values.former import both_forms, writing
from gitstate._values.identity import arguments_digest, same_arguments
from gitstate._values.paths import MISSING, Path, format_path
from gitstate._values.records import StepMeta, StepRecord
from gitstate._values.redaction import Redactor
from gitstate._values.tagged import dumps
from gitstate._workflows.engine.bridge import attempt
from gitstate._workflows.engine.creative import CreativeOutput
from gitstate._workflows.engine.divergence import missing_step, other_step
from gitstate._workflows.engine.driver import Driver
from gitstate._workflows.engine.executors import Executor
from gitstate._workflows.engine.folders import BranchFolder
from gitstate._workflows.engine.interrupts import Halt, Suspend, halting
from gitstate._workflows.engine.stale_results import StaleResults
from gitstate._workflows.events import Event, EventKind

_LARGEST_ARGUMENTS_KEPT = 1024


class BranchCursor:
    """Each operation of the workflow either passes its commit or, when none is left ahead, runs live.

    Commits that no operation made (a fork's changes, a manual edit, a failure that was tried again) are stepped
    over as soon as the operation before them has passed.
    """

    def __init__(
        self,
        driver: Driver,
        branch: str,
        commits: list[Commit],
        start: Commit,
        *,
        parent: BranchCursor | None = None,
        position: str = "",
        is_closed: bool = False,
    ) -> None:
        """`commits` are the branch's own, oldest first. A closed branch has been merged, and never runs live."""
        self.driver, self.history = driver, driver.history
        self.branch, self.position, self.is_closed = branch, position, is_closed
        self.at, trial = start, driver.options.trial
        self.creative: CreativeOutput = CreativeOutput(parent.creative if parent else None)
        self.flow_reads: dict[str, None] = dict(parent.flow_reads) if parent else {}
        self.executor: Executor | None = parent.executor if parent else trial.executor if trial else None
        self.questions: Counter[str] = Counter(parent.questions if parent else ())
        """How many of each name have been asked on the way here."""
        self.patches: set[str] = set(parent.patches) if parent else set()
        self.stale: StaleResults = copy.copy(parent.stale if parent else driver.stale)
        self.folder: BranchFolder | None = driver.folders.for_branch(is_main=branch == MAIN) if driver.folders else None
        self.to_retry: list[Commit] = []
        """The failures of the next operation, which nothing caught."""
        self.if_caught: Callable[[], object] | None = None
        """What to record if the workflow goes on after the failure that it was just handed."""
        self._interruption: BaseException | None = None
        self._count = 0
        self._busy = threading.Lock()
        self._ahead = deque(self._mark_operations(commits))
        self._step_over()

    def _mark_operations(self, commits: list[Commit]) -> list[tuple[Commit, bool]]:
        """Each commit, with whether an operation passes it. Of an operation's failures only the last can count."""
        marked = []
        following: str | None = None
        has_gone_on = False
        for commit in reversed(commits):
            position = commit.trailer("Position")
            is_operation = position not in ("", self.position)
            if is_operation:
                if commit.kind == "failure":
                    is_operation = position != following and (following is not None or self._was_caught(commit))
                has_gone_on, following = has_gone_on or is_operation, position
                self.to_retry += [] if has_gone_on else [commit]
            marked.append((commit, is_operation))
        return marked[::-1]

    def _was_caught(self, failure: Commit) -> bool:
        noted = self.driver.log.in_slot(slot_for("caught", failure.id.hex()))
        return self.is_closed or bool(noted) or "branches" in self.history.step(failure).meta

    def _step_over(self) -> None:
        while self._ahead and not self._ahead[0][1]:
            self.at = self._ahead.popleft()[0]
            if self.at.kind == "settings" and (patch := self.history.step(self.at).meta.get("patch")):
                self.patches.add(patch)

    @property
    def has_record_ahead(self) -> bool:
        return bool(self._ahead) or self.is_closed

    @property
    def is_live(self) -> bool:
        return not (self.has_record_ahead or self.driver.options.writes_nothing)

    @property
    def next_position(self) -> str:
        return f"{self.position}.{self._count + 1}".lstrip(".")

    def step_draft(self, redact: Redactor | None) -> Draft:
        return BatchedDraft(self.history.tree(), self.history.state(self.at), redact)

    def draft(self, commit: Commit | None = None) -> Draft:
        return Draft(self.history.tree(), self.history.state(commit or self.at), self.history.redact)

    def get(self, path: Path, default: Any, schema: Any) -> Any:
        draft = self.draft()
        if not self.driver.state_schema.is_current(self.history.settings(self.at).schema):
            with contextlib.suppress(InvalidState):
                draft.root = self.driver.state_schema.migrated(draft.get(()))
        self.flow_reads[format_path(path)] = None
        self.driver.set_values.note_read(path)
        value, at = draft.get(path), self.at
        self.creative.note_read(path, value, lambda: self.draft(at).get(path))
        if value is not MISSING and schema is None:
            return value
        with writing(former=False) as form:
            read = attempt(lambda: read_path(draft, path, default, schema))
        if form.mattered and self.driver.reads_as_released():
            with writing(former=True):
                return read_path(draft, path, default, schema)
        return read.unwrap()

    @contextlib.contextmanager
    def operation(self) -> Iterator[str]:
        """Give the next position, and hold the cursor meanwhile."""
        with self.between_operations():
            position = self.next_position
            self._count += 1
            try:
                yield position
            finally:
                self.flow_reads = {}

    @contextlib.contextmanager
    def between_operations(self) -> Iterator[None]:
        if not self._busy.acquire(blocking=False):
            raise InvalidArgument(
                "This flow is already running something.",
                "Run things side by side with flow.parallel(), and never use the flow inside a step.",
            )
        try:
            self.check_running()
            self.note_caught()
            yield
        except BaseException as raised:
            self._interruption = None if isinstance(raised, Exception) else raised
            raise
        finally:
            self._busy.release()

    def finish(self) -> None:
        """The workflow function has returned."""
        self.check_running()
        self.note_caught()
        if self._ahead:
            raise Halt(missing_step(self.history.step(self._ahead[0][0])))
        if question := self.driver.question_within(self.next_position):
            raise Halt(missing_step(question))
        self.bring_up_to_date(goes_on=False)

    def note_caught(self) -> None:
        """The failure that this cursor was last handed is final."""
        record, self.if_caught = self.if_caught, None
        if record and self.driver.options.writes_nothing:
            raise Suspend([])
        if record:
            with halting():
                record()

    def check_running(self) -> None:
        """A workflow that was stopped stays stopped, whatever its `finally` and `except BaseException` blocks do."""
        if self._interruption is not None:
            raise self._interruption
        if reason := self.driver.bridge.stopped:
            raise Halt(reason)

    def describe(self, name: str, position: str, arguments: Any = None, kind: str = "step") -> StepRecord:
        """An operation's identity: its position, its name and its arguments."""
        try:
            plain, former = both_forms(lambda: self.history.plain(arguments))
        except InvalidState as error:
            hint = "Arguments identify a step, so they must be plain data; pass clients through deps=."
            raise InvalidState(f"The arguments of {name!r} cannot be recorded. {error.message}", hint) from None
        if former is not plain and self._ahead:
            recorded = self.history.step(self._ahead[0][0]).args_digest
            plain = former if same_arguments(recorded, arguments_digest(former)) else plain
        return StepRecord(
            name=self.history.plain(name),
            kind=kind,
            branch=self.branch,
            position=position,
            args=plain if plain and len(dumps(plain)) <= _LARGEST_ARGUMENTS_KEPT else None,
            args_digest=arguments_digest(plain),
            meta={"flow_reads": self.history.plain(list(self.flow_reads))} if self.flow_reads else {},
        )

    def recorded(self, wanted: StepRecord) -> tuple[Commit, StepRecord] | None:
        """The commit that this operation made before, or None if there is none ahead."""
        if not self._ahead:
            if self.is_closed:
                raise Halt(other_step(wanted, None))
            return None
        commit = self._ahead[0][0]
        step = self.history.step(commit)
        same = (step.position, step.name) == (wanted.position, wanted.name)
        if not (same and same_arguments(step.args_digest, wanted.args_digest)) or step.kind not in (
            wanted.kind,
            "failure",
        ):
            raise Halt(other_step(wanted, step))
        return commit, step

    def go_live(self, wanted: StepRecord) -> None:
        """Nothing is recorded for this operation. A replay ends here."""
        if wanted.kind in ("step", "wait") and (question := self.driver.question_within(wanted.position)):
            raise Halt(other_step(wanted, question))
        if self.driver.options.replaying:
            finished = self.driver.run.status(self.driver.branch) == "done"
            raise Halt(other_step(wanted, None)) if finished else Suspend([])
        if self.driver.options.dry_run or (wanted.kind == "step" and self.driver.pauses()):
            raise Suspend([])
        self.driver.bridge.is_stopped()
        self.check_running()
        with halting():
            self.driver.warn_if_finished(wanted.name)
        self.bring_up_to_date()
        with halting():
            self.driver.go_live()

    def keep_model(self) -> None:
        """A resume that names another model, and then only waits, must leave that model for the next one."""
        if self.driver.has_new_model():
            self.bring_up_to_date()

    def bring_up_to_date(self, *, goes_on: bool = True) -> None:
        with halting():
            if self.is_live and not self.position and self.driver.bring_up_to_date():
                self.at = self.history.head(self.branch)
            if self.is_live and self.folder:
                self.folder.catch_up(self.at, self._commit_edit if goes_on else None)

    def _commit_edit(self, name: str, files: NewFiles) -> Commit:
        return self.commit(self.draft(), StepRecord(name=name, branch=self.branch, position=self.position), files=files)

    def pass_over(self, step: StepRecord) -> None:
        """Move past the commit ahead. A failure that the workflow caught is raised again."""
        self._arrive(self._ahead.popleft()[0], step)
        with halting():
            self.stale.marked(step.calls)
        self._step_over()
        if step.kind == "failure" and "branches" not in step.meta:
            raise rebuild(step.error or {})

    def commit(
        self, draft: Draft, step: StepRecord, settings: Settings | None = None, *, files: NewFiles | None = None
    ) -> Commit:
        if self.position:  # a cancellation moves only the workflow's own branch, which refuses a commit by itself
            self.driver.bridge.is_stopped()
        self.check_running()
        with halting():
            commit = self.history.write(draft.tree, [self.at], draft.root, step, settings, files=files)
            return self.committed(commit, step)

    def committed(self, commit: Commit, step: StepRecord) -> Commit:
        self._arrive(commit, step)
        try:
            self.driver.budget.check(self.history.tree(), self.history.state(commit), step.name)
        except Warning as warning:  # the user has made warnings errors, but the step is committed and did not fail
            raise Halt(warning) from None
        return commit

    def _arrive(self, commit: Commit, step: StepRecord) -> None:
        self.at = commit
        self.driver.reuse.records.use(call["id"] for call in step.calls)
        self.driver.begun.note(step)
        self.driver.last_model = step.meta.get("model", self.driver.last_model)
        if step.kind != "merge":
            self.creative.note_step(step, self.history.tree(), self.history.state(commit))

    def commit_failure(self, step: StepRecord, error: BaseException) -> BaseException:
        """Keep a failure in the history, with the state as it was, and give the error to raise."""
        self.check_running()
        log, redact = self.driver.log, self.history.redact
        with halting():
            body = {"traceback": traceback_text(error, redact)}
            entry = log.append(TRACEBACK, f"traceback {step.name}", slot_for("traceback"), {}, body)
        meta: StepMeta = {**step.meta, "traceback": entry}
        failure = replace(step, kind="failure", writes=[], returned=None, error=describe(error, redact), meta=meta)
        slot = slot_for("caught", self.commit(self.draft(), failure).id.hex())
        if "branches" not in meta:
            self.if_caught = lambda: log.append(CAUGHT, f"caught {step.name}", slot, {})
            self.notify("failed", step, f"{type(error).__name__}: {(failure.error or {})['message']}")
        return as_recorded(error, failure.error or {})

    def notify(self, kind: EventKind, step: StepRecord, data: Any = None) -> None:
        self.driver.notify(Event(kind, step.name, self.branch, step.position, data))
