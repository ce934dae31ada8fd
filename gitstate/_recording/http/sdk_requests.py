"""Recording and replaying the requests that a vendor's SDK makes."""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gitstate._errors import ModelError
from gitstate._recording.http.background import Job
from gitstate._recording.http.feeds import LiveFeed, RecordedFeed, record
from gitstate._recording.http.wire import Wire
from gitstate._recording.protocols.endpoints import path_name, read_endpoint
from gitstate._recording.protocols.former import former_call
from gitstate._recording.protocols.requests import read_call
from gitstate._recording.protocols.sse import content_type, is_streamed
from gitstate._recording.recorder import Recorder, Ticket
from gitstate._values.records import Call
from gitstate._values.tagged import standard_loads

_BODY_HEADERS = ("content-type", "content-length", "content-encoding", "transfer-encoding")


class Outcome(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes | LiveFeed | RecordedFeed


@dataclass
class _Failure:
    """A failed attempt that the SDK may yet repeat. Without a ticket, it came from the record."""

    call: Call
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
        endpoint, body = read_endpoint(method, url), decoded_request(headers, content)
        call = read_call(endpoint, body, headers.get("content-type", ""))
        former = former_call(call, path_name(method, url), body)
        if (
            isinstance(call.temperature, int | float) and call.temperature < 0
        ):  # the server's refusal is the SDK's error
            call = replace(call, temperature=None)
        earlier = self._take(call, repeated=headers.get("x-stainless-retry-count", "0") != "0")
        if earlier and not earlier.ticket:
            return self._failed(earlier, {})
        try:
            ticket = (earlier and earlier.ticket) or (yield from self._recorder.announcing(call, former))
        except ModelError as error:
            return self._failed(_Failure(call, error, None), {})
        if ticket.recorded:
            return recorded_outcome(ticket.recorded.response, ticket.recorded.status)
        # The shared client decodes the body, so it must be the one to say which encodings it can.
        sent = {**headers, "accept-encoding": "gzip, deflate"}
        sent.pop("transfer-encoding", None)
        wire = Wire(method, url, sent, content, timeouts, follow_redirects=True, streams_array=endpoint.streams_array)
        self._recorder.on_close(wire.close)
        try:
            yield from wire.send()
        except ModelError as error:
            return self._failed(_Failure(call, error, ticket), {})
        received = {name: value for name, value in wire.headers.items() if name not in _BODY_HEADERS}
        if wire.streaming:
            feed = LiveFeed(wire, ticket)
            self._recorder.on_close(feed.close)
            kind = "application/json" if wire.is_array else "text/event-stream"
            return Outcome(wire.status, {**received, "content-type": kind}, feed)
        wire.close()
        if not 200 <= wire.status < 300:
            return self._failed(_Failure(call, wire.refusal(), ticket), received)
        response = record(ticket, decoded(wire.headers, wire.body), status=wire.status)
        return recorded_outcome(response, wire.status, received)

    def _take(self, call: Call, *, repeated: bool) -> _Failure | None:
        if not repeated:
            return None
        with self._lock:
            # The latest, since an earlier one may be of a call that the SDK has given up.
            for index in reversed(range(len(self._failures))):
                if self._failures[index].call == call:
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


def decoded_request(headers: Mapping[str, str], content: bytes) -> Any:
    boundary = headers.get("content-type", "").partition("boundary=")[2].strip('"')
    # An upload's parts are separated by a random word, which must not keep it from matching its record.
    return decoded(headers, content.replace(boundary.encode(), b"boundary") if boundary else content)


def decoded(headers: Mapping[str, str], content: bytes) -> Any:
    """A JSON document as its value and text as text, so that they can be read and redacted; the rest as bytes."""
    with contextlib.suppress(ValueError, RecursionError):
        if "json" in headers.get("content-type", "") and isinstance(value := standard_loads(content), dict | list):
            return value
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content


def recorded_outcome(response: Any, status: int | None = None, headers: Mapping[str, str] = {}) -> Outcome:
    """What a client gets for a response as it is stored."""
    body: bytes | RecordedFeed
    if is_streamed(response):
        kind, body = content_type(response), RecordedFeed(response)
    elif isinstance(response, bytes):
        kind, body = "application/octet-stream", response
    elif isinstance(response, str):
        kind, body = "text/plain; charset=utf-8", response.encode()
    else:
        kind, body = "application/json", json.dumps(response).encode()
    return Outcome(status or 200, {**headers, "content-type": kind} if body else dict(headers), body)
