"""The routes that read."""

from __future__ import annotations

import re
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from gitstate._analysis.results import Blame, Comparison, Decision, Drift
from gitstate._store.history import MAIN
from gitstate._values.records import Call
from gitstate._values.tagged import dumps
from gitstate_daemon import operations, responses
from gitstate_daemon.routing import BranchName, ExactRoute, Revision, RunName, json_response
from gitstate_daemon.service import service

router = APIRouter(prefix="/v1", route_class=ExactRoute, responses=responses.ERRORS)

_FOR_EVER = "private, max-age=31536000, immutable"
_CACHED: dict[int | str, dict[str, Any]] = {304: {"description": "The snapshot in If-None-Match is still the one."}}
_ETAG = re.compile(r'"([0-9a-f]{40})"')

StatePath = Annotated[str, Query(description="A JSON Pointer; the leading slash is optional.")]


@router.get("", response_model=responses.About)
async def about(request: Request) -> Response:
    """The daemon's version and its store's folder."""
    return json_response(dumps({"version": request.app.version, "store": str(service(request).store)}))


@router.get("/runs", response_model=list[str])
async def list_runs(request: Request) -> Response:
    """The names of the runs, sorted."""
    return json_response(await service(request).workers.read(operations.list_runs, ""))


@router.get("/runs/{run}", response_model=responses.Run)
async def open_run(request: Request, run: RunName) -> Response:
    """A run's name, UUID and repository."""
    return json_response(await service(request).workers.read(operations.describe, run))


@router.get("/runs/{run}/branches", response_model=dict[str, str])
async def branches(request: Request, run: RunName) -> Response:
    """Each branch with the hash of its head, main first. This is also a cursor for `watch`."""
    return json_response(await service(request).workers.read(operations.branches, run))


@router.get("/runs/{run}/branches/{branch}", response_model=responses.Snapshot)
async def head(request: Request, run: RunName, branch: BranchName) -> Response:
    """A branch's newest snapshot."""
    return json_response(await service(request).workers.read(operations.head, run, branch))


@router.get("/runs/{run}/snapshots/{revision}", response_model=responses.Snapshot, responses=_CACHED)
async def snapshot(request: Request, run: RunName, revision: Revision) -> Response:
    """A snapshot and the step that made it. By full hash, this and its parts may be cached for ever."""
    return await _part(request, run, revision, "snapshot")


@router.get("/runs/{run}/snapshots/{revision}/state", responses=_CACHED)
async def state(request: Request, run: RunName, revision: Revision, path: StatePath = "") -> Response:
    """A snapshot's whole state, or the bare value at one path."""
    return await _part(request, run, revision, "state", path)


@router.get("/runs/{run}/snapshots/{revision}/rules", response_model=dict[str, str], responses=_CACHED)
async def rules(request: Request, run: RunName, revision: Revision) -> Response:
    """The merge rules in force at a snapshot."""
    return await _part(request, run, revision, "rules")


@router.get("/runs/{run}/snapshots/{revision}/schema", response_model=dict[str, Any] | None, responses=_CACHED)
async def schema(request: Request, run: RunName, revision: Revision) -> Response:
    """The JSON Schema in force at a snapshot, or null."""
    return await _part(request, run, revision, "schema")


@router.get("/runs/{run}/snapshots/{revision}/calls", response_model=list[Call])
async def calls(request: Request, run: RunName, revision: Revision) -> Response:
    """The model and tool calls of a snapshot's step. Never cached, since calls can be dropped from a run."""
    return json_response(await service(request).workers.search(operations.calls, run, revision))


@router.get("/runs/{run}/log", response_model=responses.Log)
async def log(
    request: Request,
    run: RunName,
    revision: str = MAIN,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[str | None, Query(description="From the page before. It stands in for `revision`.")] = None,
) -> Response:
    """A snapshot and all that led to it, newest first. Commits made between pages shift nothing."""
    return json_response(await service(request).workers.search(operations.log, run, revision, limit, cursor))


@router.get("/runs/{run}/diff", response_model=list[responses.Change])
async def diff(request: Request, run: RunName, old: str, new: str, ignore_ids: bool = False) -> Response:
    """The deepest paths at which the states of two revisions differ. `ignore_ids` leaves out generated ids."""
    return json_response(await service(request).workers.search(operations.diff, run, old, new, ignore_ids))


@router.get("/runs/{run}/blame", response_model=Blame)
async def blame(request: Request, run: RunName, path: StatePath, revision: str = MAIN) -> Response:
    """The step that last wrote a path, with what it had read and called."""
    return json_response(await service(request).workers.search(operations.blame, run, revision, path))


@router.get("/runs/{run}/decisions", response_model=list[Decision])
async def decision_history(request: Request, run: RunName, name: str | None = None, revision: str = MAIN) -> Response:
    """Each time that `name` was decided, oldest first; with no name, every decision."""
    return json_response(await service(request).workers.search(operations.decisions, run, revision, name))


@router.get("/runs/{run}/compare", response_model=Comparison)
async def compare(
    request: Request,
    run: RunName,
    a: Annotated[str, Query(description="A revision of this run.")] = MAIN,
    b: Annotated[str, Query(description="A revision of `b_run`.")] = MAIN,
    b_run: Annotated[str | None, Query(description="Default: this run.")] = None,
    ignore: Annotated[list[str] | None, Query(description="Paths to leave out; `*` stands for one key.")] = None,
    path: Annotated[str | None, Query(description="Keep only the differences that can have reached it.")] = None,
) -> Response:
    """Two histories aligned step by step, with the cause of each difference."""
    other = run if b_run is None else b_run
    return json_response(
        await service(request).workers.search(operations.compare, run, a, other, b, ignore or [], path)
    )


@router.get("/runs/{run}/drift", response_model=Drift)
async def drift(
    request: Request,
    run: RunName,
    other: Annotated[list[str], Query(description="Each other run, as RUN or RUN@REV.")],
    revision: str = MAIN,
    outcome: Annotated[str | None, Query(description="A path by whose last value to group the runs.")] = None,
) -> Response:
    """Which steps vary among stored runs, and which of them separate the outcomes. Nothing is run."""
    return json_response(await service(request).workers.search(operations.drift, run, revision, other, outcome))


@router.get("/runs/{run}/status", response_model=responses.Status)
async def status(request: Request, run: RunName, branch: str = MAIN) -> Response:
    """How far the workflow on a branch has come, and what it waits for."""
    return json_response(await service(request).workers.read(operations.status, run, branch))


async def _part(request: Request, run: str, revision: str, part: str, path: str = "") -> Response:
    held = _ETAG.findall(request.headers.get("if-none-match", ""))
    id, body = await service(request).workers.read(operations.read, run, revision, part, path, held)
    # Any other revision can come to mean another snapshot; even a prefix can become ambiguous.
    headers = {"etag": f'"{id}"', "cache-control": _FOR_EVER if revision == id else "private, no-cache"}
    return Response(None, 304, headers) if body is None else Response(body, 200, headers, "application/json")
