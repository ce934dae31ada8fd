"""Getting an answer to the command: from the upstream as it arrives, or from a record."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import urljoin, urlsplit

from gitstate._commands.consent import may_ask_for
from gitstate._commands.mismatch import divergence
from gitstate._commands.records import failure_details
from gitstate._commands.server import Exchange
from gitstate._commands.session import Session
from gitstate._errors import InvalidState, ModelError, ReplayDivergence
from gitstate._recording.http.background import wait
from gitstate._recording.http.feeds import LiveFeed, RecordedFeed, record
from gitstate._recording.http.sdk_requests import decoded, recorded_outcome
from gitstate._recording.http.wire import CONNECT_TIMEOUT, Wire
from gitstate._recording.protocols import asks_for_tool
from gitstate._recording.protocols.endpoints import streams_array
from gitstate._recording.recorder import Ticket
from gitstate._values.records import Call

# The command's own timeout is the one that counts: it hangs up, and then so does the proxy.
_TIMEOUTS = {"connect": CONNECT_TIMEOUT, "read": None, "write": None, "pool": None}
_MOST_REDIRECTS, _SECONDS_TO_LEAVE = 5, 5.0
_NO_WAIT = {"retry-after-ms": "1"}


def forward(
    exchange: Exchange, url: str, ticket: Ticket, session: Session, check: Callable[[Any], None] | None
) -> None:
    """`check` sees the whole response before the command gets any part that asks for a tool, and may raise."""
    try:
        wire = _send(exchange, url)
    except ModelError as failure:
        left = ModelError("The command hung up before the model had answered.", reason="left")
        error = left if exchange.left.is_set() else failure
        ticket.fail(error)
        _send_failure(exchange, str(error), error.details, {})
        return
    headers = {name: value for name, value in wire.headers.items() if name != "content-encoding"}
    if wire.streaming:
        feed = LiveFeed(wire, ticket)
        exchange.on_leave(feed.close)
        exchange.start_stream(wire.status, headers)
        try:
            _stream(exchange, feed, check)
        except InvalidState as error:
            assert session.steps
            session.steps.incomplete = f"An answer could not be stored. {error.message}"
            if check:
                raise
            exchange.send_chunk(b"")
        return
    wire.close()
    if 200 <= wire.status < 300:
        response = decoded(json_headers(wire.headers, wire.body), wire.body)
        try:
            record(ticket, response, status=wire.status)
        except InvalidState:  # JSON that is nested too deeply is still text
            record(ticket, wire.body.decode(errors="replace"), status=wire.status)
        if check:
            check(response)
        if session.workspace.paths.inward.pattern and (mapped := session.workspace.to_agent(response)) != response:
            send_recorded(exchange, replace(ticket.call, response=mapped, status=wire.status))
            return
    else:
        refusal = wire.refusal()
        refusal.hint = ""  # it advises the author of a workflow
        ticket.fail(refusal)
        if 300 <= wire.status < 400:
            session.notice("The model server redirects to another host, where calls are not recorded.")
    exchange.send(wire.status, headers, wire.body)


def send_recorded(exchange: Exchange, call: Call) -> None:
    if call.error:
        details = failure_details(call.error)
        if details.get("reason") == "left":  # it hung up then, so it will now
            exchange.left.wait((call.seconds or 0) + _SECONDS_TO_LEAVE)
        _send_failure(exchange, str(call.error.get("message")), details, _NO_WAIT)
        return
    status, headers, body = recorded_outcome(call.response, call.status)
    if isinstance(body, bytes):
        exchange.send(status, headers, body)
        return
    exchange.start_stream(status, headers)
    try:
        _stream(exchange, body, None)
    except ReplayDivergence:  # the recorded command left the stream here
        if not exchange.left.wait((call.seconds or 0) + _SECONDS_TO_LEAVE):
            message = "The command reads further into a model's stream than it did when it was recorded."
            raise divergence(None, message, "Fork the run at that step to ask the model again.") from None


def json_headers(headers: Mapping[str, str], body: bytes) -> Mapping[str, str]:
    """Servers and SDKs read JSON under any content type, and `curl -d` gives it another."""
    return {"content-type": "application/json"} if body.startswith(b"{") else headers


def _send(exchange: Exchange, url: str) -> Wire:
    """Follows a redirect only within the upstream's own origin."""
    # The shared client decodes the body, so it must be the one to say which encodings it can.
    headers, is_array = {**exchange.headers, "accept-encoding": "gzip, deflate"}, streams_array(url)
    for _ in range(_MOST_REDIRECTS):
        wire = Wire(exchange.method, url, headers, exchange.content, _TIMEOUTS, streams_array=is_array)
        exchange.on_leave(wire.close)
        wait(wire.send())
        if wire.status not in (307, 308):
            break
        moved = urljoin(url, wire.headers.get("location", ""))
        if urlsplit(moved)[:2] != urlsplit(url)[:2]:
            break
        url = moved
    exchange.content = b""
    return wire


def _stream(exchange: Exchange, feed: LiveFeed | RecordedFeed, check: Callable[[Any], None] | None) -> None:
    held: list[bytes] = []
    is_whole = False
    with contextlib.suppress(ModelError):
        if isinstance(feed, LiveFeed) and not check:
            wait(feed.relay(exchange.send_chunk))
        while event := wait(feed.next()):
            if held or (check and (asks_for_tool(event) or may_ask_for(event.data, is_model=True))):
                held.append(event.encode())
            else:
                exchange.send_chunk(event.encode())
        is_whole = True
    if check:
        check(feed.response)
    if held:
        exchange.send_chunk(b"".join(held))
    if is_whole and not exchange.left.is_set():
        exchange.send_chunk(b"")
    else:
        exchange.drop()


def _send_failure(exchange: Exchange, message: str, details: dict[str, Any], headers: dict[str, str]) -> None:
    status, body = details.get("status"), details.get("body")
    if type(status) is int and type(body) is str:
        kind = "application/json" if body.lstrip().startswith(("{", "[")) else "text/plain"
        exchange.send(status, {**headers, "content-type": kind}, body.encode(errors="replace"))
    else:
        exchange.refuse(502, message, headers)
