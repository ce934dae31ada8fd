"""How a branch stands: the one status rule, for workflows, recorded commands, LangGraph threads and plain runs.

The first of these that applies decides: a cancellation at its head, a runner's lease, a thread's latest checkpoint,
the last runner's report, and the kind of its head.
"""

from __future__ import annotations

from typing import Any, NamedTuple, cast

from gitstate._format.commits import Commit
from gitstate._format.entries import STATUS
from gitstate._store.answers import describe_waits
from gitstate._store.call_log import CallLog, slot_for
from gitstate._store.history import History
from gitstate._store.thread_status import is_thread, thread_report
from gitstate._values.records import ErrorRecord, Status, Wait


def record_status(log: CallLog, branch: str, status: Status, **fields: Any) -> None:
    log.append(STATUS, f"{branch} is {status}", slot_for("status", branch), {"status": status, **fields})


def last_report(history: History, log: CallLog, branch: str) -> dict[str, Any]:
    """What the branch's last runner reported; or, with no such record, what its head shows."""
    head = history.head(branch)
    entry = log.latest(slot_for("status", branch))
    report = log.fields(entry) if entry else _shown_by(history, head)
    if head.kind == "adopt" and report.get("head") != head.id.hex():
        adopted = history.step(head).merge or {}
        source = str(next(iter(adopted.get("branches", ())), ""))
        entry = log.latest(slot_for("status", source))
        report = log.fields(entry) if entry else _shown_by(history, history.commit(head.parents[-1]))
    return report


def _shown_by(history: History, head: Commit) -> dict[str, Any]:
    if head.kind == "wait":
        return {"status": "waiting", "waits": [head.id.hex()]}
    origin = history.settings(head).origin
    if "command" in origin and (head.kind in ("start", "fork") or head.trailer("Position")):
        step = history.step(head)  # only its exit step has a position and no call
        is_done = step.position and not (step.calls or step.error or step.meta.get("incomplete"))
        return {"status": "done"} if is_done else {"status": "failed", "error": step.error}
    never_ran = head.kind in ("start", "fork") and "workflow" in origin
    return {"status": "failed" if never_ran or head.kind == "failure" else "done"}


class Standing(NamedTuple):
    status: Status
    waits: list[Wait]
    error: ErrorRecord | None
    is_ready: bool
    """Whether it can go on whatever the time: it has an answer, or its runner stopped between two steps."""


def standing(history: History, log: CallLog, branch: str) -> Standing:
    """The status with its reasons, all from one report."""
    status, report = _status(history, log, branch)
    if status == "waiting":
        waits = _waits(history, log, branch, report)
        return Standing(status, waits, None, bool(report.get("ready")) or any(wait.answered for wait in waits))
    if status == "failed":
        head, error = history.head(branch), report.get("error")
        if error is None and report.get("status") == "failed" and head.kind == "failure":
            error = history.step(head).error
        return Standing(status, _questions(report), cast(ErrorRecord, error) if type(error) is dict else None, False)
    return Standing(status, [], None, False)


def status(history: History, log: CallLog, branch: str) -> Status:
    return _status(history, log, branch)[0]


def waits(history: History, log: CallLog, branch: str) -> list[Wait]:
    return _waits(history, log, branch, _report(history, log, branch))


def _status(history: History, log: CallLog, branch: str) -> tuple[Status, dict[str, Any]]:
    # Look at the lease on both sides of the report, since a runner may start or finish in between.
    if history.repository.is_claimed(branch):
        head = history.find_head(branch)
        return "cancelled" if head and head.kind == "cancel" else "running", {}
    report = _report(history, log, branch)
    if report.get("status") == "running":
        if history.repository.is_claimed(branch):
            return "running", {}
        report = _report(history, log, branch)
    reported = report.get("status")
    # A runner that said "running" and holds no lease has died.
    return reported if reported in ("done", "waiting", "cancelled") else "failed", report


def _report(history: History, log: CallLog, branch: str) -> dict[str, Any]:
    head = history.head(branch)
    if head.kind == "cancel":
        return {"status": "cancelled"}
    if is_thread(history, head):
        return thread_report(history, log, branch)
    return last_report(history, log, branch)


def _waits(history: History, log: CallLog, branch: str, report: dict[str, Any]) -> list[Wait]:
    ids = report.get("waits")
    return describe_waits(history, log, branch, ids) if ids else _questions(report)


def _questions(report: dict[str, Any]) -> list[Wait]:
    """Only a thread's report has them; nothing that was stored is a `Wait`."""
    return [question for question in report.get("questions") or () if isinstance(question, Wait)]
