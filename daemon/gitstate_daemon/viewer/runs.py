"""A run at a glance: how it stands, its branches, and its totals."""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Mapping
from typing import NamedTuple

from gitstate._errors import CorruptRun
from gitstate._store.history import MAIN
from gitstate._store.progress import last_report
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._store.watch import arrivals
from gitstate._values.records import Status
from gitstate._values.tagged import dumps
from gitstate_daemon.viewer.outlines import Document
from gitstate_daemon.viewer.steps import error_text, preview, tokens

_PARALLEL = re.compile(r"(\.[0-9]+\.[0-9]+)+\Z")


def version(run: Run) -> str:
    """It changes whenever anything that the page shows of the run may have."""
    repository = run._history.repository
    return hashlib.sha256(dumps([repository.heads(), repository.is_claimed(MAIN)])).hexdigest()[:16]


def summary(run: Run, *, with_error: bool = True) -> Document:
    head, goal = run.head(), None
    status = _status(head)
    with contextlib.suppress(CorruptRun):  # a malformed edit by hand must not hide the run
        goal = head.get("goal", None)
    error = last_report(run._history, run._log, MAIN).get("error") if status == "failed" and with_error else None
    return {
        "name": run.name,
        "status": status,
        "goal": "" if goal is None else preview(goal, 300),
        "time": head._commit.time,
        "error": preview(error_text(error), 400) if error else None,
        "waits": [wait.name for wait in run.waits()] if status == "waiting" else [],
    }


def _status(head: Snapshot) -> Status:
    """A run that no workflow drives has no report of its status, and the search for one would read its every call."""
    history = head._history
    is_driven = head.step.position or head.step.kind != "step" or "workflow" in history.settings(head._commit).origin
    return head.run.status() if is_driven or history.repository.is_claimed(MAIN) else "done"


def named_branches(heads: Mapping[str, bytes]) -> list[tuple[str, str]]:
    """The branches that people named, with their heads: not those that a fan-out numbered."""
    return [(name, id.hex()) for name, id in heads.items() if not _PARALLEL.search(name)]


class Totals(NamedTuple):
    """Over every branch, as far as `heads`."""

    heads: dict[str, str]
    steps: int
    tokens: int


def totals(run: Run, earlier: Totals | None = None) -> Totals:
    """Only what is new since `earlier` is read."""
    history, names = run._history, list(run.branches())
    if earlier is None or not earlier.heads.keys() <= set(names):  # a branch was dropped
        earlier = Totals({}, 0, 0)
    found, seen = arrivals(history, list(earlier.heads.values()), None, None)
    if len(seen) != len(names):  # a branch was made meanwhile
        return totals(run, earlier)
    spent = sum(tokens(history.step(new.commit).calls) for new in found if not new.commit.by_hand)
    return Totals(dict(zip(names, seen, strict=True)), earlier.steps + len(found), earlier.tokens + spent)
