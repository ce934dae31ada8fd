"""Noticing that a step opens a connection during a replay, which no record can answer for.

Python's audit events tell of it. Clients written in C, and connections that were open already, raise none.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any

_EVENTS = frozenset(("socket.connect", "smtplib.send", "http.client.send"))


class _Watch:
    def __init__(self) -> None:
        self.addresses: dict[str, None] = {}
        self.older_threads = threading.enumerate()


_current: contextvars.ContextVar[_Watch | None] = contextvars.ContextVar("gitstate_connections", default=None)
_watches: list[_Watch] = []


@contextlib.contextmanager
def connections_made() -> Iterator[dict[str, None]]:
    """The addresses that this context, its tasks and its threads connect to."""
    _install()
    token = _current.set(watch := _Watch())
    _watches.append(watch)
    try:
        yield watch.addresses
    finally:
        _watches.remove(watch)
        _current.reset(token)


@functools.cache
def _install() -> None:
    sys.addaudithook(_notice)


def _notice(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watches or event not in _EVENTS:
        return
    with contextlib.suppress(Exception):  # an audit hook's error would be raised in the step
        if watch := _current.get() or _by_thread(threading.current_thread()):
            if event != "socket.connect":
                watch.addresses[_named(arguments[0].sock.getpeername())] = None
            elif arguments[0].type == socket.SOCK_STREAM:
                watch.addresses[_named(arguments[1])] = None


def _by_thread(thread: threading.Thread) -> _Watch | None:
    """A thread takes on no context. One that began during a step, or that serves a pool, is taken to work for it."""
    if thread.name.startswith("gitstate-"):
        return None
    is_pooled = thread.name.startswith("ThreadPoolExecutor")
    return next((watch for watch in reversed(_watches) if is_pooled or thread not in watch.older_threads), None)


def _named(address: Any) -> str:
    return f"{address[0]}:{address[1]}" if isinstance(address, tuple) else str(address)
