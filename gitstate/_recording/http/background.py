"""One event loop, in a thread of its own, that waits on the network for those who must not block.

Sync and async steps share one implementation: a call is written as a `Job`, a generator that yields what it waits
for, and `wait` or `await_` drives it.
"""

from __future__ import annotations

import asyncio
import contextlib
import importlib.util
import os
import ssl
import threading
from collections.abc import Callable, Coroutine, Generator, Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

from gitstate._errors import ModelError

if TYPE_CHECKING:
    import httpx

    from gitstate._recording.http.direct import Pool

T = TypeVar("T")
Job: TypeAlias = Generator[Future[Any], Any, T]


# By process id, because a forked child has neither its parent's thread nor a right to its sockets.
_made: dict[tuple[int, object], Any] = {}
_locks: dict[int, threading.RLock] = {}


def _once(make: Callable[[], T]) -> Callable[[], T]:
    """For what a process makes at its first use, and keeps."""

    def get() -> T:
        pid = os.getpid()
        with _locks.setdefault(pid, threading.RLock()):
            if (pid, get) not in _made:
                _made[pid, get] = make()
            return cast(T, _made[pid, get])

    return get


def trusted_certificates() -> ssl.SSLContext | bool:
    """Those that the environment names; or else the system's, which vendors' SDKs trust, and certifi's."""
    import certifi

    if os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"):
        return True
    if importlib.util.find_spec("truststore"):  # the SDKs bring it, and only it reads macOS's keychain
        context: ssl.SSLContext = importlib.import_module("truststore").SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    return context


@contextlib.contextmanager
def _settings_explained() -> Iterator[None]:
    import httpx

    try:
        yield
    except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
        raise ModelError(
            f"The proxy or certificate settings cannot be used ({type(error).__name__}).",
            "Check SSL_CERT_FILE, HTTPS_PROXY, ALL_PROXY and NO_PROXY. A SOCKS proxy needs httpx[socks].",
        ) from None


@_once
def _certificates() -> ssl.SSLContext:
    import httpx

    with _settings_explained():
        return httpx.create_ssl_context(trusted_certificates())


@_once
def shared_client() -> httpx.AsyncClient:
    """For use only in coroutines given to `submit`."""
    import httpx

    from gitstate._recording.http.direct import IDLE_SECONDS, MOST_IDLE

    # No cap on connections: `flow.parallel(limit=)` is where the user bounds concurrency.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=MOST_IDLE, keepalive_expiry=IDLE_SECONDS)
    with _settings_explained():
        return httpx.AsyncClient(limits=limits, verify=_certificates())


@_once
def direct_pool() -> Pool:
    from gitstate._recording.http.direct import Pool

    return Pool(_certificates)


@_once
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="gitstate-models", daemon=True).start()
    return loop


def may_block() -> bool:
    """Whether this thread is running no event loop."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return True
    return False


def submit(work: Coroutine[Any, Any, T]) -> Future[T]:
    try:
        loop = _loop()
    except BaseException:
        work.close()
        raise
    return asyncio.run_coroutine_threadsafe(work, loop)


def wait(job: Job[T]) -> T:
    try:
        future = next(job)
        while True:
            try:
                result = future.result()
            except BaseException as error:
                future.cancel()
                future = job.throw(error)
            else:
                future = job.send(result)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


async def await_(job: Job[T]) -> T:
    try:
        future = next(job)
        while True:
            try:
                result = await asyncio.wrap_future(future)
            except BaseException as error:
                future.cancel()
                future = job.throw(error)
            else:
                future = job.send(result)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
