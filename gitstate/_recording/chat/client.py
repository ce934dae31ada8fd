"""One call in the OpenAI chat protocol, whole or streamed."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any, Self
from urllib.parse import urlsplit

from gitstate._errors import InvalidArgument, InvalidState, ModelError
from gitstate._recording.chat.reply import Reply, is_chat_answer, read_reply
from gitstate._recording.chat.request import Options, Prompt, chat_body, encode
from gitstate._recording.http.background import Job, await_, wait
from gitstate._recording.http.feeds import LiveFeed, RecordedFeed, record
from gitstate._recording.http.retries import send_with_retries
from gitstate._recording.http.wire import CONNECT_TIMEOUT, DEFAULT_TIMEOUT, Wire, server_message
from gitstate._recording.protocols import finish_reason, openai_chat
from gitstate._recording.protocols.endpoints import CHAT, Endpoint, read_endpoint
from gitstate._recording.protocols.former import former_call
from gitstate._recording.protocols.messages import objects
from gitstate._recording.protocols.requests import read_call
from gitstate._recording.protocols.sse import is_streamed
from gitstate._recording.recorder import Recorder

OPENAI_URL = "https://api.openai.com/v1"
DEFAULT_RETRIES = 3


def ask(recorder: Recorder, prompt: Prompt, options: Options) -> Job[Reply]:
    response = yield from _start(recorder, prompt, options, stream=False)
    return read_reply(response, options.get("returns"))


class Stream:
    """A model's text, piece by piece, for `for` or `async for`. After the last piece, `reply` is the whole answer.

    Leaving a `with` block, `close()` or the end of the step hangs up, and what was read is recorded as incomplete.
    """

    def __init__(self, recorder: Recorder, prompt: Prompt, options: Options) -> None:
        self._recorder, self._returns = recorder, options.get("returns")
        self._starting: Job[Any] | None = _start(recorder, prompt, options, stream=True)
        self._feed: LiveFeed | RecordedFeed | None = None
        self._reply: Reply | None = None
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
            source = yield from starting
            if not isinstance(source, LiveFeed | RecordedFeed):  # the server ignored "stream"
                return self._finish(source).text
            self._feed = source
        assert self._feed is not None
        closed_properly = False
        while event := (yield from self._feed.next()):
            if event.is_error:
                message = f"The model server failed while streaming: {server_message(event.text)}"
                raise ModelError(message, "Resume the run to ask again.")
            if text := _piece(event.data):
                return text
            closed_properly = event.is_last
        if not closed_properly and finish_reason(self._feed.response) is None:
            raise ModelError("The model's stream ended before its answer did.", "Resume the run to ask again.")
        self._finish(self._feed.response)
        return ""

    def _finish(self, response: Any) -> Reply:
        self._done = True
        self._reply = read_reply(response, self._returns)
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


def _piece(chunk: Any) -> str:
    for choice in objects(chunk, "choices"):
        delta = choice.get("delta")
        if not choice.get("index") and isinstance(delta, dict) and isinstance(delta.get("content"), str):
            return str(delta["content"])
    return ""


def _start(recorder: Recorder, prompt: Prompt, options: Options, *, stream: bool) -> Job[Any]:
    """Gives the response or, when a stream was asked for and granted, a feed of its events."""
    body = chat_body(prompt, options, recorder.default_model, stream=stream)
    content = encode(body)
    call = read_call(_endpoint(options), body)
    ticket = recorder.announce(call, former_call(call, CHAT, body))
    if ticket.recorded:
        response = ticket.recorded.response
        return RecordedFeed(response) if stream and is_streamed(response) else response
    timeout, retries = options.get("timeout") or DEFAULT_TIMEOUT, options.get("retries")
    try:
        wire = _wire(options, content, timeout)
        recorder.on_close(wire.close)
        yield from send_with_retries(wire, DEFAULT_RETRIES if retries is None else retries, timeout)
        if stream and wire.streaming:
            feed = LiveFeed(wire, ticket)
            recorder.on_close(feed.close)
            return feed
        wire.close()
        return record(ticket, _answer(wire))
    except InvalidState as error:
        raise ModelError(f"The model's answer cannot be recorded. {error.message}", error.hint) from None
    except ModelError as error:
        ticket.fail(error)
        raise


def _endpoint(options: Options) -> Endpoint:
    """A replay may have no server set, so only a `base_url=` in the step's code adds to the request's key."""
    with contextlib.suppress(ModelError):
        return read_endpoint("POST", _chat_url((options.get("base_url") or "").strip()))
    return Endpoint(CHAT, openai_chat.NAME, "", None)


def _wire(options: Options, content: bytes, timeout: float) -> Wire:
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
    timeouts = {"connect": min(timeout, CONNECT_TIMEOUT), "read": timeout, "write": timeout}
    return Wire("POST", _chat_url(url.strip()), headers, content, timeouts)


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


def _answer(wire: Wire) -> Any:
    try:
        response = json.loads(wire.body)
    except (ValueError, RecursionError):
        response = None
    if not is_chat_answer(response):
        said = server_message(wire.clean(wire.body[:4096].decode(errors="replace")))
        hint = "Check the base URL (OPENAI_BASE_URL), which usually ends in /v1."
        raise ModelError(f"The model server's answer is no chat completion: {said}", hint)
    return response
