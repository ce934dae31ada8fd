"""Recording LangChain's tools with the adapter of recorded commands, which here speaks to a task's recorder."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Iterator
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.checkpoint.serde.types import RESUME
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from gitstate._commands.adapters.encoding import plain
from gitstate._commands.adapters.frameworks.langchain import GraphCall, noting_arun, noting_run, pending_call
from gitstate._commands.adapters.patching import each_subclass, require
from gitstate._recording.recorder import Ticket
from gitstate._recording.sources import FreshCall
from gitstate._values.identity import request_key
from gitstate._values.records import Call
from gitstate.integrations.langgraph._capture import Caller, current_caller, wrap_method

_SCRATCHPAD = "__pregel_scratchpad"
_WITH_DETAILS = {"result", "python"}


def cover_tools() -> None:
    for method, wrap in (("run", noting_run), ("arun", noting_arun)):
        require(BaseTool, method, "tool_input")
        wrap_method(BaseTool, method, wrap)
    each_subclass(BaseTool, _cover_class)


def _cover_class(kind: type) -> None:
    for method in ("_run", "_arun"):
        wrap_method(kind, method, _covering)


def _covering(function: Any) -> Any:
    def call_of(tool: Any) -> _ThreadCall | None:
        pending = (caller := current_caller()) and pending_call(tool)
        return _ThreadCall(caller, *pending) if caller and pending else None

    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        run = functools.partial(function, self, *args, **kwargs)
        return call.run(run) if (call := call_of(self)) else run()

    async def async_wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        run = functools.partial(function, self, *args, **kwargs)
        return await (call.arun(run) if (call := call_of(self)) else run())

    return functools.wraps(function)(async_wrapper if inspect.iscoroutinefunction(function) else wrapper)


class _ThreadCall(GraphCall):
    """One call of a tool in a recorded thread. Any tool may have an effect, unless it is named in `run_again`."""

    def __init__(self, caller: Caller, tool: Any, tool_input: Any, call_id: str | None) -> None:
        super().__init__(tool, tool_input, call_id)
        self._caller, self._answers_taken = caller, 0
        self._scratchpad: Any = caller.configurable.get(_SCRATCHPAD)
        self._error: BaseException | None = None

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """A command's recorder, if there is one too, must not take this call for one of its own."""
        yield

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        recorder, self._calls = self._caller.open()
        is_effect = self.name not in (self._caller.threads.run_again or ())
        arguments = {name: value for name, value in request["arguments"].items() if name != RESUME}
        call = (Call if is_effect else FreshCall)(name=self.name, request=recorder.plain(arguments), effect=is_effect)
        self._key = request_key(call)
        # A person's answers decide what a tool that asks does, so its record serves only for the same answers.
        # The last of the task's answers may be to questions that came after it.
        if self._key in self._calls.asking and (answers := recorder.plain(plain(self._answers()))):
            requests = ({**call.request, RESUME: answers[: count + 1]} for count in range(len(answers)))
            forms = [dataclasses.replace(call, request=request) for request in requests]
            call = next((form for form in forms if request_key(form) in self._calls.answered), forms[-1])
        self._ticket: Ticket = recorder.announce(call)
        if not (record := self._ticket.recorded):
            return {"action": "run", "id": self._key}
        return {
            "action": "return",
            **(record.response if _has_details(record.response) else {"result": record.response}),
        }

    def _answers(self) -> list[Any]:
        latest = self._scratchpad.get_null_resume(False)
        return [*self._scratchpad.resume, *([] if latest is None else [latest])]

    def prepare(self) -> None:
        super().prepare()

        def count() -> int:
            self._answers_taken += 1
            return int(self._scratchpad.interrupt_counter())

        config = var_child_runnable_config.get() or {}
        counting = dataclasses.replace(self._scratchpad, interrupt_counter=count)
        var_child_runnable_config.set({**config, "configurable": {**config["configurable"], _SCRATCHPAD: counting}})

    def changes(self, error: BaseException | None) -> Any:
        self._error = error
        writes = [write for write in self._writes if write[0] != RESUME]
        return {"writes": writes, "answers": self._answers_taken} if writes or self._answers_taken else None

    def apply(self, changes: Any, error: BaseException | None) -> None:
        for _ in range(changes["answers"] if changes else 0):
            interrupt(None)  # takes the answer that the tool took, so that no later question gets it
        self._resumed = None
        super().apply(changes and changes["writes"], error)

    def finish(self, report: dict[str, Any] | None) -> None:
        if self._error is not None:
            if isinstance(self._error, GraphInterrupt):
                self._calls.asking.add(self._key)
            # After Ctrl-C, nobody knows how far the tool got.
            self._ticket.fail(self._error, has_run=not isinstance(self._error, Exception))
        elif report:
            result = report["result"]
            is_bare = "python" not in report and not _has_details(result)
            self._ticket.finish(result if is_bare else {"result": result, "python": report.get("python")})


def _has_details(response: Any) -> bool:
    """A result of plain JSON is stored as it is. Any other stands beside what is needed to rebuild it."""
    return type(response) is dict and response.keys() == _WITH_DETAILS
