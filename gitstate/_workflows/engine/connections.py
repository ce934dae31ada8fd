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
import weakref
from collections.abc import Iterator
from typing import Any

_Addresses = dict[str, None]
_EVENTS = frozenset(
    ("socket.connect", "smtplib.send", "http.client.send", "_thread.start_new_thread", "_thread.start_joinable_thread")
)

_current: contextvars.ContextVar[_Addresses | None] = contextvars.ContextVar("gitstate_connections", default=None)
_started_by: weakref.WeakKeyDictionary[threading.Thread, _Addresses] = weakref.WeakKeyDictionary()
_watching: dict[int, _Addresses] = {}


@contextlib.contextmanager
def connections_made() -> Iterator[_Addresses]:
    """The addresses that this context, its tasks and the threads that it starts connect to."""
    _install()
    addresses: _Addresses = {}
    token = _current.set(addresses)
    _watching[id(addresses)] = addresses
    try:
        yield addresses
    finally:
        del _watching[id(addresses)]
        _current.reset(token)


@functools.cache
def _install() -> None:
    sys.addaudithook(_notice)


def _notice(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watching or event not in _EVENTS:
        return
    with contextlib.suppress(Exception):  # an audit hook's error would be raised in the step
        if (addresses := _step_at_work()) is None:
            return
        if event.startswith("_thread"):
            _started_by[arguments[0].__self__] = addresses
        elif event != "socket.connect":
            addresses[_named(arguments[0].sock.getpeername())] = None
        elif arguments[0].type == socket.SOCK_STREAM:
            addresses[_named(arguments[1])] = None


def _step_at_work() -> _Addresses | None:
    thread = threading.current_thread()
    for addresses in (_current.get(), _started_by.get(thread)):
        if addresses is not None and id(addresses) in _watching:
            return addresses
    # A pool's thread outlives the step that started it, and does not take on its callers' context.
    running = list(_watching.values())
    return running[0] if len(running) == 1 and thread.name.startswith("ThreadPoolExecutor") else None


def _named(address: Any) -> str:
    return f"{address[0]}:{address[1]}" if isinstance(address, tuple) else str(address)
