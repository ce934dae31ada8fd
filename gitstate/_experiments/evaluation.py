"""Trying today's agent on recorded runs, to see which outcomes flip."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, Unpack

from gitstate._analysis.compare import compare
from gitstate._errors import GitStateError, InvalidArgument
from gitstate._experiments.agents import Agent
from gitstate._experiments.budget import Budget
from gitstate._experiments.checks import Check, check_of
from gitstate._experiments.choosing import AgentOptions, Runnable, agent_of
from gitstate._experiments.junit import junit_xml
from gitstate._experiments.trials import DEFAULT_JOBS, Pool, Trials, head_of
from gitstate._store.history import MAIN
from gitstate._store.meter import Spend, total
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot

Flip: TypeAlias = Literal["passes", "fixed", "broken", "fails", "error"]

_FLIPS: dict[tuple[bool, bool], Flip] = {
    (True, True): "passes",
    (False, True): "fixed",
    (True, False): "broken",
    (False, False): "fails",
}


@dataclass(frozen=True, kw_only=True)
class EvalCase:
    """One recording, tried again.

    It "passes" or "fails" if it did so before too, and is "fixed" or "broken" if it flipped. It is an "error" if it
    could not be tried to its end, as when a tool needs consent.
    """

    run: str
    outcome: Flip
    before: bool | None = None
    after: bool | None = None
    """Whether it passed, as recorded and today."""
    step: str | None = None
    """The first step at which something else was done, if its outcome flipped."""
    reason: str = ""
    calls: int = 0
    """The model calls that were made."""
    cost: float | None = 0.0
    seconds: float = 0.0
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The result of `gitstate.evaluate`."""

    passed: bool
    """Whether no run is broken, and none is an error."""
    cases: list[EvalCase]
    fixed: list[str]
    broken: list[str]
    errors: list[str]
    calls: int
    cost: float | None
    """In US dollars, of the calls that have a price. None if none has."""

    def junit(self) -> str:
        """JUnit XML. A broken run is a failure, and one that failed before too is skipped."""
        return junit_xml(self.cases)


def evaluate(
    workflow: Runnable,
    runs: Sequence[Run | Snapshot],
    check: Callable[[Snapshot], object] | None = None,
    *,
    check_command: str | Sequence[str] | None = None,
    judge: str | None = None,
    judge_model: str | None = None,
    budget: int | None = None,
    jobs: int = DEFAULT_JOBS,
    on_case: Callable[[EvalCase], object] | None = None,
    **options: Unpack[AgentOptions],
) -> Evaluation:
    """Run today's agent on each recording, and say which outcomes flipped. No recording is changed.

    A request that has changed goes to the model. Other answers, tools' results and people's answers are reused, and
    no effect is made. The agent and the checks are given as for `why`.
    """
    allowance, agent = Budget(budget), agent_of(workflow, options)
    judging = check_of(check, check_command, judge, allowance, judge_model=judge_model, folder=options.get("files"))
    heads = map(head_of, [runs] if isinstance(runs, Run | Snapshot | str) else runs)
    cases = [(name_of(head), functools.partial(lambda head: (agent, head), head)) for head in heads]
    return evaluate_cases(cases, judging, allowance, jobs=jobs, on_case=on_case)


def name_of(head: Snapshot) -> str:
    return head.run.name if head.branch == MAIN else f"{head.run.name}@{head.branch}"


def evaluate_cases(
    cases: Sequence[tuple[str, Callable[[], tuple[Agent, Snapshot]]]],
    check: Check | None,
    budget: Budget,
    *,
    jobs: int = DEFAULT_JOBS,
    on_case: Callable[[EvalCase], object] | None = None,
) -> Evaluation:
    """Each case is a name, and a function that opens it. One that cannot be opened is an error of its own."""
    if not cases:
        raise InvalidArgument("There is no run to try.", "Give one or more recorded runs.")
    results: dict[int, tuple[EvalCase, Spend]] = {}
    with Pool(jobs, budget) as pool:
        for number, result in pool.each(functools.partial(_case, *case, check, budget) for case in cases):
            results[number] = result
            if on_case:
                on_case(result[0])
    done = [results[number][0] for number in sorted(results)]
    fixed, broken, errors = ([case.run for case in done if case.outcome == of] for of in ("fixed", "broken", "error"))
    cost = total(spend for _, spend in results.values()).cost
    return Evaluation(
        passed=not (broken or errors),
        cases=done,
        fixed=fixed,
        broken=broken,
        errors=errors,
        calls=budget.used,
        cost=cost,
    )


def _case(
    name: str, opened: Callable[[], tuple[Agent, Snapshot]], check: Check | None, budget: Budget
) -> tuple[EvalCase, Spend]:
    began = time.monotonic()
    try:
        trials = Trials(*opened(), check, budget, "eval")
        before = trials.judge_recording()
        tried = trials.run_from(None, "reused")
    except GitStateError as error:
        return EvalCase(run=name, outcome="error", reason=str(error)), Spend()
    with tried.copy:
        after = None if tried.outcome == "stopped" else tried.outcome == "pass"
        has_flipped = after is not None and after != before.passed
        step = _parting_step(trials.head, tried.head) if has_flipped and tried.head else None
    if edit := trials.last_edit():
        tried.notices.append(f"It was tried without the edit that its state got at {edit.commit.id.hex()[:8]}.")
    spend = total([before.spend, tried.spend])
    case = EvalCase(
        run=name,
        outcome="error" if after is None else _FLIPS[before.passed, after],
        before=before.passed,
        after=after,
        step=step,
        reason="" if after else tried.why,
        calls=spend.calls,
        cost=spend.cost,
        seconds=round(time.monotonic() - began, 3),
        notes=tried.notices
        + [f"{tool!r} was not really called: it got a stand-in result." for tool in tried.stand_ins],
    )
    return case, spend


def _parting_step(recorded: Snapshot, today: Snapshot) -> str | None:
    comparison = compare(recorded, today)
    difference = comparison.decisive or comparison.first
    return difference.label if difference else None
