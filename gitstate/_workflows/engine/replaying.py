"""Running a step again on its recorded calls, and checking that it does what it did."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

from gitstate._errors import ReplayDivergence
from gitstate._files.workdir import Workdir
from gitstate._format.commits import Commit
from gitstate._format.draft import Draft
from gitstate._recording.attempts import was_cancelled
from gitstate._recording.files import CallFiles
from gitstate._recording.sources.recorded import Replayed
from gitstate._recording.turns import Turns
from gitstate._store.call_entries import load_call
from gitstate._store.history import state_folder
from gitstate._store.snapshot import changes_between
from gitstate._values.former import writing
from gitstate._values.paths import MISSING
from gitstate._values.records import Call, StepRecord
from gitstate._values.tagged import dumps
from gitstate._workflows.engine.attempt import Task, attempt_step, finish_draft
from gitstate._workflows.engine.connections import connections_made
from gitstate._workflows.engine.cursor import BranchCursor
from gitstate._workflows.engine.divergence import divergence, other_call, state_diff, value_diff
from gitstate._workflows.engine.interrupts import Halt, halting, warn


def replay_step(cursor: BranchCursor, task: Task, commit: Commit, record: StepRecord, cause: str) -> None:
    driver = cursor.driver
    cursor.notify("started", record)
    with halting():
        # A tool is not run again, so neither are the calls that it made.
        calls = {n: load_call(driver.log, call["id"]) for n, call in enumerate(record.calls) if not call.get("inner")}
    check = functools.partial(_check_either_form, cursor, task, commit, record, cause, list(calls.values()))
    order = [calls[index] for index in record.meta.get("finish_order", ()) if index in calls]
    with connections_made() as addresses:
        try:
            check(())
        except Halt as halt:
            # Handing answers over one by one is slow, and few steps depend on their order.
            if not (order and isinstance(halt.error, ReplayDivergence)) or addresses:
                raise
            check(order)
        finally:
            if addresses:
                warn(
                    f"Step {record.name!r} connected to {', '.join(addresses)} during the replay, so what it did "
                    "there was really done, and was not checked. Give a model's SDK ctx.http_client(), and put "
                    "other clients inside ctx.call()."
                )
    with driver.lock:
        driver.replayed_steps += 1
        driver.replayed_calls += len(record.calls)
    cursor.notify("finished", record, commit.id.hex())


def _check_either_form(
    cursor: BranchCursor,
    task: Task,
    commit: Commit,
    record: StepRecord,
    cause: str,
    calls: list[Call],
    order: Sequence[Call],
) -> None:
    try:
        with writing(former=False) as form:
            _check(cursor, task, commit, record, cause, calls, Turns(order))
    except Halt as halt:
        if not form.mattered:
            raise
        try:
            with writing(former=True):  # release 1.0 may have recorded it
                _check(cursor, task, commit, record, cause, calls, Turns(order))
        except Halt:
            raise halt from halt.__cause__


def _check(
    cursor: BranchCursor, task: Task, commit: Commit, record: StepRecord, cause: str, calls: list[Call], turns: Turns
) -> None:
    with halting():
        files = CallFiles(cursor.folder.begin(cursor.at, record.name), None) if cursor.folder else None
    source = Replayed(calls, functools.partial(_other_call, files, record, cause), turns)
    with contextlib.closing(turns):
        result = attempt_step(
            task,
            cursor.step_draft(task.policy.redact),
            source,
            cursor.driver.bridge,
            lambda kind, data: cursor.notify(kind, record, data),
            files=files,
        )
    if result.error is not None:
        failure = divergence(record, f"now raises {type(result.error).__name__}: {result.error}".rstrip("."), cause)
        failure.__cause__ = result.error
        raise Halt(failure)
    finish_draft(result.draft, record.name)
    check_same_state(cursor, result.draft, commit, record, cause)
    if files:
        _check_same_files(files.workdir, cursor.history.files_id(commit), record, cause)
    if dumps(result.returned) != dumps(record.returned):
        raise Halt(divergence(record, "returns another value", cause, value_diff(record.returned, result.returned)))
    if unused := [call for call in source.matcher.unused() if call.effect or not was_cancelled(call.error)]:
        diff = value_diff(unused[0].request, MISSING)
        raise Halt(divergence(record, f"no longer makes its call {unused[0].name!r}", cause, diff))


def _check_same_files(workdir: Workdir, recorded: bytes | None, record: StepRecord, cause: str) -> None:
    with halting():
        diff = workdir.difference_from(recorded)
    if diff:
        raise Halt(divergence(record, "leaves other files", cause, diff))


def _other_call(files: CallFiles | None, record: StepRecord, cause: str, wanted: Call, unused: list[Call]) -> Exception:
    same = (call for call in unused if (call.name, call.request) == (wanted.name, wanted.request))
    if files and (recorded := next(same, None)) and (diff := files.difference(recorded, wanted)):
        return divergence(record, f"has other files when it makes its call {wanted.name!r}", cause, diff)
    return other_call(record, cause, wanted, unused)


def check_same_state(cursor: BranchCursor, draft: Draft, commit: Commit, record: StepRecord, cause: str) -> None:
    recorded, now = cursor.history.state(commit), state_folder(draft.tree, draft.root)
    if now != recorded:
        diff = state_diff(changes_between(draft.tree, recorded, now))
        raise Halt(divergence(record, "gives another state" + ("" if diff else ", in key order alone"), cause, diff))
