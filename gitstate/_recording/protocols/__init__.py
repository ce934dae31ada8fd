"""Reading and writing a call in whichever vendor's shape it has. Each vendor's shapes have a module here.

Readers go by the shape of a body, since a call that an agent reported has no URL, and they take any value.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Protocol

from gitstate._errors import InvalidArgument
from gitstate._recording.protocols import anthropic, gemini, openai_chat, openai_responses
from gitstate._recording.protocols.endpoints import URL_KEY, streams_array
from gitstate._recording.protocols.messages import Exchange, Message, as_object, objects
from gitstate._recording.protocols.sse import STREAM_KEY, Event, as_array, is_streamed, pack
from gitstate._values.records import Call


class Vendor(Protocol):
    """What each vendor's module offers."""

    @property
    def NAME(self) -> str: ...
    @property
    def CONVERSATION(self) -> tuple[str, ...]:
        """The fields of a request that `read_request` reads."""

    def is_request(self, body: dict[str, Any], /) -> bool: ...
    def is_response(self, body: dict[str, Any], /) -> bool: ...
    def is_chunk(self, chunk: dict[str, Any], /) -> bool: ...
    def read_request(self, body: dict[str, Any], /) -> list[Message]: ...
    def tool_names(self, body: dict[str, Any], /) -> list[str]: ...
    def read_answer(self, body: dict[str, Any], /) -> Message | None: ...
    def finish_reason(self, body: dict[str, Any], /) -> Any: ...
    def assemble(self, chunks: list[dict[str, Any]], /) -> dict[str, Any]: ...
    def render(self, answer: Message, model: str, /) -> dict[str, Any]: ...
    def render_events(self, response: dict[str, Any], request: dict[str, Any], /) -> list[Event]: ...


_VENDORS: tuple[Vendor, ...] = (gemini, openai_responses, anthropic, openai_chat)


def read_exchange(call: Call) -> Exchange:
    """Bare text reads as one message, and a shape that no module knows as nothing."""
    request = as_object(call.request)
    tools = _request_vendor(request).tool_names(request)
    return Exchange(read_request(call.request), read_answer(call.response), tools, finish_reason(call.response))


def read_request(request: Any) -> list[Message]:
    """The conversation. A result has its tool's name if the request holds the call, or names the tool itself."""
    body = request if isinstance(request, dict) else {"messages": request}
    messages, names = _request_vendor(body).read_request(body), {}
    for index, message in enumerate(messages):
        names.update({call.id: call.name for call in message.tool_calls if call.id})
        if (result := message.result) and not result.name and result.id in names:
            messages[index] = replace(message, result=replace(result, name=names[result.id]))
    return messages


def settings_of(request: dict[str, Any]) -> dict[str, Any]:
    """The fields of a request that are no part of its conversation."""
    conversation = _request_vendor(request).CONVERSATION
    return {key: value for key, value in request.items() if key not in conversation}


def read_answer(response: Any) -> Message | None:
    if isinstance(response, str):
        return Message("assistant", response)
    vendor, body = _response_vendor(response)
    return vendor.read_answer(body) if vendor else None


def finish_reason(response: Any) -> str | None:
    """In the server's own word."""
    vendor, body = _response_vendor(response)
    reason = vendor and vendor.finish_reason(body)
    return reason if isinstance(reason, str) else None


def reported_error(response: Any) -> Any:
    """The failure that a body reports although its status was 200, as gateways do. None if it reports none."""
    body = as_object(response)
    choice = next(iter(objects(body, "choices")), {})
    failed = {"message": "The answer ended in an error."} if choice.get("finish_reason") == "error" else None
    return body.get("error") or choice.get("error") or failed


def assemble(events: list[Event]) -> dict[str, Any]:
    """From a stream's events, the response that the server would have sent had it not streamed."""
    chunks = [event.data for event in events if isinstance(event.data, dict) and not event.is_error]
    vendor = next((vendor for vendor in _VENDORS if any(map(vendor.is_chunk, chunks))), openai_chat)
    return vendor.assemble(chunks)


def asks_for_tool(event: Event) -> bool:
    """Whether this event of a stream holds a call that the agent must run, or a part of one."""
    chunk = as_object(event.data)
    parts = [
        chunk,
        chunk.get("response"),
        chunk.get("message"),
        {"output": [chunk.get("item")]},
        {"content": [as_object(chunk.get("content_block"))]},
        *({"choices": [{"message": choice.get("delta")}]} for choice in objects(chunk, "choices")),
    ]
    return any((said := read_answer(as_object(part))) and said.tool_calls for part in parts)


def is_whole(events: list[Event], response: dict[str, Any]) -> bool:
    """Not every server sends a closing event, but then it has given a reason for finishing."""
    if not events or any(event.is_error for event in events) or reported_error(response):
        return False
    return events[-1].is_last or finish_reason(response) is not None


def streamed_response(events: list[Event], end: dict[str, Any]) -> dict[str, Any]:
    """A stream as it is stored. `end` says whether it was "closed", "left" by its reader or "broken"."""
    return {**assemble(events), STREAM_KEY: pack(events) | end}


def render_response(call: Call, answer: Message) -> dict[str, Any]:
    """The response to store so that `call` gets `answer`: in its vendor's shape, and streamed if it asked so.

    A tool call without an id gets a new one. The response counts no tokens, since no model made it.
    """
    request = as_object(call.request)
    named = next((vendor for vendor in _VENDORS if call.protocol == vendor.NAME), None)
    vendor = named or _response_vendor(call.response)[0] or next((v for v in _VENDORS if v.is_request(request)), None)
    if vendor is None or (call.protocol and not named):
        raise InvalidArgument(
            f"The call {call.name!r} is in no chat protocol that gitstate knows, so its answer cannot be written.",
            "Choose a call to OpenAI's chat or Responses API, Anthropic's messages or Gemini.",
        )
    response, address = vendor.render(answer, call.model or "model"), str(request.get(URL_KEY, ""))
    if not (request.get("stream") or ":streamGenerateContent" in address or is_streamed(call.response)):
        return response
    events = vendor.render_events(response, request)
    return streamed_response(as_array(events) if streams_array(address) else events, {"end": "closed"})


def _request_vendor(body: dict[str, Any]) -> Vendor:
    return next((vendor for vendor in _VENDORS if vendor.is_request(body)), openai_chat)


def _response_vendor(response: Any) -> tuple[Vendor | None, dict[str, Any]]:
    """A list is a stream of Gemini's that was read whole."""
    body = gemini.assemble(objects({"": response}, "")) if isinstance(response, list) else as_object(response)
    if openai_chat.is_response(body):
        return openai_chat, body
    return next((vendor for vendor in _VENDORS if vendor.is_response(body)), None), body
