"""What a workflow function is given."""

from __future__ import annotations

import asyncio
import functools
import inspect
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import replace
from typing import Any, Literal, ParamSpec, overload

from gitstate._errors import InvalidArgument
from gitstate._store.snapshot import REQUIRED
from gitstate._values.paths import PathLike, brief, parse_path
from gitstate._values.records import StepRecord
from gitstate._workflows.engine.bridge import off_loop
from gitstate._workflows.engine.cursor import BranchCursor
from gitstate._workflows.engine.executors import Executor
from gitstate._workflows.engine.fanout import DEFAULT_LIMIT, FanOut
from gitstate._workflows.engine.patches import patched
from gitstate._workflows.engine.run_step import run_step
from gitstate._workflows.engine.waiting import Duration, Question, seconds_in, wait
from gitstate._workflows.step import Bindable, Bound, Step, as_bound, is_async

P = ParamSpec("P")
Runnable = Bindable[...] | Bound
Operation = Coroutine[Any, Any, Any]


class Flow:
    """Runs steps for a workflow. On a resume it passes over those that are committed already."""

    def __init__(self, cursor: BranchCursor) -> None:
        self._cursor = cursor

    def get(self, path: PathLike, default: Any = REQUIRED, *, schema: Any = None) -> Any:
        """Read the snapshot after the last step passed; never the head, so a loop cannot see its own future."""
        return self._cursor.get(parse_path(path), default, schema)

    @overload
    def run(self, step: Bindable[P], /, *args: P.args, **kwargs: P.kwargs) -> Any: ...
    @overload
    def run(self, step: Bound, /, *args: Any, **kwargs: Any) -> Any: ...
    def run(self, step: Runnable, /, *args: Any, **kwargs: Any) -> Any:
        """Run a step, or another workflow in line, and give its recorded return value."""
        return _run(self._cursor, as_bound(step, *args, **kwargs))

    def parallel(
        self,
        items: Iterable[Runnable],
        *,
        limit: int = DEFAULT_LIMIT,
        on_error: Literal["raise", "collect"] = "raise",
        on_stale: Literal["record", "fail"] = "record",
        executor: Executor | None = None,
    ) -> list[Any]:
        """Run bound steps or workflows side by side, merge them, and give their return values in order.

        Siblings always finish. With `on_error="raise"` a failure leaves everything unmerged; with "collect" the
        successes merge, and each failure stands in the result as its exception. `executor` is a process pool or
        a Dask client to run the steps on.
        """
        limit = DEFAULT_LIMIT if limit is None else limit
        for option, value, valid, hint in (
            ("items", items, isinstance(items, Iterable), "Give a list of steps, such as [step.bind(x), ...]."),
            ("limit", limit, type(limit) is int and limit > 0, "Give a whole number above zero."),
            ("on_error", on_error, on_error in ("raise", "collect"), "Give 'raise' or 'collect'."),
            ("on_stale", on_stale, on_stale in ("record", "fail"), "Give 'record' or 'fail'."),
            ("executor", executor, executor is None or hasattr(executor, "submit"), "Give a pool or a Dask client."),
        ):
            if not valid:
                raise InvalidArgument(f"flow.parallel() cannot take {brief(value)} as {option}.", hint)
        bound, collect = [as_bound(item) for item in items], on_error == "collect"
        return FanOut(
            self._cursor, bound, run_to_end, limit=limit, collect=collect, on_stale=on_stale, executor=executor
        ).run()

    def wait(
        self,
        name: str,
        *,
        ask: Any = None,
        into: PathLike | None = None,
        returns: Any = None,
        timeout: Duration | None = None,
        default: Any = None,
    ) -> Any:
        """Give the answer that `run.send(name, ...)` sent, and write it to the path `into`.

        With none yet, commit what is being asked and stop: the run is then `waiting`, with no process alive.
        A resume that finds no answer `timeout` seconds after the question was asked goes on with `default`.
        """
        path = None if into is None else parse_path(into)
        seconds = None if timeout is None else seconds_in(timeout, "timeout=")
        return wait(self._cursor, Question(name, ask, path, returns, seconds, default))

    def sleep(self, seconds: Duration) -> None:
        """Stop, with no process alive. A resume goes on once that long has passed; `gitstate worker` makes one."""
        wait(self._cursor, Question("sleep", timeout=seconds_in(seconds, "The sleep"), is_sleep=True))

    def patched(self, name: str) -> bool:
        """False where a run has already gone by without the change `name`, and true elsewhere.

        Put new steps under `if flow.patched(name):`, and runs that are past that point still resume and replay.
        """
        return patched(self._cursor, name)


class AsyncFlow:
    """`Flow` for async workflows: await `run`, `parallel`, `wait` and `sleep`."""

    def __init__(self, cursor: BranchCursor) -> None:
        self._flow = Flow(cursor)
        self._bridge = cursor.driver.bridge
        self._unstarted: list[tuple[str, Operation]] = []

    def _operation(self, method: str, work: Callable[[], Any]) -> Operation:
        async def perform() -> Any:
            self._refuse_unawaited(before=operation)
            return await off_loop(work, self._stop)

        operation = perform()
        self._unstarted.append((method, operation))
        return operation

    def _refuse_unawaited(self, before: Operation | None = None) -> None:
        """Python only warns of these, and `if flow.wait("approval"):` would pass for a yes."""
        while self._unstarted:
            method, operation = self._unstarted.pop(0)
            if operation is before:
                return
            if inspect.getcoroutinestate(operation) == inspect.CORO_CREATED:
                operation.close()
                raise InvalidArgument(f"flow.{method}() was never awaited.", f"Write `await flow.{method}(...)`.")

    def _stop(self) -> None:
        """Unless the whole run is being cancelled, the workflow did this itself, and no resume could repeat it."""
        hint = "Give the step timeout= instead, and run things side by side with flow.parallel()."
        self._bridge.stop(InvalidArgument("The workflow cancelled one of its own operations.", hint))

    def get(self, path: PathLike, default: Any = REQUIRED, *, schema: Any = None) -> Any:
        return self._flow.get(path, default, schema=schema)

    @overload
    def run(self, step: Bindable[P], /, *args: P.args, **kwargs: P.kwargs) -> Operation: ...
    @overload
    def run(self, step: Bound, /, *args: Any, **kwargs: Any) -> Operation: ...
    def run(self, step: Runnable, /, *args: Any, **kwargs: Any) -> Operation:
        return self._operation("run", lambda: self._flow.run(step, *args, **kwargs))

    def parallel(
        self,
        items: Iterable[Runnable],
        *,
        limit: int = DEFAULT_LIMIT,
        on_error: Literal["raise", "collect"] = "raise",
        on_stale: Literal["record", "fail"] = "record",
        executor: Executor | None = None,
    ) -> Coroutine[Any, Any, list[Any]]:
        return self._operation(
            "parallel",
            lambda: self._flow.parallel(items, limit=limit, on_error=on_error, on_stale=on_stale, executor=executor),
        )

    def wait(
        self,
        name: str,
        *,
        ask: Any = None,
        into: PathLike | None = None,
        returns: Any = None,
        timeout: Duration | None = None,
        default: Any = None,
    ) -> Operation:
        return self._operation(
            "wait", lambda: self._flow.wait(name, ask=ask, into=into, returns=returns, timeout=timeout, default=default)
        )

    def sleep(self, seconds: Duration) -> Operation:
        return self._operation("sleep", lambda: self._flow.sleep(seconds))

    def patched(self, name: str) -> bool:
        """Not awaited, like `get`."""
        return self._flow.patched(name)


def run_to_end(cursor: BranchCursor, bound: Bound) -> Any:
    try:
        result = _run(cursor, bound)
    except (Exception, BaseExceptionGroup, asyncio.CancelledError):
        cursor.check_running()  # the workflow may have turned what stopped it into an error of its own
        raise
    cursor.finish()
    return result


def _run(cursor: BranchCursor, bound: Bound) -> Any:
    target: Any = bound.target
    if isinstance(target, Step):
        return run_step(cursor, target, bound)
    if target._declared is not cursor.driver.declared:
        _add_rules(cursor, target._declared.rules)
    flow = AsyncFlow(cursor) if is_async(target._function) else Flow(cursor)
    result = cursor.driver.bridge.call(functools.partial(target._function, flow, *bound.args, **bound.kwargs))
    if isinstance(flow, AsyncFlow):
        flow._refuse_unawaited()
    return result


def _add_rules(cursor: BranchCursor, rules: dict[str, str]) -> None:
    """An inner workflow's rules apply to its own merges, where the outer one has none for the same pattern."""
    cursor.check_running()
    cursor.bring_up_to_date()
    settings = cursor.history.settings(cursor.at)
    if cursor.is_live and not rules.keys() <= settings.rules.keys():
        step = StepRecord(name="set rules", kind="settings", branch=cursor.branch, position=cursor.position)
        cursor.commit(cursor.draft(), step, replace(settings, rules=rules | settings.rules))
