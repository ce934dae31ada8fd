"""Where a workflow has stopped: at questions, which are the commits of its waits, or at a cancellation."""

from __future__ import annotations

import datetime
from collections.abc import Iterable

from gitstate._errors import RunCancelled
from gitstate._format.commits import Commit
from gitstate._store.call_log import CallLog, slot_for
from gitstate._store.history import History
from gitstate._store.lanes import lane_prefix, open_lanes
from gitstate._values.positions import position_numbers
from gitstate._values.records import StepRecord


def open_questions(history: History, log: CallLog, branch: str, lineage: list[Commit]) -> list[Commit]:
    """Those that the branch and its lanes have asked and not got past, in the workflow's order.

    They are read from the heads, since a runner reports its waits only once all its lanes have stopped.
    """
    lanes = open_lanes(history, lane_prefix(branch, lineage), lineage)
    heads = {"": lineage[0], **{place: history.commit(lanes[place]) for place in sorted(lanes, key=position_numbers)}}
    return [question for lane, head in heads.items() if (question := _open_at(history, log, head, lane))]


def _open_at(history: History, log: CallLog, head: Commit, lane: str) -> Commit | None:
    if head.kind == "wait" and not (lane or head.trailer("Position")):  # asked by an agent, with `set_status`
        return head
    for commit in history.lineage(head, follow_adopted=True):
        position = commit.trailer("Position")
        if position in ("", lane) or is_refused_answer(history, log, commit):
            continue
        return commit if commit.kind == "wait" and position.rpartition(".")[0] == lane else None
    return None


def is_refused_answer(history: History, log: CallLog, commit: Commit) -> bool:
    """An answer that did not fit leaves its question open, unless the workflow caught the failure."""
    if commit.kind != "failure" or "answer" not in history.step(commit).meta:
        return False
    return not log.in_slot(slot_for("caught", commit.id.hex()))


def deadline_of(wait: StepRecord) -> datetime.datetime | None:
    try:
        return datetime.datetime.fromtimestamp(wait.meta["deadline"], datetime.UTC)
    except (KeyError, TypeError, ValueError, OverflowError, OSError):
        return None


def cancellation(lineage: Iterable[Commit]) -> Commit | None:
    """The commit that cancelled a branch, given its lineage, newest first. A fork leaves a cancellation behind."""
    turn = next((commit for commit in lineage if commit.kind in ("cancel", "fork")), None)
    return turn if turn and turn.kind == "cancel" else None


def final_cancellation(history: History, head: Commit) -> Commit | None:
    """As `cancellation`, at a cost that history does not raise: only an adoption or an edit with git can follow one."""
    for commit in history.lineage(head, follow_adopted=True):
        if (kind := commit.kind) not in ("adopt", "manual"):
            return commit if kind == "cancel" else None
    return None


def refuse_commit_on(history: History, branch: str, base: Commit) -> None:
    if commit := final_cancellation(history, base):
        raise _cancelled(history, branch, commit, "To go on, start a branch at an earlier snapshot, or adopt one.")


def refuse_cancelled(history: History, branch: str, lineage: Iterable[Commit]) -> None:
    if commit := cancellation(lineage):
        raise _cancelled(history, branch, commit, "To go on from one of its steps, fork it there.")


def _cancelled(history: History, branch: str, commit: Commit, hint: str) -> RunCancelled:
    step = history.step(commit)
    reason = str(step.meta.get("reason", ""))
    by = "" if step.agent == "gitstate" else f" by {step.agent}"
    message = f"Run {history.name!r} was cancelled{by}" + (f": {reason.rstrip('.')}." if reason else ".")
    return RunCancelled(message, hint, run=history.name, branch=branch, reason=reason)
