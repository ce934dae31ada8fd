"""How requests are read: bodies as tagged JSON within the size limit, and names as any text."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Annotated, Any
from urllib.parse import parse_qsl, unquote_to_bytes

from fastapi import Path, Request, Response
from fastapi.routing import APIRoute
from pydantic import AfterValidator
from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect

from gitstate._client.wire import MAX_BODY_BYTES, RUN_HEADER, too_large
from gitstate._errors import InvalidArgument, InvalidState
from gitstate._values.documents import read_json
from gitstate._values.paths import brief
from gitstate_daemon.failures import Refusal
from gitstate_daemon.workers import expected_uuid

LARGEST_PARSED_AT_ONCE = 64 * 1024


def unescaped(escaped: str) -> str:
    try:
        return unquote_to_bytes(escaped.encode("latin-1")).decode(errors="surrogatepass")
    except UnicodeError:
        raise _not_utf8(escaped) from None


def _not_utf8(part: object) -> InvalidArgument:
    return InvalidArgument(f"{brief(part)} in the URL is not UTF-8.", "Encode it as UTF-8, then with percent signs.")


RunName = Annotated[str, Path(description="A run's name, percent-encoded."), AfterValidator(unescaped)]
BranchName = Annotated[str, Path(description="A branch's name, percent-encoded."), AfterValidator(unescaped)]
Revision = Annotated[
    str, Path(description="A hash, a branch, a step's name or a number, percent-encoded."), AfterValidator(unescaped)
]


class _ExactRequest(Request):
    parsed: Any = None

    @functools.cached_property
    def query_params(self) -> QueryParams:
        query = self.scope["query_string"]
        try:
            return QueryParams(parse_qsl(query.decode(), keep_blank_values=True, errors="surrogatepass"))
        except UnicodeError:
            raise _not_utf8(query) from None

    async def json(self) -> Any:
        return self.parsed

    async def body(self) -> bytes:
        """FastAPI only asks whether there is one. The bytes are let go as soon as they are parsed."""
        return b"parsed"

    async def parse(self) -> None:
        if int(self.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise Refusal(413, too_large())
        chunks, size = [], 0
        try:
            async for chunk in self.stream():
                chunks.append(chunk)
                if (size := size + len(chunk)) > MAX_BODY_BYTES:
                    raise Refusal(413, too_large())
            read = functools.partial(read_json, b"".join(chunks), "The request's body")
            chunks.clear()
            self.parsed = await asyncio.to_thread(read) if size > LARGEST_PARSED_AT_ONCE else read()
        except ClientDisconnect:
            raise InvalidArgument("The request was cut short.", "Send it again.") from None
        except InvalidState as error:
            raise Refusal(400, error) from None


class ExactRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handler(original: Request) -> Response:
            scope = original.scope
            # Every body is JSON, whatever `curl -d` calls it. No other site's form gets past the guard.
            headers = [header for header in scope["headers"] if header[0] != b"content-type"]
            scope["headers"] = [*headers, (b"content-type", b"application/json")]
            request = _ExactRequest(scope, original.receive)
            expected_uuid.set(original.headers.get(RUN_HEADER, ""))
            if self.body_field:
                await request.parse()
            return await handle(request)

        return handler


def json_response(body: bytes, status: int = 200) -> Response:
    return Response(body, status, {"cache-control": "no-store"}, "application/json")
