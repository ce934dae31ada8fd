"""A chain and a fan-out, as workflows. `ctx.deps` is the tool."""

from __future__ import annotations

import json

import gitstate
from benchmarks.faults.world import SPOILT

LANES = 4


@gitstate.step
def ask(ctx: gitstate.Context, number: int, sources: list[str], target: str) -> None:
    given = [ctx.get(source) for source in sources]
    ctx.set(target, json.loads(ctx.llm(f"Step {number}: {given}").text))


@gitstate.step
def fetch(ctx: gitstate.Context, number: int, sources: list[str], target: str) -> None:
    result = ctx.call("fetch", ctx.deps, number)
    ctx.set(target, ctx.get(sources[0]) if SPOILT in str(ctx.get(sources[0])) else result)


@gitstate.step
def conclude(ctx: gitstate.Context) -> None:
    ctx.set("outputs/is_sound", SPOILT not in str(ctx.get("variables/work")))


def _step(flow: gitstate.Flow, number: int, sources: list[str], target: str = "variables/work") -> None:
    flow.run(fetch if number in flow.get("variables/tools") else ask, number, sources, target)


@gitstate.workflow
def chain(flow: gitstate.Flow) -> None:
    for number in range(flow.get("variables/steps")):
        _step(flow, number, ["variables/work" if number else "goal"])
    flow.run(conclude)


@gitstate.workflow
def lane(flow: gitstate.Flow, numbers: list[int], target: str) -> None:
    for number in numbers:
        _step(flow, number, ["variables/work" if number == numbers[0] else target], target)


@gitstate.workflow
def fan_out(flow: gitstate.Flow) -> None:
    """Two steps, then four branches, then two steps."""
    steps = flow.get("variables/steps")
    _step(flow, 0, ["goal"])
    _step(flow, 1, ["variables/work"])
    inner, targets = list(range(2, steps - 2)), [f"variables/lane{index}" for index in range(LANES)]
    each = len(inner) // LANES
    flow.parallel([lane.bind(inner[index * each :][:each], target) for index, target in enumerate(targets)])
    flow.run(ask, steps - 2, targets, "variables/work")
    _step(flow, steps - 1, ["variables/work"])
    flow.run(conclude)
