"""Plain HTTP/1.1 in the caller's own thread, for a caller that would only block on the event loop.

It takes a fraction of the shared client's CPU time. All that is out of the ordinary is left to that client: a proxy,
a redirect, and a URL or a header that must be escaped or refused.
"""

from __future__ import annotations

import atexit
import contextlib
import http.client
import io
import math
import re
import select
import socket
import ssl
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

MOST_IDLE, IDLE_SECONDS, DRAIN_SECONDS = 64, 5.0, 1.0

_CHUNK, _SENT_AT_ONCE = 64 * 1024, 1024 * 1024
_PLAIN_URL = re.compile(
    r"(https?)://(([a-z0-9_.-]+)(?::([0-9]{1,5}))?)((?:/(?!\.\.?(?:[/?]|\Z))[\w.~:@%+,=-]*)+(?:\?[\w.~:%+,=&-]+)?)",
    re.ASCII,
)
_PLAIN_HEADER = re.compile(r"[a-z0-9_-]+: (?:[!-~]+(?: +[!-~]+)*)?")


class _Origin(NamedTuple):
    host: str
    port: int
    is_secure: bool


class Pool:
    """A process's idle connections, oldest first."""

    def __init__(self, certificates: Callable[[], ssl.SSLContext]) -> None:
        self.certificates = certificates
        self._proxies = urllib.request.getproxies()
        self._not_proxied = {host.strip() for host in self._proxies.get("no", "").split(",")}
        self._idle: list[tuple[_Origin, socket.socket, float]] = []
        self._lock = threading.Lock()
        atexit.register(self.close)

    def close(self) -> None:
        """Takes no lock, which a forked child may have inherited held."""
        idle, self._idle = self._idle, []
        for _, connection, _ in idle:
            connection.close()

    def request(self, method: str, url: str, headers: Mapping[str, str], content: bytes) -> DirectRequest | None:
        """None if the request is one for the shared client."""
        if not (parts := _PLAIN_URL.fullmatch(url)) or not method.isalpha():
            return None
        scheme, authority, host, port, target = parts.groups()
        if (scheme in self._proxies or "all" in self._proxies) and self._not_proxied.isdisjoint((host, "*")):
            return None
        origin = _Origin(host, int(port or (443 if scheme == "https" else 80)), scheme == "https")
        sent = {"host": authority} | {name.lower(): value for name, value in headers.items()}
        if content or method in ("POST", "PUT", "PATCH"):
            sent.setdefault("content-length", str(len(content)))
        lines = [f"{name}: {value}" for name, value in sent.items()]
        is_framed = sent.get("content-length", "0") == str(len(content)) and "transfer-encoding" not in sent
        if not (is_framed and origin.port < 1 << 16 and all(map(_PLAIN_HEADER.fullmatch, lines))):
            return None
        head = "\r\n".join([f"{method} {target} HTTP/1.1", *lines, "", ""]).encode()
        unsent = [head + content] if len(content) < _SENT_AT_ONCE else [head, content]
        return DirectRequest(self, origin, method, unsent)

    def take(self, origin: _Origin) -> socket.socket | None:
        with self._lock:
            while self._idle and self._idle[0][2] < time.monotonic():
                self._idle.pop(0)[1].close()
            for index in reversed(range(len(self._idle))):
                if self._idle[index][0] == origin:
                    connection = self._idle.pop(index)[1]
                    poll = select.poll()
                    poll.register(connection, select.POLLIN)
                    if not poll.poll(0):  # an idle connection has something to read only once the server has left
                        return connection
                    connection.close()
        return None

    def keep(self, origin: _Origin, connection: socket.socket) -> None:
        with self._lock:
            self._idle.append((origin, connection, time.monotonic() + IDLE_SECONDS))
            if len(self._idle) > MOST_IDLE:
                self._idle.pop(0)[1].close()


class DirectRequest(io.RawIOBase):
    """One request and its response. It raises OSError or `http.client.HTTPException`, and then needs `hang_up`.

    It is also the file from which `http.client` parses the response, so that every read is held to the deadline.
    """

    def __init__(self, pool: Pool, origin: _Origin, method: str, parts: list[bytes]) -> None:
        self._pool, self._origin, self._method, self._unsent = pool, origin, method, parts
        self._timeouts: Mapping[str, float | None] = {}
        self._deadline = math.inf
        self._chunks: Iterator[bytes] = iter(())
        self._socket: socket.socket | None = None
        self._has_hung_up = self._has_head = False
        self._owning = threading.RLock()
        """Held to shut the socket down or give it away, so that a late hang-up never cuts another request."""
        self._using = threading.RLock()
        """Held while a thread waits on the socket, whose descriptor must not be closed and reused meanwhile."""

    def send(self, timeouts: Mapping[str, float | None], seconds: float | None) -> tuple[int, dict[str, str]]:
        """The status and the headers. `seconds` bounds all that follows, until `lift_deadline`."""
        self._timeouts, self._deadline = timeouts, time.monotonic() + (math.inf if seconds is None else seconds)
        self._socket = self._pool.take(self._origin) or self._connect()
        with self._using:
            with contextlib.suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):  # it may refuse early
                while self._unsent:
                    self._ready("write").sendall(self._unsent.pop(0))
            response = http.client.HTTPResponse(self, method=self._method)  # type: ignore[arg-type]
            response.begin()
            while response.status < 200:  # such as 103 Early Hints
                response.headers = None  # type: ignore[assignment]
                response.begin()
        self._has_head = True
        headers: dict[str, str] = {}
        for name, value in response.getheaders():
            name = name.lower()
            headers[name] = f"{headers[name]}, {value.strip()}" if name in headers else value.strip()
        self._chunks = self._body(response)
        if encoding := headers.get("content-encoding"):
            import httpx

            encoded = {b"content-encoding": encoding.encode()}
            self._chunks = httpx.Response(200, headers=encoded, content=self._chunks).iter_bytes()
        return response.status, headers

    def lift_deadline(self) -> None:
        self._deadline = math.inf

    def next(self) -> bytes:
        """The next bytes of the body, and none at its end."""
        with self._using:
            return next(self._chunks, b"")

    def hang_up(self, *, drain: bool = False) -> None:
        """From any thread. With `drain`, the body gets a moment to end, so that its connection can be reused."""
        if drain and self._socket:
            threading.Thread(target=self._drain, name="gitstate-drain", daemon=True).start()
            return
        with self._owning, contextlib.suppress(OSError):
            self._has_hung_up = True
            if self._socket:  # This wakes a thread that waits. An SSLSocket's own method would drop its TLS state.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)
        if self._socket:
            with self._using:
                self._release(is_reusable=False)

    def _drain(self) -> None:
        self._deadline = time.monotonic() + DRAIN_SECONDS
        with contextlib.suppress(Exception):
            while self.next():
                pass
        self.hang_up()

    def _connect(self) -> socket.socket:
        host, port, is_secure = self._origin
        tls = self._pool.certificates() if is_secure else None
        connection = socket.create_connection((host, port), self._timeout("connect"))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return tls.wrap_socket(connection, server_hostname=host) if tls else connection

    def _body(self, response: http.client.HTTPResponse) -> Iterator[bytes]:
        while data := response.read1(_CHUNK):
            yield data
        if response.length or self._has_hung_up:
            raise http.client.IncompleteRead(b"", response.length)
        self._release(is_reusable=not response.will_close)

    def _release(self, *, is_reusable: bool) -> None:
        with self._owning:
            connection, self._socket = self._socket, None
            if connection and is_reusable and not self._has_hung_up:
                self._pool.keep(self._origin, connection)
            elif connection:
                connection.close()

    def _timeout(self, kind: str) -> float | None:
        seconds = min(self._timeouts.get(kind) or math.inf, self._deadline - time.monotonic())
        if seconds <= 0:
            raise TimeoutError
        return None if seconds == math.inf else seconds

    def _ready(self, kind: str) -> socket.socket:
        connection = self._socket
        if self._has_hung_up or connection is None:
            raise ConnectionAbortedError
        connection.settimeout(self._timeout(kind))
        return connection

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._ready("read").recv_into(buffer)
        if not (size or self._has_head):  # `http.client` would take what it has for a whole response
            raise ConnectionResetError("the server hung up before it had answered")
        return size
