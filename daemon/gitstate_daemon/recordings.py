"""Recordings and replays that the daemon holds open for a service, each with a proxy of its own."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
from collections import OrderedDict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from gitstate._client.wire import error_document
from gitstate._errors import GitStateError, InvalidArgument, RunBusy
from gitstate._store.history import MAIN
from gitstate._store.store import Store
from gitstate._values.paths import MISSING
from gitstate._values.records import Status
from gitstate._values.tagged import dumps
from gitstate_daemon import responses
from gitstate_daemon.failures import Refusal
from gitstate_daemon.requests import Body
from gitstate_daemon.routing import ExactRoute, json_response

if TYPE_CHECKING:
    from gitstate._commands.executions import Execution

MOST_OPEN = 128
_OUTCOMES_KEPT = 1024

router = APIRouter(prefix="/v1", route_class=ExactRoute, responses=responses.ERRORS)


class OpenRecording(Body):
    run: Annotated[str, Field(description="The new run's name; for a replay, the recorded run's.")]
    mode: Literal["record", "replay"] = "record"
    labels: Annotated[dict[str, str] | None, Field(description="For a new run.")] = None
    upstreams: Annotated[
        dict[str, str], Field(description="Base URLs by variable, in place of those in the daemon's environment.")
    ] = Field(default_factory=dict)
    branch: Annotated[str, Field(description="The branch to replay.")] = MAIN
    run_tools: Annotated[list[str], Field(description='Tools that a replay lets run; or "all".')] = Field([])
    stub_tools: Annotated[list[str], Field(description="Tools that get their recorded result anyway.")] = Field([])
    masks: Annotated[list[str], Field(description="Regular expressions for text to disregard.")] = Field([])
    idle_seconds: Annotated[float, Field(gt=0, le=1e7, description="Unused this long, it closes as failed.")] = 3600
    request_id: Annotated[str | None, Field(description="A retry with it gets the same one, while that is open.")] = (
        None
    )


class CloseRecording(Body):
    status: Literal["done", "failed"] = "done"
    output: Annotated[str, Field(description="Kept as a command's stdout is.")] = ""


class OpenedRecording(BaseModel):
    id: str
    run: str
    base_urls: Annotated[dict[str, str], Field(description="By variable: where the service sends its model calls.")]
    recorder: Annotated[str, Field(description="Where the tool routes are: a command's $GITSTATE_RECORDER.")]


class ClosedRecording(BaseModel):
    run: str
    status: Annotated[Status, Field(description="The run's.")]
    head: str
    calls: int
    error: Annotated[responses.Error | None, Field(description="Null if a replay matched; else why it did not.")]
    warnings: list[str]


class _Open(NamedTuple):
    store: Store
    execution: Execution
    asked: OpenRecording


class Recordings:
    """A daemon has one. Its methods run on the event loop, and the disk's work in threads."""

    def __init__(self, store: Path) -> None:
        self._store = store
        self._open: dict[str, _Open] = {}
        self._closed: OrderedDict[str, asyncio.Future[bytes]] = OrderedDict()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._opening = asyncio.Lock()

    async def open(self, asked: OpenRecording) -> bytes:
        async with self._opening:
            id = next((id for id, held in self._open.items() if asked.request_id and held.asked == asked), None)
            if id is None:
                if len(self._open) >= MOST_OPEN:
                    raise Refusal(429, RunBusy(f"{MOST_OPEN} recordings are open already.", "Close some first."))
                opened = await asyncio.to_thread(_open, self._store, asked)
                self._open[id := secrets.token_hex(16)] = opened
                self._close_if_idle(id)
        execution = self._open[id].execution
        return dumps({"id": id, "run": asked.run, "base_urls": execution.base_urls, "recorder": execution.recorder_url})

    def close(self, id: str, ending: CloseRecording, reason: str | None = None) -> asyncio.Future[bytes]:
        """Closing it again gives the same answer. `reason` is why the daemon closes it unasked."""
        if held := self._open.pop(id, None):
            self._timers.pop(id).cancel()
            self._closed[id] = asyncio.ensure_future(asyncio.to_thread(_close, held, ending, reason))
            if len(self._closed) > _OUTCOMES_KEPT:
                self._closed.popitem(last=False)
        if id not in self._closed:
            raise Refusal(404, InvalidArgument("No recording has that id.", "It ended when the daemon last stopped."))
        return self._closed[id]

    async def close_all(self) -> None:
        for id in list(self._open):
            self.close(id, CloseRecording(status="failed"), "The daemon stopped before the recording was closed.")
        await asyncio.gather(*self._closed.values(), return_exceptions=True)

    def _close_if_idle(self, id: str) -> None:
        held = self._open[id]
        left = held.asked.idle_seconds - (held.execution.idle_seconds() if id in self._timers else 0)
        if left > 0:
            self._timers[id] = asyncio.get_running_loop().call_later(left, self._close_if_idle, id)
        else:
            reason = f"The recording was not closed, and went unused for {held.asked.idle_seconds:g} seconds."
            self.close(id, CloseRecording(status="failed"), reason)


def _open(folder: Path, asked: OpenRecording) -> _Open:
    from gitstate._commands.executions import open_recording, open_replay
    from gitstate._commands.options import Options

    options = Options(
        run_tools=asked.run_tools,
        stubs=dict.fromkeys(asked.stub_tools, MISSING),
        masks=asked.masks,
        upstreams=[f"{variable}={url}" for variable, url in asked.upstreams.items()],
    )
    with contextlib.ExitStack() as on_failure:
        store = on_failure.enter_context(Store(folder))
        if asked.mode == "replay":
            execution = open_replay(store, store.open(asked.run), asked.branch, (), options)
        else:
            execution = open_recording(store, asked.run, (), options, asked.labels)
        on_failure.pop_all()
    return _Open(store, execution, asked)


def _close(held: _Open, ending: CloseRecording, reason: str | None) -> bytes:
    from gitstate._commands.child import Ended
    from gitstate._commands.streams import tail_of

    with held.store, held.execution as execution:
        if reason:
            execution.session.stop(GitStateError(reason, "Open another."))
        output = tail_of(ending.output.encode(errors="replace"))
        outcome = execution.finish(Ended(int(ending.status == "failed"), None, output, "", None, False))
        incomplete = [f"The recording is incomplete. {outcome.incomplete}"] if outcome.incomplete else []
        closed: dict[str, Any] = {
            "run": outcome.run.name,
            "status": outcome.run.status(outcome.branch),
            "head": outcome.run.head(outcome.branch).id,
            "calls": outcome.calls("made") + outcome.calls("kept"),
            "error": outcome.error and error_document(outcome.error),
            "warnings": outcome.notices + incomplete,
        }
        return dumps(closed)


@router.post("/recordings", response_model=OpenedRecording, status_code=201)
async def open_recording(request: Request, body: OpenRecording) -> Response:
    """Start recording a new run, or replaying one. The answer has the base URLs that the service must use."""
    # A caller that hangs up must not leave a proxy that nothing will close.
    return json_response(await asyncio.shield(request.app.state.recordings.open(body)), 201)


@router.post("/recordings/{id}/close", response_model=ClosedRecording)
async def close_recording(request: Request, id: str, body: CloseRecording) -> Response:
    """End a recording with its status, or learn whether a replay matched. A retry gets the same answer."""
    return json_response(await asyncio.shield(request.app.state.recordings.close(id, body)))
