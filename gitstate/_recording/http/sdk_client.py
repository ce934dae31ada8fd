"""HTTP clients of the class that vendors' SDKs insist on, whose requests go through the recorder."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from gitstate._errors import ModelError
from gitstate._recording.http.background import Job, await_, wait
from gitstate._recording.http.feeds import LiveFeed, RecordedFeed
from gitstate._recording.http.sdk_requests import SdkCalls
from gitstate._recording.http.wire import CONNECT_TIMEOUT, DEFAULT_TIMEOUT
from gitstate._recording.recorder import Recorder

_SDKS = ("anthropic", "openai", "groq", "together", "cerebras.cloud.sdk")


def make_client(recorder: Recorder, *, asynchronous: bool) -> Any:
    """The client holds no connection of its own, so it needs no closing.

    Current SDKs are built on httpx2, and anthropic takes nothing else. Their earlier versions take only httpx.
    """
    calls, kind = SdkCalls(recorder), "AsyncClient" if asynchronous else "Client"

    def make(library: str, adapt: Callable[[Any], Any] = lambda client: client) -> Any:
        http = importlib.import_module(library)
        timeout = http.Timeout(DEFAULT_TIMEOUT, connect=CONNECT_TIMEOUT)
        return adapt(getattr(http, kind))(transport=_Transport(http, calls), timeout=timeout, trust_env=False)

    loaded = [sdk for name in _SDKS if (sdk := sys.modules.get(f"{name}._base_client"))]
    if not any(hasattr(sdk, "httpx") and not hasattr(sdk, "httpx2") for sdk in loaded):
        return make("httpx2" if importlib.util.find_spec("httpx2") else "httpx")
    if not any(hasattr(sdk, "httpx2") for sdk in loaded):
        return make("httpx")
    client = make("httpx2", _for_both)
    client.older = make("httpx")
    return client


@functools.cache
def _for_both(client_class: Any) -> Any:
    """An httpx2 client that also passes for an httpx one, and hands that library's requests to its `older` twin."""

    class Client(client_class):  # type: ignore[misc]
        older: Any = None

        @property  # type: ignore[misc]
        def __class__(self) -> Any:  # isinstance() asks for this; anthropic's refusal looks at the real type
            return type(self.older or self)

        def build_request(self, method: str, url: Any, **options: Any) -> Any:
            if not (_is_httpx(url) or _is_httpx(options.get("headers"))):
                return super().build_request(method, url, **options)
            if hasattr(options.get("timeout"), "as_dict"):
                options["timeout"] = type(self.older.timeout)(**options["timeout"].as_dict())
            return self.older.build_request(method, url, **options)

        def send(self, request: Any, **options: Any) -> Any:
            return self.older.send(request, **options) if _is_httpx(request) else super().send(request, **options)

    return Client


def _is_httpx(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] == "httpx"


class _Transport:
    def __init__(self, http: Any, calls: SdkCalls) -> None:
        self._http, self._calls = http, calls

    def handle_request(self, request: Any) -> Any:
        return wait(self._handle(request, request.read()))

    async def handle_async_request(self, request: Any) -> Any:
        return await await_(self._handle(request, await request.aread()))

    def _handle(self, request: Any, content: bytes) -> Job[Any]:
        timeouts = request.extensions.get("timeout", {})
        sending = self._calls.send(request.method, str(request.url), dict(request.headers), content, timeouts)
        status, headers, body = yield from _translated(self._http, sending)
        if isinstance(body, bytes):
            return self._http.Response(status, headers=headers, content=body)
        return self._http.Response(status, headers=headers, stream=_body_class(self._http)(self._http, body))

    def close(self, *exception: object) -> None:
        pass

    async def aclose(self, *exception: object) -> None:
        pass

    __enter__ = __exit__ = close
    __aenter__ = __aexit__ = aclose


class _Body:
    """One event at a time, so that the record holds no more than the SDK has read."""

    def __init__(self, http: Any, feed: LiveFeed | RecordedFeed) -> None:
        self._http, self._feed = http, feed

    def __iter__(self) -> Iterator[bytes]:
        while event := wait(_translated(self._http, self._feed.next())):
            yield event.encode()

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        if event := await await_(_translated(self._http, self._feed.next())):
            return bytes(event.encode())
        raise StopAsyncIteration

    def close(self) -> None:
        self._feed.close()

    async def aclose(self) -> None:
        self._feed.close()


@functools.cache
def _body_class(http: Any) -> Any:
    return type("Body", (_Body, http.SyncByteStream, http.AsyncByteStream), {})


def _translated(http: Any, job: Job[Any]) -> Job[Any]:
    """An SDK knows a lost connection only by its own library's errors."""
    try:
        return (yield from job)
    except ModelError as error:
        kind = http.ReadTimeout if error.details.get("reason") == "timeout" else http.NetworkError
        raise kind(error.message) from None
