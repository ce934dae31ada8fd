"""A recorded call, laid out as a conversation. No message is cut; signatures and tools' schemas are left out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gitstate._cli.changes import is_short, whole
from gitstate._cli.terminal import bold, colour, dim, duration, indent, line, preview
from gitstate._recording.protocols import (
    finish_reason,
    read_answer,
    read_exchange,
    read_request,
    reported_error,
    settings_of,
)
from gitstate._recording.protocols.endpoints import CHAT
from gitstate._recording.protocols.messages import Message, as_object, objects
from gitstate._recording.protocols.sse import STREAM_KEY
from gitstate._values.records import Call

_IN_TITLE = ("model", "temperature")
_TOOL_LISTS = ("tools", "functions")
_USUAL_ENDS = (None, "stop", "tool_calls", "end_turn", "tool_use", "completed", "STOP")


def call_lines(call: Call, label: str, *, reused: bool) -> Iterator[str]:
    facts = [*(_model_facts(call) if call.kind == "model" else ["tool"]), *_outcome_facts(call, reused)]
    yield f"{dim(label + ':')} {bold(line(call.name))}  {dim(' · '.join(facts))}"
    yield from _request(call)
    if call.response is not None or not call.error:
        yield from _response(call)
    if call.error:
        yield from _part("error", ": ".join(str(call.error.get(key, "")) for key in ("type", "message")), "red")


def _model_facts(call: Call) -> Iterator[str]:
    yield line(call.model or "model")
    yield "temperature unpinned" if call.temperature is None else f"temperature {call.temperature:g}"
    tokens = [(call.input_tokens, "in"), (call.output_tokens, "out")]
    if known := [f"{number:,} {way}" for number, way in tokens if number is not None]:
        yield "tokens " + ", ".join(known)


def _outcome_facts(call: Call, reused: bool) -> Iterator[str]:
    if call.seconds is not None:
        yield duration(call.seconds)
    is_cut = not (call.complete or reported_error(call.response))
    flags = {
        "effect": call.effect,
        "edited": call.edit,
        "reused": reused and not call.edit,
        "left before its end": is_cut,
    }
    yield from (name for name, applies in flags.items() if applies)


def _request(call: Call) -> Iterator[str]:
    request = call.request
    if _is_chat(call) and isinstance(request, dict) and (messages := read_request(request)):
        tools = read_exchange(call).tools
        for key, value in settings_of(request).items():
            if key not in _IN_TITLE and not (tools and key in _TOOL_LISTS):
                yield from _field(key, value)
        if tools:
            yield f"  {dim('tools:')} {line(', '.join(tools))}  {dim('(--json has their schemas)')}"
        for message in messages:
            yield from _message(message, message.role, "cyan")
    elif isinstance(request, dict) and request.keys() == {"args", "kwargs"}:
        yield from (row for key, value in request.items() if value for row in _field(key, value))
    else:
        yield from _part("request", request, "cyan")


def _is_chat(call: Call) -> bool:
    """An embedding's request has an `input` too. Release 1.0 recorded Gemini's calls as tools."""
    fields = as_object(call.request)
    if call.name.endswith("enerateContent"):
        return True
    return call.kind == "model" and (call.name == CHAT or bool(fields.keys() & {"messages", "contents"}))


def _response(call: Call) -> Iterator[str]:
    response = call.response
    several = [{key: [one]} for key in ("choices", "candidates") for one in objects(response, key)]
    answers = [(read_answer(one), finish_reason(one)) for one in several or [response]] if _is_chat(call) else []
    if error := _is_chat(call) and reported_error(response):
        yield from _part("error", error, "red")
    if not any(said for said, _ in answers):
        if isinstance(response, dict):  # where a stream's chunks were cut is of no interest to a reader
            response = {key: value for key, value in response.items() if key != STREAM_KEY}
        yield from () if error else _part("answer" if call.kind == "model" else "result", response, "green")
        return
    for said, reason in answers:
        yield from _message(said or Message("assistant"), "answer", "green")
        if reason not in _USUAL_ENDS:
            yield from _field("finish_reason", reason)


def _message(message: Message, title: str, tint: str) -> Iterator[str]:
    if message.reasoning:
        yield from _part("reasoning", message.reasoning, tint)
        if not (message.text or message.tool_calls or message.other or title == "answer"):
            return
    if result := message.result:
        title = " ".join(
            filter(None, (title, result.name, result.id and f"({result.id})", "failed" if result.is_error else ""))
        )
    yield from _part(f"{title} (refusal)" if message.is_refusal else title, message.text, tint)
    for call in message.tool_calls:
        yield from map(indent, _field(f"calls {call.name}" + (f" ({call.id})" if call.id else ""), call.arguments))
    for part in message.other:
        yield from map(indent, _field(str(as_object(part).get("type", "part")), part))


def _part(title: str, value: Any, tint: str) -> Iterator[str]:
    yield "  " + colour(line(title), tint)
    if value != "":
        # The bar keeps a prompt's own lines from passing for a title.
        yield indent(whole(value), f"  {dim('│')} ")


def _field(name: str, value: Any) -> Iterator[str]:
    if is_short(value):
        yield f"  {dim(line(name) + ':')} {preview(value, None)}"
    else:
        yield f"  {dim(line(name) + ':')}\n" + indent(whole(value), f"  {dim('│')} ")
