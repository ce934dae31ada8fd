"""Messages and tool calls in no vendor's shape, and the readers that the vendors' modules share."""

from __future__ import annotations

import json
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
        content = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
        return {"role": "tool", "tool_call_id": self.id, "content": content}


@dataclass(frozen=True)
class Message:
    role: str
    text: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)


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


def text_of(content: Any) -> str:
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


def read_tool_call(call: dict[str, Any]) -> ToolCall:
    """Arguments that are not valid JSON stay text."""
    function = as_object(call.get("function", call))
    arguments = function.get("arguments", function.get("input")) or {}
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        parsed = arguments
    return ToolCall(str(call.get("call_id") or call.get("id") or ""), str(function.get("name") or ""), parsed)
