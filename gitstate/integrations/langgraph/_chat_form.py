"""A LangChain model's calls in the shape of OpenAI's chat completions, which every reader of calls knows."""

from __future__ import annotations

import json
from typing import Any

import pydantic
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from gitstate._commands.adapters.decoding import decode
from gitstate._commands.adapters.encoding import Encoder, plain
from gitstate._recording.protocols import openai_chat
from gitstate._recording.protocols.credentials import without_credentials
from gitstate._recording.protocols.requests import requested_temperature
from gitstate._values.records import Call

_OWN = "langchain"
_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
# How an answer is delivered is no part of what was asked.
_DELIVERY = {"stream", "streaming", "stream_usage", "stream_options", "ls_structured_output_format", "run_manager"}
_DELIVERY |= {"timeout", "max_retries", "extra_headers", "default_headers"}
# What a message repeats of its other fields, or holds only when it was not streamed.
_REPEATED = ("tool_calls", "function_call", "parsed", "refusal")
_NOT_KEPT = ("content", "type", "tool_call_chunks", "chunk_position")


def read_call(model: BaseChatModel, messages: list[BaseMessage], stop: Any, options: dict[str, Any]) -> Call:
    options = {name: value for name, value in options.items() if name not in _DELIVERY}
    settings = {**model._get_invocation_params(stop=stop, **options)}  # noqa: SLF001
    name = next((found for key in ("model", "model_name", "model_id") if type(found := settings.get(key)) is str), None)
    kept = {key: _setting(value) for key, value in settings.items() if _is_set(value) and key not in _DELIVERY}
    kept.pop("model_name", None)
    request = {**({"model": name} if name else {}), **without_credentials(kept)}
    temperature = requested_temperature(request)
    return Call(
        kind="model",
        name="llm",
        request={**request, "messages": list(map(_chat_message, messages))},
        model=name,
        temperature=temperature if type(temperature) in (int, float) and temperature >= 0 else None,
        protocol=openai_chat.NAME,
    )


def _is_set(value: Any) -> bool:
    return bool(value) if type(value) in (dict, list) else value is not None


def _setting(value: Any) -> Any:
    is_model = isinstance(value, type) and issubclass(value, pydantic.BaseModel)
    return plain(value.model_json_schema() if is_model else value)


def _chat_message(message: BaseMessage) -> dict[str, Any]:
    """Less its id, which LangGraph makes up anew, and which no model sees."""
    role = getattr(message, "role", None) or _ROLES.get(message.type, message.type)
    found: dict[str, Any] = {"role": role, "content": _content(message.content)}
    if message.name:
        found["name"] = message.name
    if isinstance(message, ToolMessage):
        found["tool_call_id"] = message.tool_call_id
    if isinstance(message, AIMessage) and (calls := [*message.tool_calls, *message.invalid_tool_calls]):
        found["tool_calls"] = list(map(_tool_call, calls))
    more = {key: value for key, value in message.additional_kwargs.items() if value and key not in _REPEATED}
    return {**plain(more), **found} if more else found


def _content(content: Any) -> Any:
    if type(content) is str:
        return content
    # A tool call is in `tool_calls` too, and a block of that type would make the request read as Anthropic's.
    return plain([block for block in content if not (type(block) is dict and block.get("type") == "tool_use")])


def _tool_call(call: Any) -> dict[str, Any]:
    given = call["args"]
    arguments = given if type(given) is str else json.dumps(plain(given), ensure_ascii=False)
    return {"id": call.get("id"), "type": "function", "function": {"name": call["name"], "arguments": arguments}}


def response_of(result: ChatResult) -> dict[str, Any]:
    response: dict[str, Any] = {"choices": list(map(_choice, result.generations))}
    first = result.generations[0].message if result.generations else None
    if first and type(name := first.response_metadata.get("model_name")) is str:
        response["model"] = name
    if usage := getattr(first, "usage_metadata", None):
        given, made = usage.get("input_token_details", {}), usage.get("output_token_details", {})
        response["usage"] = {
            "prompt_tokens": usage["input_tokens"],
            "completion_tokens": usage["output_tokens"],
            "prompt_tokens_details": {
                "cached_tokens": given.get("cache_read"),
                "cache_write_tokens": given.get("cache_creation"),
            },
            "completion_tokens_details": {"reasoning_tokens": made.get("reasoning")},
        }
    return response


def _choice(generation: ChatGeneration) -> dict[str, Any]:
    message, info = generation.message, generation.generation_info
    shown, said = _chat_message(message), {**message.response_metadata, **(info or {})}
    fields = {name: value for name, value in message if value and name not in _NOT_KEPT}
    if shown["content"] != message.content:
        fields["content"] = message.content
    value, shape = Encoder().encode({"message": fields, "info": info})
    reason = plain(said.get("finish_reason") or said.get("stop_reason"))
    return {"message": shown, "finish_reason": reason, _OWN: {"value": value, "shape": shape}}


def _generations(response: Any) -> list[tuple[dict[str, Any], Any]]:
    """The fields of each choice's message, and what the model said of its generation."""
    found = [(decode(choice[_OWN]["value"], choice[_OWN]["shape"]), choice) for choice in response["choices"]]
    return [({"content": choice["message"]["content"], **own["message"]}, own["info"]) for own, choice in found]


def result_of(response: Any) -> ChatResult:
    found = _generations(response)
    return ChatResult(generations=[ChatGeneration(message=AIMessage(**m), generation_info=info) for m, info in found])


def chunk_of(response: Any) -> ChatGenerationChunk:
    """A whole answer as the one chunk of a stream."""
    fields, info = _generations(response)[0]
    calls = map(_tool_call, [*fields.pop("tool_calls", ()), *fields.pop("invalid_tool_calls", ())])
    parts: list[Any] = [
        {"id": call["id"], "name": call["function"]["name"], "args": call["function"]["arguments"], "index": index}
        for index, call in enumerate(calls)
    ]
    message = AIMessageChunk(**fields, tool_call_chunks=parts, chunk_position="last")
    return ChatGenerationChunk(message=message, generation_info=info)
