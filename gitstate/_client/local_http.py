"""Whole requests and answers over the daemon's Unix socket, on which httpx would take as long as a commit does."""

from __future__ import annotations

import socket
from collections.abc import Mapping
from typing import NamedTuple

import httptools

from gitstate._errors import DaemonUnavailable

_MOST_KEPT_OPEN = 32
_SECONDS_TO_CONNECT = 10


class Answer(NamedTuple):
    status: int
    content_type: str
    body: bytes


class _Reading:
    """Takes what httptools finds in one response."""

    def __init__(self) -> None:
        self.parser = httptools.HttpResponseParser(self)
        self.content_type, self.chunks, self.is_whole, self.may_reuse = "", list[bytes](), False, False

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"content-type":
            self.content_type = value.decode("latin-1")

    def on_body(self, chunk: bytes) -> None:
        self.chunks.append(chunk)

    def on_message_complete(self) -> None:
        self.is_whole, self.may_reuse = True, self.parser.should_keep_alive()


class LocalHttp:
    """The connections of one process to one socket. Safe to share between threads."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._idle: list[socket.socket] = []

    def send(self, method: str, target: str, headers: Mapping[str, str], body: bytes) -> Answer:
        """`target` and `headers` must be escaped already. Raises `DaemonUnavailable` if no whole answer comes."""
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        head = f"{method} {target} HTTP/1.1\r\nhost: localhost\r\n{lines}content-length: {len(body)}\r\n\r\n"
        connection, reading = None, _Reading()
        try:
            connection = self._take()
            connection.sendall(head.encode() + body)
            while not reading.is_whole:
                if not (data := connection.recv(1 << 16)):
                    raise DaemonUnavailable("it hung up without an answer")
                reading.parser.feed_data(data)
            if reading.may_reuse and len(self._idle) < _MOST_KEPT_OPEN:
                idle, connection = connection, None
                self._idle.append(idle)
            return Answer(reading.parser.get_status_code(), reading.content_type, b"".join(reading.chunks))
        except (OSError, httptools.HttpParserError) as error:
            raise DaemonUnavailable(getattr(error, "strerror", None) or str(error)) from None
        finally:
            del reading.parser  # The two refer to each other.
            if connection:
                connection.close()

    def close(self) -> None:
        while connection := self._pop():
            connection.close()

    def _pop(self) -> socket.socket | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _take(self) -> socket.socket:
        while connection := self._pop():
            try:
                connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
            except BlockingIOError:
                return connection
            except OSError:
                pass
            connection.close()  # The daemon has hung up meanwhile.
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(_SECONDS_TO_CONNECT)
            connection.connect(self._path)
            # A write may wait long for its run's lock, and a dead daemon closes its connections.
            connection.settimeout(None)
        except BaseException:
            connection.close()
            raise
        return connection
