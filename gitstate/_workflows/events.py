"""What a runner tells its caller."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

EventKind: TypeAlias = Literal[
    "started", "finished", "skipped", "retrying", "failed", "call", "emit", "waiting", "merged", "notice", "timed_out"
]


@dataclass(frozen=True)
class Event:
    """Progress, as `on_event=` receives it, from any thread. Events are never stored."""

    kind: EventKind
    step: str
    branch: str
    position: str
    data: Any = None


@dataclass(frozen=True)
class Replay:
    """A replay that matched: how many steps were run again, on how many recorded calls."""

    steps: int
    calls: int


class StateBudgetWarning(UserWarning):
    """A workflow's state has grown past its budget."""


class WorkflowWarning(UserWarning):
    """A replay, a fork or a resume does something that may make its result misleading."""
