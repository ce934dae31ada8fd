"""Which steps of several runs of one input are stable, which vary by themselves, and which only pass it on."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from gitstate._analysis.causes import Pair
from gitstate._analysis.results import Cause, Drift, StepDrift, Verdict
from gitstate._analysis.steps import Step, differing_reads, differing_writes, identity
from gitstate._analysis.timeline import attempts, paired, without_retries
from gitstate._store.interface import history_of
from gitstate._store.run import Run


def variation(runs: Sequence[Run], errors: dict[str, str]) -> Drift:
    heads = [run.head() for run in runs]
    timelines = [without_retries(attempts(head))[0][1:] for head in heads]
    return Drift(
        runs={run.name: run.status() for run in runs},
        errors=errors,
        final_states=len({head.state_id for head in heads}),
        steps=[_judge(steps, len(runs)) for steps in _side_by_side(timelines) if _worth_listing(steps)],
    )


def _side_by_side(timelines: list[list[Step]]) -> list[list[Step]]:
    """Each step, as every run that reached it did it."""
    table: list[list[Step]] = []
    for steps in sorted(timelines, key=len, reverse=True):
        rows = {row[0]: row for row in table}
        table = [[*(rows[known] if known else ()), *([new] if new else ())] for known, new in paired([*rows], steps)]
    return table


def _worth_listing(steps: list[Step]) -> bool:
    """A merge is not the user's step, and matters only if a merge function made it vary."""
    return not steps[0].is_merge or _own_cause(steps) is not None


def _judge(steps: list[Step], runs: int) -> StepDrift:
    variants = len(_groups(steps, _same_result))
    cause = _own_cause(steps) if variants > 1 else None
    verdict: Verdict = "source" if cause else "stable" if variants == 1 and len(steps) == runs else "downstream"
    calls = [call for step in steps for call in step.record.calls if call["kind"] == "model"]
    return StepDrift(
        name=steps[0].record.name,
        position=steps[0].record.position,
        verdict=verdict,
        cause=cause,
        runs=len(steps),
        variants=variants,
        temperatures=list(dict.fromkeys(call.get("temperature") for call in calls)),
    )


def _own_cause(steps: list[Step]) -> Cause | None:
    """Why the step varies where its input does not: in any two runs with the same input, or the same request."""
    groups = _groups(steps, _same_input)
    for pair in _unlike(pair for group in groups for pair in zip(itertools.repeat(group[0]), group[1:])):
        if pair.a.is_merge:
            return "merge"
        if finding := pair.explain(inputs_differ=False):
            return finding.cause
    for pair in _unlike(itertools.combinations((group[0] for group in groups), 2)):
        finding = pair.explain(inputs_differ=True)
        if finding and finding.cause in ("model_answer", "tool_result"):
            return finding.cause
    return None


def _unlike(pairs: Iterator[tuple[Step, Step]]) -> Iterator[Pair]:
    return (pair for pair in itertools.starmap(Pair, pairs) if pair.results_differ)


def _same_result(a: Step, b: Step) -> bool:
    return a.outcome == b.outcome and not differing_writes(a, b)


def _same_input(a: Step, b: Step) -> bool:
    if a.is_merge:
        return _merged_states(a) == _merged_states(b)
    return a.arguments == b.arguments and not differing_reads(a, b, a.reads + b.reads)


def _merged_states(merge: Step) -> list[object]:
    history = history_of(merge.run)
    commits = map(history.commit, [*merge.commit.parents, *merge.fanned_out])
    return [identity(merge.tree, history.state(commit)) for commit in commits]


def _groups(steps: list[Step], same: Callable[[Step, Step], bool]) -> list[list[Step]]:
    groups: list[list[Step]] = []
    for step in steps:
        if group := next((group for group in groups if same(group[0], step)), None):
            group.append(step)
        else:
            groups.append([step])
    return groups
