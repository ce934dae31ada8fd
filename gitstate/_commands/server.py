"""A small HTTP server on 127.0.0.1, with a thread for each connection. It starts at once and logs nothing."""

from __future__ import annotations

import contextlib
import hmac
import json
import secrets
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any

from gitstate._commands.streams import is_readable
from gitstate._errors import InvalidState

LARGEST_REQUEST = 512 * 1024 * 1024

_SECONDS_BETWEEN_LOOKS, _SECONDS_TO_END = 0.1, 10.0
_OF_ONE_HOP = frozenset(
    {"connection", "keep-alive", "transfer-encoding", "content-length", "te", "trailer", "upgrade", "host", "expect"}
    | {"proxy-authorization", "proxy-connection"}
)


class Exchange:
    """One request and the way to answer it. Writing to a client that has left does nothing."""

    def __init__(self, handler: _Handler, target: str, content: bytes) -> None:
        self._handler = handler
        self.method, self.target, self.content = handler.command, target, content
        self.headers = {name.lower(): ", ".join(handler.headers.get_all(name, ())) for name in handler.headers}
        self.wants_upgrade = "websocket" in self.headers.get("upgrade", "").lower()
        for name in _OF_ONE_HOP.intersection(self.headers):
            del self.headers[name]
        self.left = threading.Event()
        self._on_leave: Callable[[], None] = lambda: None
        self._leaving = threading.RLock()
        self.is_answered = False

    def on_leave(self, callback: Callable[[], None]) -> None:
        """Called from any thread once the client has hung up, or the server is closing."""
        with self._leaving:
            self._on_leave = callback
            if self.left.is_set():
                callback()

    def leave(self) -> None:
        with self._leaving:
            if not self.left.is_set():
                self.left.set()
                # What the client left cannot be stored, and a replay excuses it.
                with contextlib.suppress(InvalidState):
                    self._on_leave()

    def look(self) -> None:
        connection = self._handler.connection
        try:
            has_left = is_readable(connection.fileno(), 0) and not connection.recv(1, _PEEK)
        except BlockingIOError:
            return
        except (OSError, ValueError):
            has_left = True
        if has_left:
            self.leave()

    def send(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        head = self._head(status, headers, f"content-length: {len(body)}")
        self._write(head if self.method == "HEAD" else head + body)

    def send_json(self, status: int, document: Any, headers: Mapping[str, str] = {}) -> None:
        self.send(status, {**headers, "content-type": "application/json"}, json.dumps(document).encode())

    def refuse(self, status: int, message: str, headers: Mapping[str, str] = {}) -> None:
        """In a shape from which every vendor's SDK shows the message."""
        error = {"type": "gitstate_error", "code": status, "message": f"gitstate: {message}"}
        self.send_json(status, {"type": "error", "error": error}, headers)

    def start_stream(self, status: int, headers: Mapping[str, str]) -> None:
        self._write(self._head(status, headers, "transfer-encoding: chunked"))

    def send_chunk(self, data: bytes) -> None:
        """No data ends the stream."""
        self._write(b"%x\r\n%s\r\n" % (len(data), data))

    def drop(self) -> None:
        """Cut the connection, as the upstream did."""
        self._handler.close_connection = self.is_answered = True

    def _head(self, status: int, headers: Mapping[str, str], length: str) -> bytes:
        self.is_answered = True
        reason = self._handler.responses.get(status, ("",))[0]
        lines = [f"{name}: {value}" for name, value in headers.items() if name not in _OF_ONE_HOP]
        return "\r\n".join([f"HTTP/1.1 {status} {reason}", *lines, length, "", ""]).encode("latin-1", "replace")

    def _write(self, data: bytes) -> None:
        try:
            self._handler.connection.sendall(data)
        except OSError:
            self._handler.close_connection = True
            self.leave()


_PEEK = socket.MSG_PEEK | socket.MSG_DONTWAIT


class Server(socketserver.ThreadingTCPServer):
    """Hands `serve` each request under `url`, whose path is random. Any other request gets 404."""

    daemon_threads, block_on_close, request_queue_size = True, False, 1024

    def __init__(self, serve: Callable[[Exchange], None]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.serve = serve
        self.prefix = f"/{secrets.token_hex(16)}"
        self.url = f"http://127.0.0.1:{self.server_address[1]}{self.prefix}"
        self.changed = threading.Condition()
        self.exchanges: set[Exchange] = set()
        self.connections: set[socket.socket] = set()
        self.is_closing = False
        self.last_used = time.monotonic()
        self._thread = threading.Thread(target=self._accept, name="gitstate-proxy", daemon=True)
        self._thread.start()

    def idle_seconds(self) -> float:
        return 0 if self.exchanges else time.monotonic() - self.last_used

    def look(self) -> None:
        """Notice the clients that have hung up."""
        with self.changed:
            exchanges = list(self.exchanges)
        for exchange in exchanges:
            exchange.look()

    def close(self) -> None:
        """End the calls that are open, and wait until they are recorded."""
        with self.changed:
            self.is_closing = True
            exchanges, connections = list(self.exchanges), list(self.connections)
        for exchange in exchanges:
            exchange.leave()
        for connection in (*connections, self.socket):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        with self.changed:
            self.changed.wait_for(lambda: not self.exchanges, _SECONDS_TO_END)
        self._thread.join()
        self.server_close()

    def _accept(self) -> None:
        while not self.is_closing:
            if is_readable(self.fileno(), _SECONDS_BETWEEN_LOOKS):
                with contextlib.suppress(OSError):
                    self.process_request(*self.get_request())
            else:
                self.look()


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: Server

    def handle(self) -> None:
        with self.server.changed:
            if self.server.is_closing:
                return
            self.server.connections.add(self.connection)
        try:
            with contextlib.suppress(OSError):
                super().handle()
        finally:
            with self.server.changed:
                self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _serve(self) -> None:
        server, path = self.server, self.path
        if not hmac.compare_digest(path[: len(server.prefix) + 1].encode(), f"{server.prefix}/".encode()):
            self._refuse(404, "There is nothing at this address.")
            return
        try:
            exchange = Exchange(self, path[len(server.prefix) :], self._content())
        except OverflowError:
            self._refuse(413, f"A request may hold at most {LARGEST_REQUEST // 2**20} MiB.")
            return
        except ValueError:
            self._refuse(400, "The request's body does not have the length that it states.")
            return
        server.look()
        with server.changed:
            # A call that its client left must be recorded first, or this one would not be seen as its retry.
            server.changed.wait_for(lambda: not any(other.left.is_set() for other in server.exchanges), 2)
            if server.is_closing:
                self.close_connection = True
                return
            server.exchanges.add(exchange)
        try:
            server.serve(exchange)
        finally:
            with server.changed:
                server.exchanges.discard(exchange)
                server.last_used = time.monotonic()
                server.changed.notify_all()

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _serve

    def _refuse(self, status: int, message: str) -> None:
        self.close_connection = True
        Exchange(self, "", b"").refuse(status, message)

    def _content(self) -> bytes:
        if "chunked" not in self.headers.get("transfer-encoding", "").lower():
            return self._read(int(self.headers.get("content-length", 0)), 0)
        content = bytearray()
        while size := int(self.rfile.readline(1024).partition(b";")[0], 16):
            content += self._read(size, len(content))
            if self.rfile.readline(1024).strip():  # the chunk is longer than it says
                raise ValueError
        while self.rfile.readline(65536).strip():  # trailers
            pass
        return bytes(content)

    def _read(self, size: int, so_far: int) -> bytes:
        if so_far + size > LARGEST_REQUEST:
            raise OverflowError
        if size < 0 or len(data := self.rfile.read(size)) < size:
            raise ValueError
        return data
