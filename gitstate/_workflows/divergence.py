"""Saying how code has parted from its record, and why that probably is."""

from __future__ import annotations

import difflib
import itertools
from collections.abc import Iterator
from typing import Any

from gitstate._errors import ReplayDivergence
from gitstate._values.paths import MISSING
from gitstate._values.records import Call, Change, StepRecord
from gitstate._values.tagged import dumps

_MOST_DIFF_LINES, _LONGEST_LINE, _MOST_LINES_ALIGNED = 60, 400, 2000

_CAUSES = {
    "workflow": "The workflow function has changed, or it depends on something that is not recorded. "
    "Use the code that made the run, or fork the run at this step.",
    "code": "The step's code has changed since the run was recorded. If that is intended, fork the run at this step.",
    "unrecorded": "The step's own code is unchanged, so it probably uses the clock, randomness, a global, or a helper "
    "or file that has changed. Use ctx.now(), ctx.random(), ctx.uuid() or ctx.call() for such things, "
    "and give a model's SDK ctx.http_client().",
    "rule": "A merge function has changed, or depends on more than its arguments.",
}


def divergence(step: StepRecord, problem: str, cause: str, diff: str = "") -> ReplayDivergence:
    return ReplayDivergence(
        f"Step {step.name!r} at position {step.position} {problem}." + (f"\n{diff}\n" if diff else ""),
        _CAUSES[cause],
        step=step.name,
        position=step.position,
        cause=cause,
        diff=diff,
    )


def other_step(wanted: StepRecord, recorded: StepRecord | None) -> ReplayDivergence:
    if recorded is None:
        return divergence(wanted, "is not in the record, which ends before it", "workflow")
    if (recorded.position, recorded.name) != (wanted.position, wanted.name):
        return divergence(recorded, f"was recorded, but the workflow now runs {wanted.name!r} there", "workflow")
    if recorded.kind not in (wanted.kind, "failure"):
        return divergence(recorded, f"was a {recorded.kind} and is now a {wanted.kind}", "workflow")
    old, new = (step.args or {"digest": step.args_digest} for step in (recorded, wanted))
    return divergence(recorded, "is now given other arguments", "workflow", value_diff(old, new))


def missing_step(recorded: StepRecord) -> ReplayDivergence:
    return divergence(recorded, "was recorded, but the workflow now ends before it", "workflow")


def other_call(step: StepRecord, cause: str, wanted: Call, unused: list[Call]) -> ReplayDivergence:
    nearest = next((call for call in unused if call.name == wanted.name), None)
    if nearest is None:
        diff = value_diff(MISSING, wanted.request)
        return divergence(step, f"makes a call {wanted.name!r} that was not recorded", cause, diff)
    diff = value_diff(nearest.request, wanted.request)
    return divergence(step, f"sends another request in its call {wanted.name!r}", cause, diff)


def state_diff(changes: list[Change]) -> str:
    old, new = (
        [line for change in changes for line in _lines(getattr(change, side), change.path)] for side in ("old", "new")
    )
    return _unified(old, new)


def value_diff(old: Any, new: Any) -> str:
    return _unified(list(_lines(old, "")), list(_lines(new, "")))


def _lines(value: Any, path: str) -> Iterator[str]:
    """One line for each small value and each line of text, so that a diff lands on what changed."""
    label = f"{path}: " if path else ""
    if type(value) in (dict, list) and value:
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from _lines(item, f"{path}/{key}" if path else str(key))
    elif type(value) is str and "\n" in value:
        yield from (label + dumps(line).decode() for line in value.splitlines(keepends=True))
    elif value is not MISSING:
        yield label + dumps(value).decode()


def _unified(old: list[str], new: list[str]) -> str:
    same = sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, old, new)))
    old, new = (lines[max(same - 1, 0) :][:_MOST_LINES_ALIGNED] for lines in (old, new))
    lines = [line for line in difflib.unified_diff(old, new, "recorded", "now", n=1, lineterm="") if line[:2] != "@@"]
    skip = _shared_start(lines)
    shown = [_clipped(line, skip) for line in lines[:_MOST_DIFF_LINES]]
    return "\n".join(shown + ["…"] * (len(lines) > _MOST_DIFF_LINES))


def _shared_start(lines: list[str]) -> int:
    """How far into the first changed line the change lies."""
    old, new = (next((line[1:] for line in lines[2:] if line[0] == sign), "") for sign in "-+")
    return sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, old, new)))


def _clipped(line: str, change_at: int) -> str:
    if len(line) <= _LONGEST_LINE:
        return line
    head = _LONGEST_LINE // 4
    if change_at > 2 * head:
        line = f"{line[:head]} … {line[change_at - head :]}"
    return line[:_LONGEST_LINE] + "…" * (len(line) > _LONGEST_LINE)
