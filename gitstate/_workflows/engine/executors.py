"""Running a step on a process pool or a Dask cluster. The worker needs no disk: the runner commits for it."""

from __future__ import annotations

import contextlib
import pickle
import secrets
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

from gitstate._errors import InvalidArgument, InvalidState
from gitstate._format.batched import BatchedDraft
from gitstate._format.draft import Draft
from gitstate._format.tree import Tree
from gitstate._recording.exceptions import describe, rebuild, traceback_text
from gitstate._recording.sources import CallSource, OuterCall
from gitstate._recording.sources.edited import StandIns
from gitstate._recording.sources.recorded import Remote
from gitstate._storage.locks import ThreadLock
from gitstate._values.identity import request_key
from gitstate._values.paths import Path
from gitstate._values.records import Call, CallSummary, ErrorRecord
from gitstate._workflows.context import Edit, apply_edit
from gitstate._workflows.engine.attempt import Result, Task, execute
from gitstate._workflows.engine.bridge import Bridge
from gitstate._workflows.engine.interrupts import Halt, halting
from gitstate._workflows.events import EventKind
from gitstate._workflows.step import innermost

_pickling = ThreadLock()


class Executor(Protocol):
    def submit(self, function: Callable[..., Any], /, *args: Any) -> Any: ...


class _Report(NamedTuple):
    reads: list[str]
    edits: list[Edit]
    calls: list[CallSummary]
    made: list[Call]
    events: list[tuple[EventKind, Any]]
    returned: Any = None
    error: ErrorRecord | None = None
    traceback: str = ""
    halted: bool = False
    finish_order: Sequence[int] = ()


def run_remotely(
    executor: Executor,
    task: Task,
    draft: Draft,
    source: CallSource,
    reusable: list[Call],
    notify: Callable[[EventKind, Any], None],
    allow_effects: bool,
    stand_ins: StandIns | None = None,
) -> Result:
    job = replace(task, is_remote=True), _visible_state(task, draft), reusable, allow_effects, stand_ins
    try:
        # The nonce keeps Dask from taking a retry for a task that it has already done.
        report: _Report = executor.submit(_work, _pickled(job, task), secrets.token_hex(8)).result()
    except Exception as error:
        return Result(draft=draft, error=error)
    ids: dict[str, str] = {}
    with halting():
        for made in report.made:
            call = replace(made, inner=tuple(ids.get(id, id) for id in made.inner)) if type(made) is OuterCall else made
            ids[made.id] = source.write(call, request_key(call)).id
    for event in report.events:
        notify(*event)
    calls: list[CallSummary] = [{**call, "id": ids.get(call["id"], call["id"])} for call in report.calls]
    result = Result(draft=draft, reads=report.reads, calls=calls, returned=report.returned)
    result.finish_order = list(report.finish_order)
    if report.error:
        result.error = rebuild(report.error)
        result.error.add_note(f"On the worker:\n{report.traceback}")
        if report.halted:
            raise Halt(result.error)
        return result
    try:
        for edit in report.edits:
            apply_edit(draft, edit)
    except InvalidState as error:
        result.error = error
    return result


def _visible_state(task: Task, draft: Draft) -> Any:
    """What the step may read, and the places where it may write, since an edit needs what is there."""
    reads, writes = task.options.reads, task.options.writes
    if reads is None or writes is None:
        return draft.get(())
    return _pruned(draft, (), [*reads, *writes])


def _pruned(draft: Draft, path: Path, patterns: Iterable[Path]) -> Any:
    node, depth = draft.tree.at(draft.root, path), len(path)
    patterns = list(patterns)
    if any(len(pattern) == depth for pattern in patterns) or not draft.tree.is_object(node):
        return draft.get(path)
    wanted = {key: [p for p in patterns if p[depth] in ("*", key)] for key in draft.tree.keys(node)}
    return {key: _pruned(draft, (*path, key), below) for key, below in wanted.items() if below}


def _pickled(job: object, task: Task) -> bytes:
    """Send the code of the step's module along where that is possible: a worker may not have the file."""
    import cloudpickle

    module = sys.modules.get(innermost(task.function).__module__)
    with _pickling:
        if module and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            try:
                with contextlib.suppress(Exception):
                    return bytes(cloudpickle.dumps(job))
            finally:
                cloudpickle.unregister_pickle_by_value(module)
        try:
            return bytes(cloudpickle.dumps(job))
        except Exception as error:
            raise InvalidArgument(
                f"Step {task.options.name!r} cannot be sent to a worker: {error}.",
                "Its function, the globals it uses, its arguments and deps= must all be picklable.",
            ) from error


def _work(job: bytes, nonce: str) -> _Report:
    """Runs on the worker. `job` comes from this user's own runner, never from a stored run."""
    task, state, known, allow_effects, stand_ins = pickle.loads(job)
    source, bridge, redact = Remote(known, allow_effects, stand_ins), Bridge(), task.policy.redact
    events: list[tuple[EventKind, Any]] = []

    def notify(kind: EventKind, data: Any) -> None:
        with contextlib.suppress(Exception):  # an event that cannot travel is not worth a step
            events.append((kind, pickle.loads(pickle.dumps(data))))

    try:
        result = execute(task, lambda: BatchedDraft(Tree.detached(), state, redact), source, bridge, notify)
    except Halt as halt:
        return _Report([], [], [], source.made, events, error=describe(halt.error, redact), halted=True)
    finally:
        bridge.close()
    report = _Report(result.reads, result.edits, result.calls, source.made, events, result.returned)
    if result.error is None:
        return report._replace(finish_order=result.finish_order)
    return report._replace(error=describe(result.error, redact), traceback=traceback_text(result.error, redact))
