"""`flow.run`: a step is passed over, replayed, or run and committed."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from gitstate._errors import InvalidState, PolicyViolation
from gitstate._format.commits import Commit
from gitstate._format.draft import Draft
from gitstate._store.calls import load_call
from gitstate._store.history import state_folder
from gitstate._store.snapshot import changes_between
from gitstate._values.identity import request_key
from gitstate._values.paths import MISSING, format_path
from gitstate._values.plain import to_plain, to_typed
from gitstate._values.records import Call, StepRecord
from gitstate._values.tagged import dumps
from gitstate._workflows.books import LiveBook
from gitstate._workflows.context import CURRENT_STEP
from gitstate._workflows.divergence import divergence, other_call, state_diff, value_diff
from gitstate._workflows.execution import Result, Task, attempt_step, execute
from gitstate._workflows.failures import Halt, halting
from gitstate._workflows.lane import Lane
from gitstate._workflows.recorder import CallPolicy
from gitstate._workflows.remote import run_remotely
from gitstate._workflows.step import Bound, Step


def arguments_of(bound: Bound) -> dict[str, Any]:
    """By name, so that passing one by position or by keyword makes the same step."""
    named = bound.target._signature.bind(None, *bound.args, **bound.kwargs).arguments
    first, *rest = named.items()
    return dict(rest) if first[1] is None else {first[0]: first[1][1:], **dict(rest)}


def run_step(lane: Lane, step: Step[...], bound: Bound) -> Any:
    with lane.operation() as position:
        arguments = arguments_of(bound)
        record = lane.describe(step.name, position, arguments)
        if found := lane.recorded(record):
            commit, record = found
            if lane.runner.options.replaying and record.kind == "step":
                _replay(lane, step, bound, commit, record)
            else:
                lane.notify("skipped", record, commit.id.hex())
            lane.pass_over(record)
        else:
            lane.go_live(record)
            record = _run_live(lane, step, bound, record, arguments)
    returned, schema = to_plain(record.returned), step._options.returns
    return returned if schema is None else to_typed(returned, schema)


def _task(lane: Lane, step: Step[...], bound: Bound, position: str, model: str | None) -> Task:
    runner, options = lane.runner, step._options
    policy = CallPolicy(
        step=step.name,
        creative=options.creative,
        max_temperature=runner.declared.max_temperature,
        model=model,
        redact=lane.history.redact,
    )
    return Task(
        function=step._function,
        args=bound.args,
        kwargs=bound.kwargs,
        options=options,
        policy=policy,
        creative_paths=dict(lane.creative.paths),
        key_seed=f"{runner.settings.origin.get('keys', runner.settings.uuid)} {position} {step.name}",
        deps=runner.options.deps,
    )


def _finish_draft(draft: Draft, name: str) -> list[str]:
    """Name the step in the state, if the state has a place for that, and give the step's own writes."""
    writes = [format_path(path) for path in draft.written if path != (CURRENT_STEP,)]
    if draft.tree.child(draft.root, CURRENT_STEP) is not MISSING:
        draft.put((CURRENT_STEP,), name)
    return writes


def _run_live(lane: Lane, step: Step[...], bound: Bound, record: StepRecord, arguments: Any) -> StepRecord:
    options, model = step._options, lane.runner.model()
    record = replace(record, code=step._code, creative=options.creative, reads_creative=options.reads_creative)
    lane.notify("started", record)
    try:
        if not options.reads_creative:
            lane.creative.check_arguments(step.name, to_plain(arguments))
        result = _execute(lane, _task(lane, step, bound, record.position, model), record)
    except PolicyViolation as violation:
        result = Result(draft=lane.draft(), error=violation)
    used_model = any(call.get("model") == model for call in result.calls if model)
    meta = {**record.meta, "model": model} if used_model else record.meta
    record = replace(record, reads=result.reads, calls=result.calls, returned=result.returned, meta=meta)
    if result.error is None:
        try:
            record = replace(record, writes=_finish_draft(result.draft, record.name))
            lane.notify("finished", record, lane.commit(result.draft, record).id.hex())
            return record
        except InvalidState as error:
            result.error = error
    raise lane.commit_failure(record, result.error)


def _execute(lane: Lane, task: Task, record: StepRecord) -> Result:
    runner = lane.runner

    def notify(kind: Any, data: Any) -> None:
        lane.notify(kind, record, data)

    def check(draft: Draft) -> None:
        runner.shape.check(functools.partial(draft.get, ()))

    with halting():
        earlier = [commit for commit in lane.to_retry if commit.trailer("Position") == record.position]
        book = LiveBook(runner.log, record, runner.reuse, list(map(lane.history.step, earlier)))
    if lane.executor is None:
        return execute(task, lane.draft, book, runner.bridge, notify, check)
    result = run_remotely(lane.executor, task, lane.draft(), book, notify, allow_effects=runner.reuse.allow_effects)
    try:
        if result.error is None:
            check(result.draft)
    except InvalidState as error:
        result.error = error
    return result


class _ReplayBook:
    """Answers from the step's record alone. It has no way to make a call."""

    def __init__(self, calls: list[Call], step: StepRecord, cause: str) -> None:
        self._step, self._cause = step, cause
        self._by_key: dict[str, list[Call]] = {}
        for call in reversed(calls):
            self._by_key.setdefault(request_key(call), []).append(call)

    def unused(self) -> list[Call]:
        order = {call["id"]: index for index, call in enumerate(self._step.calls)}
        return sorted((call for calls in self._by_key.values() for call in calls), key=lambda call: order[call.id])

    def answer(self, call: Call) -> Call:
        if recorded := self._by_key.get(request_key(call)):
            return recorded.pop()
        raise other_call(self._step, self._cause, call, self.unused())

    def write(self, call: Call) -> Call:
        raise other_call(self._step, self._cause, call, [])

    def retry(self) -> None:
        """A replay makes one attempt: the one that succeeded."""


def _replay(lane: Lane, step: Step[...], bound: Bound, commit: Commit, record: StepRecord) -> None:
    runner, cause = lane.runner, "unrecorded" if record.code == step._code else "code"
    lane.notify("started", record)
    with halting():
        # A tool is not run again, so neither are the calls that it made.
        calls = [load_call(runner.log, call["id"]) for call in record.calls if not call.get("inner")]
    book = _ReplayBook(calls, record, cause)
    task = _task(lane, step, bound, record.position, record.meta.get("model") or runner.model())
    result = attempt_step(task, lane.draft(), book, runner.bridge, lambda kind, data: lane.notify(kind, record, data))
    if result.error is not None:
        failure = divergence(record, f"now raises {type(result.error).__name__}: {result.error}".rstrip("."), cause)
        failure.__cause__ = result.error
        raise Halt(failure)
    _finish_draft(result.draft, record.name)
    check_same_state(lane, result.draft, commit, record, cause)
    if dumps(result.returned) != dumps(record.returned):
        raise Halt(divergence(record, "returns another value", cause, value_diff(record.returned, result.returned)))
    if unused := book.unused():
        diff = value_diff(unused[0].request, MISSING)
        raise Halt(divergence(record, f"no longer makes its call {unused[0].name!r}", cause, diff))
    with runner.lock:
        runner.replayed_steps += 1
        runner.replayed_calls += len(record.calls)
    lane.notify("finished", record, commit.id.hex())


def check_same_state(lane: Lane, draft: Draft, commit: Commit, record: StepRecord, cause: str) -> None:
    recorded, now = lane.history.state(commit), state_folder(draft.tree, draft.root)
    if now != recorded:
        diff = state_diff(changes_between(draft.tree, recorded, now))
        raise Halt(divergence(record, "gives another state" + ("" if diff else ", in key order alone"), cause, diff))
