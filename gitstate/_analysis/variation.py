"""Which steps of several runs of one input are stable, which vary by themselves, and which only pass it on."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from gitstate._analysis.causes import Pair
from gitstate._analysis.likeness import Likeness, MeaningfulIds
from gitstate._analysis.outcomes import grouped, suspects
from gitstate._analysis.results import Cause, Drift, StepDrift, Verdict
from gitstate._analysis.steps import Step, differing_reads, last_snapshot
from gitstate._analysis.substance import substance
from gitstate._analysis.timeline import side_by_side, steps_of
from gitstate._errors import InvalidArgument
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._values.ids import blank_ids, split_ids
from gitstate._values.paths import MISSING, Path, PathLike, parse_path
from gitstate._values.records import Status
from gitstate._values.tagged import fingerprint

# With a real model, every run is a variant of its own. Comparing each with all the others would be quadratic.
_MOST_COMPARED = 8


def variation(
    runs: Sequence[Run | Snapshot], errors: dict[str, str] | None = None, outcome: PathLike | None = None
) -> Drift:
    """Judge runs that are already stored. It reads history, and calls nothing."""
    heads = [last_snapshot(run) for run in runs]
    if len(heads) < 2:
        raise InvalidArgument("Drift needs at least two runs.", "Give more runs, or a workflow to run.")
    return variation_at(heads[0], heads, errors or {}, None if outcome is None else parse_path(outcome))


@functools.singledispatch
def variation_at(first: Snapshot, heads: Sequence[Snapshot], errors: dict[str, str], outcome: Path | None) -> Drift:
    """The client registers its own snapshots here."""
    if not all(isinstance(head, Snapshot) for head in heads):
        raise InvalidArgument("Local runs cannot be judged with connected ones.", "Open all in the same way.")
    names = _names(heads)
    timelines = [steps_of(head) for head in heads]
    table, judge = side_by_side(timelines), _Judge(timelines)
    rows = (list(row.values()) for row in table if any(step.commit.parents for step in row.values()))
    outcomes = [] if outcome is None else grouped(heads, names, outcome)
    groups = [[names.index(name) for name in group.runs] for group in outcomes]
    states = {head.state_id: head for head in heads}.values()
    return Drift(
        runs={name: _status(head) for name, head in zip(names, heads, strict=True)},
        errors=errors,
        final_states=len({fingerprint(split_ids(head.state, keep=judge.meaningful)[0]) for head in states}),
        steps=[judge.judge(steps, len(heads)) for steps in rows if judge.is_worth_listing(steps)],
        outcomes=outcomes,
        suspects=suspects(table, timelines, groups, outcome or ()),
    )


def _names(heads: Sequence[Snapshot]) -> list[str]:
    """Each as the command line would take it."""
    names = []
    for head in heads:
        branches = [branch for branch, id in head.run.branches().items() if id == head.id]
        revision = head.branch if head.branch in branches else next(iter(branches), head.id[:8])
        names.append(head.run.name if revision == "main" else f"{head.run.name}@{revision}")
        if names.count(names[-1]) > 1:
            raise InvalidArgument(f"The run {names[-1]!r} is given twice.", "Give each run once.")
    return names


def _status(head: Snapshot) -> Status:
    return head.run.status(head.branch if head.branch in head.run.branches() else "main")


class _Judge:
    def __init__(self, timelines: list[list[Step]]) -> None:
        self.meaningful = MeaningfulIds(timelines)
        # A command records no reads. Its step's input is all that came before, numbered here so that equal is equal.
        self._pasts: dict[Step, tuple[int, int]] = {}
        numbers: dict[object, int] = {}
        for steps in timelines:
            exact = rough = -1
            for step in steps if steps[0].in_command else ():
                self._pasts[step] = exact, rough
                written = repr(split_ids(list(map(step.written, step.writes)), keep=self.meaningful)[0])
                written += repr(step.file_changes or "")
                exact = numbers.setdefault((exact, written), len(numbers))
                rough = numbers.setdefault((rough, step.mark), len(numbers))

    def is_worth_listing(self, steps: list[Step]) -> bool:
        """A merge is not the user's step, and matters only if a merge function made it vary."""
        return not steps[0].is_merge or self._own_cause(steps) is not None

    def judge(self, steps: list[Step], runs: int) -> StepDrift:
        alike = _groups(steps, lambda a, b: not self._pair(a, b).results_differ, _results)
        variants = [group[0] for group in alike]
        cause = self._own_cause(steps) if len(variants) > 1 else None
        is_stable = len(variants) == 1 and len(steps) == runs
        verdict: Verdict = "source" if cause else "stable" if is_stable else "downstream"
        calls = [call for step in steps for call in step.record.calls if call["kind"] == "model"]
        return StepDrift(
            name=steps[0].record.name,
            position=steps[0].record.position,
            verdict=verdict,
            cause=cause,
            runs=len(steps),
            variants=len(variants),
            temperatures=list(dict.fromkeys(call.get("temperature") for call in calls)),
            wording_only=len(variants) > 1 and not any(pair.substantive for pair in self._within([variants])),
        )

    def _own_cause(self, steps: list[Step]) -> Cause | None:
        """Why the step varies where its input does not: in two runs with the same input, request, or substance."""
        groups = _groups(steps, self._same_input, self._input)
        for pair in self._within(groups):
            if pair.a.is_merge:
                return "merge"
            if finding := pair.explain(inputs_differ=False):
                return finding.cause
        unlike = [group[0] for group in groups]
        for pair in self._unlike([*itertools.combinations(unlike[:_MOST_COMPARED], 2), *_with_same_request(unlike)]):
            finding = pair.explain(inputs_differ=True)
            if finding and finding.cause in ("model_answer", "tool_result"):
                return finding.cause
        if any(call.is_model for call in steps[0].calls):
            alike = _groups(unlike, functools.partial(self._same_input, in_substance=True), self._rough_input)
            if any(pair.explain_after_wording() for pair in self._within(alike)):
                return "model_answer"
        return None

    def _pair(self, a: Step, b: Step) -> Pair:
        return Pair(a, b, Likeness(self.meaningful))

    def _within(self, groups: list[list[Step]]) -> Iterator[Pair]:
        return self._unlike((group[0], other) for group in groups for other in group[1:])

    def _unlike(self, pairs: Iterable[tuple[Step, Step]]) -> Iterator[Pair]:
        return (pair for pair in itertools.starmap(self._pair, pairs) if pair.results_differ)

    def _input(self, step: Step) -> Hashable:
        return self._pasts[step][0] if step in self._pasts else fingerprint(blank_ids(_seen(step)))

    def _rough_input(self, step: Step) -> Hashable:
        return self._pasts[step][1] if step in self._pasts else fingerprint(substance(_seen(step)))

    def _same_input(self, a: Step, b: Step, *, in_substance: bool = False) -> bool:
        if a in self._pasts and b in self._pasts:
            return self._pasts[a][in_substance] == self._pasts[b][in_substance]
        if a.is_merge:
            return _merged_states(a) == _merged_states(b)
        likeness = Likeness(self.meaningful)
        same = likeness.same_substance if in_substance else likeness.same
        seen = (
            [step.tree.load(step.saw(path)) for step in (a, b)] for path in differing_reads(a, b, a.reads + b.reads)
        )
        return (a.same_arguments(b) or same(a.arguments, b.arguments)) and all(itertools.starmap(same, seen))


def _merged_states(merge: Step) -> list[Any]:
    return [merge.source.state(id) for id in (*merge.commit.parents, *merge.fanned_out)]


def _seen(step: Step) -> list[Any]:
    values = (step.tree.load(step.saw(path)) for path in step.reads)
    return [step.arguments, *(value for value in values if value is not MISSING)]


def _results(step: Step) -> Hashable:
    values = (value for value in map(step.written, step.writes) if value is not MISSING)
    return fingerprint(blank_ids([step.outcome, *values])), *step.file_changes.items()


def _with_same_request(steps: list[Step]) -> Iterator[tuple[Step, Step]]:
    firsts: dict[Hashable, Step] = {}
    for step in steps:
        requests = filter(None, (call.stored("request") for call in step.calls))
        earlier = dict.fromkeys(firsts.setdefault(request, step) for request in requests)
        yield from ((other, step) for other in earlier if other is not step)


def _groups(steps: list[Step], same: Callable[[Step, Step], bool], key: Callable[[Step], Hashable]) -> list[list[Step]]:
    """A step is compared with the first few groups, and past those with the first few that have its `key`."""
    groups, by_key = list[list[Step]](), defaultdict[Hashable, list[list[Step]]](list)
    for step in steps:
        later = by_key[key(step)] if len(groups) >= _MOST_COMPARED else []
        candidates = groups[:_MOST_COMPARED] + later[:_MOST_COMPARED]
        if group := next((group for group in candidates if same(group[0], step)), None):
            group.append(step)
        else:
            groups.append([step])
            later.append(groups[-1])
    return groups
