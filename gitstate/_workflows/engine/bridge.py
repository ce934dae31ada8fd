"""Threads and event loops.

The runner is written once, synchronously. Async steps and workflows run on an event loop while a runner's thread
waits for them: the caller's own loop under `astart`, so that its clients work in them, else a private one.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import inspect
import math
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any, TypeVar

T = TypeVar("T")

_CLEANUP_SECONDS = 5
_POLL_SECONDS = 0.2


class TimedOut(Exception):
    pass


class Outcome:
    """A result or any exception, carried as a value: asyncio gives some exceptions meanings of its own."""

    def __init__(self, value: Any = None, error: BaseException | None = None) -> None:
        self.value, self.error = value, error

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


def attempt(function: Callable[[], Any]) -> Outcome:
    try:
        return Outcome(function())
    except BaseException as error:
        return Outcome(error=error)


def in_thread(function: Callable[[], Any]) -> Future[Outcome]:
    """A thread of its own, never a shared pool's: runners wait for each other, and a full pool would deadlock."""
    future: Future[Outcome] = Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()
    threading.Thread(target=lambda: future.set_result(context.run(attempt, function)), daemon=True).start()
    return future


async def off_loop(function: Callable[[], T], on_cancel: Callable[[], None]) -> T:
    """Await blocking work. If cancelled, ask it to stop and wait until it has, so that it leaves nothing locked."""
    work = asyncio.wrap_future(in_thread(function))
    try:
        outcome = await asyncio.shield(work)
    except asyncio.CancelledError:
        on_cancel()
        # An anyio scope cancels again on every turn of the loop, unless it is shielded its own way.
        anyio = sys.modules.get("anyio")
        with anyio.CancelScope(shield=True) if anyio else contextlib.nullcontext():
            while not work.done():
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.wait([work])
        raise
    result: T = outcome.unwrap()
    return result


class Bridge:
    """Calls sync and async functions for one execution, with timeouts, and stops them all when asked."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._loop = loop
        self._own_loop: tuple[asyncio.Event, Future[Outcome]] | None = None
        self._lock = threading.Lock()
        self._tasks: dict[Future[Outcome], asyncio.Task[Outcome]] = {}
        self._stopping = threading.Event()
        self.stopped: BaseException | None = None
        """Why nothing more may be started or committed."""
        self.look_outside: Callable[[], object] = lambda: None
        """Calls `stop` if another process has asked for that."""

    def is_stopped(self) -> bool:
        if self.stopped is None:
            self.look_outside()
        return self.stopped is not None

    def call(self, function: Callable[[], Any], timeout: float | None = None) -> Any:
        """Call a function, sync or async. On a timeout a coroutine is cancelled, and a thread left behind."""
        if timeout is None or inspect.iscoroutinefunction(function):
            result = function()
        else:
            result = self._finish(in_thread(function), timeout)
        if not inspect.isawaitable(result):
            return result
        loop = self._event_loop()
        outcome: Future[Outcome] = Future()
        loop.call_soon_threadsafe(self._start, result, outcome)
        try:
            return self._finish(outcome, timeout)
        finally:
            if not outcome.done():
                loop.call_soon_threadsafe(self._cancel, outcome)
                wait([outcome], _CLEANUP_SECONDS)

    def pause(self, seconds: float) -> None:
        for interval in _intervals(seconds):
            if self._stopping.wait(interval) or self.is_stopped():
                return

    def stop(self, reason: BaseException | None = None) -> None:
        """Cancel every coroutine, now and from now on."""
        self.stopped = self.stopped or reason or asyncio.CancelledError()
        self._stopping.set()
        if self._loop:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(lambda: [self._cancel(outcome) for outcome in list(self._tasks)])

    def _start(self, awaitable: Awaitable[Any], outcome: Future[Outcome]) -> None:
        def finished(task: asyncio.Task[Outcome]) -> None:
            del self._tasks[outcome]
            if task.cancelled() and inspect.iscoroutine(awaitable):  # before it had begun
                awaitable.close()
            outcome.set_result(Outcome(error=asyncio.CancelledError()) if task.cancelled() else task.result())

        self._tasks[outcome] = asyncio.ensure_future(_settle(awaitable))
        self._tasks[outcome].add_done_callback(finished)
        if self.stopped:
            self._cancel(outcome)

    def _cancel(self, outcome: Future[Outcome]) -> bool:
        return outcome in self._tasks and self._tasks[outcome].cancel()

    def close(self) -> None:
        if self._loop and self._own_loop:
            finished, thread = self._own_loop
            self._loop.call_soon_threadsafe(finished.set)
            wait([thread], _CLEANUP_SECONDS)

    def _finish(self, outcome: Future[Outcome], timeout: float | None) -> Any:
        for interval in _intervals(timeout):
            if wait([outcome], interval).done:
                return outcome.result().unwrap()
            self.is_stopped()
        raise TimedOut

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                started: Future[asyncio.AbstractEventLoop] = Future()
                finished = asyncio.Event()

                async def serve() -> None:
                    started.set_result(asyncio.get_running_loop())
                    await finished.wait()

                self._own_loop = finished, in_thread(lambda: asyncio.run(serve()))
                self._loop = started.result()
            return self._loop


def _intervals(seconds: float | None) -> Iterator[float]:
    """A wait in short parts. None is for ever."""
    end = math.inf if seconds is None else time.monotonic() + seconds
    while (left := end - time.monotonic()) > _POLL_SECONDS:
        yield _POLL_SECONDS
    yield max(left, 0)


async def _settle(awaitable: Awaitable[Any]) -> Outcome:
    try:
        return Outcome(await awaitable)
    except BaseException as error:
        return Outcome(error=error)
