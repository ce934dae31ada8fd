"""How far a workflow has come on a branch: its status, and what it waits for."""

from __future__ import annotations

from typing import Any

from gitstate._format.commits import Commit
from gitstate._format.entries import STATUS
from gitstate._store.answers import describe_waits
from gitstate._store.call_log import CallLog, slot_for
from gitstate._store.history import History
from gitstate._values.records import Status, Wait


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
    never_ran = head.kind in ("start", "fork") and "workflow" in history.settings(head).origin
    return {"status": "failed" if never_ran or head.kind == "failure" else "done"}


def status(history: History, log: CallLog, branch: str) -> Status:
    # Look at the lease on both sides of the report, since a runner may start or finish in between.
    if history.repository.is_claimed(branch):
        return "running"
    reported = last_report(history, log, branch).get("status")
    if reported == "running":
        if history.repository.is_claimed(branch):
            return "running"
        reported = last_report(history, log, branch).get("status")
    # A runner that said "running" and holds no lease has died.
    return "done" if reported == "done" else "waiting" if reported == "waiting" else "failed"


def waits(history: History, log: CallLog, branch: str) -> list[Wait]:
    ids = last_report(history, log, branch).get("waits", ())
    return describe_waits(history, log, branch, ids)
