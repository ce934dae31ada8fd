"""Records and errors as the documents that the daemon and its clients exchange, in tagged JSON."""

from __future__ import annotations

import dataclasses
import datetime
import functools
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

from gitstate import _errors
from gitstate._errors import CorruptRun, GitStateError, InvalidState, MergeConflict
from gitstate._store.snapshot import Snapshot
from gitstate._values.paths import MISSING
from gitstate._values.records import Conflict

RUN_HEADER = "gitstate-run"
"""Holds a UUID, percent-encoded. The request is refused if the run that it names has another."""
MAX_BODY_BYTES = 96 * 1024 * 1024
"""Room for one value of the largest size, in base64."""
HEARTBEAT_SECONDS = 15

_ERRORS = {kind.code: kind for kind in vars(_errors).values() if isinstance(kind, type) and hasattr(kind, "code")}

R = TypeVar("R")


def document(value: Any) -> Any:
    """Plain data for a record, or a list or map of them. A member that is `MISSING` is left out."""
    if isinstance(value, Snapshot):
        return snapshot_document(value)
    if dataclasses.is_dataclass(value):
        return document({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    if isinstance(value, dict):
        return {key: document(item) for key, item in value.items() if item is not MISSING}
    if isinstance(value, list | tuple):
        return [document(item) for item in value]
    return value.isoformat() if isinstance(value, datetime.datetime) else value


def snapshot_document(snapshot: Snapshot) -> dict[str, Any]:
    try:
        state_id = snapshot.state_id
    except CorruptRun:  # a malformed edit by hand must not hide the log
        state_id = None
    return {
        "id": snapshot.id,
        "state_id": state_id,
        "parents": snapshot.parents,
        "number": snapshot.number,
        "time": snapshot.time.isoformat(),
        "branch": snapshot.branch,
        "step": vars(snapshot.step),
    }


def record(kind: type[R], data: Mapping[str, Any]) -> R:
    """The inverse of `document` for a record and those inside it.

    Members from a newer daemon are passed over, and those that an older one lacks take their defaults.
    """
    members: dict[str, Any] = dict.fromkeys(_without_defaults(kind), MISSING)  # type: ignore[arg-type]
    for name, inner in _inner_records(kind).items():  # type: ignore[arg-type]
        if name not in data:
            continue
        members[name] = value = data[name]
        if inner is datetime.datetime and value:
            members[name] = datetime.datetime.fromisoformat(value)
        elif inner and value:
            members[name] = [record(inner, item) for item in value] if type(value) is list else record(inner, value)
    return kind(**members)


@functools.cache
def _without_defaults(kind: Any) -> list[str]:
    return [each.name for each in dataclasses.fields(kind) if each.default is each.default_factory]


@functools.cache
def _inner_records(kind: Any) -> dict[str, Any]:
    """For each field, the record or the time that it holds, alone or in a list; else None."""
    return {
        name: next(filter(_is_rebuilt, (hint, *typing.get_args(hint))), None)
        for name, hint in typing.get_type_hints(kind).items()
    }


def _is_rebuilt(kind: Any) -> bool:
    return kind is datetime.datetime or dataclasses.is_dataclass(kind)


def conflict(data: Mapping[str, Any]) -> Conflict:
    values = {branch: data["values"].get(branch, MISSING) for branch in data["branches"]}
    return record(Conflict, {**data, "values": values})


def conflict_document(found: Conflict) -> dict[str, Any]:
    """`branches` names every side, so that one which deleted the path still shows."""
    return {**document(found), "branches": list(found.values)}


def error_document(error: GitStateError) -> dict[str, Any]:
    details = document(error.details)
    if isinstance(error, MergeConflict):
        details["conflicts"] = [conflict_document(found) for found in error.conflicts]
    return {"code": error.code, "message": error.message, "hint": error.hint, "details": details}


def error_from(data: Mapping[str, Any]) -> GitStateError:
    kind, details = _ERRORS.get(data["code"], GitStateError), dict(data["details"])
    if kind is MergeConflict:
        details["conflicts"] = [conflict(found) for found in details["conflicts"]]
    error: GitStateError = kind(data["message"], data["hint"], **details)
    return error


def too_large() -> InvalidState:
    return InvalidState(
        f"The request is larger than {MAX_BODY_BYTES >> 20} MiB.",
        "Commit it in parts, or keep it elsewhere and store a reference to it.",
        limit=MAX_BODY_BYTES,
    )
