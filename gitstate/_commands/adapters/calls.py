"""One call of a covered tool: ask the recorder, then either run the tool and report, or give what was recorded."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import time
from typing import TYPE_CHECKING, Any

from . import classes, errors, recorder
from .decoding import decode
from .encoding import Encoder, plain
from .patching import marked, report_unfit

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

# How much longer than in the recording a cancelled call waits to be cancelled again, in seconds.
_CANCEL_GRACE = 5.0


class Call:
    """An adapter makes one for each call. It overrides `changes` and `apply` if tools can alter the agent's memory."""

    def __init__(self, name: str, arguments: Any, call_id: str | None = None) -> None:
        self.name, self.arguments, self.call_id = name, arguments, call_id
        self.id: Any = None
        self.running = False
        self._reply: dict[str, Any] = {}
        self._details: dict[str, Any] = {}
        self._started = 0.0

    def prepare(self) -> None:
        """Called just before the tool really runs."""

    def changes(self, error: BaseException | None) -> Any:
        """What the tool did to the agent's memory, to be recorded beside its result."""

    def apply(self, changes: Any, error: BaseException | None) -> None:
        """Do that again, for a call that is answered from its record."""

    def to_record(self, result: Any) -> Any:
        return result

    def from_record(self, result: Any) -> Any:
        return result

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        """This and `finish` are all that speak to the recorder."""
        return ask(request)

    def finish(self, report: dict[str, Any] | None) -> None:
        finish(report)

    def is_repeat(self) -> bool:
        """Whether an outer layer has begun this very call, as when an overriding method calls `super()`."""
        outer = recorder.running_call()
        return outer is not None and outer.name == self.name and self.call_id in (None, outer.call_id)

    def begin(self, parent: Call | None) -> bool:
        """Whether the tool is to run."""
        request = {"name": self.name, "arguments": plain(self.arguments)}
        if self.call_id:
            request["call_id"] = self.call_id
        if parent is not None and parent.id is not None:
            request["parent"] = parent.id
        self._reply = self.ask(request)
        self.id, self._details = self._reply.get("id"), self._reply.get("python") or {}
        self._started = time.monotonic()
        return bool(self._reply["action"] == "run")

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Calls that are made within it are this one's children."""
        token = recorder.CURRENT.set(self)
        try:
            yield
        finally:
            with contextlib.suppress(ValueError):  # an abandoned coroutine is closed in another context
                recorder.CURRENT.reset(token)

    def start(self) -> None:
        self.running = True
        with self._best_effort():
            self.prepare()

    def ending(self, result: Any = None, error: BaseException | None = None) -> dict[str, Any] | None:
        """The report of how the call ended. It is made at once, since the agent may go on to change the result."""
        self.running = False
        if self.id is None or isinstance(error, recorder.Stopped):
            return None
        report: dict[str, Any] = {"id": self.id}
        encoder, details = Encoder(self.call_id), self._details
        if error is None:
            with self._best_effort():
                result = self.to_record(result)
            report["result"], details["shape"] = encoder.encode(result)
        else:
            report["error"], details["error"] = errors.describe(error, self.call_id)
            if type(error).__name__ == "CancelledError":
                details["cancelled_after"] = round(time.monotonic() - self._started, 3) or 0.001
        with self._best_effort():
            changes = self.changes(error)
            details["changes"] = encoder.encode(changes) if changes else None
        if encoder.lost:
            recorder.notice(
                f"The tool {self.name} gave a {encoder.lost[-1]}, of which only the text is recorded. When the agent "
                "runs again it gets an object with that text and no methods."
            )
        details = {key: value for key, value in details.items() if value}
        return {**report, "python": details} if details else report

    def answer(self) -> Any:
        """Return or raise what was recorded."""
        details, error = self._details, None
        classes.search.cache_clear()
        if self._reply["action"] == "raise":
            error = errors.rebuild(self._reply.get("error"), details.get("error"), self.call_id)
        with self._best_effort():
            self.apply(decode(*details["changes"], call_id=self.call_id) if "changes" in details else None, error)
        if error is not None:
            raise error
        return self.from_record(decode(self._reply.get("result"), details.get("shape"), call_id=self.call_id))

    def run(self, function: Callable[[], Any]) -> Any:
        if not self.begin(recorder.running_call()):
            return self._answer_later() if self._details.get("awaitable") else self.answer()
        self.start()
        try:
            with self.entered():
                result = function()
        except BaseException as error:
            self.finish(self.ending(error=error))
            raise
        if inspect.iscoroutine(result):
            self._details["awaitable"] = True
            return self._awaited(lambda: result)
        self.finish(self.ending(result))
        return result

    async def arun(self, function: Callable[[], Any]) -> Any:
        if not await off_loop(self.begin, recorder.running_call()):
            return await self._answer_later()
        self.start()
        return await self._awaited(function)

    async def _awaited(self, function: Callable[[], Any]) -> Any:
        try:
            with self.entered():
                result = await function()
        except BaseException as error:
            self.finish(self.ending(error=error))  # a cancelled task may not wait again
            raise
        await off_loop(self.finish, self.ending(result))
        return result

    async def _answer_later(self) -> Any:
        if "cancelled_after" in self._details:
            # The agent's own timeout ended this call, and must do so again for the agent to go the same way.
            await sys.modules["asyncio"].sleep(self._details["cancelled_after"] + _CANCEL_GRACE)
        return self.answer()

    @contextlib.contextmanager
    def _best_effort(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            recorder.notice(f"What the tool {self.name} changes in the agent's memory is not replayed: {error!r}")


def ask(request: dict[str, Any]) -> dict[str, Any]:
    """The recorder's answer to the beginning of a call: run, return or raise."""
    try:
        reply = recorder.post("/tools/begin", request)
    except recorder.Unreachable as error:
        if recorder.may_run_unrecorded():
            return {"action": "run"}
        reply = {"message": f"The tool {request['name']} was not run, since gitstate could not be asked: {error}"}
    if reply.get("action") not in ("run", "return", "raise"):
        raise recorder.Stopped(str(reply.get("message", "")))
    return reply


def finish(report: dict[str, Any] | None) -> None:
    """The tool has run, so the agent gets its result whether or not that could be recorded."""
    if report is not None:
        with contextlib.suppress(recorder.Unreachable):
            recorder.post("/tools/end", report)


async def off_loop(function: Callable[[Any], Any], argument: Any) -> Any:
    """The recorder may wait for a disk, or for another of the agent's calls, so the event loop must go on meanwhile."""

    def attempt() -> tuple[Any, recorder.Stopped | None]:
        try:
            return function(argument), None
        except recorder.Stopped as stop:  # asyncio would raise a SystemExit in the loop, outside this task
            return None, stop

    try:
        waiting = sys.modules["asyncio"].get_running_loop().run_in_executor(None, attempt)
    except (KeyError, RuntimeError):  # another library's loop, or one that has no threads
        return function(argument)
    result, stop = await waiting
    if stop is not None:
        raise stop
    return result


def covering(function: Any, describe: Callable[..., Call | None], framework: str, *, is_async: bool = False) -> Any:
    """The function as a covered tool. `describe` gets its arguments, and gives None for a call that is not one."""

    def call_for(args: Any, kwargs: Any) -> Call | None:
        try:
            call = describe(*args, **kwargs) if recorder.address() else None
        except Exception as error:
            report_unfit(framework, error)
            if recorder.may_run_unrecorded():
                return None
            raise recorder.Stopped(f"A tool was not run, since gitstate could not read its call: {error!r}") from error
        return None if call is None or call.is_repeat() else call

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = call_for(args, kwargs)
        return function(*args, **kwargs) if call is None else call.run(lambda: function(*args, **kwargs))

    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        call = call_for(args, kwargs)
        return await (function(*args, **kwargs) if call is None else call.arun(lambda: function(*args, **kwargs)))

    is_async = is_async or inspect.iscoroutinefunction(function)
    return marked(functools.wraps(function)(async_wrapper if is_async else wrapper))
