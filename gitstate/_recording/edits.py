"""Answers and results that a person gives in place of the recorded ones."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from gitstate._errors import InvalidArgument
from gitstate._recording.protocols import read_answer, read_exchange, render_response
from gitstate._recording.protocols.messages import Message, ToolCall, as_object, as_text
from gitstate._values.paths import MISSING, brief
from gitstate._values.records import Call, CallSummary, StepRecord

BUILT_IN_TOOLS = ("now", "random", "uuid")

_OPTIONS = {"model": "--answer (answer=)", "tool": "--result (result=)"}
_TOOL_CALLS = 'Write {"tool_calls": [{"name": "search", "arguments": {"query": "tea"}}]}, with "text" if it says any.'


class Edit(NamedTuple):
    """What one call of a fork's first step is to get."""

    kind: Literal["model", "tool"]
    value: Any
    number: int | None = None
    """Which of the step's calls, from 1. With None, the first of this kind."""

    def index_in(self, step: StepRecord) -> int:
        """Where the call that it replaces is in `step.calls`."""
        fitting = [index for index, call in enumerate(step.calls) if self._fits(call)]
        if self.number is None and fitting:
            return min(fitting, key=lambda index: step.calls[index]["name"] in BUILT_IN_TOOLS)
        if self.number is not None and self.number - 1 in fitting:
            return self.number - 1
        if fitting:
            raise InvalidArgument(
                f"Call {self.number} of step {step.name!r} is no {self.kind} call whose outcome can be replaced.",
                f"Choose from {_listed(step.calls, fitting)}.",
            )
        other = "tool" if self.kind == "model" else "model"
        has_other = any(call["kind"] == other for call in step.calls)
        raise InvalidArgument(
            f"Step {step.name!r} made no {self.kind} call, so {_OPTIONS[self.kind]} has nothing to replace.",
            f"It made a {other} call, which takes {_OPTIONS[other]}."
            if has_other
            else "Fork at the step that made the call. `gitstate log` lists the steps.",
        )

    def _fits(self, call: CallSummary) -> bool:
        return call["kind"] == self.kind and not call.get("inner")

    def applied_to(self, call: Call, plain: Callable[[Any], Any]) -> Call:
        """The record to give `call`. `plain` redacts."""
        value = plain(self.value)
        return as_edit(call, render_response(call, read_edit(value, call)) if self.kind == "model" else value)


def edit_of(answer: Any, result: Any, number: Any) -> Edit | None:
    """From the arguments of a fork, where None stands for no answer and MISSING for no result."""
    if answer is not None and result is not MISSING:
        raise InvalidArgument("A fork replaces one call.", "Give an answer or a result, and fork that branch again.")
    if number is not None and (type(number) is not int or number < 1):
        raise InvalidArgument(f"The call's number is {brief(number)}.", "A step's calls are numbered from 1.")
    if answer is None and result is MISSING:
        if number is not None:
            raise InvalidArgument("A call is named, and nothing is given for it.", "Give an answer or a result too.")
        return None
    return Edit("tool", result, number) if answer is None else Edit("model", answer, number)


def as_edit(call: Call, response: Any) -> Call:
    """Nothing was sent or done, so the record has no cost and is no effect."""
    unmade: dict[str, Any] = dict.fromkeys(("error", "input_tokens", "output_tokens", "seconds", "status"))
    return replace(call, response=response, edit=True, effect=False, complete=True, id="", **unmade)


def read_edit(value: Any, call: Call) -> Message:
    """Text, unless it is JSON that asks for tools. The short forms count only where the request offers tools."""
    document = value
    if isinstance(value, str):
        with contextlib.suppress(ValueError, RecursionError):
            document = json.loads(value)
    body = as_object(document)
    if "tool_calls" in body:
        asked = body["tool_calls"]
        if type(asked) is not list or not all(map(_tool_call, asked)):
            raise InvalidArgument(f"{brief(asked, 200)} is no list of tool calls.", _TOOL_CALLS)
        text = body.get("text") or body.get("content") or ""
        return Message("assistant", as_text(text), list(filter(None, map(_tool_call, asked))))
    offered = read_exchange(call).tools
    if isinstance(document, str) and '"tool_calls"' in document[:100] and (offered or document.lstrip()[0] == "{"):
        raise InvalidArgument("The answer names tool calls, and is not valid JSON.", _TOOL_CALLS)
    calls = [_tool_call(item) for item in (document if type(document) is list else [document])]
    if calls and all(found and found.name in offered for found in calls):
        return Message("assistant", "", list(filter(None, calls)))
    return Message("assistant", as_text(value))


def _tool_call(given: Any) -> ToolCall | None:
    body = as_object(as_object(given).get("function", given))
    name = body.get("name")
    arguments: Any = next((body[key] for key in ("arguments", "args", "input") if key in body), {})
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError, RecursionError):
            arguments = json.loads(arguments)
    return ToolCall("", name, arguments) if name and type(name) is str and type(arguments) is dict else None


def _listed(calls: Sequence[CallSummary], indexes: Sequence[int]) -> str:
    return ", ".join(f"{index + 1} ({calls[index]['name']})" for index in indexes[:20])


def said(call: Call) -> Any:
    """What came back, as an edit is written: a model's text, its {"text", "tool_calls"}, or a tool's result."""
    message = read_answer(call.response) if call.kind == "model" else None
    if message is None:
        return call.response
    asked = [{"name": each.name, "arguments": each.arguments} for each in message.tool_calls]
    return {"text": message.text, "tool_calls": asked} if asked else message.text
