"""When a command runs again: which calls get a recorded answer, which may be made, and which stop it."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from gitstate._commands.consent import needs_consent
from gitstate._commands.edits import edit_to_apply
from gitstate._commands.mismatch import divergence, nearest, other_request, unrecorded_call
from gitstate._commands.options import Options
from gitstate._commands.records import Record
from gitstate._errors import ReplayDivergence
from gitstate._recording.protocols.endpoints import CHAT
from gitstate._recording.shapes import Tolerance, TolerantMatcher
from gitstate._values.paths import MISSING
from gitstate._values.plain import to_plain
from gitstate._values.records import Call


class Found(NamedTuple):
    """What a call gets. With no `answer` it is made, and `record` is then one that it takes the place of."""

    answer: Call | None = None
    record: Record | None = None
    how: Literal["made", "kept", "reused"] = "made"
    """A kept call has its step on the branch already. Any other gets a new one."""
    python: Any = None
    """What an adapter needs to rebuild a tool's result."""
    is_altered: bool = False
    """Whether the answer is no longer its record's, so that a step needs a call entry of its own for it."""


class Answers:
    """The records of one replay, fork or further run. In a replay all are kept, and no call may be made.

    `unfinished` says why the recording lacks calls, if it does.
    """

    def __init__(
        self,
        records: Sequence[Record],
        options: Options,
        tolerance: Tolerance,
        *,
        replaying: bool = False,
        fork_point: Record | None = None,
        unfinished: str = "",
    ) -> None:
        self.records, self._options, self._tolerance = records, options, tolerance
        self.replaying, self._unfinished = replaying, unfinished
        self._matcher = TolerantMatcher(records, tolerance)
        self._lock = threading.RLock()
        self._failing: dict[str, tuple[Found, int]] = {}
        """By key: a recorded failure, and how many more of an SDK's attempts it met."""
        self._excused: set[Record] = set()
        self.fork_point = fork_point
        self._around_fork_point = self._enclosing(fork_point)
        self.unused_edit = edit_to_apply(options.edit, fork_point, records) if options.edit else None

    def for_request(self, call: Call, key: str, *, is_past: bool = False) -> Found:
        """For a request through the proxy. `is_past` says that its conversation has passed the fork point."""
        with self._lock:
            failure, attempts = self._failing.get(key, (None, 0))
            record = None if attempts else self._matcher.take(call, key)
            if failure and not record:
                self._failing[key] = failure, max(attempts - 1, 0)
                return failure
            self._failing.pop(key, None)
            if record and record.kept:
                found = self._found(record)
                if record.step.kind == "failure":
                    self._failing[key] = found, record.step.meta.get("attempts", 1) - 1
                return found
            if not (record or is_past):
                self._check_past_fork_point(call)
            if edited := self._edited(call, record):
                return edited
            is_sound = record is not None and record.is_finished and record.step.kind != "failure"
            if call.kind == "model":
                model = (self._options.model if call.name == CHAT else None) or call.model
                reuses = record and not self._options.fresh and record.fields.get("model") == model
                if record and is_sound and reuses:
                    return self._found(record)
                self._options.before_model_call()
                return Found(record=record)
            if call.name.startswith(("GET ", "HEAD ")):  # it changes nothing, so it needs no consent
                return self._found(record) if record and is_sound else Found(record=record)
            return self._run_or_reuse(call, record, is_sound)

    def for_tool(self, call: Call, key: str, *, call_id: str | None = None) -> Found:
        """For a covered tool that is about to run. Equal calls may have had different results, as a clock's do."""
        with self._lock:
            prefers = (lambda record: record.step.meta.get("call_id") == call_id) if call_id else None
            record, stub = self._matcher.take(call, key, prefers), self._options.stubs.get(call.name, MISSING)
            if edited := self._edited(call, record):
                return edited
            if call.name in self._options.stubs and not (record and record.kept and not self.replaying):
                return self._stubbed(call, record, stub)
            if record and record.kept:
                if not record.is_finished:
                    hint = "The command was ended while that tool ran. Fork at that step, with --run-tools."
                    raise divergence(record, f"The tool of step {record.label} never returned in the recording.", hint)
                return self._found(record)
            if not record:
                self._check_past_fork_point(call)
            return self._run_or_reuse(call, record, record is not None and record.has_outcome)

    def for_uncovered(self, call: Call, key: str) -> Found:
        """For a tool that has run already. Whether its result is the same shows in the request that carries it."""
        with self._lock:
            record = self._matcher.take(call, key)
            return Found(record=record, how="kept" if self.replaying or (record and record.kept) else "made")

    def see(self, answer: Any) -> None:
        with self._lock:
            self._matcher.see(answer)

    def pass_over_inner(self, record: Record) -> list[Record]:
        """A tool was answered, so the calls that it made will not come. Gives those that still need their steps."""
        if "encloses" not in record.step.meta:
            return []
        with self._lock:
            tokens, inner = {record.step.meta["encloses"]}, []
            for other in reversed(self.records):
                meta = other.step.meta
                if meta.get("inside") in tokens and not other.used:
                    other.used = True
                    inner.append(other)
                    tokens.add(meta.get("encloses", ""))
                elif not tokens.isdisjoint(meta.get("during", ())):
                    self._excused.add(other)
            return [other for other in reversed(inner) if not other.kept]

    def missing(self) -> list[Record]:
        """The kept calls that the command has not made, less those that need not come."""
        return [
            record
            for record in self.records
            if record.kept and not record.used and not record.is_uncovered and record not in self._excused
            if not (record.is_abandoned and record.fields.get("protocol"))
        ]

    def _found(self, record: Record) -> Found:
        call = record.answered()
        recorded = [call.response, call.error, record.fields.get("python")]
        response, error, python = renamed = self._matcher.renamed(record, recorded)
        how: Literal["kept", "reused"] = "kept" if record.kept else "reused"
        return Found(replace(call, response=response, error=error), record, how, python, renamed is not recorded)

    def _edited(self, call: Call, record: Record | None) -> Found | None:
        """The edit is for the call that matches the fork point's record, or else for the one most like it."""
        edit, point = self.unused_edit, self.fork_point
        if not (edit and point) or (record or nearest(call, self.records, self._tolerance)) is not point:
            return None
        self.unused_edit, point.used = None, True
        # The tool's changes to files stand, unless it is now asked for something else.
        files = point.answered().files if record else None
        return Found(edit.applied_to(replace(call, files=files), to_plain), record, "reused", is_altered=True)

    def _run_or_reuse(self, call: Call, record: Record | None, is_sound: bool) -> Found:
        if self._options.may_run(call.name) and not (self._options.prefers_records and is_sound):
            return Found(record=record)
        if record and record in self._around_fork_point:
            raise needs_consent(call.name, "the step of the fork point was made while it ran")
        if record and is_sound:
            return self._found(record)
        reason = "its record has no result" if record else "no record has these arguments"
        raise needs_consent(call.name, reason, call.request, can_stub=call.protocol is None)

    def _stubbed(self, call: Call, record: Record | None, given: Any) -> Found:
        named = [other for other in self.records if other.name == call.name and other.kind == "tool"]
        if not record and (record := next((other for other in named if not other.used), None)):
            record.used = True
        if given is not MISSING:
            how: Literal["kept", "reused"] = "kept" if self.replaying or (record and record.kept) else "reused"
            return Found(replace(call, response=given), record, how, is_altered=True)
        if record and (record.has_outcome or (record.kept and record.is_finished)):
            return self._found(record)._replace(is_altered=True)
        if not (finished := [other for other in named if other.has_outcome]):
            raise needs_consent(call.name, "the run has no result of it to stub it with", call.request)
        last = self._found(finished[-1])
        return last._replace(record=None, how="kept" if self.replaying else "reused", is_altered=True)

    def _check_past_fork_point(self, call: Call) -> None:
        """A call with no record is new work, unless it stands in for one that the branch already has."""
        if not self.replaying and not any((r.kind, r.name) == (call.kind, call.name) for r in self.missing()):
            return
        candidates = [record for record in self.records if record not in self._excused]
        like = nearest(call, candidates, self._tolerance)
        if like and like.kept:
            raise other_request(call, like, self._tolerance, self._advice(call, like))
        if self.replaying:
            raise self._unrecorded(call)

    def _advice(self, call: Call, like: Record) -> str:
        stub = f" --stub-tool {call.name} answers it whatever the arguments." if call.protocol is None else ""
        if self._unfinished:
            return f"Or its record may be missing. {self._unfinished}"
        if self.replaying:
            return f"If the change is intended, fork the run with --at {like.label}.{stub}"
        return f"Steps before the fork point must repeat, so for an intended change use --at {like.label}.{stub}"

    def _unrecorded(self, call: Call) -> ReplayDivergence:
        if self._unfinished:
            return unrecorded_call(call, "that the recording lacks", f"{self._unfinished} A fork can go on from there.")
        hint = "Its code or its input has changed. If that is intended, fork the run, or record it again."
        return unrecorded_call(call, "that was not recorded", hint)

    def _enclosing(self, record: Record | None) -> set[Record]:
        found: set[Record] = set()
        meta = record.step.meta if record else {}
        tokens = {meta.get("inside"), *meta.get("during", ())} - {None}
        for other in self.records:  # an outer step comes after its inner ones
            if other.step.meta.get("encloses", "") in tokens:
                found.add(other)
                tokens |= {other.step.meta.get("inside")} - {None}
        return found
