"""Finding the call at which a failed run was lost."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Unpack

from gitstate._analysis.steps import Step
from gitstate._analysis.substance import substance
from gitstate._analysis.timeline import steps_of
from gitstate._errors import GitStateError, InvalidArgument
from gitstate._experiments.agents import Agent
from gitstate._experiments.budget import Budget, BudgetSpent
from gitstate._experiments.checks import Check, Judgement, check_of
from gitstate._experiments.choosing import AgentOptions, Runnable, agent_of
from gitstate._experiments.diagnoses import CallResult, Diagnosis, Probe, Verdict, said_by, store_diagnosis
from gitstate._experiments.search import CONFIDENCE
from gitstate._experiments.suspects import Suspects, model_calls
from gitstate._experiments.trials import DEFAULT_JOBS, Pool, Trials, Tried, head_of
from gitstate._store.interface import standing_of
from gitstate._store.meter import Spend, total
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot

RESCUED = "rescued"
AS_RECORDED = "as recorded"
# With no budget given: so many times the model calls of the run itself, and at least so many.
_BUDGET_IN_RUNS, _LEAST_BUDGET = 40, 200
_MOST_PROBES = 2000
_MOST_OUTAGES = 3
_LAST_CONTROLS = 4


def why(
    workflow: Runnable,
    run: Run | Snapshot,
    check: Callable[[Snapshot], object] | None = None,
    *,
    check_command: str | Sequence[str] | None = None,
    judge: str | None = None,
    judge_model: str | None = None,
    like: Sequence[Run | Snapshot] = (),
    budget: int | None = None,
    jobs: int = DEFAULT_JOBS,
    on_probe: Callable[[Probe], object] | None = None,
    **options: Unpack[AgentOptions],
) -> Diagnosis:
    """Find the step at which a failed run was lost, by running the agent again with fresh calls from chosen steps on.

    `workflow` may also be a recorded command, as a list of words. A try passes if `check` is true of its last
    snapshot, if `check_command` exits with 0, or if a model finds that it meets the words of `judge`. With none of
    them it passes if the agent succeeds. `like` are runs that passed, which make the search cheaper.

    It makes at most `budget` model calls, in up to `jobs` tries at once. No try makes an effect, or runs a command's
    tool that `run_tools` does not name. One try that passed is kept as a branch.
    """
    allowance = Budget(budget)
    judging = check_of(check, check_command, judge, allowance, judge_model=judge_model, folder=options.get("files"))
    return diagnose(agent_of(workflow, options), run, judging, allowance, like=like, jobs=jobs, on_probe=on_probe)


def diagnose(
    agent: Agent,
    run: Run | Snapshot,
    check: Check | None,
    budget: Budget,
    *,
    like: Sequence[Run | Snapshot] = (),
    jobs: int = DEFAULT_JOBS,
    on_probe: Callable[[Probe], object] | None = None,
) -> Diagnosis:
    passing = [head_of(other) for other in ([like] if isinstance(like, Run | Snapshot) else like)]
    trials = Trials(agent, head_of(run), check, budget, RESCUED)
    if budget.left == float("inf"):
        budget.limit = max(_LEAST_BUDGET, _BUDGET_IN_RUNS * sum(map(model_calls, trials.steps)))
    with contextlib.ExitStack() as copies, Pool(jobs, budget) as pool:
        inquiry = _Inquiry(trials, check, budget, pool, jobs, copies, on_probe)
        try:
            found = inquiry.conclude(passing)
        except BudgetSpent as spent:  # by the judge, before any probe
            found = inquiry.verdict("undecided", reason=str(spent))
    try:
        store_diagnosis(trials.run, found)
    except GitStateError as error:
        found.notes.append(f"This result could not be stored with the run. {error.message}")
    return found


class _Inquiry:
    """One search, from the first look at the run to its verdict."""

    def __init__(
        self,
        trials: Trials,
        check: Check | None,
        budget: Budget,
        pool: Pool,
        jobs: int,
        copies: contextlib.ExitStack,
        on_probe: Callable[[Probe], object] | None,
    ) -> None:
        self._trials, self._check, self._budget, self._pool, self._jobs = trials, check, budget, pool, jobs
        self._copies, self._on_probe = copies, on_probe
        self._probes: list[Probe] = []
        self._spends: list[Spend] = []
        self._notes: dict[str, None] = {}
        self._failure = ""
        """Why the latest try failed. A mistake in the check shows there."""
        self._passes: dict[int, Tried] = {}
        """By start: a probe that passed from there."""
        self._edit = trials.last_edit()
        later = trials.steps[trials.steps.index(self._edit) + 1 :] if self._edit else trials.steps
        self._searched = dict.fromkeys(step for step in later if step.record.position)

    def conclude(self, like: Sequence[Snapshot]) -> Diagnosis:
        trials = self._trials
        recorded = self._spent_on(trials.judge_recording())
        if recorded.passed:
            reason = "It passes the check." if self._check else "It did not fail. Say what it should do with a check."
            return self.verdict("not_reproduced", confidence=1.0, reason=reason)
        passing = list(map(self._passing, like))
        if self._edit:
            edited = f"Its state was edited by hand at {self._edit.commit.id.hex()[:8]}"
            if not self._searched:
                return self.verdict("undecided", reason=f"{edited}, after its last step, so no probe can keep that.")
            self._notes[f"{edited}. Only the steps after that were tried."] = None
        control = self._control()
        if verdict := self._verdict_of_control(control):
            return verdict
        is_exact = control.head is not None and _same_results(trials.head, control.head, trials.steps)
        if not is_exact:
            self._notes[
                "With every call as recorded, the run ends otherwise than it did. Its code has changed, or a step "
                "depends on something that is not recorded."
            ] = None
        tried = {s for s in self._searched if s.is_merge or not is_exact or trials.subject.can_differ(s)}
        suspects = Suspects(trials.head, trials.steps, tried, recorded)
        if not suspects.suspects:
            return self._always_fails(1.0, "It made no call that could go otherwise.")
        suspects.learn(*passing)
        return self._verdict_of_search(suspects, self._search(suspects))

    def verdict(self, verdict: Verdict, **fields: Any) -> Diagnosis:
        head = self._trials.head
        return Diagnosis(
            verdict=verdict,
            run=head.run.name,
            branch=head.branch,
            head=head.id,
            probes=len(self._probes),
            calls=self._budget.used,
            cost=total(self._spends).cost,
            notes=list(self._notes),
            tried=self._probes,
            **fields,
        )

    def _always_fails(self, confidence: float, reason: str) -> Diagnosis:
        if self._failure:
            self._notes[f"Why the last try failed: {self._failure}"] = None
        self._notes |= dict.fromkeys(self._trials.subject.caveats())
        return self.verdict("always_fails", confidence=confidence, reason=reason)

    def _passing(self, other: Snapshot) -> Snapshot:
        check, status = self._check, standing_of(other.run, other.branch).status
        if not (self._spent_on(check(other, other.run)).passed if check else status == "done"):
            raise InvalidArgument(f"Run {other.run.name!r} does not pass either.", "--like takes runs that pass.")
        return other

    def _spent_on(self, judgement: Judgement) -> Judgement:
        self._spends.append(judgement.spend)
        return judgement

    def _control(self, label: str = AS_RECORDED) -> Tried:
        """Run it again with every call as recorded, which must fail."""
        control = self._trials.run_from(next(iter(self._searched)).snapshot if self._edit else None, "exact")
        self._copies.enter_context(control.copy)
        self._note(control, label, None)
        return control

    def _verdict_of_control(self, control: Tried) -> Diagnosis | None:
        if control.outcome == "pass":
            reason = (
                "With the recorded answers and results it now passes, so no call lost it. Look at what else has "
                "changed: its code, its environment, or something that it does without a recorded call."
            )
            return self.verdict("not_reproduced", confidence=1.0, reason=reason)
        return self.verdict("undecided", reason=control.why) if control.outcome == "stopped" else None

    def _note(self, tried: Tried, label: str, step: Step | None) -> None:
        snapshot = step.commit.id.hex() if step else None
        spend = tried.spend
        probe = Probe(step=label, snapshot=snapshot, outcome=tried.outcome, calls=spend.calls, cost=spend.cost)
        self._probes.append(probe)
        self._spends.append(spend)
        self._notes |= dict.fromkeys(tried.notices)
        self._failure = tried.why if tried.outcome == "fail" else self._failure
        if self._on_probe:
            self._on_probe(probe)

    def _search(self, suspects: Suspects) -> str:
        """Probe until the search is over. Gives the reason if it had to end early."""
        search, outages = suspects.search, 0
        while starts := search.next_starts(self._jobs, self._budget.left):
            steps, stopped = [suspects.starts[start] for start in starts], ""
            probes = (functools.partial(self._probe, step) for step in steps)
            for number, tried in self._pool.each(probes):
                self._note(tried, suspects.label(steps[number]), steps[number])
                if tried.outcome == "stopped":
                    # Passing over any other stop would hide the very tries that do something new.
                    outages += tried.may_recover
                    stopped = stopped or ("" if tried.may_recover and outages < _MOST_OUTAGES else tried.why)
                else:
                    outages = 0
                    search.outcomes.append((starts[number], tried.outcome == "pass"))
                if tried.outcome == "pass" and tried.head:
                    self._passes[starts[number]] = tried
                    suspects.learn(tried.head)
                else:
                    tried.copy.close()
            if stopped or len(self._probes) >= _MOST_PROBES:
                return stopped or f"{_MOST_PROBES:,} probes did not settle it."
        return ""

    def _probe(self, step: Step) -> Tried:
        tried = self._trials.run_from(step.snapshot, "fresh")
        self._copies.enter_context(tried.copy)
        return tried

    def _verdict_of_search(self, suspects: Suspects, stopped: str) -> Diagnosis:
        search = suspects.search
        belief, culprit = search.belief(), search.culprit()
        if belief is None:
            reason = "Fresh calls rescue it in more than one parallel branch, so no single step lost it."
            return self._with_rescue(max(self._passes), "undecided", reason=reason)
        if belief.always_fails >= CONFIDENCE:
            tries, passes = len(search.outcomes), sum(passed for _, passed in search.outcomes)
            if passes:
                reason = f"Only {passes:,} of {tries:,} tries with fresh calls passed, which is too few to tell by."
                return self._with_rescue(max(self._passes), "undecided", reason=reason)
            reason = f"None of {tries:,} tries with fresh calls passed. Look at its prompts, its code and its input."
            return self._always_fails(round(belief.always_fails, 3), reason)
        confidence = round(belief.chances[belief.best], 3)
        if culprit is None:
            spent = f"{self._budget.spent} Raise it with --budget (budget=)."
            reason = stopped or (spent if search.next_starts(1) else "More probes would not settle it.")
            if self._passes:
                reason += f" The likeliest step so far is {suspects.label(suspects.suspects[belief.best])}."
            latest = max(self._passes, key=lambda start: (start < len(suspects.suspects), start), default=None)
            return self._with_rescue(latest, "undecided", confidence=confidence, reason=reason)
        # A flaky check or environment lets a probe pass from anywhere, which would put the blame on the last step.
        for _ in range(_LAST_CONTROLS if culprit == len(suspects.suspects) - 1 else 0):
            if verdict := self._verdict_of_control(self._control(f"{AS_RECORDED}, rechecked")):
                return verdict
        step = suspects.suspects[culprit]
        named = {"snapshot": step.commit.id.hex(), "step": suspects.label(step), "confidence": confidence}
        found = self._with_rescue(culprit, "found", **named)
        rescue = self._passes[culprit].head
        assert rescue
        instead = next((s for s in steps_of(rescue) if s.record.position == step.record.position), None)
        recorded, rescuing = _parting_calls(step, instead)
        taken = instead.commit.id.hex() if instead and found.rescued else None
        return replace(found, recorded=recorded, rescuing=rescuing, rescuing_snapshot=taken)

    def _with_rescue(self, start: int | None, verdict: Verdict, **fields: Any) -> Diagnosis:
        if start is None:
            return self.verdict(verdict, **fields)
        tried = self._passes[start]
        try:
            fields["rescued"] = tried.copy.keep(self._trials.branch)
        except GitStateError as error:
            self._notes[f"The try that passed could not be kept as a branch. {error}"] = None
        for name in tried.stand_ins:
            self._notes[f"In the try that passed, {name!r} was not really called: it got a stand-in result."] = None
        return self.verdict(verdict, **fields)


def _same_results(recorded: Snapshot, again: Snapshot, steps: Sequence[Step]) -> bool:
    """What a command prints may hold the time, and it cannot be forked at a step without a call anyway."""
    return steps[0].in_command or recorded.state_id == again.state_id


def _parting_calls(culprit: Step, instead: Step | None) -> tuple[CallResult | None, CallResult | None]:
    """The first call of the step that came back otherwise: in substance if any did, else in wording."""
    ours, theirs = ([said_by(call) for call in step.snapshot.calls()] if step else [] for step in (culprit, instead))
    pairs = [(a, b) for a, b in zip(ours, theirs, strict=False) if a.value != b.value and a.name != "now"]
    if not pairs:
        return next(iter(ours), None), next(iter(theirs), None)
    return min(pairs, key=lambda pair: substance(pair[0].value) == substance(pair[1].value))
