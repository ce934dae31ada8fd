"""A request to a model server on this machine, made in the caller's own thread.

The shared client's pool, TLS and event loop buy nothing over loopback, and cost a local model a fifth of the
proxy's time for each call.
"""

from __future__ import annotations

import contextlib
import http.client
import socket
import threading
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from gitstate._recording.http.background import Job
from gitstate._recording.http.wire import CONNECT_TIMEOUT, Wire

_READ = 256 * 1024


def is_local(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "http" and parts.hostname in ("127.0.0.1", "localhost", "::1") and "@" not in parts.netloc


class LocalWire(Wire):
    """Its jobs block instead of yielding. It has no timeout once connected, and follows no redirect."""

    def __init__(self, *request: Any, **options: Any) -> None:
        super().__init__(*request, **options)
        self._socket: socket.socket | None = None
        self._answer: http.client.HTTPResponse | None = None
        self._reading = threading.RLock()

    def send(self, deadline: float | None = None) -> Job[None]:
        yield from ()
        url = urlsplit(self._url)
        headers = {**self._headers, "accept-encoding": "identity"}
        with self._failures(), contextlib.closing(http.client.HTTPConnection(url.netloc)) as connection:
            connection.sock = socket.create_connection((connection.host, connection.port), CONNECT_TIMEOUT)
            connection.sock.settimeout(None)
            connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self._socket = connection.sock
            if self._closed:
                raise ConnectionAbortedError
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # a server may refuse early
                connection.request(self._method, url._replace(scheme="", netloc="").geturl(), self._content, headers)
            answer = self._answer = http.client.HTTPResponse(connection.sock, method=self._method)
            answer.begin()
        self._begin(answer.status, {name.lower(): value for name, value in answer.getheaders()})
        if not self.streaming:
            self.body = b"".join(iter(self._next, b""))

    def read(self) -> Job[bytes]:
        yield from ()
        return self._next()

    def close(self, *, drain: bool = False) -> None:
        super().close()
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)  # which wakes the thread that reads
        with self._reading:
            if self._answer:
                self._answer.close()

    def _next(self) -> bytes:
        assert self._answer
        with self._failures():
            data = self._answer.read1(_READ)
            if not data and (self._closed or self._answer.length):
                raise http.client.IncompleteRead(b"")
        return self._counted(data)

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            with self._reading:
                yield
        except (OSError, ValueError, http.client.HTTPException) as error:
            lost = self._lost(error)
            self.close()
            raise lost from None
