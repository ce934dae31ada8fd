"""Saying how code has parted from its record, and why that probably is."""

from __future__ import annotations

from typing import Any

from gitstate._errors import ReplayDivergence
from gitstate._values.line_diff import unified, value_lines
from gitstate._values.paths import MISSING
from gitstate._values.records import Call, Change, StepRecord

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
    old = (line for change in changes for line in value_lines(change.old, change.path, quoted=True))
    new = (line for change in changes for line in value_lines(change.new, change.path, quoted=True))
    return unified(old, new, ("recorded", "now"), context=1)


def value_diff(old: Any, new: Any) -> str:
    return state_diff([Change("replace", "", old, new)])
