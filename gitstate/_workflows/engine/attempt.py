"""Running one step's function, with its retries and timeout. Nothing here touches the store."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gitstate._errors import InvalidState, PolicyViolation, StepFailed, StepTimeout
from gitstate._format.draft import Draft
from gitstate._recording.files import CallFiles
from gitstate._recording.recorder import CallPolicy, Recorder
from gitstate._recording.sources import CallSource
from gitstate._values.paths import MISSING, Path, format_path
from gitstate._values.plain import to_exact, to_plain, to_typed
from gitstate._values.records import CURRENT_STEP, CallSummary
from gitstate._workflows.context import Context, Edit
from gitstate._workflows.engine.arguments import private
from gitstate._workflows.engine.bridge import Bridge, TimedOut
from gitstate._workflows.engine.interrupts import Halt
from gitstate._workflows.events import EventKind
from gitstate._workflows.step import StepOptions

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0


@dataclass(frozen=True, kw_only=True)
class Task:
    """All that a step needs beside its state and its calls. A worker on another machine can be sent one."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    options: StepOptions
    policy: CallPolicy
    creative_paths: dict[Path, str]
    key_seed: str
    deps: Any
    is_remote: bool = False
    """It runs on a copy of the state, so its edits are sent back."""


@dataclass(kw_only=True)
class Result:
    draft: Draft
    reads: list[str] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    calls: list[CallSummary] = field(default_factory=list)
    finish_order: list[int] = field(default_factory=list)
    returned: Any = None
    error: BaseException | None = None


def execute(
    task: Task,
    new_draft: Callable[[], Draft],
    source: CallSource,
    bridge: Bridge,
    notify: Callable[[EventKind, Any], None],
    check: Callable[[Draft], None] = lambda draft: None,
    new_files: Callable[[], CallFiles | None] = lambda: None,
) -> Result:
    """The last attempt's result. Each attempt starts from the snapshot again; `check` may fail one."""
    result = attempt_step(task, new_draft(), source, bridge, notify, check, new_files())
    for retry in range(task.options.retries):
        if result.error is None or isinstance(result.error, PolicyViolation | SystemExit):
            break
        notify("retrying", str(result.error) or type(result.error).__name__)
        bridge.pause(min(_FIRST_PAUSE * 2 ** min(retry, 10), _LONGEST_PAUSE))
        if bridge.stopped:
            break
        source.retry()
        result = attempt_step(task, new_draft(), source, bridge, notify, check, new_files())
    return result


def attempt_step(
    task: Task,
    draft: Draft,
    source: CallSource,
    bridge: Bridge,
    notify: Callable[[EventKind, Any], None],
    check: Callable[[Draft], None] = lambda draft: None,
    files: CallFiles | None = None,
) -> Result:
    options, result = task.options, Result(draft=draft)
    recorder = Recorder(source, task.policy, notify, bridge.is_stopped, files)
    ctx = Context(
        options,
        draft,
        recorder,
        creative_paths=task.creative_paths,
        key_seed=task.key_seed,
        deps=task.deps,
        keeps_edits=task.is_remote,
    )
    args, kwargs = recorder.to_agent.value(private((task.args, task.kwargs)))
    try:
        try:
            returned = bridge.call(functools.partial(task.function, ctx, *args, **kwargs), options.timeout)
        finally:
            recorder.close()
        result.returned = _recordable(returned, task)
        with ctx._lock:
            check(draft)
        recorder.record_abandoned()
    except TimedOut:
        result.error = StepTimeout(
            f"Step {options.name!r} ran past its timeout of {options.timeout} s.",
            "Raise timeout=, or give the step less to do.",
            step=options.name,
        )
    except asyncio.CancelledError as error:
        if bridge.stopped:
            raise Halt(bridge.stopped) from None
        hint = "The run itself was not cancelled; look for a task that the step awaits."
        result.error = StepFailed(f"Step {options.name!r} raised CancelledError.", hint, type="CancelledError")
        result.error.__cause__ = error
    except (Exception, SystemExit) as error:
        result.error = recorder.violation or error  # SDKs wrap whatever their transport raises
    if recorder.fatal:
        raise Halt(recorder.fatal)
    with ctx._lock:
        result.reads = to_plain([format_path(path) for path in ctx._reads], redact=task.policy.redact)
        result.edits, result.calls = list(ctx._edits), recorder.summaries()
        result.finish_order = recorder.finish_order()
    recorder.forget_calls()
    return result


def finish_draft(draft: Draft, name: str) -> list[str]:
    """Name the step in the state, if the state has a place for that, and give the step's own writes."""
    writes = [format_path(path) for path in draft.written if path != (CURRENT_STEP,)]
    if draft.tree.child(draft.root, CURRENT_STEP) is not MISSING:
        draft.put((CURRENT_STEP,), name)
    return writes


def _recordable(returned: Any, task: Task) -> Any:
    try:
        plain = (to_plain if task.options.returns is None else to_exact)(returned, redact=task.policy.redact)
    except InvalidState as error:
        message = f"What step {task.options.name!r} returned cannot be recorded. {error.message}"
        raise InvalidState(message, error.hint, **error.details) from None
    if task.options.returns is not None:
        to_typed(plain, task.options.returns)
    return plain
