"""The shapes of answers, for the OpenAPI document. Workers write the answers themselves."""

from __future__ import annotations

import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from gitstate._values import records

Absent = Annotated[Any, Field(description="Left out where the path holds nothing.")]


class Error(BaseModel):
    code: Annotated[str, Field(description="Stable, such as stale_snapshot or merge_conflict.")]
    message: str
    hint: str
    details: Annotated[dict[str, Any], Field(description="The facts as data, such as `head` or `conflicts`.")]


class About(BaseModel):
    version: str
    store: str


class Run(BaseModel):
    name: str
    uuid: str
    path: str


class Snapshot(BaseModel):
    id: str
    state_id: Annotated[str | None, Field(description="Null for an edit made with git that cannot be read.")]
    parents: list[str]
    number: int
    time: datetime.datetime
    branch: str
    step: records.StepRecord


class Log(BaseModel):
    snapshots: list[Snapshot]
    cursor: Annotated[str | None, Field(description="Asks for the next page. Null on the last.")]


class Change(BaseModel):
    op: Literal["add", "remove", "replace"]
    path: str
    old: Absent = None
    new: Absent = None


class Conflict(BaseModel):
    path: str
    base: Absent = None
    branches: Annotated[list[str], Field(description="The sides that changed the path.")]
    values: Annotated[dict[str, Any], Field(description="By branch. One that deleted the path is left out.")]
    reason: str


class MergePreview(BaseModel):
    changes: list[Change]
    conflicts: list[Conflict]
    rules: dict[str, str]
    stale_reads: list[dict[str, str]]


class Status(BaseModel):
    status: records.Status
    waits: list[records.Wait]


ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "Refused; nothing was written. A stale base or a conflict is a 409."},
    "5XX": {"model": Error, "description": "The run is damaged, the disk refused, or the daemon failed."},
}
