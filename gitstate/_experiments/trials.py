"""Running an agent again on a copy of one recording, and judging how it ends."""

from __future__ import annotations

import contextlib
import itertools
import shlex
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, as_completed, wait
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from gitstate._analysis.steps import Step
from gitstate._analysis.timeline import steps_of
from gitstate._errors import CallNotFound, GitStateError, InvalidArgument, ModelError, RunBusy
from gitstate._experiments.agents import AUTHOR, Agent, Calls, Ending, Fork
from gitstate._experiments.budget import Budget, BudgetSpent
from gitstate._experiments.checks import Check, Judgement
from gitstate._experiments.copies import RunCopy
from gitstate._recording.attempts import was_cancelled
from gitstate._recording.protocols.messages import as_object
from gitstate._store.interface import call_log_of, commit_of, history_of, standing_of
from gitstate._store.meter import Spend, spend_on, total
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._values.paths import brief
from gitstate._workflows.engine.bridge import Outcome, attempt, in_thread

_Result = TypeVar("_Result")
DEFAULT_JOBS = 4
_SECONDS_TO_STOP = 2
# A server refuses these for what the agent sent, such as too long a conversation. Any other error is an outage.
_THE_AGENTS_FAULT = (400, 413, 422)


@dataclass(kw_only=True)
class Tried:
    """One trial. It owns its copy, which whoever asked for it closes."""

    copy: RunCopy
    head: Snapshot | None
    outcome: Literal["pass", "fail", "stopped"]
    """A trial that was stopped says nothing of whether it would have passed."""
    why: str
    spend: Spend
    may_recover: bool = False
    """Whether what stopped it was an outage of the model."""
    stand_ins: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


class Trials:
    """One recording, with the agent and the check to try on it."""

    def __init__(self, agent: Agent, head: Snapshot, check: Check | None, budget: Budget, branch: str) -> None:
        """Each trial makes a branch of that name in its own copy."""
        self.head, self.run, self.steps = head, head.run, steps_of(head)
        self._check, self._budget = check, budget
        self.branch = _unused_name(self.run, branch)
        self._standing = standing_of(self.run, head.branch)
        if self._standing.status == "running":
            raise RunBusy(f"Run {self.run.name!r} is still running.", "Wait until it ends.", run=self.run.name)
        find = call_log_of(self.run).finder()
        if not all(find(call["id"]) for step in self.steps for call in step.record.calls):
            raise CallNotFound(
                f"This copy of run {self.run.name!r} lacks its calls, so it cannot be run again.",
                "They were dropped, or left out when it was shared. Use a copy that has them.",
            )
        self.subject = agent.on(head, self.steps)
        if not any(step.record.position for step in self.steps):
            hint = "Choose a run that got further, and that was not copied without its history."
            raise InvalidArgument(f"Run {self.run.name!r} has no step to run again.", hint)

    def last_edit(self) -> Step | None:
        """The last change that a person made to the state between two steps. A trial from before it would lose it."""
        later = itertools.dropwhile(lambda step: not step.record.position, self.steps)
        edits = [
            s for s in later if s.writes and not s.in_command and (s.record.kind == "fork" or not s.record.position)
        ]
        return edits[-1] if edits else None

    def judge_recording(self) -> Judgement:
        if self._check:
            return self._check(self.head, self.run)
        error = self._standing.error or {}
        why = f"{error.get('type')}: {error.get('message')}" if error else f"It is {self._standing.status}."
        return Judgement(True) if self._standing.status in ("done", "waiting") else Judgement(False, why, ())

    def run_from(self, at: Snapshot | None, calls: Calls) -> Tried:
        with self.subject.turn, contextlib.ExitStack() as unless_returned:
            copy = unless_returned.enter_context(RunCopy(self.run))
            with self._budget.on_close(lambda: self._cancel(copy)):
                ending = self.subject.fork(Fork(copy.run, self.branch, at, calls, self._budget.take))
            if self._budget.is_closed:
                raise BudgetSpent(self._budget.spent)
            tried = self._judged(copy, ending)
            unless_returned.pop_all()
        return tried

    def _cancel(self, copy: RunCopy) -> None:
        with contextlib.suppress(GitStateError):  # it has no branch yet, or has finished
            copy.run.cancel(branch=self.branch, agent=AUTHOR)

    def _judged(self, copy: RunCopy, ending: Ending) -> Tried:
        made = list(copy.new_calls())
        stand_ins = list(dict.fromkeys(str(fields.get("name")) for fields, _ in made if fields.get("edit")))
        tried = Tried(
            copy=copy,
            head=ending.head,
            outcome="stopped",
            why=str(ending.stopped),
            spend=total(spend_on(fields, time) for fields, time in made),
            stand_ins=stand_ins[::-1],
            notices=ending.notices,
        )
        if ending.stopped or ending.head is None:
            return tried
        waits = copy.run.waits(self.branch)
        try:
            judgement = self._judgement(ending, is_waiting=bool(waits))
        except (BudgetSpent, ModelError) as error:  # of a judge
            tried.why, tried.may_recover = str(error), isinstance(error, ModelError)
            return tried
        tried.spend = total([tried.spend, judgement.spend])
        if judgement.passed:
            tried.outcome, tried.why = "pass", judgement.why
        elif outage := _outage(fields for fields, _ in made):
            tried.why, tried.may_recover = outage, True
        elif waits and self._standing.status != "waiting":
            tried.why = f"The workflow asked {waits[0].name!r}, and the run holds no answer to that."
        elif unknown := next((name for name in stand_ins if not self.subject.had(name)), None):
            tried.why = (
                f"The workflow would make the effect {unknown!r}, which the run never made, and failed without its "
                f"result. Give one with --stub-tool {shlex.quote(unknown)}=JSON (stub_tools=)."
            )
        else:
            tried.outcome, tried.why = "fail", judgement.why
        return tried

    def _judgement(self, ending: Ending, *, is_waiting: bool) -> Judgement:
        """A check may hold of a run that broke off, merely since nothing was done. That is no pass."""
        assert ending.head
        if ending.error and (self._check is None or self._standing.status != "failed"):
            return Judgement(False, ending.error)
        if self._check is None:
            return Judgement(not is_waiting or self._standing.status == "waiting")
        judgement = self._check(ending.head, self.run)
        return judgement if judgement.passed else judgement._replace(why=ending.error or judgement.why)


def _outage(newest_first: Iterable[dict[str, Any]]) -> str:
    """What kept the model from answering the trial's last call, if anything did."""
    asked = (fields for fields in newest_first if fields.get("kind") == "model" and not fields.get("reused"))
    error = next((fields.get("error") for fields in asked if not was_cancelled(fields.get("error"))), None)
    status = as_object(as_object(as_object(error).get("attributes")).get("details")).get("status")
    return "" if not error or status in _THE_AGENTS_FAULT else f"The model did not answer. {error.get('message', '')}"


def _unused_name(run: Run, name: str) -> str:
    taken = {branch.partition(".")[0] for branch in run.branches()}
    return next(each for n in range(1, len(taken) + 2) if (each := name if n == 1 else f"{name}-{n}") not in taken)


def head_of(run: object) -> Snapshot:
    """Trials go on from the end of a branch."""
    if isinstance(run, Run):
        return run.head()
    if not isinstance(run, Snapshot):
        raise InvalidArgument(f"{brief(run)} is not a run on this machine.", "Give gitstate.Store(path).open(name).")
    if history_of(run).heads().get(run.branch) != commit_of(run).id:
        raise InvalidArgument(f"Snapshot {run.id[:8]} is not the last of a branch.", "Give a run, or RUN@BRANCH.")
    return run


class Pool:
    """Runs trials side by side. Leaving it by an exception stops those that are running.

    Nothing can end a thread that waits for a model or a tool, so Ctrl-C leaves such a trial behind. It is cancelled,
    and removes its copy when it wakes.
    """

    def __init__(self, jobs: int, budget: Budget) -> None:
        if type(jobs) is not int or jobs < 1:
            raise InvalidArgument(f"The number of jobs is {brief(jobs)}.", "Give 1 or more.")
        self._jobs, self._budget, self._workers = jobs, budget, list[Future[Outcome]]()

    def each(self, work: Iterable[Callable[[], _Result]]) -> Iterator[tuple[int, _Result]]:
        """Each result as it comes, with its place in `work`."""
        waiting = deque((Future[Outcome](), job) for job in work)
        places = {future: place for place, (future, _) in enumerate(waiting)}

        def serve() -> None:
            with contextlib.suppress(IndexError):
                while not self._budget.is_closed:
                    future, job = waiting.popleft()
                    future.set_result(attempt(job))

        self._workers = [in_thread(serve) for _ in range(min(self._jobs, len(places)))]
        return ((places[future], future.result().unwrap()) for future in as_completed(places))

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type:
            self._budget.close()
        wait(self._workers, _SECONDS_TO_STOP if error_type is KeyboardInterrupt else None)
