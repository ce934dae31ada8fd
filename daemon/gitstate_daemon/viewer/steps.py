"""A step as a row of the graph, and in full."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from gitstate._analysis.results import StepRef
from gitstate._errors import GitStateError
from gitstate._store.interface import call_log_of, commit_of, history_of
from gitstate._store.snapshot import Snapshot
from gitstate._values.paths import parse_path
from gitstate._values.records import CURRENT_STEP, StepRecord, own_arguments
from gitstate_daemon.viewer.call_view import find_entry
from gitstate_daemon.viewer.changes import changes
from gitstate_daemon.viewer.outlines import Document, Show, spelling

_MOST_WRITES_IN_ROW = 4
_TOKENS = ("input_tokens", "output_tokens")
_STALE_READ = ("step", "branch", "path", "changed_by", "changed_on")


def mention(step: StepRef) -> Document:
    """Enough to name a step and link to it."""
    return {
        "id": step.snapshot,
        "name": step.name,
        "kind": step.kind,
        "branch": step.branch,
        "number": step.number,
        # A fan-out's arguments are only those of its branches over again.
        "label": preview(list(step.args.values())) if type(step.args) is dict and step.kind != "merge" else "",
    }


def row(snapshot: Snapshot) -> Document:
    step = snapshot.step
    return {
        "id": snapshot.id,
        "name": step.name,
        "kind": step.kind,
        "branch": step.branch,
        "number": snapshot.number,
        "label": preview(list(arguments.values())) if type(arguments := own_arguments(step)) is dict else "",
        "parents": snapshot.parents,
        "note": _note(step),
        "tokens": tokens(step.calls),
        "stale": len((step.merge or {}).get("stale_reads", ())),
    }


def details(snapshot: Snapshot, show: Show) -> Document:
    step, history = snapshot.step, history_of(snapshot)
    tree, parent = history.tree(), history.parent(commit_of(snapshot))
    document = {
        **row(snapshot),
        "time": commit_of(snapshot).time,
        "agent": step.agent,
        "position": step.position,
        "creative": step.creative,
        "reads": step.reads,
        "flow_reads": _texts(step.meta.get("flow_reads")),
        "writes": [parse_path(path) for path in step.writes],
        "calls": [_call(call) for call in step.calls],
        "error": step.error and error_text(step.error)[:2000],
        "merge": step.merge and _merge(step.merge),
        "record": [[name, show(tree, value)] for name, value in record_values(snapshot).items()],
    }
    try:
        state = history.state(commit_of(snapshot))
        document["state"] = show(tree, state)
        document |= changes(tree, history.readable_state(parent), state, show)
    except GitStateError as error:  # a malformed edit by hand must not hide the rest of the step
        document["problem"] = {"message": error.message, "hint": error.hint}
    return document


def record_values(snapshot: Snapshot) -> dict[str, Any]:
    """The values that a step holds beside its state."""
    step, run = snapshot.step, snapshot.run
    entry = find_entry(run, str(step.meta["traceback"])) if "traceback" in step.meta else None
    values = {
        "traceback": entry and call_log_of(run).body(entry, "traceback"),
        "ask": step.meta.get("ask"),
        "arguments": own_arguments(step) or None,
        "returned": None if step.merge else step.returned,
    }
    return {name: value for name, value in values.items() if value is not None}


def tokens(calls: Iterable[Mapping[str, Any]]) -> int:
    """Those that were paid for: a reused call cost none."""
    counts = (call.get(way) for call in calls if not call.get("reused") for way in _TOKENS)
    return sum(count for count in counts if type(count) is int)


def error_text(error: Mapping[str, Any]) -> str:
    return f"{error.get('type', 'Error')}: {error.get('message', '')}"


def preview(value: Any, limit: int = 120) -> str:
    """A value's scalars on one short line."""
    if type(value) in (dict, list):
        items = list(value.values() if type(value) is dict else value)[:8]
        text = ", ".join(preview(item, limit) for item in items)
    else:
        text = " ".join(spelling(value)[1][: 2 * limit].split())
    return text if len(text) <= limit else text[: limit - 1] + "…"


def _note(step: StepRecord) -> str:
    if step.error:
        return preview(error_text(step.error))
    if step.kind == "wait":
        return "asked" if step.meta.get("ask") is None else f"asked: {preview(step.meta['ask'])}"
    if step.kind == "start":
        return "the first state"
    if step.kind == "answer":
        return f"answered: {preview(step.returned)}"
    writes = [path or "the whole state" for path in step.writes if path != CURRENT_STEP]
    if not writes:
        return "changed nothing" if step.returned is None else f"returned: {preview(step.returned)}"
    return preview(writes[:_MOST_WRITES_IN_ROW] + ["…"] * (len(writes) > _MOST_WRITES_IN_ROW))


def _texts(items: Any) -> list[str]:
    """A run may come from anyone, so the page is given text wherever it expects text."""
    return list(map(str, items)) if type(items) is list else []


def _call(call: Mapping[str, Any]) -> Document:
    temperature = call.get("temperature")
    return {
        **{name: str(call[name]) for name in ("id", "kind", "name", "model") if name in call},
        **{name: call[name] for name in _TOKENS if type(call.get(name)) is int},
        **{name: True for name in ("effect", "reused") if call.get(name)},
        "temperature": None if temperature is None else preview(temperature).removesuffix(".0"),
    }


def _merge(merge: Mapping[str, Any]) -> Document:
    return {
        "branches": _texts(merge.get("branches")),
        "rules": [[path, str(rule), parse_path(path)] for path, rule in merge.get("rules", {}).items()],
        "resolved": [[path, parse_path(path)] for path in merge.get("resolved", ())],
        "stale_reads": [{name: str(read.get(name)) for name in _STALE_READ} for read in merge.get("stale_reads", ())],
    }
