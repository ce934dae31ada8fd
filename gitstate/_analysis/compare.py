"""Where two runs part, why, and which later differences follow from that."""

from __future__ import annotations

import functools
from typing import NamedTuple

from gitstate._analysis.causes import Pair, describe_error, explain_alone, listed
from gitstate._analysis.evidence import Finding
from gitstate._analysis.propagation import Origins, Propagation, earliest
from gitstate._analysis.results import Comparison, Difference, Relation
from gitstate._analysis.steps import Step, differing_reads, identity, last_snapshot
from gitstate._analysis.timeline import attempts, paired, without_retries
from gitstate._errors import InvalidArgument
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._values.paths import Path, brief, format_path

# These bring a new difference into a run, even at a step that an earlier one has reached.
_OWN = ("model_answer", "tool_result", "edit", "answer", "code", "model_settings", "merge")


def compare(a: Run | Snapshot, b: Run | Snapshot) -> Comparison:
    """Align two runs, or two snapshots of any runs, step by step, and explain each difference.

    For two branches of one run: `compare(run, run.head("alt"))`.
    """
    return compare_at(last_snapshot(a), last_snapshot(b))


@functools.singledispatch
def compare_at(a: Snapshot, b: Snapshot) -> Comparison:
    """The client registers its own snapshots here."""
    if not isinstance(b, Snapshot):
        raise InvalidArgument("A local run cannot be compared with a connected one.", "Open both in the same way.")
    left, retried_a = without_retries(attempts(a))
    right, retried_b = without_retries(attempts(b, list(dict.fromkeys(step.record.branch for step in left))))
    rows = paired(left, right)
    tracer = _Tracer()
    for one, other in rows:
        tracer.take(one, other)
    same_state = a.state_id == b.state_id
    if not (same_state or tracer.differences):
        tracer.notes["The states differ in what no step wrote, such as the order of their keys."] = None
    shared = {step.commit.id for step in retried_a} & {step.commit.id for step in retried_b}
    retries = [
        f"Step {brief(step.record.name)} failed in {side} with {describe_error(step)}, and was run again."
        for side, steps in (("a", retried_a), ("b", retried_b))
        for step in steps
        if step.commit.id not in shared
    ]
    return Comparison(
        a=a.id,
        b=b.id,
        same_state=same_state,
        steps=len(rows),
        first=next(iter(tracer.differences), None),
        differences=tracer.differences,
        notes=list(dict.fromkeys([*tracer.notes, *retries])),
    )


class _Inputs(NamedTuple):
    """The earlier differences that reached a step, and by what way, in a sentence."""

    origins: Origins = ()
    way: str = ""


class _Tracer:
    """Takes the aligned steps in order, and follows each difference through the state and the workflow."""

    def __init__(self) -> None:
        self.differences: list[Difference] = []
        self.notes: dict[str, None] = {}
        self._propagation = Propagation()

    def take(self, a: Step | None, b: Step | None) -> None:
        step = a or b
        assert step
        if step.is_merge:
            self._propagation.merge(step.lane)
        if not (a and b):
            self._alone(step, "a" if a else "b")
        elif a.commit.id != b.commit.id:
            self._together(Pair(a, b))

    def _alone(self, step: Step, side: str) -> None:
        propagation, lane = self._propagation, step.lane
        propagation.reach_flow(lane, propagation.at(lane, step.flow_reads))
        if step.record.position and propagation.in_flow(lane):
            inputs = _Inputs(propagation.in_flow(lane), "The workflow had seen a difference by then.")
        elif step.record.kind == "merge":
            inputs = _Inputs(propagation.at(lane, step.writes), "It merged branches that differ.")
        else:
            inputs = self._through_reads(step, step.reads)
        finding = explain_alone(step, side)
        a, b = (step, None) if side == "a" else (None, step)
        origins = self._report(a, b, finding, _Inputs() if finding.cause == "edit" else inputs, step.writes)
        for path in step.writes:
            propagation.reach(lane, path, origins)
        if step.record.returned is not None or step.record.error:
            propagation.reach_flow(lane, origins)

    def _together(self, pair: Pair) -> None:
        propagation, a, b, lane = self._propagation, pair.a, pair.b, pair.a.lane
        propagation.reach_flow(lane, propagation.at(lane, differing_reads(a, b, a.flow_reads + b.flow_reads)))
        if failed := self._failed_branches(pair):
            self._pass_on(pair, Finding("upstream", ""), _Inputs(failed, "Not the same branches succeeded."))
        elif a.record.kind == b.record.kind == "merge":
            self._merged(pair)
        else:
            inputs = self._inputs(pair)
            finding = pair.explain(inputs_differ=bool(inputs.origins))
            self._note(pair, finding)
            self._pass_on(pair, finding, inputs)

    def _merged(self, pair: Pair) -> None:
        propagation, lane = self._propagation, pair.a.lane
        finding = pair.explain_merge([path for path in pair.paths if not propagation.at(lane, [path])])
        inputs = _Inputs(propagation.at(lane, pair.paths), f"It merged different values at {listed(pair.paths)}.")
        if finding and finding.cause == "upstream":
            # Each path keeps the origins that its branches brought, unmixed with those of the other paths.
            self._report(pair.a, pair.b, finding, inputs, pair.paths)
            finding = None
        self._pass_on(pair, finding, inputs)

    def _pass_on(self, pair: Pair, finding: Finding | None, inputs: _Inputs) -> None:
        """Report the step if it differs, and bring up to date what has reached the paths that it wrote."""
        propagation, a, b, lane = self._propagation, pair.a, pair.b, pair.a.lane
        origins = self._report(a, b, finding, inputs, pair.paths) if finding else ()
        for path in a.writes + b.writes:
            left, right = a.wrote(path), b.wrote(path)
            extended = a.is_merge or left.items is not None or right.items is not None
            if left.value == right.value or not extended:
                propagation.overwrite(lane, path)
        for path in pair.paths:
            propagation.reach(lane, path, origins)
        if pair.outcomes_differ:
            propagation.reach_flow(lane, origins)

    def _failed_branches(self, pair: Pair) -> Origins:
        """The differences behind a fan-out's results, where a branch was left out of its merge."""
        left_out = any(not set(step.fanned_out) <= set(step.commit.parents) for step in (pair.a, pair.b))
        return self._propagation.in_flow(pair.a.lane) if left_out and pair.results_differ else ()

    def _inputs(self, pair: Pair) -> _Inputs:
        a, b = pair.a, pair.b
        read = self._through_reads(a, differing_reads(a, b, a.reads + b.reads))
        given = self._propagation.in_flow(a.lane) if pair.arguments_differ else ()
        way = f"The workflow had seen a difference, and gave it different arguments. {read.way}" if given else read.way
        return _Inputs(earliest(read.origins, given), way.strip())

    def _through_reads(self, step: Step, reads: list[Path]) -> _Inputs:
        met = [path for path in reads if self._propagation.at(step.lane, [path])]
        return (
            _Inputs(self._propagation.at(step.lane, met), f"It read a difference at {listed(met)}.")
            if met
            else _Inputs()
        )

    def _note(self, pair: Pair, finding: Finding | None) -> None:
        if pair.code_differs and not finding:
            self.notes[f"The code of step {brief(pair.a.record.name)} changed, in places to no effect."] = None
        for side, step in (("a", pair.a), ("b", pair.b)):
            if not all(call.entry for call in step.calls):
                self.notes[f"Calls of {side} are not in this copy: prompts and answers were not compared."] = None

    def _report(self, a: Step | None, b: Step | None, finding: Finding, inputs: _Inputs, paths: list[Path]) -> Origins:
        """Add a difference, and give the origins that its results carry."""
        step, index = a or b, len(self.differences)
        assert step
        follows = bool(inputs.origins)
        is_origin = not follows or finding.cause in _OWN
        relation: Relation = "follows" if follows else "unknown" if _untraceable(a, b, finding) else "independent"
        self.differences.append(
            Difference(
                step=step.record.name,
                a=a.ref if a else None,
                b=b.ref if b else None,
                cause=finding.cause,
                detail=f"{finding.detail} {inputs.way if inputs.origins else ''}".strip(),
                relation=relation if index else "first",
                follows=list(inputs.origins),
                paths=[format_path(path) for path in paths],
                diff=finding.diff() if is_origin else "",
            )
        )
        return earliest(inputs.origins, [index] if is_origin else [])


def _untraceable(a: Step | None, b: Step | None, finding: Finding) -> bool:
    """Outside a workflow, a step that reported no reads may have read anything."""
    if finding.cause in _OWN or any(step.record.position or step.record.reads for step in (a, b) if step):
        return False
    return not (a and b and identity(a.tree, a.before) == identity(b.tree, b.before))
