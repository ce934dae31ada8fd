"""Conversations in no vendor's shape, and the readers that the vendors' modules share."""

from __future__ import annotations

import json
import secrets
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ToolCall:
    """A model's request that a tool be called."""

    id: str
    name: str
    arguments: Any

    def result_message(self, result: Any) -> dict[str, Any]:
        """The message that tells the model what the tool returned."""
        return {"role": "tool", "tool_call_id": self.id, "content": as_text(result)}


@dataclass(frozen=True)
class ToolResult:
    """What a request tells the model that a tool returned. Gemini's calls and results may have no id."""

    id: str
    name: str
    content: Any
    """Text, or else the value or the blocks as they were sent."""
    is_error: bool = False


@dataclass(frozen=True)
class Message:
    """One turn. Each tool result is a message of its own, with the role "tool"."""

    role: str
    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    """Only those that the agent must run. A tool that the server ran is in `other`."""
    result: ToolResult | None = None
    reasoning: str = ""
    is_refusal: bool = False
    other: list[Any] = field(default_factory=list, compare=False)
    """What else it holds, in the vendor's shape: images, files, citations and the server's own tools."""


@dataclass(frozen=True)
class Exchange:
    seen: list[Message]
    said: Message | None
    """None when the call failed, or when its response is no chat answer."""
    tools: list[str]
    """The names of the tools that were offered."""
    finish_reason: str | None


def objects(parent: Any, key: str) -> list[dict[str, Any]]:
    """The objects in the list at `parent[key]`, whatever a server really put there."""
    items = as_object(parent).get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def as_object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def text_of(content: Any) -> str:
    """A block that is no text reads as its kind in brackets."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if not isinstance(content, dict):
        return "" if content is None else str(content)
    kind = content.get("type")
    if kind in ("tool_use", "thinking", "redacted_thinking"):
        return ""
    if kind == "tool_result":
        return text_of(content.get("content"))
    return text_of(content["text"]) if "text" in content else f"[{kind or 'data'}]"


def other_blocks(content: Any) -> list[Any]:
    """The blocks that a message's text, reasoning, tool calls and results leave out, and the texts' citations."""
    found = []
    for block in map(as_object, as_list(content)):
        if "text" in block:
            found += objects(block, "citations") + objects(block, "annotations")
        elif block and block.get("type") not in ("tool_use", "tool_result", "thinking", "redacted_thinking", "refusal"):
            found.append(block)
    return found


def result_message(id: Any, name: Any, content: Any, *, is_error: bool = False) -> Message:
    text, other = text_of(content), other_blocks(content)
    result = ToolResult(str(id or ""), str(name or ""), content if other else text, is_error)
    return Message("tool", text, result=result, other=other)


def read_tool_call(call: dict[str, Any]) -> ToolCall:
    """Arguments that are not valid JSON stay text."""
    function = as_object(call.get("function", call.get("custom", call)))
    arguments = function.get("arguments", function.get("input")) or {}
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        parsed = arguments
    return ToolCall(str(call.get("call_id") or call.get("id") or ""), str(function.get("name") or ""), parsed)
