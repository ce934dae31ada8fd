"""The body of a chat request."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

from gitstate._errors import InvalidArgument, InvalidState
from gitstate._values.conversations import plain_request, request_json
from gitstate._values.former import wants_former
from gitstate._values.paths import brief

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]]


class Options(TypedDict, total=False):
    """The keyword arguments of `ctx.llm` and its kin."""

    system: str | None
    model: str | None
    temperature: float | None
    max_tokens: int | None
    tools: Sequence[Callable[..., Any] | Mapping[str, Any]] | None
    returns: Any
    extra_body: Mapping[str, Any] | None
    timeout: float
    retries: int
    base_url: str | None
    api_key: str | None
    headers: Mapping[str, str] | None


WRAPPER = "value"


def chat_body(prompt: Prompt, options: Options, default_model: Callable[[], str | None], *, stream: bool) -> Any:
    _check_options(options)
    extra = dict(options.get("extra_body") or {})
    model = extra.pop("model", None) or options.get("model") or default_model()
    if not model or not isinstance(model, str):
        raise InvalidArgument(
            "No model is named for this call.", "Set GITSTATE_MODEL, or pass model= to the call or to the workflow."
        )
    tools, returns = options.get("tools"), options.get("returns")
    body = {
        "model": model,
        "messages": _messages(prompt, options.get("system")),
        "temperature": options.get("temperature", 0),
        "max_tokens": options.get("max_tokens"),
        "tools": [_tool(tool) for tool in tools] if tools else None,
        "response_format": None if returns is None else _response_format(returns),
        **({"stream": True, "stream_options": {"include_usage": True}} if stream else {}),
        **extra,
    }
    try:
        return plain_request({key: value for key, value in body.items() if value is not None})
    except InvalidState as error:
        raise InvalidArgument(f"The request cannot be sent to a model. {error.message}", error.hint) from None


def encode(body: Any) -> bytes:
    try:
        return request_json(body)
    except (TypeError, ValueError):
        hint = "Send bytes as base64 text, and numbers that are finite."
        raise InvalidArgument("The request to the model holds bytes, NaN or an infinity.", hint) from None


def needs_wrapper(schema: dict[str, Any]) -> bool:
    """Servers accept only an object as the root of a schema, so a list or a choice travels as {"value": ...}."""
    return schema.get("type") != "object" and "$ref" not in schema


def json_schema(described: Any, option: str) -> dict[str, Any]:
    import pydantic

    try:
        return pydantic.TypeAdapter(described).json_schema()
    except (pydantic.PydanticUserError, NameError, TypeError):
        hint = "Use pydantic models, dataclasses and types that JSON can hold."
        raise InvalidArgument(f"{option} cannot describe {brief(described)} to a model.", hint) from None


def _check_options(options: Options) -> None:
    if unknown := sorted(options.keys() - Options.__optional_keys__):
        hint = f"Its options are {', '.join(Options.__annotations__)}. Other fields of the request go in extra_body=."
        raise InvalidArgument(f"A model call has no option {unknown[0]!r}.", hint)
    given: Mapping[str, Any] = options
    for name, kinds, least in (("retries", (int,), 0), ("max_tokens", (int,), 1), ("timeout", (int, float), 0.001)):
        value = given.get(name)
        if value is not None and not (type(value) in kinds and least <= value < 1e9):
            raise InvalidArgument(f"{name} is {brief(value)}.", f"Give a number, {least} or more.")
    for name, kind, wanted in (
        ("extra_body", Mapping, "a dict"),
        ("headers", Mapping, "a dict"),
        ("tools", (list, tuple), "a list"),
        ("base_url", str, "text"),
        ("api_key", str, "text"),
    ):
        if given.get(name) is not None and not isinstance(given[name], kind):
            raise InvalidArgument(f"{name} is a {type(given[name]).__name__}.", f"Give {wanted}.")
    if "stream" in (options.get("extra_body") or {}):
        raise InvalidArgument("extra_body cannot set 'stream'.", "Use ctx.stream to stream, and ctx.llm not to.")


def _messages(prompt: Prompt, system: str | None) -> list[Any]:
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if not isinstance(messages, list | tuple) or not messages or not _are_messages(messages):
        hint = 'Give text, or a list of messages such as {"role": "user", "content": "Hello"}.'
        raise InvalidArgument(f"The prompt is {brief(prompt)}.", hint)
    return [{"role": "system", "content": system}, *messages] if system else list(messages)


def _are_messages(messages: Sequence[Any]) -> bool:
    try:
        return all(map(dict.__contains__, messages, itertools.repeat("role")))
    except TypeError:  # not all are dicts
        return all(map(_is_message, messages))


def _is_message(message: Any) -> bool:
    return "role" in message if isinstance(message, Mapping) else hasattr(message, "role")


def _tool(tool: Any) -> Any:
    if isinstance(tool, Mapping):
        return tool if "type" in tool else {"type": "function", "function": tool}
    if not hasattr(tool, "__name__"):
        raise InvalidArgument(
            f"tools= cannot use {brief(tool)}.", "Give named functions, or tool definitions as dicts."
        )
    described = {"description": inspect.cleandoc(tool.__doc__)} if tool.__doc__ else {}
    function = {"name": tool.__name__, **described, "parameters": json_schema(tool, "tools=")}
    return {"type": "function", "function": function}


def _response_format(returns: Any) -> dict[str, Any]:
    schema = json_schema(returns, "returns=")
    if "$ref" in schema and not wants_former():  # a recursive model; servers want the root to say its type
        schema = {**schema["$defs"][schema["$ref"].rpartition("/")[2]], "$defs": schema["$defs"]}
    name = re.sub(r"[^A-Za-z0-9_-]", "_", schema.get("title", "answer"))[:64]
    if needs_wrapper(schema):
        definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        schema = {"type": "object", "properties": {WRAPPER: schema}, "required": [WRAPPER], **definitions}
    return {"type": "json_schema", "json_schema": {"name": name, "schema": schema}}
