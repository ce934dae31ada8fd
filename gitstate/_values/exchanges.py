"""What a model saw and said, read from a recorded call in any vendor's shape."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from gitstate._values.records import Call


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


def read_exchange(call: Call) -> Exchange:
    """Reads OpenAI's chat and Responses shapes, Anthropic's, and bare text. Anything else reads as nothing."""
    request = call.request if isinstance(call.request, dict) else {"messages": call.request}
    seen = [Message("system", _text(request[key])) for key in ("system", "instructions") if request.get(key)]
    given: Any = next((request[key] for key in ("messages", "input", "prompt") if request.get(key) is not None), [])
    seen += [_message(item, "user") for item in (given if isinstance(given, list) else [given])]
    tools = [_object(tool.get("function", tool)).get("name", tool.get("type")) for tool in objects(request, "tools")]
    return Exchange(seen, read_answer(call.response), list(map(str, tools)), finish_reason(call.response))


def read_answer(response: Any) -> Message | None:
    if isinstance(response, str):
        return Message("assistant", response)
    body = _object(response)
    if choices := objects(body, "choices"):
        return _message(choices[0].get("message", choices[0].get("text")), "assistant")
    if output := objects(body, "output"):
        items = [_message(item, "assistant") for item in output if item.get("type") != "reasoning"]
        calls = [call for item in items for call in item.tool_calls]
        return Message("assistant", "".join(item.text for item in items), calls)
    return _message(body, "assistant") if "content" in body else None


def finish_reason(response: Any) -> str | None:
    body = _object(response)
    choice = next(iter(objects(body, "choices")), {})
    reason = choice.get("finish_reason") or body.get("stop_reason") or ("output" in body and body.get("status"))
    return reason if isinstance(reason, str) and reason != "in_progress" else None


def token_counts(response: Any) -> tuple[int | None, int | None]:
    """Tokens in and out. Anthropic counts cached input apart from the rest; OpenAI includes it."""
    usage = _object(_object(response).get("usage"))

    def total(*names: str) -> int | None:
        counts = [usage[name] for name in names if type(usage.get(name)) is int]
        return sum(counts) if counts else None

    if "prompt_tokens" in usage:
        return total("prompt_tokens"), total("completion_tokens")
    return total("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"), total("output_tokens")


def objects(parent: Any, key: str) -> list[dict[str, Any]]:
    """The objects in the list at `parent[key]`, whatever a server really put there."""
    items = _object(parent).get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _message(item: Any, role: str) -> Message:
    if not isinstance(item, dict):
        return Message(role, _text(item))
    if item.get("type") == "function_call":
        return Message("assistant", "", [_tool_call(item)])
    if item.get("type") == "function_call_output":
        return Message("tool", _text(item.get("output")))
    blocks = objects(item, "content")
    if blocks and all(block.get("type") == "tool_result" for block in blocks):
        return Message("tool", _text(blocks))
    calls = objects(item, "tool_calls") + [block for block in blocks if block.get("type") == "tool_use"]
    text = _text(item.get("content")) or _text(item.get("refusal"))
    return Message(str(item.get("role") or role), text, [_tool_call(call) for call in calls])


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(filter(None, map(_text, content)))
    if not isinstance(content, dict):
        return "" if content is None else str(content)
    kind = content.get("type")
    if kind in ("tool_use", "thinking", "redacted_thinking"):
        return ""
    if kind == "tool_result":
        return _text(content.get("content"))
    return _text(content["text"]) if "text" in content else f"[{kind or 'data'}]"


def _tool_call(call: dict[str, Any]) -> ToolCall:
    """Arguments that are not valid JSON stay text."""
    function = _object(call.get("function", call))
    arguments = function.get("arguments", function.get("input")) or {}
    try:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        parsed = arguments
    return ToolCall(str(call.get("call_id") or call.get("id") or ""), str(function.get("name") or ""), parsed)
