"""From a stream's events, the response that the server would have sent had it not streamed."""

from __future__ import annotations

import contextlib
import json
from typing import Any

from gitstate._values.exchanges import objects
from gitstate._workflows.models.events import Event

_GROWING = ("content", "refusal", "reasoning", "reasoning_content", "arguments", "text", "thinking", "partial_json")


class _Pieces(list[str]):
    """Text that is still arriving. Joining once at the end keeps a long stream linear."""


def assemble(events: list[Event]) -> dict[str, Any]:
    chunks = [event.data for event in events if isinstance(event.data, dict) and not event.is_error]
    kinds = {str(chunk.get("type")) for chunk in chunks}
    if "message_start" in kinds:
        return _anthropic_message(chunks)
    if any(kind.startswith("response.") for kind in kinds):
        return _openai_response(chunks)
    return _chat_completion(chunks)


def _chat_completion(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    response: dict[str, Any] = {}
    choices: dict[str, dict[str, Any]] = {}
    calls: dict[str, dict[str, dict[str, Any]]] = {}
    for chunk in chunks:
        response.update({key: value for key, value in chunk.items() if value and key not in ("choices", "object")})
        for part in objects(chunk, "choices"):
            index = str(part.get("index", 0))
            choice = choices.setdefault(index, {"message": {"role": "assistant", "content": None}})
            _absorb(choice, part, skip="delta")
            _absorb(choice["message"], part.get("delta", {"content": part.get("text")}), skip="tool_calls")
            for call in objects(part.get("delta"), "tool_calls"):
                _absorb(_continued(calls.setdefault(index, {}), call), call, skip="index")
    for index, found in calls.items():
        choices[index]["message"]["tool_calls"] = list(found.values())
    return {**response, "choices": _joined(list(choices.values()))}


def _continued(calls: dict[str, dict[str, Any]], part: dict[str, Any]) -> dict[str, Any]:
    """Some servers do not number tool calls. Then an id starts one, and a part without it goes on with the last."""
    key = str(part["index"]) if "index" in part else str(part.get("id") or next(reversed(calls), ""))
    return calls.setdefault(key, {"type": "function"})


def _anthropic_message(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    message: dict[str, Any] = {}
    blocks: dict[str, dict[str, Any]] = {}
    for chunk in chunks:
        kind = chunk.get("type")
        if kind in ("message_start", "message_delta"):
            _absorb(message, chunk.get("message", chunk.get("delta")))
            _absorb(message, {"usage": chunk.get("usage")})
        elif kind == "content_block_start":
            _absorb(blocks.setdefault(str(chunk.get("index")), {}), chunk.get("content_block"))
        elif kind == "content_block_delta":
            _absorb(blocks.setdefault(str(chunk.get("index")), {}), chunk.get("delta"), skip="type")
    content = _joined(list(blocks.values()))
    for block in content:
        if arguments := block.pop("partial_json", ""):
            block["input"] = arguments
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                block["input"] = json.loads(arguments)
    return {**_joined(message), "content": content}


def _openai_response(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    """Its last event repeats the whole response; a stream left early has only the pieces."""
    responses = [chunk["response"] for chunk in chunks if isinstance(chunk.get("response"), dict)]
    response = responses[-1] if responses else {}
    if response.get("output"):
        return dict(response)
    text = "".join(str(chunk.get("delta", "")) for chunk in chunks if chunk.get("type") == "response.output_text.delta")
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    return {**response, "output": [message]}


def _absorb(whole: dict[str, Any], part: Any, skip: str = "") -> None:
    for key, value in part.items() if isinstance(part, dict) else ():
        if key == skip or value is None:
            continue
        if key in _GROWING and isinstance(value, str):
            if not isinstance(whole.get(key), _Pieces):
                whole[key] = _Pieces()
            whole[key].append(value)
        elif isinstance(value, dict):
            if not isinstance(whole.get(key), dict):
                whole[key] = {}
            _absorb(whole[key], value)
        elif value != "" or key not in whole:
            whole[key] = value


def _joined(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, dict):
        return {key: _joined(item) for key, item in value.items()}
    return [_joined(item) for item in value] if isinstance(value, list) else value
