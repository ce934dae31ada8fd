"""A command as an agent that can be forked."""

from __future__ import annotations

import contextlib
import shlex
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gitstate._analysis.steps import Step
from gitstate._commands import running
from gitstate._commands.folders import from_the_top
from gitstate._commands.options import Options, Outcome
from gitstate._commands.records import is_command, read_recording
from gitstate._errors import ReplayDivergence
from gitstate._experiments.agents import AUTHOR, Ending, Fork
from gitstate._store.interface import commit_of, history_of
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._store.store import Store


@dataclass(frozen=True)
class CommandAgent:
    command: Sequence[str]
    options: Options
    store: Store | None = None
    """Whose masks apply. By default, that of the run."""
    folder_lock: threading.Lock = field(default_factory=threading.Lock)

    def start(self, store: Store, name: str, first: Run | None) -> Ending:
        options = replace(self.options, fresh=True, quiet=True, in_scratch=True)
        return _ending(running.record(store, name, self.command, options, source=first.head() if first else None))

    def made(self, run: Run) -> bool:
        return is_command(run)

    def on(self, head: Snapshot, steps: Sequence[Step]) -> _Subject:
        read_recording(head.run, commit_of(head))  # refuses any other kind of run
        return _Subject(self, head, steps)


class _Subject:
    def __init__(self, agent: CommandAgent, head: Snapshot, steps: Sequence[Step]) -> None:
        self._command, self._head = agent.command, head
        self._store = agent.store or Store(head.run.path.parent)
        self._steps = [step for step in steps if step.record.position]
        self._options = replace(from_the_top(agent.options, head.run), quiet=True, agent=AUTHOR)
        # Without recorded files there is no scratch copy, and tools that really run all work in the user's folder.
        shares_folder = agent.options.run_tools and history_of(head).files_id(commit_of(head)) is None
        self.turn: contextlib.AbstractContextManager[object] = (
            agent.folder_lock if shares_folder else contextlib.nullcontext()
        )
        self._encloses = {step.record.meta["encloses"]: step for step in steps if "encloses" in step.record.meta}

    def can_differ(self, step: Step) -> bool:
        """A call inside a tool is made again only if that tool is."""
        meta, calls = step.record.meta, step.record.calls
        outer = filter(None, map(self._encloses.get, [meta.get("inside", ""), *meta.get("during", ())]))
        is_made = bool(calls) and (calls[0]["kind"] == "model" or self._options.may_run(calls[0]["name"]))
        return is_made and all(self._options.may_run(tool.record.name) for tool in outer)

    def caveats(self) -> list[str]:
        tools = dict.fromkeys(c["name"] for step in self._steps for c in step.record.calls if c["kind"] == "tool")
        if not (reused := [name for name in tools if not self._options.may_run(name)]):
            return []
        consent = shlex.quote(",".join(reused))
        return [f"No probe ran {', '.join(reused)}, so a bad result was not looked for. --run-tools {consent} would."]

    def had(self, tool: str) -> bool:
        return True

    def fork(self, fork: Fork) -> Ending:
        options = replace(
            self._options,
            fresh=fork.calls == "fresh",
            prefers_records=fork.calls != "fresh",
            before_model_call=fork.before_model_call,
        )
        at = fork.at or self._steps[-1 if fork.calls == "exact" else 0].snapshot
        outcome = running.fork(self._store, fork.copy, self._command, options, at=at.id, branch=fork.branch)
        if isinstance(outcome.error, ReplayDivergence):
            raise outcome.error
        return _ending(outcome)


def _ending(outcome: Outcome) -> Ending:
    if outcome.interrupted:
        raise KeyboardInterrupt
    error = ""
    if outcome.error:
        error = f"{outcome.error.message} {outcome.error.hint}"
    elif outcome.exit_code:
        said = outcome.stderr.strip().rpartition("\n")[2]
        error = f"The command exited with {outcome.exit_code}. {said}".strip()
    return Ending(head=outcome.head, error=error, stopped=outcome.error, notices=outcome.notices)
