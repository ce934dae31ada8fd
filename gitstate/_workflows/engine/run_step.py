"""`flow.run`: a step is passed over, replayed, or run and committed."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gitstate._errors import EffectBlocked, InvalidState, PolicyViolation
from gitstate._format.commits import Commit
from gitstate._format.draft import Draft
from gitstate._recording.attempts import read_attempts
from gitstate._recording.files import CallFiles
from gitstate._recording.recorder import CallPolicy
from gitstate._recording.sources import CallSource, Chain, Scope
from gitstate._recording.sources.edited import Edited, StandIn
from gitstate._recording.sources.live import Live, Resumed, Reused
from gitstate._store.call_entries import load_call
from gitstate._store.call_log import slot_for
from gitstate._store.interface import history_of
from gitstate._values.plain import to_plain, to_typed
from gitstate._values.records import StepMeta, StepRecord
from gitstate._workflows.engine.attempt import Result, Task, execute, finish_draft
from gitstate._workflows.engine.cursor import BranchCursor
from gitstate._workflows.engine.executors import run_remotely
from gitstate._workflows.engine.interrupts import Halt, halting, warn
from gitstate._workflows.engine.replaying import replay_step
from gitstate._workflows.engine.stale_results import stale_notices
from gitstate._workflows.engine.trials import Exact, Metered
from gitstate._workflows.step import Bound, Step


def arguments_of(bound: Bound) -> dict[str, Any]:
    """By name, so that passing one by position or by keyword makes the same step."""
    named = bound.target._signature.bind(None, *bound.args, **bound.kwargs).arguments
    first, *rest = named.items()
    return dict(rest) if first[1] is None else {first[0]: first[1][1:], **dict(rest)}


def run_step(cursor: BranchCursor, step: Step[...], bound: Bound) -> Any:
    with cursor.operation() as position:
        arguments = arguments_of(bound)
        record = cursor.describe(step.name, position, arguments)
        if found := cursor.recorded(record):
            commit, record = found
            if cursor.driver.options.replaying and record.kind == "step":
                task = _task(cursor, step, bound, position, record.meta.get("model") or cursor.driver.model())
                replay_step(cursor, task, commit, record, "unrecorded" if record.code == step._code else "code")
            else:
                cursor.notify("skipped", record, commit.id.hex())
            cursor.pass_over(record)
        else:
            cursor.go_live(record)
            with _here_if_edited(cursor, position):
                record = _run_live(cursor, step, bound, record, arguments)
    returned, schema = to_plain(record.returned), step._options.returns
    return returned if schema is None else to_typed(returned, schema)


@contextlib.contextmanager
def _here_if_edited(cursor: BranchCursor, position: str) -> Iterator[None]:
    """A worker knows records only by their request, and an edit must reach its call whatever that asks."""
    executor = cursor.executor
    cursor.executor = None if position == cursor.driver.edited_at else executor
    try:
        yield
    finally:
        cursor.executor = executor


def _task(cursor: BranchCursor, step: Step[...], bound: Bound, position: str, model: str | None) -> Task:
    driver, options = cursor.driver, step._options
    redact = cursor.history.redact
    if cursor.folder and (cursor.executor is None or driver.options.replaying):
        with halting():
            redact = cursor.folder.workdir(cursor.at).paths.outward.before(redact)
    policy = CallPolicy(
        step=step.name,
        creative=options.creative,
        max_temperature=driver.declared.max_temperature,
        model=model,
        redact=redact,
    )
    return Task(
        function=step._function,
        args=bound.args,
        kwargs=bound.kwargs,
        options=options,
        policy=policy,
        creative_paths=dict(cursor.creative.paths),
        key_seed=f"{driver.settings.origin.get('keys', driver.settings.uuid)} {position} {step.name}",
        deps=driver.options.deps,
    )


def _run_live(cursor: BranchCursor, step: Step[...], bound: Bound, record: StepRecord, arguments: Any) -> StepRecord:
    options, model = step._options, cursor.driver.model()
    record = replace(record, code=step._code, creative=options.creative, reads_creative=options.reads_creative)
    cursor.notify("started", record)
    try:
        if not options.reads_creative:
            cursor.creative.check_arguments(step.name, to_plain(arguments))
        result = _execute(cursor, _task(cursor, step, bound, record.position, model), record)
    except PolicyViolation as violation:
        result = Result(draft=cursor.draft(), error=violation)
    except Halt as halt:
        if isinstance(halt.error, EffectBlocked):
            _undo(cursor, record)
        raise
    used_model = any(call.get("model") == model for call in result.calls)
    meta: StepMeta = {**record.meta, "model": model} if model and used_model else record.meta
    if result.finish_order and result.error is None:
        meta = {**meta, "finish_order": result.finish_order}
    with halting():
        calls = cursor.stale.marked(result.calls)
    record = replace(record, reads=result.reads, calls=calls, returned=result.returned, meta=meta)
    if result.error is None:
        try:
            record = replace(record, writes=finish_draft(result.draft, record.name))
            notices = cursor.driver.set_values.notices(record, cursor.draft, result.draft)
            cursor.notify("finished", record, _commit(cursor, result.draft, record).id.hex())
            for notice in (*notices, *_unused_edit(cursor, record), *stale_notices(record)):
                warn(notice)
            return record
        except InvalidState as error:
            result.error = error
    _undo(cursor, record)
    raise cursor.commit_failure(record, result.error)


def _unused_edit(cursor: BranchCursor, step: StepRecord) -> list[str]:
    if step.position != cursor.driver.edited_at or any(call.get("edit") for call in step.calls):
        return []
    return [f"Step {step.name!r} finished without the answer or result that this fork gave it."]


def _commit(cursor: BranchCursor, draft: Draft, record: StepRecord) -> Commit:
    if cursor.folder is None or cursor.executor:
        return cursor.commit(draft, record)
    with halting():
        if git := cursor.folder.workdir(cursor.at).git_change():
            record = replace(record, meta={**record.meta, "git": cursor.history.plain(git)})
        return cursor.folder.commit(lambda files: cursor.commit(draft, record, files=files))


def _undo(cursor: BranchCursor, record: StepRecord) -> None:
    if cursor.folder and not cursor.driver.bridge.stopped:
        with halting():
            cursor.folder.undo(cursor.at, record.name)


def _sources(cursor: BranchCursor, step: StepRecord) -> tuple[Scope, Resumed, CallSource]:
    log, reuse = cursor.driver.log, cursor.driver.reuse
    slots = [slot_for("step", series, step.position) for series in reuse.series]
    scope = Scope(log, slots[-1], step.name, step.position)
    failures = [cursor.history.step(c) for c in cursor.to_retry if c.trailer("Position") == step.position]
    effects = (call for failure in failures for call in failure.calls if call.get("effect"))
    resumed = Resumed(read_attempts(log, slots), has_failed=bool(failures))
    dropped = {call["name"] for call in effects if not log.find(call["id"])}
    if step.args_digest and step.position not in (earlier := cursor.driver.places_in_open_lanes(step)):
        cursor.driver.begun.note_moved(step, earlier)
    live = Live(scope, resumed, reuse, dropped, cursor.driver.begun)
    sources: list[CallSource] = [resumed, Reused(scope, resumed.attempts, reuse.records)]
    if trial := cursor.driver.options.trial:
        stand_ins = trial.recording.stand_ins(step.position)
        sources.insert(
            0, Exact(trial.recording.calls_of(step)) if trial.is_exact else StandIn(stand_ins.stub, live.write)
        )
        sources += [StandIn(stand_ins.effect, live.write), Metered(trial.before_model_call)]
    if step.position == cursor.driver.edited_at and not cursor.driver.options.fresh:
        sources.insert(0, Edited(log, cursor.driver.branch, lambda id: reuse.records.use([id])))
    source = Chain(*sources, live)
    if cursor.driver.options.fresh:
        source.retry()
    return scope, resumed, source


def _execute(cursor: BranchCursor, task: Task, record: StepRecord) -> Result:
    driver = cursor.driver

    def notify(kind: Any, data: Any) -> None:
        cursor.notify(kind, record, data)

    def check(draft: Draft) -> None:
        driver.state_schema.check(functools.partial(draft.get, ()))

    def new_files() -> CallFiles | None:
        if cursor.folder is None:
            return None
        lender = history_of(source) if (source := driver.options.effects_from) else None
        with halting():
            return CallFiles(cursor.folder.begin(cursor.at, record.name), driver.log, lender)

    new_draft = functools.partial(cursor.step_draft, task.policy.redact)
    with halting():
        scope, resumed, source = _sources(cursor, record)
    if cursor.executor is None:
        return execute(task, new_draft, source, driver.bridge, notify, check, new_files)
    known = resumed.matcher.unused() + driver.reuse.records.at(scope)
    inner = {id for outer in known for id in outer.inner}
    reusable = [load_call(k.log, k.id) for k in known if k.effect or k.id not in inner]
    trial = driver.options.trial
    reusable = trial.recording.calls_of(record) if trial and trial.is_exact else reusable
    stand_ins = trial.recording.stand_ins(record.position) if trial else None
    result = run_remotely(
        cursor.executor, task, new_draft(), source, reusable, notify, driver.reuse.allow_effects, stand_ins
    )
    if trial:  # a worker's calls can be counted only once they are made
        with halting():
            for call in result.calls:
                if call["kind"] == "model" and not call.get("reused"):
                    trial.before_model_call()
    try:
        if result.error is None:
            check(result.draft)
    except InvalidState as error:
        result.error = error
    return result
