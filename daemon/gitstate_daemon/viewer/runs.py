"""A run at a glance: how it stands, its branches, and its totals."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from gitstate._errors import CorruptRun
from gitstate._store.history import MAIN
from gitstate._store.interface import commit_of, history_of, spend_of, standing_of
from gitstate._store.run import Run
from gitstate._store.watch import arrivals
from gitstate._values.positions import is_lane
from gitstate._values.tagged import dumps
from gitstate_daemon.viewer.outlines import Document
from gitstate_daemon.viewer.steps import error_text, preview


def version(run: Run) -> str:
    """It changes whenever anything that the page shows of the run may have."""
    repository = history_of(run).repository
    return hashlib.sha256(dumps([repository.heads(), repository.is_claimed(MAIN)])).hexdigest()[:16]


def summary(run: Run, *, with_error: bool = True) -> Document:
    (status, waits, error, _), head, goal = standing_of(run), run.head(), None
    with contextlib.suppress(CorruptRun):  # a malformed edit by hand must not hide the run
        goal = head.get("goal", None)
    return {
        "name": run.name,
        "status": status,
        "goal": "" if goal is None else preview(goal, 300),
        "time": commit_of(head).time,
        "error": preview(error_text(error), 400) if error and with_error else None,
        "waits": [wait.name for wait in waits],
    }


def named_branches(heads: Mapping[str, bytes]) -> list[tuple[str, str]]:
    """The branches that people named, with their heads: not those that a fan-out numbered."""
    return [(name, id.hex()) for name, id in heads.items() if not is_lane(name)]


class Totals(NamedTuple):
    """Over every branch, as far as `heads`."""

    heads: dict[str, str]
    steps: int
    tokens: int


def totals(run: Run, earlier: Totals | None = None) -> Totals:
    """Only what is new since `earlier` is read."""
    history, names = history_of(run), list(run.branches())
    if earlier is None or not earlier.heads.keys() <= set(names):  # a branch was dropped
        earlier = Totals({}, 0, 0)
    found, seen = arrivals(history, list(earlier.heads.values()), None, None)
    if len(seen) != len(names):  # a branch was made meanwhile
        return totals(run, earlier)
    return Totals(dict(zip(names, seen, strict=True)), earlier.steps + len(found), tokens(run))


def tokens(run: Run) -> int:
    spend = spend_of(run)
    return spend.input_tokens + spend.output_tokens
