"""A run at a glance, by one rule for every command and page that shows one."""

from __future__ import annotations

import datetime
import math
import time
from dataclasses import dataclass
from typing import NamedTuple

from gitstate._store.call_log import CallLog
from gitstate._store.history import History
from gitstate._store.meter import Item, Meter, Spend, total
from gitstate._store.progress import standing
from gitstate._values.labels import labels_in
from gitstate._values.records import ErrorRecord, Status, Wait


@dataclass(frozen=True, kw_only=True)
class RunSummary(Spend):
    """How a branch of a run stands. The calls, tokens and cost are those of the whole run, its forks included."""

    name: str
    workflow: str | None
    """The name of the workflow that started the run; None if none did."""
    status: Status
    ready: bool
    """It is waiting, and an answer or a timer lets it go on."""
    labels: dict[str, str]
    waits: list[Wait]
    error: ErrorRecord | None
    """The `type` and `message` of what a failed run raised. None if its runner was killed."""
    head: str
    """The hash of the newest snapshot."""
    number: int
    """That snapshot's number: the 2 in `v2`."""
    step: str
    """The name of its step."""
    time: datetime.datetime
    """When it was committed."""
    steps: int
    """The steps that led to it, in parallel branches too. Waits, merges and failures are not counted."""
    created: datetime.datetime
    updated: datetime.datetime
    """When anything was last written to the run, such as a call or an answer."""


class Summarised(NamedTuple):
    summary: RunSummary
    ready_at: float
    """When the branch is ready if nothing more is written to it, as a timestamp: 0 if it is, infinite if never."""
    items: list[Item]
    refs: list[str]


def summarise_run(history: History, log: CallLog, meter: Meter, branch: str) -> Summarised:
    status, waits, error, is_ready = standing(history, log, branch)
    head = history.head(branch)  # afterwards, so that a run which is done shows its last step
    origin, reading = history.settings(head).origin, meter.read(head)
    deadlines = [wait.deadline.timestamp() for wait in waits if wait.deadline]
    ready_at = 0.0 if is_ready else min(deadlines, default=math.inf)
    workflow = origin.get("workflow")
    summary = RunSummary(
        name=history.name,
        workflow=workflow if type(workflow) is str else None,
        status=status,
        ready=ready_at <= time.time(),
        labels=labels_in(origin),
        waits=waits,
        error=error and {"type": str(error.get("type", "Error")), "message": str(error.get("message", ""))},
        head=head.id.hex(),
        number=head.number,
        step=head.subject if head.by_hand else history.step(head).name,
        time=_moment(head.time),
        steps=reading.steps,
        created=_moment(reading.created),
        updated=_moment(reading.updated),
        **vars(total(item.spend for item in reading.items)),
    )
    return Summarised(summary, ready_at, reading.items, reading.refs)


def _moment(timestamp: int) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(timestamp, datetime.UTC)
