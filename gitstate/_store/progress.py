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
from gitstate._store.questions import final_cancellation, open_questions
from gitstate._store.thread_status import is_thread, thread_report
from gitstate._values.positions import is_lane
from gitstate._values.records import ErrorRecord, Status, Wait


def record_status(log: CallLog, branch: str, status: Status, **fields: Any) -> None:
    log.append(STATUS, f"{branch} is {status}", slot_for("status", branch), {"status": status, **fields})


def last_report(history: History, log: CallLog, branch: str) -> dict[str, Any]:
    """What a runner reported of the branch as it is now; or, with no such record, what its snapshots show.

    A report holds for the head that it names and for commits made on that from outside. It says nothing of a branch
    that has been adopted over, or that was pushed further without its call log.
    """
    head = history.head(branch)
    report, is_own = _report_for(history, log, branch, head)
    if not is_own and report.get("status") in ("waiting", "done") and any(map(is_lane, history.heads())):
        # A fan-out waits on branches of its own, which the head does not show.
        lineage = list(history.lineage(head, follow_adopted=True))
        if questions := open_questions(history, log, branch, lineage):
            return {**report, "status": "waiting", "waits": [question.id.hex() for question in questions]}
    return report


def _report_for(history: History, log: CallLog, branch: str, head: Commit) -> tuple[dict[str, Any], bool]:
    """With whether it is the branch's own latest."""
    is_adopted = False
    while True:
        slot = slot_for("status", branch)
        latest = log.fields(entry) if (entry := log.latest(slot)) else {}
        origin = {} if latest else history.settings(head).origin
        is_driven = bool(latest) or "workflow" in origin or "command" in origin
        passed = _since_last_turn(history, head, latest.get("head")) if is_driven else [head]
        if passed[-1].kind != "adopt" or passed[-1].id.hex() == latest.get("head"):
            break
        branch = str(next(iter((history.step(passed[-1]).merge or {}).get("branches", ())), ""))
        head, is_adopted = history.commit(passed[-1].parents[-1]), True
    ids, turn = [commit.id.hex() for commit in passed], passed[-1]
    has_moved_on = is_adopted and (history.heads().get(branch) != head.id or history.repository.is_claimed(branch))
    if not has_moved_on and latest and (latest.get("status") == "running" or latest.get("head", ids[0]) in ids):
        return latest, not is_adopted
    for report in map(log.fields, reversed(log.in_slot(slot)) if latest else ()):
        if report.get("head") in ids and report.get("status") != "running":
            return report, False
    shown = _shown_by(history, head if turn.kind in ("start", "fork") else turn)
    # A snapshot from the middle of an unfinished run was adopted, so there is more to do.
    is_midway = has_moved_on and shown["status"] == "done" and latest.get("status", "done") != "done"
    return {"status": "waiting"} if is_midway else shown, False


def _since_last_turn(history: History, head: Commit, reported: object) -> list[Commit]:
    """Newest first, back to the commit that was reported or else to the last that bears on the status."""
    passed = []
    for commit in history.lineage(head):
        passed.append(commit)
        if commit.id.hex() == reported or commit.trailer("Position") or commit.kind in ("adopt", "cancel", "fork"):
            break
    return passed


def _shown_by(history: History, head: Commit) -> dict[str, Any]:
    if head.kind == "cancel":
        return {"status": "cancelled"}
    if head.kind == "wait":
        return {"status": "waiting", "waits": [head.id.hex()]}
    origin = history.settings(head).origin
    is_state_only = "copy_of" in origin and "keys" not in origin  # cleaned of its history, so no command ran on it
    if "command" in origin and not is_state_only and (head.kind in ("start", "fork") or head.trailer("Position")):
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
    if final_cancellation(history, head):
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
