"""A model's answer, as a step receives it."""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass
from typing import Any

from gitstate._errors import ModelError
from gitstate._recording.chat.request import WRAPPER, json_schema, needs_wrapper
from gitstate._recording.http.wire import server_message
from gitstate._recording.protocols import finish_reason, read_answer, reported_error
from gitstate._recording.protocols.messages import ToolCall, objects, text_of
from gitstate._values.paths import brief
from gitstate._values.records import Call
from gitstate._values.redaction import scrub
from gitstate._values.tokens import token_usage

_CUT_SHORT = "It was cut short; raise max_tokens."
_ASK_AGAIN = "Say in the prompt what is wanted. To ask again unchanged, give the step retries= or resume with --fresh."


@dataclass(frozen=True, kw_only=True)
class Reply:
    """What a model answered."""

    text: str
    message: dict[str, Any]
    """The answer as a message, ready to append to the conversation."""
    tool_calls: list[ToolCall]
    value: Any
    """The text parsed as `returns=`. None without that option, or when the model calls tools instead."""
    finish_reason: str | None
    input_tokens: int | None
    output_tokens: int | None
    refusal: str | None = None
    """Why the model declined to answer, if it did. `text` is then empty."""

    def __str__(self) -> str:
        return self.text


def is_chat_answer(response: Any) -> bool:
    return any(isinstance(choice.get("message"), dict) for choice in objects(response, "choices")[:1])


def read_reply(response: Any, returns: Any, former: Call | None) -> Reply:
    """A `former` record, of release 1.0, reads as it did then, or the step that got it would not replay."""
    said, reason = read_answer(response), finish_reason(response)
    if not former and (error := reported_error(response)):
        message = f"The model server failed while streaming: {server_message(json.dumps({'error': error}))}"
        raise ModelError(scrub(message), "Resume the run to ask again.")
    if said is None or not is_chat_answer(response):
        raise ModelError("The model server's answer holds no message.", "Check that it speaks the OpenAI protocol.")
    hint = _CUT_SHORT if reason == "length" else _ASK_AGAIN
    # Servers pad a message with empty fields that other servers refuse to take back.
    given = {key: value for key, value in objects(response, "choices")[0]["message"].items() if value}
    tool_calls = said.tool_calls if "tool_calls" in given else []
    for call in tool_calls:
        if not isinstance(call.arguments, dict):
            message = f"The model called {brief(call.name)} with {brief(call.arguments)}, which is no JSON object."
            raise ModelError(message, hint, text=said.text)
    refusal = text_of(given["refusal"]) if said.is_refusal else None
    text = text_of(given.get("content")) if refusal and not former else said.text
    if refusal and not text and returns is not None:
        raise ModelError(f"The model refused to answer: {brief(refusal, 200)}", _ASK_AGAIN, text="", refusal=refusal)
    counts = former or token_usage(response)
    return Reply(
        text=text,
        message={"role": "assistant", "content": None if tool_calls else "", **given},
        tool_calls=tool_calls,
        value=None if returns is None or tool_calls else _parse(text, returns, hint),
        finish_reason=reason,
        input_tokens=counts.input_tokens,
        output_tokens=counts.output_tokens,
        refusal=refusal,
    )


def _parse(text: str, returns: Any, hint: str) -> Any:
    import pydantic

    document = text.strip()
    if not document.startswith(("{", "[", '"')) and document.count("```") == 2:
        document = document.split("```")[1].removeprefix("json")
    if needs_wrapper(json_schema(returns, "returns=")):
        with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
            document = json.dumps(json.loads(document)[WRAPPER])
    try:
        return pydantic.TypeAdapter(returns).validate_json(document)
    except pydantic.ValidationError as error:
        first = error.errors(include_url=False)[0]
        place = f" at {'/'.join(map(str, first['loc']))}" if first["loc"] else ""
        name = getattr(returns, "__name__", returns)
        message = f"The model's answer, {brief(text)}, does not fit {name}{place}: {first['msg']}."
        raise ModelError(message, hint, text=text) from None
