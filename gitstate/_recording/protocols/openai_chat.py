"""OpenAI's chat completions, which most other servers speak too."""

from __future__ import annotations

import time
from typing import Any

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

NAME = "openai-chat"
CONVERSATION = ("messages", "prompt")


def is_request(body: dict[str, Any]) -> bool:
    return "messages" in body or "prompt" in body


def is_response(body: dict[str, Any]) -> bool:
    return "choices" in body


def is_chunk(chunk: dict[str, Any]) -> bool:
    return "choices" in chunk


def read_request(body: dict[str, Any]) -> list[Message]:
    given = body["messages"] if body.get("messages") is not None else body.get("prompt")
    return [read_message(item, "user") for item in as_list(given)]


def tool_names(body: dict[str, Any]) -> list[str]:
    tools = objects(body, "tools") + objects(body, "functions")
    return [str(as_object(t.get("function", t.get("custom", t))).get("name", t.get("type"))) for t in tools]


def read_message(item: Any, role: str) -> Message:
    if not isinstance(item, dict):
        return Message(role, text_of(item))
    content = item.get("content")
    if item.get("role") in ("tool", "function"):
        return result_message(item.get("tool_call_id"), item.get("name"), content)
    calls = objects(item, "tool_calls") or objects({"calls": [item.get("function_call")]}, "calls")
    text, refusal = text_of(content), text_of(item.get("refusal") or None)
    return Message(
        str(item.get("role") or role),
        text or refusal,
        [read_tool_call(call) for call in calls],
        reasoning=_reasoning(item),
        is_refusal=bool(refusal),
        other=other_blocks(content)
        + [part for key in ("annotations", "images", "audio") for part in as_list(item.get(key))],
    )


def _reasoning(message: dict[str, Any]) -> str:
    """Servers that give it in two of these places give the same text in both."""
    details = [part.get("text") or part.get("summary") for part in objects(message, "reasoning_details")]
    thoughts = [block.get("thinking") for block in objects(message, "content")]
    return text_of(message.get("reasoning_content") or message.get("reasoning") or details or thoughts)


def read_answer(body: dict[str, Any]) -> Message | None:
    choices = objects(body, "choices")
    return read_message(choices[0].get("message", choices[0].get("text")), "assistant") if choices else None


def finish_reason(body: dict[str, Any]) -> Any:
    return next(iter(objects(body, "choices")), {}).get("finish_reason")


def assemble(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    response: dict[str, Any] = {}
    choices: dict[str, dict[str, Any]] = {}
    calls: dict[str, _ToolCalls] = {}
    for chunk in chunks:
        response.update({key: value for key, value in chunk.items() if value and key not in ("choices", "object")})
        for part in objects(chunk, "choices"):
            index = str(part.get("index", 0))
            choice = choices.setdefault(index, {"message": {"role": "assistant", "content": None}})
            absorb(choice, {key: value for key, value in part.items() if key not in ("delta", "message")})
            absorb(choice["message"], part.get("delta", {"content": part.get("text")}), skip="tool_calls")
            for call in objects(part.get("delta"), "tool_calls"):
                calls.setdefault(index, _ToolCalls()).add(call)
    for index, found in calls.items():
        choices[index]["message"]["tool_calls"] = found.calls
    return {**response, "choices": joined(list(choices.values()))}


class _ToolCalls:
    """Sorts parts into calls. Servers number parallel calls properly, give them all one index, or give none."""

    def __init__(self) -> None:
        self.calls: list[dict[str, Any]] = []
        self._latest: dict[str, dict[str, Any]] = {}
        self._by_id: dict[tuple[str, str], dict[str, Any]] = {}

    def add(self, part: dict[str, Any]) -> None:
        index, id = str(part.get("index")), str(part.get("id") or "")
        call = self._by_id.get((index, id)) or self._latest.get(index)
        if call is None and part.get("index") is None and self.calls:
            call = self.calls[-1]
        if call is None or _starts_another(call, part):
            self.calls.append(call := {"type": "function"})
        absorb(call, part, skip="id" if call.get("id") else "")
        call.pop("index", None)
        self._latest[index] = call
        if id:
            self._by_id[index, id] = call


def _starts_another(call: dict[str, Any], part: dict[str, Any]) -> bool:
    """Only a part with a name can, since some servers give each part of one call a new id, or repeat its name."""
    held, function = as_object(call.get("function")), as_object(part.get("function"))
    if not (function.get("name") and held.get("name")):
        return False
    if function["name"] != held["name"]:
        return True
    if part.get("id") and call.get("id") and part["id"] != call["id"]:
        return True
    opens = str(function.get("arguments") or "").lstrip().startswith("{")
    if not opens and (part.get("id") or call.get("id") or function.get("arguments")):
        return False
    return bool(held.get("arguments")) and isinstance(read_tool_call(joined(call)).arguments, dict)


def render(answer: Message, model: str) -> dict[str, Any]:
    calls = [
        {
            "id": c.id or new_id("call_"),
            "type": "function",
            "function": {"name": c.name, "arguments": as_text(c.arguments)},
        }
        for c in answer.tool_calls
    ]
    message = {"role": "assistant", "content": answer.text or (None if calls else "")}
    choice = {
        "index": 0,
        "message": {**message, "tool_calls": calls} if calls else message,
        "finish_reason": "tool_calls" if calls else "stop",
    }
    head = {"id": new_id("chatcmpl-"), "object": "chat.completion", "created": int(time.time()), "model": model}
    return {**head, "choices": [choice], "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}}


def render_events(response: dict[str, Any], request: dict[str, Any]) -> list[Event]:
    head = {**{key: response[key] for key in ("id", "created", "model")}, "object": "chat.completion.chunk"}
    [choice] = response["choices"]
    message = choice["message"]
    deltas: list[dict[str, Any]] = [{"role": "assistant", "content": message["content"]}]
    deltas += [{"tool_calls": [{"index": index, **call}]} for index, call in enumerate(objects(message, "tool_calls"))]
    parts = [{"delta": delta, "finish_reason": None} for delta in deltas]
    parts.append({"delta": {}, "finish_reason": choice["finish_reason"]})
    chunks = [{**head, "choices": [{"index": 0, **part}]} for part in parts]
    if as_object(request.get("stream_options")).get("include_usage"):  # other clients index into each chunk's choices
        chunks.append({**head, "choices": [], "usage": response["usage"]})
    return [*(Event(None, chunk) for chunk in chunks), Event(None, "[DONE]")]
