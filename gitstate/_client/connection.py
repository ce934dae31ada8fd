"""Requests to a daemon, retried while it restarts. The one place where httpx's errors become gitstate's."""

from __future__ import annotations

import copy
import functools
import os
import re
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any
from urllib.parse import quote

import httpx

from gitstate._client.local_http import Answer, LocalHttp
from gitstate._client.wire import HEARTBEAT_SECONDS, MAX_BODY_BYTES, RUN_HEADER, error_from, too_large
from gitstate._errors import DaemonUnavailable, GitStateError, InvalidArgument
from gitstate._storage.locks import ThreadLock
from gitstate._values.tagged import dumps, loads

_url = functools.lru_cache(maxsize=256)(httpx.URL)  # parsing one is slow

_PLAIN_ROUTE = re.compile(r"[A-Za-z0-9/%?&=_.~-]{0,2000}")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
# A write may wait long for its run's lock, and a dead daemon closes its connections: only streams time out.
_REQUEST_LIMITS = {"connect": 10}
_STREAM_LIMITS = {"connect": 10, "read": 4 * HEARTBEAT_SECONDS}


def escaped(text: str) -> str:
    """Any text as one part of a URL. A name of dots alone must not read as a relative path."""
    return quote(text, safe="", errors="surrogatepass") if text.strip(".") else text.replace(".", "%2E")


class Retries:
    """Pauses between attempts, until `seconds` have passed since the first failure."""

    def __init__(self, where: str, seconds: float) -> None:
        self._where = where
        self._seconds = seconds
        self.reset()

    def reset(self) -> None:
        self._deadline: float | None = None
        self._pause = _FIRST_PAUSE

    def pause(self, error: Exception, details: Mapping[str, Any]) -> None:
        self._deadline = self._deadline or time.monotonic() + self._seconds
        if time.monotonic() >= self._deadline:
            hint = "Start one with `gitstate serve`."
            if details:
                hint += " This write may have landed: look before you repeat it, or repeat it with its request_id."
            reason = error.message if isinstance(error, GitStateError) else str(error) or type(error).__name__
            raise DaemonUnavailable(f"No daemon answers at {self._where} ({reason}).", hint, **details) from None
        time.sleep(self._pause)
        self._pause = min(self._pause * 2, _LONGEST_PAUSE)


class Connection:
    """Safe to share between threads. It drives httpx's transport itself, so no proxy setting or redirect applies."""

    def __init__(self, where: str, *, is_socket: bool, token: str | None, timeout: float) -> None:
        self.where = where
        self._socket = where if is_socket else None
        self._base = "http://localhost" if is_socket else where.rstrip("/")
        self._headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {token}"} if token else {})
        self._timeout = timeout
        self._lock = ThreadLock()
        self._transports: dict[int, httpx.HTTPTransport] = {}
        self._locals: dict[int, LocalHttp] = {}

    def for_run(self, uuid: str) -> Connection:
        """The same connections, for requests that must not reach a later run of the same name."""
        bound = copy.copy(self)
        bound._headers = {**self._headers, RUN_HEADER: escaped(uuid)}
        return bound

    def get(self, route: str, /, **query: str | int | list[str] | None) -> Any:
        """A list repeats its name for each item."""
        lists = {name: value if isinstance(value, list) else [value] for name, value in query.items()}
        pairs = [f"{name}={escaped(str(value))}" for name in lists for value in lists[name] if value is not None]
        return self.request("GET", f"{route}?{'&'.join(pairs)}" if pairs else route)

    def post(self, route: str, /, **fields: Any) -> Any:
        """Every write must carry a `request_id`, since it may be sent more than once."""
        return self.request("POST", route, fields)

    def request(
        self, method: str, route: str, fields: Mapping[str, Any] | None = None, timeout: float | None = None
    ) -> Any:
        body, retries = _encoded(fields), self.retries(timeout)
        while True:
            try:
                if self._socket and self._is_plain(route):
                    return self._parse(self._local().send(method, f"/v1{route}", self._headers, body or b""))
                with closing(self._send(self._request(method, route, body, _REQUEST_LIMITS))) as response:
                    return self._parse(_answer(response))
            except (httpx.TransportError, DaemonUnavailable) as error:
                retries.pause(error, {name: fields[name] for name in ["request_id"] if fields and name in fields})

    def events(self, route: str, fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        """One stream's events. Raises `DaemonUnavailable` where it breaks off."""
        try:
            with closing(self._send(self._request("POST", route, _encoded(fields), _STREAM_LIMITS))) as response:
                if response.status_code != httpx.codes.OK:
                    self._parse(_answer(response))
                yield from _events(response.iter_bytes())
        except httpx.TransportError as error:
            raise DaemonUnavailable(str(error) or type(error).__name__) from None
        raise DaemonUnavailable("it is shutting down")

    def retries(self, timeout: float | None = None) -> Retries:
        return Retries(self.where, self._timeout if timeout is None else timeout)

    def close(self) -> None:
        if transport := self._transports.pop(os.getpid(), None):
            transport.close()
        if local := self._locals.pop(os.getpid(), None):
            local.close()

    def _is_plain(self, route: str) -> bool:
        """Whether httpx has nothing to check, and no tracer or mock of the program's is waiting to see the request."""
        handler = httpx.HTTPTransport.handle_request
        is_watched = hasattr(handler, "__wrapped__") or not getattr(handler, "__module__", "").startswith("httpx.")
        return not is_watched and "authorization" not in self._headers and _PLAIN_ROUTE.fullmatch(route) is not None

    def _local(self) -> LocalHttp:
        return self._locals.get(os.getpid()) or self._locals.setdefault(os.getpid(), LocalHttp(self.where))

    def _request(self, method: str, route: str, body: bytes | None, limits: dict[str, Any]) -> httpx.Request:
        try:
            url, extensions = _url(f"{self._base}/v1{route}"), {"timeout": limits, "trace": _probe_socket}
            return httpx.Request(method, url, content=body, headers=self._headers, extensions=extensions)
        except httpx.InvalidURL as error:
            raise InvalidArgument(f"No request can be made of that: {error}.", "Check the URL and path.") from None

    def _send(self, request: httpx.Request) -> httpx.Response:
        # By process, because a forked child must not speak on its parent's connections.
        if (transport := self._transports.get(os.getpid())) is None:
            with self._lock:
                transport = self._transports.get(os.getpid()) or httpx.HTTPTransport(
                    uds=self._socket,
                    verify=self._base.startswith("https:"),  # loading certificates is slow, and plain HTTP has none
                    trust_env=False,
                    limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
                )
                self._transports[os.getpid()] = transport
        return transport.handle_request(request)

    def _parse(self, answer: Answer) -> Any:
        is_success = 200 <= answer.status < 300
        if is_success and answer.content_type == "application/octet-stream":
            return answer.body
        try:
            data = loads(answer.body)
            if is_success:
                return data
            error = error_from(data)
        except (ValueError, TypeError, KeyError):
            raise InvalidArgument(
                f"What answers at {self.where} is not a gitstate daemon (HTTP {answer.status}).",
                "Give the socket or the URL that `gitstate serve` printed.",
            ) from None
        raise error


def _encoded(fields: Mapping[str, Any] | None) -> bytes | None:
    try:
        body = None if fields is None else dumps({key: item for key, item in fields.items() if item is not None})
    except (TypeError, RecursionError) as error:
        raise InvalidArgument(f"An argument cannot be sent: {error}.", "Check the arguments' types.") from None
    if body and len(body) > MAX_BODY_BYTES:
        raise too_large()
    return body


def _answer(response: httpx.Response) -> Answer:
    return Answer(response.status_code, response.headers.get("content-type", ""), response.read())


def _probe_socket(event: str, details: Mapping[str, Any]) -> None:
    """httpcore leaves a Unix socket unclosed when it cannot connect, so each retry would give a ResourceWarning."""
    if event == "connection.connect_unix_socket.started":
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(details["timeout"])
            if failure := probe.connect_ex(details["path"]):
                raise httpx.ConnectError(os.strerror(failure))


def _events(chunks: Iterator[bytes]) -> Iterator[tuple[str, Any]]:
    # Not iter_lines(), which also breaks at U+2028 and the like inside a JSON string.
    name, unfinished = "", bytearray()
    for chunk in chunks:
        unfinished += chunk
        if b"\n" in chunk:
            *lines, unfinished = unfinished.split(b"\n")
            for line in lines:
                if line.startswith(b"event: "):
                    name = line.removeprefix(b"event: ").decode()
                elif line.startswith(b"data: "):
                    yield name, loads(bytes(line).removeprefix(b"data: "))
