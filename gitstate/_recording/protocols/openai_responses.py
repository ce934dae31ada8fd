"""OpenAI's Responses API."""

from __future__ import annotations

from typing import Any

from gitstate._recording.protocols import openai_chat
from gitstate._recording.protocols.messages import Message, as_object, objects, read_tool_call, text_of


def read_message(item: Any, role: str) -> Message:
    kind = as_object(item).get("type")
    if kind == "function_call":
        return Message("assistant", "", [read_tool_call(item)])
    return (
        Message("tool", text_of(item.get("output")))
        if kind == "function_call_output"
        else openai_chat.read_message(item, role)
    )


def read_answer(body: dict[str, Any]) -> Message | None:
    if not (output := objects(body, "output")):
        return None
    items = [read_message(item, "assistant") for item in output if item.get("type") != "reasoning"]
    return Message(
        "assistant", "".join(item.text for item in items), [call for item in items for call in item.tool_calls]
    )


def assemble(chunks: list[dict[str, Any]]) -> dict[str, Any]:
    """Its last event repeats the whole response; a stream left early has only the pieces."""
    responses = [chunk["response"] for chunk in chunks if isinstance(chunk.get("response"), dict)]
    response = responses[-1] if responses else {}
    if response.get("output"):
        return dict(response)
    text = "".join(str(chunk.get("delta", "")) for chunk in chunks if chunk.get("type") == "response.output_text.delta")
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    return {**response, "output": [message]}
