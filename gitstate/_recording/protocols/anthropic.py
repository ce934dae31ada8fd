"""Anthropic's messages."""

from __future__ import annotations

import contextlib
import itertools
import json
from typing import Any

from gitstate._recording.protocols import openai_chat
from gitstate._recording.protocols.deltas import absorb, joined
from gitstate._recording.protocols.messages import (
    Message,
    as_list,
    as_object,
    as_text,
    new_id,
    objects,
    other_blocks,
    read_tool_call,
    result_message,
    text_of,
)
from gitstate._recording.protocols.sse import Event

NAME = "anthropic"
CONVERSATION = ("system", "messages")

tool_names = openai_chat.tool_names


def is_request(body: dict[str, Any]) -> bool:
    """A request with none of these signs reads the same as OpenAI's."""
    kinds = (block.get("type") for message in objects(body, "messages") for block in objects(message, "content"))
    signs = ("tool_use", "tool_result", "redacted_thinking")
    return "messages" in body and ("system" in body or any(kind in signs for kind in kinds))


def is_response(body: dict[str, Any]) -> bool:
    return "content" in body


def is_chunk(chunk: dict[str, Any]) -> bool:
    return chunk.get("type") == "message_start"


def read_request(body: dict[str, Any]) -> list[Message]:
    messages = [Message("system", text_of(body["system"]))] if body.get("system") else []
    for item in as_list(body.get("messages")):
        blocks = objects(item, "content")
        if not blocks:
            messages.append(openai_chat.read_message(item, "user"))
        for is_result, group in itertools.groupby(blocks, lambda block: block.get("type") == "tool_result"):
            if is_result:
                messages += map(_read_result, group)
            else:
                rest = list(group)
                messages.append(_read_blocks(str(item.get("role") or "user"), text_of(rest), rest))
    return messages


def _read_result(block: dict[str, Any]) -> Message:
    return result_message(block.get("tool_use_id"), "", block.get("content"), is_error=bool(block.get("is_error")))


def _read_blocks(role: str, text: str, blocks: list[dict[str, Any]], *, is_refusal: bool = False) -> Message:
    calls = [read_tool_call(block) for block in blocks if block.get("type") == "tool_use"]
    reasoning = text_of([block.get("thinking") for block in blocks])
    return Message(role, text, calls, reasoning=reasoning, is_refusal=is_refusal, other=other_blocks(blocks))


def read_answer(body: dict[str, Any]) -> Message | None:
    if not (blocks := objects(body, "content")):
        return Message("assistant", text_of(body.get("content")), is_refusal=finish_reason(body) == "refusal")
    # Citations cut one sentence into several blocks.
    runs = [list(run) for is_text, run in itertools.groupby(blocks, lambda block: "text" in block) if is_text]
    text = text_of(["".join(map(text_of, run)) for run in runs])
    return _read_blocks("assistant", text, blocks, is_refusal=finish_reason(body) == "refusal")


def finish_reason(body: dict[str, Any]) -> Any:
    return body.get("stop_reason")


def assemble(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    message: dict[str, Any] = {}
    blocks: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {}
    for chunk in chunks:
        kind, delta = chunk.get("type"), as_object(chunk.get("delta"))
        if kind == "message_start":
            message = dict(as_object(chunk.get("message")))
        elif kind == "message_delta":
            counts = {key: value for key, value in as_object(chunk.get("usage")).items() if value is not None}
            message |= {**delta, "usage": as_object(message.get("usage")) | counts}
        elif kind == "content_block_start":
            blocks[str(chunk.get("index"))] = as_object(chunk.get("content_block")), {}
        elif kind == "content_block_delta":
            _, added = blocks.setdefault(str(chunk.get("index")), ({}, {}))
            if "citation" in delta:
                added["citations"] = [*as_list(added.get("citations")), delta["citation"]]
            else:
                absorb(added, delta, skip="type")
    content = [_block(start, joined(added)) for start, added in blocks.values()]
    return {**message, "content": objects(message, "content") + content}


def _block(start: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
    block = dict(start)
    if arguments := added.pop("partial_json", ""):
        block["input"] = arguments
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            block["input"] = json.loads(arguments)
    for key, value in added.items():
        grows = type(value) in (str, list) and type(block.get(key)) is type(value)
        block[key] = block[key] + value if grows else value
    return block


def render(answer: Message, model: str) -> dict[str, Any]:
    calls = [
        {"type": "tool_use", "id": call.id or new_id("toolu_"), "name": call.name, "input": call.arguments}
        for call in answer.tool_calls
    ]
    text = [{"type": "text", "text": answer.text}] if answer.text or not calls else []
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [*text, *calls],
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }


def render_events(response: dict[str, Any], request: dict[str, Any]) -> list[Event]:
    chunks: list[dict[str, Any]] = [
        {"type": "message_start", "message": {**response, "content": [], "stop_reason": None}}
    ]
    for index, block in enumerate(response["content"]):
        if block["type"] == "text":
            start, delta = {**block, "text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start, delta = {**block, "input": {}}, {"type": "input_json_delta", "partial_json": as_text(block["input"])}
        chunks += [
            {"type": "content_block_start", "index": index, "content_block": start},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    stop = {"stop_reason": response["stop_reason"], "stop_sequence": None}
    chunks += [{"type": "message_delta", "delta": stop, "usage": response["usage"]}, {"type": "message_stop"}]
    return [Event(chunk["type"], chunk) for chunk in chunks]
