"""An agent that can be forked: all that drift, why and eval need to know of a workflow or a command."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from gitstate._analysis.steps import Step
from gitstate._errors import GitStateError
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._store.store import Store

Calls = Literal["exact", "reused", "fresh"]
"""What the calls past a fork point get: all their records, errors too; the records that match; or none."""

AUTHOR = "gitstate"


class Fork(NamedTuple):
    """One trial, as it is asked for."""

    copy: Run
    branch: str
    at: Snapshot | None
    """None to run all of it again."""
    calls: Calls
    before_model_call: Callable[[], None]


@dataclass(frozen=True, kw_only=True)
class Ending:
    """How one execution ended."""

    head: Snapshot | None
    error: str = ""
    """Why the agent failed, if it did."""
    exception: BaseException | None = None
    stopped: GitStateError | None = None
    """Why gitstate ended it, which says nothing of whether it would have passed."""
    notices: list[str] = field(default_factory=list)


class Subject(Protocol):
    """An agent, with one recording of it."""

    turn: AbstractContextManager[object]
    """Held for a trial and its check, where trials would otherwise disturb each other."""

    def can_differ(self, step: Step) -> bool:
        """Whether a fresh trial may get another answer or result at this step."""

    def caveats(self) -> list[str]:
        """What no trial makes afresh, in sentences."""

    def had(self, tool: str) -> bool:
        """Whether a stand-in for this tool is a result that the recording or the user gave."""

    def fork(self, fork: Fork) -> Ending:
        """May be called from several threads at once."""


class Agent(Protocol):
    def start(self, store: Store, name: str, first: Run | None) -> Ending:
        """A new run. Given the `first` of its series, it asks the model afresh and repeats none of its effects."""

    def made(self, run: Run) -> bool:
        """Whether the run is of its kind."""

    def on(self, head: Snapshot, steps: Sequence[Step]) -> Subject:
        """Raises if it cannot run this recording again."""
