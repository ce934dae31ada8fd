"""OpenAI's Responses API."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

from gitstate._recording.protocols import openai_chat
from gitstate._recording.protocols.messages import (
    Message,
    ToolCall,
    as_list,
    as_object,
    as_text,
    new_id,
    objects,
    read_tool_call,
    result_message,
    text_of,
)
from gitstate._recording.protocols.sse import Event

NAME = "openai-responses"
CONVERSATION = ("instructions", "input")

# Built-in tools that the agent runs, and the field that holds the arguments of each.
_BUILT_IN = {
    "computer_call": "action",
    "local_shell_call": "action",
    "shell_call": "action",
    "apply_patch_call": "operation",
}
_RESULTS = tuple(f"{kind}_output" for kind in ("function_call", "custom_tool_call", *_BUILT_IN))

tool_names = openai_chat.tool_names


def is_request(body: dict[str, Any]) -> bool:
    return "messages" not in body and ("input" in body or "instructions" in body)


def is_response(body: dict[str, Any]) -> bool:
    return "output" in body


def is_chunk(chunk: dict[str, Any]) -> bool:
    return str(chunk.get("type")).startswith("response.")


def read_request(body: dict[str, Any]) -> list[Message]:
    system = [Message("system", text_of(body["instructions"]))] if body.get("instructions") else []
    return system + [_read_item(item, "user") for item in as_list(body.get("input"))]


def _read_item(item: Any, role: str) -> Message:
    kind = str(as_object(item).get("type") or "message")
    if kind == "message":
        refusals = [block.get("refusal") for block in objects(item, "content") if block.get("type") == "refusal"]
        if refusals:
            return Message("assistant", text_of(refusals), is_refusal=True)
        return openai_chat.read_message(item, role)
    if kind == "function_call":
        return Message("assistant", "", [read_tool_call(item)])
    id = str(item.get("call_id") or item.get("id") or "")
    if kind == "custom_tool_call":
        return Message("assistant", "", [ToolCall(id, str(item.get("name")), item.get("input"))])
    if kind in _BUILT_IN and not _is_hosted(item):
        return Message("assistant", "", [ToolCall(id, kind.removesuffix("_call"), item.get(_BUILT_IN[kind]))])
    if kind in _RESULTS and role == "user":
        return result_message(id, "", item.get("output"), is_error=item.get("status") == "failed")
    if kind == "reasoning":
        return Message("assistant", reasoning=text_of(item.get("content") or item.get("summary")))
    return Message("assistant", other=[item])


def _is_hosted(call: dict[str, Any]) -> bool:
    return str(as_object(call.get("environment")).get("type")).startswith("container")


def read_answer(body: dict[str, Any]) -> Message | None:
    if not (items := [_read_item(item, "assistant") for item in objects(body, "output")]):
        return None
    return Message(
        "assistant",
        "".join(item.text for item in items),
        [call for item in items for call in item.tool_calls],
        reasoning=text_of([item.reasoning for item in items]),
        is_refusal=any(item.is_refusal for item in items),
        other=[part for item in items for part in item.other],
    )


def finish_reason(body: dict[str, Any]) -> Any:
    return None if body.get("status") in ("in_progress", "queued") else body.get("status")


def assemble(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    """The last event mostly repeats the whole response. Without that, the finished items and the last text make it."""
    response: dict[str, Any] = {}
    items, pieces = [], []
    for chunk in chunks:
        response = as_object(chunk.get("response")) or response
        if chunk.get("type") == "response.output_text.delta":
            pieces.append(str(chunk.get("delta", "")))
        elif chunk.get("type") == "response.output_item.done":
            items.append(chunk.get("item"))
            pieces = [] if as_object(items[-1]).get("type") == "message" else pieces
    if pieces or not items:
        items.append(
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "".join(pieces)}]}
        )
    return {**response, "output": response.get("output") or items}


def render(answer: Message, model: str) -> dict[str, Any]:
    output: list[dict[str, Any]] = []
    if answer.text or not answer.tool_calls:
        part = {"type": "output_text", "text": answer.text, "annotations": [], "logprobs": []}
        output.append({"type": "message", "id": new_id("msg_"), "role": "assistant", "content": [part]})
    for call in answer.tool_calls:
        ids = {"id": new_id("fc_"), "call_id": call.id or new_id("call_")}
        output.append({"type": "function_call", **ids, "name": call.name, "arguments": as_text(call.arguments)})
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "status": "completed",
        "output": [{**item, "status": "completed"} for item in output],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": 0,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 0,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 0,
        },
    }


def render_events(response: dict[str, Any], request: dict[str, Any]) -> list[Event]:
    begun: dict[str, Any] = {"response": {**response, "status": "in_progress", "output": [], "usage": None}}
    events: list[tuple[str, dict[str, Any]]] = [("created", begun), ("in_progress", begun)]
    for index, item in enumerate(response["output"]):
        events += [(kind, {"output_index": index, **fields}) for kind, fields in _item_events(item)]
    events.append(("completed", {"response": response}))
    return [
        Event(f"response.{kind}", {"type": f"response.{kind}", "sequence_number": number, **fields})
        for number, (kind, fields) in enumerate(events)
    ]


def _item_events(item: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    place: dict[str, Any] = {"item_id": item["id"]}
    if item["type"] == "function_call":
        yield "output_item.added", {"item": {**item, "status": "in_progress", "arguments": ""}}
        yield "function_call_arguments.delta", {**place, "delta": item["arguments"]}
        yield "function_call_arguments.done", {**place, "name": item["name"], "arguments": item["arguments"]}
    else:
        [part] = item["content"]
        place["content_index"] = 0
        yield "output_item.added", {"item": {**item, "status": "in_progress", "content": []}}
        yield "content_part.added", {**place, "part": {**part, "text": ""}}
        yield "output_text.delta", {**place, "delta": part["text"], "logprobs": []}
        yield "output_text.done", {**place, "text": part["text"], "logprobs": []}
        yield "content_part.done", {**place, "part": part}
    yield "output_item.done", {"item": item}
