"""Reading a call in whichever vendor's shape it has. Each vendor's shapes have a module here."""

from __future__ import annotations

from typing import Any

from gitstate._recording.protocols import anthropic, openai_chat, openai_responses
from gitstate._recording.protocols.messages import Exchange, Message, as_object, objects, text_of
from gitstate._recording.protocols.sse import Event
from gitstate._values.records import Call


def read_exchange(call: Call) -> Exchange:
    """Bare text reads as one message, and a shape that no module knows as nothing."""
    request = call.request if isinstance(call.request, dict) else {"messages": call.request}
    seen = [Message("system", text_of(request[key])) for key in ("system", "instructions") if request.get(key)]
    given: Any = next((request[key] for key in ("messages", "input", "prompt") if request.get(key) is not None), [])
    for item in given if isinstance(given, list) else [given]:
        seen.append(anthropic.read_tool_results(item) or openai_responses.read_message(item, "user"))
    tools = [as_object(tool.get("function", tool)).get("name", tool.get("type")) for tool in objects(request, "tools")]
    return Exchange(seen, read_answer(call.response), list(map(str, tools)), finish_reason(call.response))


def read_answer(response: Any) -> Message | None:
    if isinstance(response, str):
        return Message("assistant", response)
    body = as_object(response)
    return openai_chat.read_answer(body) or openai_responses.read_answer(body) or anthropic.read_answer(body)


def assemble(events: list[Event]) -> dict[str, Any]:
    """From a stream's events, the response that the server would have sent had it not streamed."""
    chunks = [event.data for event in events if isinstance(event.data, dict) and not event.is_error]
    kinds = {str(chunk.get("type")) for chunk in chunks}
    if "message_start" in kinds:
        return anthropic.assemble(chunks)
    is_responses = any(kind.startswith("response.") for kind in kinds)
    return openai_responses.assemble(chunks) if is_responses else openai_chat.assemble(chunks)


def finish_reason(response: Any) -> str | None:
    body = as_object(response)
    choice = next(iter(objects(body, "choices")), {})
    reason = choice.get("finish_reason") or body.get("stop_reason") or ("output" in body and body.get("status"))
    return reason if isinstance(reason, str) and reason != "in_progress" else None


def token_counts(response: Any) -> tuple[int | None, int | None]:
    """Tokens in and out. Anthropic counts cached input apart from the rest; OpenAI includes it."""
    usage = as_object(as_object(response).get("usage"))

    def total(*names: str) -> int | None:
        counts = [usage[name] for name in names if type(usage.get(name)) is int]
        return sum(counts) if counts else None

    if "prompt_tokens" in usage:
        return total("prompt_tokens"), total("completion_tokens")
    return total("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"), total("output_tokens")
