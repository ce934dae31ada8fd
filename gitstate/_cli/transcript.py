"""A recorded call, laid out as a conversation. Nothing that the model saw or said is left out or cut."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gitstate._cli.changes import is_short, whole
from gitstate._cli.terminal import bold, colour, dim, duration, indent, line, preview
from gitstate._values.records import Call

_IN_TITLE = ("messages", "model", "temperature")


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
    flags = {"effect": call.effect, "reused": reused, "left before its end": not call.complete}
    yield from (name for name, applies in flags.items() if applies)


def _request(call: Call) -> Iterator[str]:
    request = call.request
    if call.kind == "model" and isinstance(request, dict) and isinstance(request.get("messages"), list):
        for key, value in request.items():
            if key not in _IN_TITLE:
                yield from _field(key, value)
        for message in request["messages"]:
            yield from _message(message, "", "cyan")
    elif isinstance(request, dict) and request.keys() == {"args", "kwargs"}:
        yield from (row for key, value in request.items() if value for row in _field(key, value))
    else:
        yield from _part("request", request, "cyan")


def _response(call: Call) -> Iterator[str]:
    response = call.response
    choices = response.get("choices") if call.kind == "model" and isinstance(response, dict) else None
    if not (isinstance(choices, list) and choices and all(isinstance(c, dict) and "message" in c for c in choices)):
        yield from _part("answer" if call.kind == "model" else "result", response, "green")
        return
    for choice in choices:
        yield from _message(choice["message"], "answer", "green")
        if choice.get("finish_reason") not in (None, "stop", "tool_calls"):
            yield from _field("finish_reason", choice["finish_reason"])


def _message(message: Any, title: str, tint: str) -> Iterator[str]:
    if not isinstance(message, dict):
        yield from _part(title or "message", message, tint)
        return
    yield from _part(title or str(message.get("role", "message")), message.get("content") or "", tint)
    for key, value in message.items():
        if key not in ("role", "content") and value not in (None, []):
            yield from (indent(row) for row in _field(key, value))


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
