"""A run at a glance, by one rule for every command and page that shows one."""

from __future__ import annotations

from typing import NamedTuple

from gitstate._store.history import MAIN
from gitstate._store.progress import last_report
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._values.records import ErrorRecord, Status, Wait


class RunSummary(NamedTuple):
    head: Snapshot
    status: Status
    waits: list[Wait]
    error: ErrorRecord | None


def summarise_run(run: Run, branch: str = MAIN) -> RunSummary:
    status = run.status(branch)
    error = last_report(run._history, run._log, branch).get("error") if status == "failed" else None
    return RunSummary(run.head(branch), status, run.waits(branch) if status == "waiting" else [], error)
