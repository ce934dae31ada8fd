"""Naming the tool results that a fork reuses after another tool ran differently, since the world may have changed."""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from gitstate._errors import CallNotFound
from gitstate._recording.edits import BUILT_IN_TOOLS
from gitstate._store.call_entries import load_call
from gitstate._store.call_log import CallLog
from gitstate._values.positions import lane_of
from gitstate._values.records import CallSummary, StepRecord
from gitstate._values.tagged import fingerprint


class StaleResults:
    """One branch's view of a fork: the original's tool calls, and the first tool here that ran otherwise."""

    def __init__(self, log: CallLog, left_behind: Sequence[StepRecord] = (), kept: Iterable[StepRecord] = ()) -> None:
        """`kept` are the steps that the fork shares with the original."""
        self._log = log
        self._original: dict[str, str] = {}
        self._earlier: dict[str, Counter[str]] = {}
        """For each of the original's tool calls, how often its lane had called each tool by then."""
        self._kept = {call["id"] for step in kept for call in step.calls} if left_behind else set()
        by_lane: dict[str, Counter[str]] = defaultdict(Counter)
        for step in left_behind:
            counts = by_lane[lane_of(step.position)]
            for call in filter(_is_tool, step.calls):
                self._original[call["id"]], self._earlier[call["id"]] = call["name"], counts.copy()
                is_due = step.kind != "failure" and not call.get("inner") and call["id"] not in self._kept
                counts[call["name"]] += is_due
        self._outcomes: dict[str, set[str]] = {}
        self._called: Counter[str] = Counter()
        self.changed: str | None = None

    def marked(self, calls: list[CallSummary]) -> list[CallSummary]:
        """A step's calls, each stale one naming the tool that it came `after`. Its own tools count from now on."""
        if not self._original:
            return calls
        # Counted first, since calls that overlap begin in any order. A new object, since lanes copy this one.
        self._called = self._called + Counter(c["name"] for c in calls if _is_tool(c) and c["id"] not in self._kept)
        return [self._marked(call) for call in calls]

    def _marked(self, call: CallSummary) -> CallSummary:
        if call["id"] in self._original:
            self.changed = self.changed or next(iter(self._earlier[call["id"]] - self._called), None)
            return {**call, "after": self.changed} if self.changed else call
        if self.changed is None and _is_tool(call) and call["id"] not in self._kept and self._differs(call):
            self.changed = call["name"]
        return call

    def _differs(self, call: CallSummary) -> bool:
        name = call["name"]
        with contextlib.suppress(CallNotFound):
            if name not in self._outcomes:
                self._outcomes[name] = {self._outcome(id) for id, other in self._original.items() if other == name}
            return self._outcome(call["id"]) not in self._outcomes[name]
        return True

    def _outcome(self, id: str) -> str:
        call = load_call(self._log, id)
        return fingerprint([call.request, call.response, call.error])


def stale_notices(step: StepRecord) -> list[str]:
    return [
        f"Step {step.name!r} reused the original's result of {call['name']!r}, although {call['after']!r} has run "
        "differently in this fork, or not at all. If one depends on the other, give that call reuse=False, or fork "
        "with --fresh."
        for call in step.calls
        if "after" in call
    ]


def _is_tool(call: CallSummary) -> bool:
    return call["kind"] == "tool" and call["name"] not in BUILT_IN_TOOLS and not call.get("edit")
