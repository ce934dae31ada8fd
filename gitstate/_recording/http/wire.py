"""One HTTP request to a model server and its response. The only place that meets the network's errors."""

from __future__ import annotations

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncGenerator, Coroutine, Iterator, Mapping
from concurrent.futures import CancelledError, Future
from typing import TYPE_CHECKING, Any, TypeVar, cast
from urllib.parse import parse_qsl, unquote, urlsplit

from gitstate._errors import ModelError
from gitstate._recording.http.background import Job, direct_pool, may_block, shared_client, submit
from gitstate._recording.protocols.credentials import credentials_in
from gitstate._values.plain import MAX_VALUE_BYTES
from gitstate._values.redaction import REDACTED, scrub

if TYPE_CHECKING:
    import httpx

    from gitstate._recording.http.direct import DirectRequest

T = TypeVar("T")

DEFAULT_TIMEOUT, CONNECT_TIMEOUT = 600.0, 10.0

_SECRET_HEADER = re.compile("auth|key|token|secret|cookie|signature|credential", re.IGNORECASE)
_SHORTEST_SECRET = 6
_READ_OF_ERROR = 1024 * 1024
_KEPT_OF_ERROR = 9000  # a recorded failure keeps its details only while they are small, and replay needs them


class Wire:
    """After `send`, `status` and `headers` are known. An event stream is then `read`; any other `body` is whole.

    The bytes travel in the caller's own thread where they can (`direct.py`), and else through the shared client.
    """

    def __init__(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        content: bytes,
        timeouts: Mapping[str, float | None],
        *,
        follow_redirects: bool = False,
        streams_array: bool = False,
    ) -> None:
        """With `streams_array`, a JSON body is a stream too."""
        self._streams_array = streams_array
        self._method, self._url, self._headers, self._content = method, url, headers, content
        self._timeouts = timeouts
        self._follow_redirects = follow_redirects
        self._direct: DirectRequest | None = None
        self._response: httpx.Response | None = None
        self._chunks: AsyncGenerator[bytes] | None = None
        self._waiting: Future[Any] | None = None
        self._received = 0
        self._closed = False
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self.body = b""
        self.streaming = self.is_array = False

    def send(self, deadline: float | None = None) -> Job[None]:
        """May be repeated after a failure. `deadline` bounds, in seconds, all but the reading of a stream."""
        self._received, self._direct = 0, None
        if may_block() and not self._follow_redirects:
            self._direct = direct_pool().request(self._method, self._url, self._headers, self._content)
        if (direct := self._direct) is None:
            return (yield from self._do(self._send(deadline)))
        with self._blocking(direct):
            self._begin(*direct.send(self._timeouts, deadline))
            self.body = b"" if self.streaming else b"".join(map(self._counted, iter(direct.next, b"")))
        return direct.lift_deadline()

    def read(self) -> Job[bytes]:
        """The next bytes of a stream, and none at its end."""
        if (direct := self._direct) is None:
            return (yield from self._do(self._read()))
        with self._blocking(direct):
            return self._counted(
                direct.next() if may_block() else (yield from self._do(asyncio.to_thread(direct.next)))
            )

    def pause(self, seconds: float) -> Job[None]:
        return self._do(asyncio.sleep(seconds))

    def close(self, *, drain: bool = False) -> None:
        """Hang up, from any thread. With `drain`, give the body a moment to end, so its connection can be reused."""
        if self._closed:
            return
        self._closed = True
        if self.status < 300:  # a refusal is yet to be cleaned of the request's credentials
            self._content = b""
        if waiting := self._waiting:
            waiting.cancel()
        if direct := self._direct:
            direct.hang_up(drain=drain)
        if self._response is not None and not self._response.is_closed:
            submit(self._release(drain))

    def refusal(self) -> ModelError:
        """An error status as an error. Servers quote the key they were sent, so it is taken out."""
        body = self.body.decode(errors="replace")
        if len(body) > _READ_OF_ERROR:
            with contextlib.suppress(ValueError, RecursionError):
                body = json.dumps(_shortened(json.loads(body), 10_000))
        body = self.clean(body[:_READ_OF_ERROR])
        reason = server_message(body)
        message = f"The model server answered {self.status}: {reason}"
        return ModelError(message, _hint(self.status, reason), status=self.status, body=short_body(body))

    def reported(self, error: Any) -> ModelError:
        """An error inside a successful response. Its status is the code that it gives, if that is one of HTTP's."""
        body = self.clean(json.dumps({"error": error}))
        code, reason = error.get("code") if isinstance(error, dict) else None, server_message(body)
        status = int(code) if re.fullmatch("[45][0-9][0-9]", str(code)) and code else 200
        message = f"The model server reported a failure inside its answer: {reason}"
        hint = "Resume the run to ask again." if status == 200 else _hint(status, reason)
        return ModelError(message, hint, status=status, body=short_body(body))

    def clean(self, text: str) -> str:
        """Text from the server or the network, without this request's credentials, host and query."""
        url = urlsplit(self._url)
        values = [value for name, value in self._headers.items() if _SECRET_HEADER.search(name)]
        secrets = [word for value in values for word in value.split()[-1:]]
        secrets += [url.query, url.hostname or "", unquote(url.password or ""), *dict(parse_qsl(url.query)).values()]
        with contextlib.suppress(ValueError, RecursionError):
            secrets += credentials_in(json.loads(self._content))
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, REDACTED)
        return scrub(text)

    def _do(self, work: Coroutine[Any, Any, T]) -> Job[T]:
        if self._closed:
            work.close()
            raise _abandoned()
        self._waiting = submit(work)
        try:
            return cast(T, (yield self._waiting))
        except CancelledError:
            raise _abandoned() from None
        finally:
            self._waiting = None

    @contextlib.contextmanager
    def _blocking(self, direct: DirectRequest) -> Iterator[None]:
        if self._closed:
            raise _abandoned()
        try:
            with self._explained():
                yield
        except BaseException as error:
            direct.hang_up()
            if self._closed and isinstance(error, ModelError):
                raise _abandoned() from None
            raise

    async def _send(self, deadline: float | None) -> None:
        import httpx

        with self._explained():
            extensions = {"timeout": dict(self._timeouts)}
            request = httpx.Request(
                self._method, self._url, headers=self._headers, content=self._content, extensions=extensions
            )
            async with asyncio.timeout(deadline):
                response = await shared_client().send(request, stream=True, follow_redirects=self._follow_redirects)
                self._response = response
                self._chunks = cast("AsyncGenerator[bytes]", response.aiter_bytes())
                self._begin(response.status_code, response.headers)
                parts = []
                while not self.streaming and (part := await self._read()):
                    parts.append(part)
                self.body = b"".join(parts)
        if self._closed:
            await self._release(False)

    def _begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.status, self.headers, kind = status, headers, headers.get("content-type", "")
        self.is_array = self._streams_array and "json" in kind
        self.streaming = 200 <= status < 300 and (self.is_array or "text/event-stream" in kind)

    def _counted(self, data: bytes) -> bytes:
        self._received += len(data)
        if self._received > MAX_VALUE_BYTES:
            raise ModelError("The model server's answer is larger than 64 MiB.", "Set max_tokens.")
        return data

    def _lost(self, error: Exception) -> ModelError:
        cause = self.clean(str(error)).rstrip(".") or type(error).__name__
        hint = "Check that it is running, and that the base URL (OPENAI_BASE_URL) is right."
        return ModelError(f"The connection to the model server failed: {cause}.", hint, reason="connection")

    async def _read(self) -> bytes:
        assert self._chunks is not None
        try:
            with self._explained():
                return self._counted(await anext(self._chunks, b""))
        except BaseException:
            await self._release(False)
            raise

    async def _release(self, drain: bool) -> None:
        assert self._chunks is not None and self._response is not None
        with contextlib.suppress(Exception):
            async with asyncio.timeout(1):
                if drain:
                    async for _ in self._chunks:
                        pass
        await self._response.aclose()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            from http.client import HTTPException

            import httpx  # slow to load, and a direct request that succeeds has no use for it

            if isinstance(error, httpx.TimeoutException | TimeoutError):
                hint = "Give a longer timeout=, or ask for a shorter answer."
                raise ModelError("The model server did not answer in time.", hint, reason="timeout") from None
            if isinstance(
                error, httpx.InvalidURL | httpx.UnsupportedProtocol | httpx.LocalProtocolError | UnicodeError
            ):
                hint = "Check the base URL, the key and the headers for stray characters."
                raise ModelError("The request to the model server is not valid HTTP.", hint) from None
            if isinstance(error, httpx.HTTPError | HTTPException | OSError):
                raise self._lost(error) from None
            raise


def server_message(body: str) -> str:
    """The sentence in an error body, wherever this server puts it."""
    found: Any = body
    with contextlib.suppress(ValueError, RecursionError):
        found = json.loads(body)
    for key in ("error", "message", "detail"):
        if isinstance(found, dict) and found.get(key):
            found = found[key]
    text = " ".join(str(found).split())[:500] or "no reason given"
    return text if text[-1] in ".!?" else f"{text}."


def short_body(body: str) -> str:
    """An error's body, small enough to record. JSON keeps its shape, since SDKs read a code and a type from it."""
    if len(json.dumps(body)) <= _KEPT_OF_ERROR:
        return body
    with contextlib.suppress(ValueError, RecursionError):
        document = json.loads(body)
        for longest in (4000, 1000, 250, 60):
            if len(json.dumps(short := json.dumps(_shortened(document, longest)))) <= _KEPT_OF_ERROR:
                return short
    return body[: _KEPT_OF_ERROR // 12]  # no character takes more than twelve in JSON


def _shortened(value: Any, longest: int) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item, longest) for key, item in list(value.items())[: longest // 4]}
    if isinstance(value, list):
        return [_shortened(item, longest) for item in value[: longest // 50]]
    return value[:longest] if isinstance(value, str) else value


def _hint(status: int, reason: str) -> str:
    if status in (401, 403):
        return "Check the key (OPENAI_API_KEY or api_key=)."
    if status in (404, 405) or status < 400:
        return "Check the model's name, and the base URL (OPENAI_BASE_URL), which usually ends in /v1."
    if status == 429:
        return "Check the account's quota, or run fewer steps at once with flow.parallel(limit=); then resume the run."
    if status >= 500:
        return "Resume the run when the server is well again."
    if "temperature" in reason:
        return "For a model that takes no temperature, pass temperature=None."
    return "Fix the request, then resume the run."


def _abandoned() -> ModelError:
    return ModelError("A model call was still open when its step ended.", "Finish each call inside its step.")
