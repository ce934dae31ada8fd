"""Cancelling a run: a commit on its branch, which no runner can commit past."""

from __future__ import annotations

import itertools

from gitstate._errors import InvalidArgument
from gitstate._format.commits import Commit
from gitstate._store.authors import Author
from gitstate._store.call_log import CallLog, slot_for
from gitstate._store.history import History
from gitstate._store.lanes import refuse_lane
from gitstate._store.progress import last_report, record_status
from gitstate._store.questions import cancellation, refuse_cancelled
from gitstate._values.paths import brief
from gitstate._values.records import StepMeta, StepRecord


class CancelWatch:
    """How a runner learns that its branch was cancelled. A look reads only the commits that are new since the last."""

    def __init__(self, history: History, branch: str, head: Commit) -> None:
        self._history, self._branch = history, branch
        self.head = head
        """The newest commit that is known to be no cancellation."""

    def check(self) -> None:
        """Raises `RunCancelled`."""
        seen = self.head
        if head := self._history.find_head(self._branch):
            since = itertools.takewhile(lambda commit: commit.depth > seen.depth, self._history.lineage(head))
            refuse_cancelled(self._history, self._branch, since)
            self.head = head


def cancel(history: History, log: CallLog, branch: str, reason: str, author: Author) -> None:
    if not isinstance(reason, str):
        raise InvalidArgument(f"The reason is {brief(reason)}.", "Give text.")
    refuse_lane(history, branch, "it cannot be cancelled by itself", "Cancel")
    # A runner reports under this lock too, so a run either finishes or is cancelled.
    with history.locked():
        head, report = history.head(branch), last_report(history, log, branch)
        # A run that nothing drives says "done" all its life, and may be cancelled.
        is_driven = "workflow" in history.settings(head).origin or log.latest(slot_for("status", branch))
        if (commit := cancellation(history.lineage(head, follow_adopted=True))) is None:
            if is_driven and report.get("status") == "done":
                raise InvalidArgument(f"Run {history.name!r} has finished, so there is nothing to cancel.")
            meta: StepMeta = history.plain({"reason": reason, **author.meta})
            step = StepRecord(name="cancel", kind="cancel", branch=branch, agent=author.name, meta=meta)
            commit = history.write(history.tree(), [head], history.readable_state(head), step)
        if is_driven and report.get("status") != "cancelled":
            said = history.step(commit).meta.get("reason", "")
            record_status(log, branch, "cancelled", reason=said, head=history.head(branch).id.hex())
