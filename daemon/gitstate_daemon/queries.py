"""The routes that ask about many runs at once, and a run's summary."""

from __future__ import annotations

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from gitstate._analysis.search import GrepMatch
from gitstate._store.history import MAIN
from gitstate._store.spending import Spending
from gitstate._store.summary import RunSummary
from gitstate._values.labels import parse_labels
from gitstate._values.records import Status
from gitstate_daemon import operations, responses
from gitstate_daemon.routing import ExactRoute, RunName, json_response
from gitstate_daemon.service import service

router = APIRouter(prefix="/v1", route_class=ExactRoute, responses=responses.ERRORS)


async def _conditions(
    status: Annotated[list[Status] | None, Query(description="Repeat it to allow several.")] = None,
    ready: Annotated[bool | None, Query(description="Whether an answer or a timer lets the run go on.")] = None,
    label: Annotated[list[str] | None, Query(description="KEY=VALUE. Repeat it to require several.")] = None,
    workflow: Annotated[str | None, Query(description="The name of the workflow that started the run.")] = None,
) -> dict[str, Any]:
    return {"status": status, "ready": ready, "labels": parse_labels(label or (), "label"), "workflow": workflow}


Conditions = Annotated[dict[str, Any], Depends(_conditions)]


@router.get("/runs/{run}/summary", response_model=RunSummary)
async def summary(request: Request, run: RunName, branch: str = MAIN) -> Response:
    """A branch's status, questions and error, with the run's labels, tokens and cost."""
    return json_response(await service(request).workers.search(operations.summary, run, branch))


@router.get("/summaries", response_model=list[RunSummary])
async def find(request: Request, conditions: Conditions) -> Response:
    """The summaries of the runs that meet every condition given, by name. Runs that cannot be read are left out."""
    return json_response(await service(request).workers.search(operations.find, "", conditions))


@router.get("/usage", response_model=Spending)
async def usage(
    request: Request,
    conditions: Conditions,
    by: Annotated[str, Query(description="model, step, workflow, run, label or label:KEY.")] = "model",
    run: Annotated[str | None, Query(description="Default: every run.")] = None,
) -> Response:
    """The tokens and the cost of the model calls in those runs, by group."""
    return json_response(await service(request).workers.search(operations.usage, "", run, conditions, by))


@router.get("/grep", response_model=list[GrepMatch])
async def grep(
    request: Request,
    conditions: Conditions,
    text: Annotated[str, Query(description="Taken as it is, not as a pattern.")],
    run: Annotated[str | None, Query(description="Default: every run.")] = None,
    ignore_case: bool = False,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> Response:
    """The first places that hold a text, in the states, files, steps and calls of those runs."""
    found = await service(request).workers.search(operations.grep, run or "", run, conditions, text, ignore_case, limit)
    return json_response(found)
