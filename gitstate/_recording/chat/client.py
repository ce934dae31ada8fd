"""One call in the OpenAI chat protocol, whole or streamed."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from dataclasses import replace
from typing import Any, Self
from urllib.parse import urlsplit

from gitstate._errors import InvalidArgument, InvalidState, ModelError
from gitstate._recording.chat.adapting import Adapted
from gitstate._recording.chat.reply import Reply, is_chat_answer, read_reply
from gitstate._recording.chat.request import Options, Prompt, chat_body, encode
from gitstate._recording.http.background import Job, await_, wait
from gitstate._recording.http.feeds import LiveFeed, RecordedFeed, record
from gitstate._recording.http.retries import send_with_retries
from gitstate._recording.http.wire import CONNECT_TIMEOUT, DEFAULT_TIMEOUT, Wire, server_message
from gitstate._recording.protocols import finish_reason, openai_chat, reported_error
from gitstate._recording.protocols.endpoints import CHAT, DEFAULT_URL_KEY, Endpoint, read_endpoint
from gitstate._recording.protocols.former import former_call
from gitstate._recording.protocols.messages import as_object, objects, text_of
from gitstate._recording.protocols.requests import read_call, requested_temperature
from gitstate._recording.protocols.sse import is_streamed
from gitstate._recording.recorder import Recorder, Ticket
from gitstate._values.former import both_forms
from gitstate._values.records import Call

OPENAI_URL = "https://api.openai.com/v1"
DEFAULT_RETRIES = 3


def ask(recorder: Recorder, prompt: Prompt, options: Options) -> Job[Reply]:
    response, former = yield from _start(recorder, prompt, options, stream=False)
    return read_reply(response, options.get("returns"), former)


class Stream:
    """A model's text, piece by piece, for `for` or `async for`. After the last piece, `reply` is the whole answer.

    Leaving a `with` block, `close()` or the end of the step hangs up, and what was read is recorded as incomplete.
    """

    def __init__(self, recorder: Recorder, prompt: Prompt, options: Options) -> None:
        self._recorder, self._returns = recorder, options.get("returns")
        self._starting: Job[Any] | None = _start(recorder, prompt, options, stream=True)
        self._feed: LiveFeed | RecordedFeed | None = None
        self._reply: Reply | None = None
        self._former: Call | None = None
        self._done = False

    @property
    def reply(self) -> Reply:
        if self._reply is None:
            raise InvalidArgument("The stream has not been read to its end.", "Read it all before using its reply.")
        return self._reply

    def close(self) -> None:
        self._done = True
        if self._feed:
            self._feed.close()

    def _next(self) -> Job[str | None]:
        if self._done:
            return None
        try:
            text = yield from self._read()
        except BaseException:
            self.close()
            raise
        if text:
            self._recorder.emit(text)
        return text or None

    def _read(self) -> Job[str]:
        if self._starting:
            starting, self._starting = self._starting, None
            source, self._former = yield from starting
            if not isinstance(source, LiveFeed | RecordedFeed):  # the server ignored "stream"
                return self._finish(source).text
            self._feed = source
        assert self._feed is not None
        closed_properly = False
        while event := (yield from self._feed.next()):
            if event.is_error:
                message = f"The model server failed while streaming: {server_message(event.text)}"
                raise ModelError(message, "Resume the run to ask again.")
            if text := _piece(event.data, self._former):
                return text
            closed_properly = event.is_last
        if not closed_properly and finish_reason(self._feed.response) is None:
            raise ModelError("The model's stream ended before its answer did.", "Resume the run to ask again.")
        self._finish(self._feed.response)
        return ""

    def _finish(self, response: Any) -> Reply:
        self._done = True
        self._reply = read_reply(response, self._returns, self._former)
        return self._reply

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if (text := wait(self._next())) is None:
            raise StopIteration
        return text

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        if (text := await await_(self._next())) is None:
            raise StopAsyncIteration
        return text

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()


def _piece(chunk: Any, former: Call | None) -> str:
    for choice in objects(chunk, "choices"):
        delta = as_object(choice.get("delta"))
        if not choice.get("index") and isinstance(delta.get("content"), str):
            return str(delta["content"])
        if not choice.get("index") and not former:
            return "".join(text_of(block) for block in objects(delta, "content") if "text" in block)
    return ""


def _start(recorder: Recorder, prompt: Prompt, options: Options, *, stream: bool) -> Job[tuple[Any, Call | None]]:
    """Gives the response or, when a stream was asked for and granted, a feed; and a record of release 1.0."""
    body, former_body = both_forms(lambda: chat_body(prompt, options, recorder.default_model, stream=stream))
    content = encode(body)
    call = _call(options, body)
    ticket = yield from recorder.announcing(call, former_call(call, CHAT, former_body))
    if recorded := ticket.recorded:
        source = RecordedFeed(recorded.response) if stream and is_streamed(recorded.response) else recorded.response
        return source, None if recorded.protocol else recorded
    try:
        return (yield from _ask_live(ticket, body, content, options)), None
    except InvalidState as error:
        raise ModelError(f"The model's answer cannot be recorded. {error.message}", error.hint) from None
    except ModelError as error:
        ticket.fail(error)
        raise


def _ask_live(ticket: Ticket, body: dict[str, Any], content: bytes, options: Options) -> Job[Any]:
    timeout, retries = options.get("timeout") or DEFAULT_TIMEOUT, options.get("retries")
    timeouts = {"connect": min(timeout, CONNECT_TIMEOUT), "read": timeout, "write": timeout}
    url, headers = _server(options)
    request = Adapted(url, body)
    read = functools.partial(_answer, stream=bool(body.get("stream")))
    while True:
        wire = Wire("POST", url, headers, content if request.body is body else encode(request.body), timeouts)
        ticket.recorder.on_close(wire.close)
        if request.body is not body:
            ticket.call = replace(ticket.call, temperature=requested_temperature(request.body))
        try:
            answer = yield from send_with_retries(wire, DEFAULT_RETRIES if retries is None else retries, timeout, read)
            break
        except ModelError as error:
            if not request.change_for(error):
                raise
    request.succeeded()
    if answer is None:
        answer = LiveFeed(wire, ticket)
        ticket.recorder.on_close(answer.close)
    else:
        wire.close()
        answer = record(ticket, answer)
    request.warn()
    return answer


def _call(options: Options, body: dict[str, Any]) -> Call:
    """A deployment that the environment names keeps a fork from reusing another's answer, but a replay needs none."""
    if base := options.get("base_url"):
        return read_call(_endpoint(base), body)
    address = _endpoint(os.environ.get("OPENAI_BASE_URL", "")).address
    return read_call(_endpoint(""), {DEFAULT_URL_KEY: address, **body} if address else body)


@functools.lru_cache(maxsize=64)
def _endpoint(base: str) -> Endpoint:
    with contextlib.suppress(ModelError):
        return read_endpoint("POST", _chat_url(base.strip()))
    return Endpoint(CHAT, openai_chat.NAME, "", None)


def _server(options: Options) -> tuple[str, dict[str, str]]:
    url, key = options.get("base_url"), options.get("api_key")
    if not url:  # the environment's key is only for the environment's server
        key = os.environ.get("OPENAI_API_KEY", "") if key is None else key
        url = os.environ.get("OPENAI_BASE_URL", "").strip() or (OPENAI_URL if key.strip() else "")
    if not url:
        raise ModelError(
            "No model server is set.",
            "Set OPENAI_API_KEY to use OpenAI, or OPENAI_BASE_URL to any server that speaks its chat protocol.",
        )
    headers = {"content-type": "application/json", "user-agent": "gitstate"}
    if key and key.strip():
        headers["authorization"] = f"Bearer {key.strip()}"
    headers |= {str(name).lower(): str(value) for name, value in (options.get("headers") or {}).items()}
    return _chat_url(url.strip()), headers


@functools.lru_cache(maxsize=64)
def _chat_url(base: str) -> str:
    try:
        parts = urlsplit(base)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            path = parts.path.rstrip("/").removesuffix("/chat/completions")
            return parts._replace(path=f"{path}/chat/completions").geturl()
    except ValueError:
        pass
    hint = "Set OPENAI_BASE_URL or base_url= to one like http://localhost:8000/v1."
    raise ModelError("The model server's base URL is not an http or https address.", hint)


def _answer(wire: Wire, *, stream: bool) -> Any:
    """None for a stream, which is yet to be read."""
    if stream and wire.streaming:
        return None
    try:
        response = json.loads(wire.body)
    except (ValueError, RecursionError):
        response = None
    if error := reported_error(response):
        raise wire.reported(error)
    if not is_chat_answer(response):
        said = server_message(wire.clean(wire.body[:4096].decode(errors="replace")))
        hint = "Check the base URL (OPENAI_BASE_URL), which usually ends in /v1."
        raise ModelError(f"The model server's answer is no chat completion: {said}", hint)
    return response
