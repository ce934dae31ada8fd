"""Gemini's generateContent. The model, and whether to stream, are in the URL and not in the body."""

from __future__ import annotations

import itertools
from typing import Any

from gitstate._recording.protocols.messages import (
    Message,
    ToolCall,
    ToolResult,
    as_list,
    as_object,
    as_text,
    new_id,
    objects,
    text_of,
)
from gitstate._recording.protocols.sse import Event

NAME = "gemini"
CONVERSATION = ("systemInstruction", "system_instruction", "contents")

_UNSIGNED = "skip_thought_signature_validator"
"""Gemini refuses a function call without a signature when it is sent back, and takes this for one it did not make."""
_BLOCKED = ("SAFETY", "PROHIBITED_CONTENT", "BLOCKLIST", "SPII")
_READ = frozenset({"text", "functionCall", "function_call", "thought", "thoughtSignature", "thought_signature"})


def is_request(body: dict[str, Any]) -> bool:
    return "contents" in body


def is_response(body: dict[str, Any]) -> bool:
    return "candidates" in body or "promptFeedback" in body or "usageMetadata" in body


is_chunk = is_response


def _field(parent: Any, name: str) -> Any:
    """A request may spell a field in camel case or with underscores."""
    fields = as_object(parent)
    return fields.get(name, fields.get("".join(f"_{c.lower()}" if c.isupper() else c for c in name)))


def read_request(body: dict[str, Any]) -> list[Message]:
    system = _field(body, "systemInstruction")
    messages = [_read_parts("system", _parts(system))] if system else []
    for content in as_list(body.get("contents")):
        role = "assistant" if as_object(content).get("role") == "model" else "user"
        for is_result, group in itertools.groupby(_parts(content), lambda part: bool(_field(part, "functionResponse"))):
            parts = list(group)
            messages += map(_read_result, parts) if is_result else [_read_parts(role, parts)]
    return messages


def _parts(content: Any) -> list[dict[str, Any]]:
    parts = as_list(content.get("parts") if isinstance(content, dict) else content)
    return [part if isinstance(part, dict) else {"text": part} for part in parts]


def _read_result(part: dict[str, Any]) -> Message:
    given = as_object(_field(part, "functionResponse"))
    content = given.get("response")
    result = ToolResult(
        str(given.get("id") or ""), str(given.get("name") or ""), content, "error" in as_object(content)
    )
    return Message("tool", as_text(content), result=result, other=objects(given, "parts"))


def _read_parts(role: str, parts: list[dict[str, Any]], between: str = "\n", *, is_refusal: bool = False) -> Message:
    calls = [as_object(call) for part in parts if (call := _field(part, "functionCall"))]
    return Message(
        role,
        between.join(text_of(part["text"]) for part in parts if part.get("text") and not part.get("thought")),
        [ToolCall(str(call.get("id") or ""), str(call.get("name") or ""), call.get("args") or {}) for call in calls],
        reasoning=text_of([part.get("text") for part in parts if part.get("thought")]),
        is_refusal=is_refusal,
        other=[part for part in parts if not part.keys() <= _READ],
    )


def tool_names(body: dict[str, Any]) -> list[str]:
    names = []
    for tool in map(as_object, as_list(body.get("tools"))):
        declared = as_list(_field(tool, "functionDeclarations"))
        names += [str(as_object(function).get("name")) for function in declared] or list(tool)
    return names


def read_answer(body: dict[str, Any]) -> Message | None:
    candidates = objects(body, "candidates")
    if not candidates:
        return Message("assistant", is_refusal=True) if finish_reason(body) else None
    parts = _parts(candidates[0].get("content"))
    return _read_parts("assistant", parts, "", is_refusal=finish_reason(body) in _BLOCKED)


def finish_reason(body: dict[str, Any]) -> Any:
    candidate = next(iter(objects(body, "candidates")), {})
    return candidate.get("finishReason") or as_object(body.get("promptFeedback")).get("blockReason")


def assemble(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    response: dict[str, Any] = {}
    candidates: dict[str, dict[str, Any]] = {}
    parts: dict[str, list[dict[str, Any]]] = {}
    for chunk in chunks:
        response |= chunk
        for candidate in objects(chunk, "candidates"):
            index = str(candidate.get("index", 0))
            candidates.setdefault(index, {}).update(candidate)
            parts.setdefault(index, []).extend(_parts(candidate.get("content")))
    whole = [{**found, "content": {"role": "model", "parts": _joined(parts[i])}} for i, found in candidates.items()]
    return {**response, "candidates": whole} if whole else response


def _joined(parts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A part with a signature must go back to the server as it came, so only bare texts are joined."""

    def kind(part: dict[str, Any]) -> bool | None:
        return bool(part.get("thought")) if "text" in part and part.keys() <= {"text", "thought"} else None

    whole = []
    for is_thought, group in itertools.groupby(parts, kind):
        run = list(group)
        whole += run if is_thought is None else [{**run[0], "text": "".join(map(text_of, run))}]
    return whole


def render(answer: Message, model: str) -> dict[str, Any]:
    parts: list[dict[str, Any]] = [{"text": answer.text}] if answer.text or not answer.tool_calls else []
    for call in answer.tool_calls:
        function = {"name": call.name, "args": call.arguments, **({"id": call.id} if call.id else {})}
        parts.append({"functionCall": function, "thoughtSignature": _UNSIGNED})
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP", "index": 0}],
        "usageMetadata": {"promptTokenCount": 0, "candidatesTokenCount": 0, "totalTokenCount": 0},
        "modelVersion": model,
        "responseId": new_id(""),
    }


def render_events(response: dict[str, Any], request: dict[str, Any]) -> list[Event]:
    return [Event(None, response)]
