"""A workflow as an agent that can be forked."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gitstate._analysis.steps import Step
from gitstate._errors import (
    CallNotFound,
    CorruptRun,
    EffectBlocked,
    GitStateError,
    InvalidArgument,
    ReplayDivergence,
    RunExists,
    StorageError,
)
from gitstate._experiments.agents import AUTHOR, Ending, Fork
from gitstate._experiments.budget import BudgetSpent
from gitstate._experiments.copies import folder_of_run
from gitstate._store.interface import call_log_of, commit_of, history_of
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._store.store import Store
from gitstate._values.redaction import scrub
from gitstate._workflows.engine.driver import Options
from gitstate._workflows.engine.folders import FileOptions
from gitstate._workflows.engine.forking import FromTheTop
from gitstate._workflows.engine.trials import Recording, Trial
from gitstate._workflows.workflow import Workflow, fork_run, start_with

_NOT_THE_AGENTS = (StorageError, CorruptRun, CallNotFound, ReplayDivergence)


@dataclass(frozen=True, kw_only=True)
class WorkflowAgent:
    workflow: Workflow[...]
    state: Any = None
    """What a new run starts from."""
    deps: Any = None
    on_event: Callable[[Any], object] | None = None
    model: str | None = None
    allow_effects: bool = False
    """For new runs only. No trial makes an effect."""
    stubs: Mapping[str, Any] = field(default_factory=dict)
    executor: Any = None
    files: str | os.PathLike[str] | None = None
    keep: Sequence[object] = ()

    def start(self, store: Store, name: str, first: Run | None) -> Ending:
        options = {"deps": self.deps, "on_event": self.on_event, "model": self.model}
        options |= {"allow_effects": self.allow_effects, "files": FileOptions(folder=self.files, in_scratch=True)}
        try:
            run = start_with(self.workflow, store, name, self.state, effects_from=first, **options)
        except (StorageError, CorruptRun, RunExists):
            raise
        except Exception as error:
            if name not in store:
                raise
            return Ending(head=store.open(name).head(), error=_described(error), exception=error)
        return Ending(head=run.head())

    def made(self, run: Run) -> bool:
        return _origin(run.head()).get("workflow") == self.workflow.name

    def on(self, head: Snapshot, steps: Sequence[Step]) -> _Subject:
        if "workflow" not in (origin := _origin(head)):
            hint = "Give its command after --." if "command" in origin else "Record its agent with `gitstate record`."
            raise InvalidArgument(f"Run {head.run.name!r} was not made by a workflow.", hint)
        return _Subject(self, head, steps)


class _Subject:
    def __init__(self, agent: WorkflowAgent, head: Snapshot, steps: Sequence[Step]) -> None:
        self._agent, self._head, self._steps = agent, head, steps
        self._recording = Recording(call_log_of(head.run), [step.record for step in steps], agent.stubs)
        self.turn: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
        self._files = FileOptions(folder=agent.files or folder_of_run(head.run), keep=agent.keep, in_scratch=True)

    def can_differ(self, step: Step) -> bool:
        return any(not (call.get("effect") or call["name"] in self._agent.stubs) for call in step.record.calls)

    def caveats(self) -> list[str]:
        effects = dict.fromkeys(
            call["name"] for step in self._steps for call in step.record.calls if call.get("effect")
        )
        return [f"No probe made the effect {name!r}, so its result was not tested." for name in effects]

    def had(self, tool: str) -> bool:
        return self._recording.has(tool) or tool in self._agent.stubs

    def fork(self, fork: Fork) -> Ending:
        agent, notices = self._agent, list[str]()

        def listen(event: Any) -> None:
            if event.kind == "notice":
                notices.append(event.data)
            if agent.on_event:
                agent.on_event(event)

        trial = Trial(
            recording=self._recording,
            before_model_call=fork.before_model_call,
            is_exact=fork.calls == "exact",
            executor=agent.executor,
        )
        model = None if trial.is_exact else agent.model
        options = Options(deps=agent.deps, on_event=listen, model=model, files=self._files, trial=trial)
        place = FromTheTop(self._head.branch) if fork.at is None else fork.at.id
        try:
            fork_run(agent.workflow, fork.copy, place, fork.branch, options, fresh=fork.calls == "fresh", agent=AUTHOR)
        except (Exception, SystemExit) as error:
            if isinstance(error, _NOT_THE_AGENTS) or fork.branch not in fork.copy.branches():
                raise
            stopped: GitStateError | None = error if isinstance(error, BudgetSpent | EffectBlocked) else None
            return Ending(head=fork.copy.head(fork.branch), error=_described(error), stopped=stopped, notices=notices)
        return Ending(head=fork.copy.head(fork.branch), notices=notices)


def _origin(head: Snapshot) -> Mapping[str, Any]:
    return history_of(head).settings(commit_of(head)).origin


def _described(error: BaseException) -> str:
    return scrub(f"{type(error).__name__}: {error}")
