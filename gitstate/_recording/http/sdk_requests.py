"""Recording and replaying the requests that a vendor's SDK makes."""

from __future__ import annotations

import contextlib
import json
import re
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from gitstate._errors import ModelError
from gitstate._recording.http.background import Job
from gitstate._recording.http.feeds import LiveFeed, RecordedFeed, is_streamed, record
from gitstate._recording.http.wire import Wire
from gitstate._recording.protocols.requests import CHAT, requested_temperature, without_credentials
from gitstate._recording.recorder import Recorder, Ticket

_CHAT_PATHS = ("chat/completions", "messages", "responses")
_API_VERSION = re.compile(r".*/v\d+[a-z0-9]*/")
_BODY_HEADERS = ("content-type", "content-length", "content-encoding", "transfer-encoding")


class Outcome(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes | LiveFeed | RecordedFeed


@dataclass
class _Failure:
    """A failed attempt that the SDK may yet repeat. Without a ticket, it came from the record."""

    key: tuple[str, Any]
    error: ModelError
    ticket: Ticket | None


class SdkCalls:
    """The SDK keeps its own retries, and all the attempts of one call make one record: that of the last.

    So a failure is held back until the step ends, when it is known to have been the last.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._failures: list[_Failure] = []
        self._lock = threading.Lock()
        recorder.on_close(self._settle)

    def send(
        self, method: str, url: str, headers: Mapping[str, str], content: bytes, timeouts: Mapping[str, float | None]
    ) -> Job[Outcome]:
        """Raises ModelError when no response came."""
        self._recorder.check_open()
        key = _call_name(method, url), _recorded_request(headers, content)
        earlier = self._take(key, repeated=headers.get("x-stainless-retry-count", "0") != "0")
        if earlier and not earlier.ticket:
            return self._failed(earlier, {})
        try:
            ticket = earlier.ticket if earlier and earlier.ticket else self._begin(*key)
        except ModelError as error:
            return self._failed(_Failure(key, error, None), {})
        if ticket.recorded:
            return _outcome(ticket.recorded.response, {})
        # The shared client decodes the body, so it must be the one to say which encodings it can.
        sent = {**headers, "accept-encoding": "gzip, deflate"}
        sent.pop("transfer-encoding", None)
        wire = Wire(method, url, sent, content, timeouts, follow_redirects=True)
        self._recorder.on_close(wire.close)
        try:
            yield from wire.send()
        except ModelError as error:
            return self._failed(_Failure(key, error, ticket), {})
        received = {name: value for name, value in wire.headers.items() if name not in _BODY_HEADERS}
        if wire.streaming:
            feed = LiveFeed(wire, ticket)
            self._recorder.on_close(feed.close)
            return Outcome(200, {**received, "content-type": "text/event-stream"}, feed)
        wire.close()
        if not 200 <= wire.status < 300:
            return self._failed(_Failure(key, wire.refusal(), ticket), received)
        return _outcome(record(ticket, _decoded(wire.headers, wire.body)), received)

    def _begin(self, name: str, request: Any) -> Ticket:
        body = request if isinstance(request, dict) else {}
        model = body["model"] if isinstance(body.get("model"), str) else None
        temperature = requested_temperature(body)
        kind: Any = "model" if name == CHAT or model or temperature is not None else "tool"
        return self._recorder.begin(kind, name, without_credentials(request), model=model, temperature=temperature)

    def _take(self, key: tuple[str, Any], *, repeated: bool) -> _Failure | None:
        if not repeated:
            return None
        with self._lock:
            # The latest, since an earlier one may be of a call that the SDK has given up.
            for index in reversed(range(len(self._failures))):
                if self._failures[index].key == key:
                    return self._failures.pop(index)
        return None

    def _failed(self, failure: _Failure, headers: dict[str, str]) -> Outcome:
        with self._lock:
            self._failures.append(failure)
        details = failure.error.details
        if "status" not in details:
            raise failure.error
        if not failure.ticket:
            headers = {"x-should-retry": "false"}
        kind = "application/json" if details["body"].lstrip().startswith(("{", "[")) else "text/plain"
        return Outcome(details["status"], {**headers, "content-type": kind}, details["body"].encode())

    def _settle(self) -> None:
        with self._lock:
            failures, self._failures = self._failures, []
        for failure in failures:
            if failure.ticket:
                failure.ticket.fail(failure.error)


def _call_name(method: str, url: str) -> str:
    """The endpoint without the base URL, which may differ at replay and may hold a secret."""
    path = urlsplit(url).path.rstrip("/")
    version = _API_VERSION.match(path)
    endpoint = path[version.end() :] if version else path.rpartition("/")[2]
    if method == "POST" and (endpoint in _CHAT_PATHS or path.endswith("/chat/completions")):
        return CHAT
    return (endpoint if method == "POST" and endpoint else f"{method} {endpoint}".strip())[-200:]


def _recorded_request(headers: Mapping[str, str], content: bytes) -> Any:
    boundary = headers.get("content-type", "").partition("boundary=")[2].strip('"')
    # An upload's parts are separated by a random word, which must not keep it from matching its record.
    return _decoded(headers, content.replace(boundary.encode(), b"boundary") if boundary else content)


def _decoded(headers: Mapping[str, str], content: bytes) -> Any:
    """A JSON document as its value and text as text, so that they can be read and redacted; the rest as bytes."""
    with contextlib.suppress(ValueError, RecursionError):
        if "json" in headers.get("content-type", "") and isinstance(value := json.loads(content), dict | list):
            return value
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


def _outcome(response: Any, headers: dict[str, str]) -> Outcome:
    if is_streamed(response):
        return Outcome(200, {"content-type": "text/event-stream"}, RecordedFeed(response))
    if isinstance(response, bytes):
        return Outcome(200, {**headers, "content-type": "application/octet-stream"}, response)
    if isinstance(response, str):
        return Outcome(200, {**headers, "content-type": "text/plain; charset=utf-8"}, response.encode())
    return Outcome(200, {**headers, "content-type": "application/json"}, json.dumps(response).encode())
