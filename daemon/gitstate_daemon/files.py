"""The routes that read a snapshot's files."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from gitstate._values.file_diff import FileChange
from gitstate_daemon import operations, responses
from gitstate_daemon.routing import ExactRoute, Revision, RunName, json_response
from gitstate_daemon.service import service

router = APIRouter(prefix="/v1", route_class=ExactRoute, responses=responses.ERRORS)

_BYTES = "application/octet-stream"
# A run's file is never a page or a script, whatever it holds.
_INERT = {"cache-control": "no-store", "x-content-type-options": "nosniff", "content-disposition": "attachment"}


@router.get("/runs/{run}/snapshots/{revision}/files", response_model=list[str])
async def files(request: Request, run: RunName, revision: Revision) -> Response:
    """The paths of a snapshot's files."""
    return json_response(await service(request).workers.search(operations.list_files, run, revision))


@router.get(
    "/runs/{run}/snapshots/{revision}/file",
    responses={200: {"content": {_BYTES: {}}}},
)
async def file(
    request: Request,
    run: RunName,
    revision: Revision,
    path: Annotated[str, Query(description="From the recorded folder, such as src/app.py.")],
) -> Response:
    """One file's bytes, or a link's target."""
    return Response(await service(request).workers.read(operations.read_file, run, revision, path), 200, _INERT, _BYTES)


@router.get("/runs/{run}/diff/files", response_model=list[FileChange])
async def diff_files(request: Request, run: RunName, old: str, new: str) -> Response:
    """The files that differ between two revisions, with both contents."""
    return json_response(await service(request).workers.search(operations.changed_files, run, old, new))
