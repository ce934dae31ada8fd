"""The routes that write, and the preview of one. Each write is durable before it is answered."""

from __future__ import annotations

from fastapi import APIRouter, Request, Response

from gitstate._values.records import Delivery
from gitstate_daemon import operations, requests, responses
from gitstate_daemon.routing import ExactRoute, RunName, json_response
from gitstate_daemon.service import service

router = APIRouter(prefix="/v1", route_class=ExactRoute, responses=responses.ERRORS)


@router.post("/runs/{run}/commit", response_model=responses.Snapshot)
async def commit(request: Request, run: RunName, body: requests.Commit) -> Response:
    """Make a new snapshot from `base`. If the branch has moved past it, the 409 has the branch's `head`."""
    return json_response(await service(request).write(operations.commit, run, body.fields()))


@router.post("/runs", response_model=responses.Run, status_code=201)
async def create(request: Request, body: requests.Create) -> Response:
    """Start a run."""
    fields = body.fields("name", "request_id")
    return json_response(await service(request).write(operations.create, body.name, body.request_id, fields), 201)


@router.post("/runs/{run}/branches", response_model=responses.Snapshot, status_code=201)
async def branch(request: Request, run: RunName, body: requests.Branch) -> Response:
    """Start a branch."""
    answer = await service(request).write(operations.branch, run, body.name, body.base, body.request_id)
    return json_response(answer, 201)


@router.post("/runs/{run}/merge", response_model=responses.Snapshot)
async def merge(request: Request, run: RunName, body: requests.Merge) -> Response:
    """Merge branches by the target's rules. Where none applies, the 409 has the `conflicts`."""
    return json_response(await service(request).write(operations.merge, run, body.fields()))


@router.post("/runs/{run}/preview-merge", response_model=responses.MergePreview)
async def preview_merge(request: Request, run: RunName, body: requests.PreviewMerge) -> Response:
    """What a merge would change and where it would conflict. Writes nothing."""
    return json_response(await service(request).workers.search(operations.preview_merge, run, body.fields()))


@router.post("/runs/{run}/adopt", response_model=responses.Snapshot)
async def adopt(request: Request, run: RunName, body: requests.Adopt) -> Response:
    """Give `into` exactly the state of `branch`, with no rules applied."""
    return json_response(await service(request).write(operations.adopt, run, body.fields()))


@router.post("/runs/{run}/rules", response_model=responses.Snapshot)
async def set_rules(request: Request, run: RunName, body: requests.SetRules) -> Response:
    """Replace a branch's merge rules, in a commit."""
    return json_response(await service(request).write(operations.set_rules, run, body.fields()))


@router.post("/runs/{run}/schema", response_model=responses.Snapshot)
async def set_schema(request: Request, run: RunName, body: requests.SetSchema) -> Response:
    """Replace a branch's schema, in a commit."""
    return json_response(await service(request).write(operations.set_schema, run, body.state, body.fields("state")))


@router.post("/runs/{run}/status", response_model=responses.Snapshot)
async def set_status(request: Request, run: RunName, body: requests.SetStatus) -> Response:
    """Say, in a snapshot, that the agent waits or has failed. The branch's next commit ends that."""
    return json_response(await service(request).write(operations.set_status, run, body.fields()))


@router.post("/runs/{run}/send", response_model=Delivery)
async def send(request: Request, run: RunName, body: requests.Send) -> Response:
    """Queue an answer for a workflow's wait. The daemon does not resume the workflow."""
    return json_response(await service(request).write(operations.send, run, body.fields()))


@router.post("/runs/{run}/cancel")
async def cancel(request: Request, run: RunName, body: requests.Cancel) -> Response:
    """End a run for good, and stop its runner. Cancelling it again changes nothing."""
    return json_response(await service(request).write(operations.cancel, run, body.fields()))
