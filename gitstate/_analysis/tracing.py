"""Following each difference between two runs through the state and the workflow, step by step."""

from __future__ import annotations

from typing import NamedTuple

from gitstate._analysis.causes import Pair, explain_alone, listed
from gitstate._analysis.evidence import Finding
from gitstate._analysis.files import ANY_FILE, file_path, files_found_otherwise
from gitstate._analysis.likeness import Likeness
from gitstate._analysis.propagation import Origins, Propagation, earliest, indices, only_wording, origin
from gitstate._analysis.results import Difference, Relation
from gitstate._analysis.steps import Step, differing_reads, identity, same_at
from gitstate._values.paths import Path, brief, covers, format_path
from gitstate._values.records import CURRENT_STEP

# These bring a new difference into a run, even at a step that an earlier one has reached.
_OWN = ("model_answer", "tool_result", "edit", "answer", "code", "model_settings", "merge")
# With any other cause, the step itself was changed, so what follows from it is more than a turn of phrase.
_MAY_BE_WORDING = ("model_answer", "tool_result", "unrecorded")


class _Inputs(NamedTuple):
    """The earlier differences that reached a step, and by what way, in a sentence."""

    origins: Origins = ()
    way: str = ""


class Tracer:
    """Takes the aligned steps in order, and follows each difference through the state and the workflow."""

    def __init__(self, likeness: Likeness, labels: dict[Step, str]) -> None:
        self._likeness, self._labels = likeness, labels
        self.wanted: list[bool] = []
        """For each difference, whether it is more than the paths to be ignored."""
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
            self._together(Pair(a, b, self._likeness))

    def _alone(self, step: Step, side: str) -> None:
        propagation, lane = self._propagation, step.lane
        propagation.reach_flow(lane, propagation.at(lane, step.flow_reads))
        if step.record.position and propagation.in_flow(lane):
            inputs = _Inputs(propagation.in_flow(lane), f"The {_runner(step)} had seen a difference by then.")
        elif step.record.kind == "merge":
            inputs = _Inputs(propagation.at(lane, step.writes), "It merged branches that differ.")
        else:
            inputs = self._through_reads(step, step.reads)
        finding = explain_alone(step, side)
        a, b = (step, None) if side == "a" else (None, step)
        origins = self._report(a, b, finding, _Inputs() if finding.cause == "edit" else inputs, None)
        for path in [*step.writes, *[ANY_FILE] * bool(step.file_changes)]:
            propagation.reach(lane, path, origins)
        if step.record.returned is not None or step.record.error or step.in_command:
            propagation.reach_flow(lane, origins)

    def _together(self, pair: Pair) -> None:
        propagation, a, b, lane = self._propagation, pair.a, pair.b, pair.a.lane
        propagation.reach_flow(lane, propagation.at(lane, differing_reads(a, b, a.flow_reads + b.flow_reads)))
        if failed := self._failed_branches(pair):
            self._pass_on(pair, Finding("upstream", ""), _Inputs(failed, "Not the same branches succeeded."))
        elif a.record.kind == b.record.kind == "merge":
            self._merged(pair)
        else:
            if pair.arguments_unseen and self._likeness.has_renamed and not propagation.in_flow(lane):
                pair.arguments_differ = False
            inputs = self._with_files(pair, self._inputs(pair))
            finding = pair.explain(inputs_differ=bool(inputs.origins))
            if finding and finding.cause == "upstream" and only_wording(inputs.origins):
                finding = pair.explain_after_wording() or finding
            self._note(pair, finding)
            self._pass_on(pair, finding, inputs)

    def _merged(self, pair: Pair) -> None:
        propagation, lane = self._propagation, pair.a.lane
        finding = pair.explain_merge([path for path in pair.paths if not propagation.at(lane, [path])])
        reached = propagation.at(lane, [*pair.paths, *[ANY_FILE] * bool(pair.files)])
        inputs = _Inputs(reached, f"It merged different values at {listed(pair.paths + pair.files)}.")
        if finding and finding.cause == "upstream":
            # Each path keeps the origins that its branches brought, unmixed with those of the other paths.
            self._report(pair.a, pair.b, finding, inputs, pair)
            finding = None
        self._pass_on(pair, finding, inputs)

    def _pass_on(self, pair: Pair, finding: Finding | None, inputs: _Inputs) -> None:
        """Report the step if it differs, and bring up to date what has reached the paths that it wrote."""
        propagation, a, b, lane = self._propagation, pair.a, pair.b, pair.a.lane
        origins = self._report(a, b, finding, inputs, pair) if finding else ()
        for path in dict.fromkeys(a.writes + b.writes) if self.differences else ():
            if (path not in pair.paths and same_at(a, b, path)) or not (a.is_merge or _extends(pair, path)):
                propagation.overwrite(lane, path)
        for path in [*pair.paths, *[ANY_FILE] * bool(pair.files)]:
            propagation.reach(lane, path, origins)
        if pair.outcomes_differ or a.in_command:
            propagation.reach_flow(lane, origins)

    def _failed_branches(self, pair: Pair) -> Origins:
        """The differences behind a fan-out's results, where a branch was left out of its merge."""
        left_out = any(not set(step.fanned_out) <= set(step.commit.parents) for step in (pair.a, pair.b))
        return self._propagation.in_flow(pair.a.lane) if left_out and pair.results_differ else ()

    def _inputs(self, pair: Pair) -> _Inputs:
        a, b = pair.a, pair.b
        if not self.differences:
            return _Inputs()
        if a.in_command:  # it may remember anything, but a tool is told only its arguments
            is_told = pair.arguments_differ or all(call.is_model for call in a.calls) or a.record.name == "exit"
            return _Inputs(self._propagation.in_flow(a.lane) if is_told else (), "The agent had seen a difference.")
        reached = [path for path in a.reads + b.reads if self._propagation.at(a.lane, [path])]
        read = self._through_reads(a, differing_reads(a, b, reached))
        given = self._propagation.in_flow(a.lane) if pair.arguments_differ else ()
        way = f"The workflow had seen a difference, and gave it different arguments. {read.way}" if given else read.way
        return _Inputs(earliest(read.origins, given), way.strip())

    def _with_files(self, pair: Pair, inputs: _Inputs) -> _Inputs:
        if not (self.differences and files_found_otherwise(pair.a, pair.b)):
            return inputs
        origins = self._propagation.at(pair.a.lane, [ANY_FILE])
        return _Inputs(earliest(inputs.origins, origins), inputs.way if inputs.origins else "Its files differed.")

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

    def _report(self, a: Step | None, b: Step | None, finding: Finding, inputs: _Inputs, pair: Pair | None) -> Origins:
        """Add a difference, and give the origins that its results carry."""
        step, index, ignored = a or b, len(self.differences), self._likeness.ignored
        assert step
        if pair:
            paths, is_ignored, substantive = [*pair.shown, *pair.files], pair.is_ignored, pair.substantive
        else:
            written = [*step.writes, *map(file_path, step.file_changes)]
            paths = [path for path in written if not any(covers(pattern, path) for pattern in ignored)]
            is_ignored = len(paths) < len(written) and set(paths) <= {(CURRENT_STEP,)}
            substantive = not is_ignored
        follows, after_wording = indices(inputs.origins), only_wording(inputs.origins)
        is_origin = not follows or finding.cause in _OWN
        relation: Relation = "follows" if follows else "unknown" if _untraceable(a, b, finding) else "independent"
        diff = finding.diff() if is_origin or (substantive and after_wording) else ""
        if pair and substantive and (after_wording or is_origin):
            diff = pair.evidence(finding, diff)
        self.differences.append(
            Difference(
                step=step.record.name,
                a=a.ref if a else None,
                b=b.ref if b else None,
                cause=finding.cause,
                detail=f"{finding.detail} {inputs.way if follows else ''}".strip(),
                relation=relation if index else "first",
                follows=follows,
                paths=[format_path(path) for path in paths],
                diff=diff,
                label=self._labels[step],
                wording_only=not substantive,
            )
        )
        follows_ignored = bool(follows) and not any(self.wanted[earlier] for earlier in follows)
        self.wanted.append(not is_ignored and (substantive or is_origin or bool(paths) or not follows_ignored))
        is_wording = is_ignored or (not substantive and finding.cause in _MAY_BE_WORDING)
        own = [origin(index, is_wording=is_wording)] if is_origin else []
        # Wording that has made a step act otherwise is substance from there on.
        return earliest(follows if substantive and after_wording and not is_origin else inputs.origins, own)


def _extends(pair: Pair, path: Path) -> bool:
    return any(step.wrote(path).items is not None for step in (pair.a, pair.b))


def _runner(step: Step) -> str:
    return "agent" if step.in_command else "workflow"


def _untraceable(a: Step | None, b: Step | None, finding: Finding) -> bool:
    """Outside a workflow, a step that reported no reads may have read anything."""
    if finding.cause in _OWN or any(step.record.position or step.record.reads for step in (a, b) if step):
        return False
    return not (a and b and identity(a.tree, a.before) == identity(b.tree, b.before))
