"""The status of a run that has no runner, as its agent reports it.

A mark is a snapshot of the kind that a workflow leaves when it waits or fails. So it is shared with the run, every
release reads it, and the branch's next commit ends it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gitstate._errors import InvalidArgument
from gitstate._format.commits import Commit
from gitstate._format.names import check_name
from gitstate._store.answers import Inbox
from gitstate._store.call_log import CallLog, slot_for
from gitstate._store.history import History
from gitstate._store.questions import refuse_cancelled
from gitstate._store.thread_status import is_thread
from gitstate._values.paths import brief
from gitstate._values.records import StepMeta, StepRecord
from gitstate._values.redaction import scrub

_DEFAULT_NAMES = {"waiting": "answer", "failed": "failure", "done": "done"}


def mark_name(status: object, name: str | None, ask: Any, error: object) -> str:
    """The name of the mark's step, once the arguments are known to fit each other."""
    if not isinstance(status, str) or status not in _DEFAULT_NAMES:
        hint = "Give 'waiting', 'failed' or 'done'. Only a runner makes a run running, and cancel makes it cancelled."
        raise InvalidArgument(f"A run's status cannot be set to {brief(status)}.", hint)
    if ask is not None and status != "waiting":
        raise InvalidArgument(f"A run that is {status} asks nothing.", "Give ask= only with 'waiting'.")
    if error is not None and status != "failed":
        raise InvalidArgument(f"A run that is {status} has no error.", "Give error= only with 'failed'.")
    if not isinstance(error, str | None):
        raise InvalidArgument(f"error= is {brief(error)}.", "Give text, such as str(exception).")
    return _DEFAULT_NAMES[status] if name is None else check_name(name, "a step")


def mark(
    history: History, log: CallLog, head: Commit, record: StepRecord, status: str, ask: Any, error: str | None
) -> Commit:
    branch = record.branch
    # Under the run's lock, so that an answer is either queued before the question or sent to it.
    with history.locked():
        answers = Inbox(history, log, branch)
        refuse_cancelled(history, branch, answers.lineage)
        has_runner = history.repository.is_claimed(branch) or log.latest(slot_for("status", branch))
        if has_runner or is_thread(history, head) or "workflow" in history.settings(head).origin:
            raise InvalidArgument(
                f"Run {history.name!r} gets its status from the workflow, recording or graph that runs it.",
                "Set the status only of a run that was made with create. To stop this one, cancel it.",
            )
        if status == "waiting":
            meta: StepMeta = {"ask": history.plain(ask)}
            if spent := answers.take_for_last_question(history.plain(record.name)):
                meta["answers"] = [spent.entry.id]
            if early := answers.take_queued(history.plain(record.name)):
                meta["answer"] = early.entry.id
            record = replace(record, kind="wait", meta=meta)
        elif status == "failed":
            message = scrub(history.plain("The agent reported a failure." if error is None else error))
            record = replace(record, kind="failure", error={"type": "Error", "message": message})
        return history.write(history.tree(), [head], history.state(head), record)
