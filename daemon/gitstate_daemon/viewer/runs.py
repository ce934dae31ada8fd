"""A run at a glance: how it and its forks stand, why they stopped, and its totals."""

from __future__ import annotations

import contextlib
import hashlib
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from gitstate._errors import CorruptRun, GitStateError
from gitstate._experiments.diagnoses import last_diagnosis
from gitstate._recording.settling import open_effects
from gitstate._store.history import MAIN, History
from gitstate._store.in_flight import steps_in_flight
from gitstate._store.interface import call_log_of, commit_of, history_of, standing_of
from gitstate._store.progress import last_report
from gitstate._store.run import Run
from gitstate._store.summary import RunSummary
from gitstate._store.thread_status import latest_checkpoint
from gitstate._values.labels import labels_in
from gitstate._values.positions import is_lane, lane_of
from gitstate._values.records import Wait
from gitstate._values.tagged import dumps
from gitstate_daemon.viewer import conflicts
from gitstate_daemon.viewer.outlines import Document, error_text, preview

_MOST_FORKS = 20
_LONGEST_TEXT = 10_000
_SECONDS_UNTIL_TIMERS_ARE_CHECKED = 30


def named_branches(history: History, heads: Mapping[str, bytes] | None = None) -> list[tuple[str, str]]:
    """The branches that people named, with their heads: main, then the others, the latest first."""

    def is_numbered(name: str, id: bytes) -> bool:
        """A name such as prompt-v1.2.0 looks like a lane's, but its head is in no lane."""
        positions = (commit.trailer("Position") for commit in history.lineage(history.commit(id), follow_adopted=True))
        return is_lane(name) and name.endswith("." + lane_of(next(filter(None, positions), "")))

    named = [(name, history.commit(id)) for name, id in (heads or history.heads()).items() if not is_numbered(name, id)]
    named.sort(key=lambda branch: (branch[0] != MAIN, -branch[1].time))
    return [(name, commit.id.hex()) for name, commit in named]


def version(run: Run, branches: list[str]) -> str:
    """It changes whenever anything that the page shows of the run may have."""
    history = history_of(run)
    runners = [[history.repository.is_claimed(name), steps_in_flight(history, name)] for name in branches]
    tick = int(time.time()) // _SECONDS_UNTIL_TIMERS_ARE_CHECKED
    return hashlib.sha256(dumps([history.repository.heads(), runners, tick])).hexdigest()[:16]


def goal_of(run: Run) -> str:
    with contextlib.suppress(CorruptRun):  # a malformed edit by hand must not hide the run
        if (goal := run.head().get("goal", None)) is not None:
            return preview(goal, 300)
    return ""


class Discretion(NamedTuple):
    """What a summary may hold of the call log, and what is taken out of its texts."""

    with_calls: bool = True
    censor: Callable[[Any], Any] = lambda value: value


def summary(run: Run, discretion: Discretion = Discretion()) -> Document:  # noqa: B008
    history = history_of(run)
    origin, branches = history.settings(commit_of(run.head())).origin, named_branches(history)
    kind = next((kind for kind in ("command", "langgraph", "workflow") if kind in origin), "plain")
    # A thread's branches are its subgraphs and its time travel, and main stands for them all.
    names = [MAIN] if kind == "langgraph" else [name for name, _ in branches[: _MOST_FORKS + 1]]
    latest = latest_checkpoint(history, MAIN) if kind == "langgraph" else None
    return {
        "name": run.name,
        "kind": kind,
        "is_copy_without_steps": "copy_of" in origin and not run.head().parents,
        "goal": goal_of(run),
        "labels": list(labels_in(origin).items()),
        "standings": [_standing(run, name, discretion) for name in names],
        "branches": branches,
        "latest": latest and latest[0].id.hex(),
        "diagnosed": [name for name in names if discretion.with_calls and last_diagnosis(run, name)],
    }


def _standing(run: Run, branch: str, discretion: Discretion) -> Document:
    history, log, censor = history_of(run), call_log_of(run), discretion.censor
    (status, waits, error, is_ready), head = standing_of(run, branch), history.head(branch)
    document: Document = {
        "branch": branch,
        "status": status,
        "ready": is_ready or any(wait.deadline and wait.deadline.timestamp() <= time.time() for wait in waits),
        "waits": [_wait(wait, discretion) for wait in waits],
        "in_flight": steps_in_flight(history, branch) if status in ("running", "failed") and not error else [],
    }
    if status == "cancelled" and head.kind == "cancel":
        step = history.step(head)
        document |= {"reason": preview(step.meta.get("reason", ""), 500), "by": step.agent}
    if error:
        document["error"] = censor(error_text(error))[:_LONGEST_TEXT]
        document["conflicts"] = conflicts.of_branch(history, branch) if conflicts.is_conflict(error) else []
    if status == "failed" and discretion.with_calls:
        if entry := log.find(str(last_report(history, log, branch).get("traceback"))):
            document["traceback"] = str(log.body(entry, "traceback"))[-_LONGEST_TEXT:]
        with contextlib.suppress(GitStateError):
            document["effects"] = [effect.name for effect in open_effects(run)]
    return document


def _wait(wait: Wait, discretion: Discretion) -> Document:
    return {
        "id": wait.id,
        "name": wait.name,
        "ask": None if wait.ask is None else preview(discretion.censor(wait.ask), 1000),
        "deadline": wait.deadline and wait.deadline.timestamp(),
        "answered": wait.answered,
        "answer": preview(wait.answer, 300) if wait.answered and discretion.with_calls else None,
    }


def totals(found: RunSummary) -> Document:
    return {
        "steps": found.steps,
        "tokens": found.input_tokens + found.output_tokens,
        "cost": found.cost or None,
        "unpriced": found.unpriced_calls,
    }
