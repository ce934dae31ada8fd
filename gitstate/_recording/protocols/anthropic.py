"""Anthropic's messages."""

from __future__ import annotations

import contextlib
import json
from typing import Any

from gitstate._recording.protocols import openai_chat
from gitstate._recording.protocols.deltas import absorb, joined
from gitstate._recording.protocols.messages import Message, objects, text_of


def read_tool_results(item: Any) -> Message | None:
    blocks = objects(item, "content")
    return Message("tool", text_of(blocks)) if blocks and all(b.get("type") == "tool_result" for b in blocks) else None


def read_answer(body: dict[str, Any]) -> Message | None:
    return openai_chat.read_message(body, "assistant") if "content" in body else None


def assemble(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    message: dict[str, Any] = {}
    blocks: dict[str, dict[str, Any]] = {}
    for chunk in chunks:
        kind = chunk.get("type")
        if kind in ("message_start", "message_delta"):
            absorb(message, chunk.get("message", chunk.get("delta")))
            absorb(message, {"usage": chunk.get("usage")})
        elif kind == "content_block_start":
            absorb(blocks.setdefault(str(chunk.get("index")), {}), chunk.get("content_block"))
        elif kind == "content_block_delta":
            absorb(blocks.setdefault(str(chunk.get("index")), {}), chunk.get("delta"), skip="type")
    content = joined(list(blocks.values()))
    for block in content:
        if arguments := block.pop("partial_json", ""):
            block["input"] = arguments
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                block["input"] = json.loads(arguments)
    return {**joined(message), "content": content}
