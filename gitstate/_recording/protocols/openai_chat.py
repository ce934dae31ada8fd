"""OpenAI's chat completions, which most other servers speak too."""

from __future__ import annotations

from typing import Any

from gitstate._recording.protocols.deltas import absorb, joined
from gitstate._recording.protocols.messages import Message, objects, read_tool_call, text_of


def read_message(item: Any, role: str) -> Message:
    if not isinstance(item, dict):
        return Message(role, text_of(item))
    calls = objects(item, "tool_calls") + [
        block for block in objects(item, "content") if block.get("type") == "tool_use"
    ]
    text = text_of(item.get("content")) or text_of(item.get("refusal"))
    return Message(str(item.get("role") or role), text, [read_tool_call(call) for call in calls])


def read_answer(body: dict[str, Any]) -> Message | None:
    choices = objects(body, "choices")
    return read_message(choices[0].get("message", choices[0].get("text")), "assistant") if choices else None


def assemble(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    response: dict[str, Any] = {}
    choices: dict[str, dict[str, Any]] = {}
    calls: dict[str, dict[str, dict[str, Any]]] = {}
    for chunk in chunks:
        response.update({key: value for key, value in chunk.items() if value and key not in ("choices", "object")})
        for part in objects(chunk, "choices"):
            index = str(part.get("index", 0))
            choice = choices.setdefault(index, {"message": {"role": "assistant", "content": None}})
            absorb(choice, part, skip="delta")
            absorb(choice["message"], part.get("delta", {"content": part.get("text")}), skip="tool_calls")
            for call in objects(part.get("delta"), "tool_calls"):
                absorb(_continued(calls.setdefault(index, {}), call), call, skip="index")
    for index, found in calls.items():
        choices[index]["message"]["tool_calls"] = list(found.values())
    return {**response, "choices": joined(list(choices.values()))}


def _continued(calls: dict[str, dict[str, Any]], part: dict[str, Any]) -> dict[str, Any]:
    """Some servers do not number tool calls. Then an id starts one, and a part without it goes on with the last."""
    key = str(part["index"]) if "index" in part else str(part.get("id") or next(reversed(calls), ""))
    return calls.setdefault(key, {"type": "function"})
