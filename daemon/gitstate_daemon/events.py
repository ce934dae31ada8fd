"""Server-sent events.

Nothing is queued for a listener. Each stream keeps a cursor and reads the run itself when its listener is ready for
more, so a slow one only falls behind.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from gitstate._client.wire import HEARTBEAT_SECONDS, error_document
from gitstate._errors import GitStateError
from gitstate._values.documents import read_json
from gitstate._values.paths import parse_path
from gitstate._values.tagged import dumps
from gitstate_daemon import operations, requests, responses
from gitstate_daemon.routing import ExactRoute, RunName
from gitstate_daemon.service import Service, service

router = APIRouter(prefix="/v1", route_class=ExactRoute, responses=responses.ERRORS)

_PAGE = 64
_BEGINNING = "start"
_STREAM: dict[int | str, dict[str, Any]] = {
    200: {"description": "Events: ready, snapshot, failure, end.", "content": {"text/event-stream": {}}}
}


@router.get("/runs/{run}/watch", response_class=Response, responses=_STREAM)
async def watch(
    request: Request,
    run: RunName,
    after: Annotated[
        str | None, Query(description="An event's id, `start`, or a JSON map of branches to hashes. Default: now.")
    ] = None,
    branch: Annotated[str | None, Query(description="Only this branch's own snapshots.")] = None,
    path: Annotated[str | None, Query(description="Only snapshots that change this path.")] = None,
    timeout: Annotated[float | None, Query(ge=0, le=1e18, description="End after this many quiet seconds.")] = None,
    last_event_id: Annotated[str | None, Header(description="Takes the place of `after`.")] = None,
) -> Response:
    """Follow a run: each new snapshot, parents first, at least once, whichever program committed it."""
    given = last_event_id or after
    return await _open(service(request), run, None if given is None else _cursor(given), branch, path, timeout)


@router.post("/runs/{run}/watch", response_class=Response, responses=_STREAM)
async def watch_from(request: Request, run: RunName, body: requests.Watch) -> Response:
    """The same stream, for a cursor that is too long for a URL."""
    return await _open(service(request), run, body.after, body.branch, body.path, body.timeout)


def _cursor(text: str) -> Any:
    if text.lstrip().startswith("{"):
        return read_json(text, "The cursor")
    # An event's id is a cursor without the names: only the hashes say what has been seen.
    return {} if text == _BEGINNING else {id: id for id in text.split(",")}


async def _open(
    service: Service, run: str, after: Any, branch: str | None, path: str | None, timeout: float | None
) -> Response:
    parse_path(path or "")
    folder, seen, newest = await service.workers.read(operations.start_watching, run, after, branch)
    stream = _Stream(service, run, branch, path, seen, newest)
    return _EventResponse(stream.events(folder, math.inf if timeout is None else timeout))


class _EventResponse(StreamingResponse):
    def __init__(self, events: AsyncGenerator[bytes, None]) -> None:
        super().__init__(events, headers={"cache-control": "no-store"}, media_type="text/event-stream")
        self._events = events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await self._events.aclose()  # lets go of the run's watch at once


class _Stream:
    def __init__(
        self, service: Service, run: str, branch: str | None, path: str | None, seen: list[str], newest: list[str]
    ) -> None:
        self._service = service
        self._run = run
        self._filters = branch, path
        self._seen = seen
        self._newest = dict.fromkeys(newest)

    async def events(self, folder: str, timeout: float) -> AsyncGenerator[bytes, None]:
        with self._service.listening(self._run, folder) as moved:
            yield _event("ready", b"{}", self._id())
            moved.set()
            last_event = last_write = time.monotonic()
            while not self._service.closing:
                if moved.is_set():
                    moved.clear()
                    try:
                        async for page in self._pages():
                            yield page
                            last_event = last_write = time.monotonic()
                    except GitStateError as error:
                        yield _event("failure", dumps(error_document(error)))
                        return
                now = time.monotonic()
                if now >= last_event + timeout and not self._service.closing:
                    yield _event("end", b"{}", self._id())
                    return
                if now >= last_write + HEARTBEAT_SECONDS:
                    yield b": still here\n\n"
                    last_write = now
                await _wait(moved, min(last_event + timeout, last_write + HEARTBEAT_SECONDS) - now)

    async def _pages(self) -> AsyncIterator[bytes]:
        workers = self._service.workers
        ask = workers.listen if self._seen else workers.search  # from the beginning is a whole history
        found, self._seen = await ask(operations.arrivals, self._run, self._seen, *self._filters)
        for start in range(0, len(found), _PAGE):
            if self._service.closing:
                return
            page = found[start : start + _PAGE]
            wanted = [(id, branch) for id, _, branch in page if branch is not None]
            documents = iter(await workers.listen(operations.snapshots, self._run, wanted) if wanted else ())
            events = []
            for id, parents, branch in page:
                for parent in parents:
                    self._newest.pop(parent, None)
                self._newest[id] = None
                if branch is not None:
                    # With very many unmerged branches an id is long, and a page's last is enough to resume from.
                    has_id = len(self._newest) <= _PAGE or id == wanted[-1][0]
                    events.append(_event("snapshot", next(documents), self._id() if has_id else None))
            if events:
                yield b"".join(events)

    def _id(self) -> str:
        return ",".join(self._newest) or _BEGINNING


def _event(name: str, data: bytes, id: str | None = None) -> bytes:
    return b"%sevent: %s\ndata: %s\n\n" % (b"id: %s\n" % id.encode() if id else b"", name.encode(), data)


async def _wait(flag: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await flag.wait()
