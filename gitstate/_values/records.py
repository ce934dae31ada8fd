"""What the store tells its users about steps, calls, changes and merges."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Status: TypeAlias = Literal["running", "waiting", "failed", "done"]


@dataclass(frozen=True)
class Change:
    """One difference between two states. The side that has nothing at `path` is `MISSING`."""

    op: Literal["add", "remove", "replace"]
    path: str
    old: Any
    new: Any


@dataclass(frozen=True)
class Conflict:
    """A path that a merge could not settle, with its value on each branch that changed it."""

    path: str
    base: Any
    values: dict[str, Any]
    reason: str


@dataclass(frozen=True)
class MergePreview:
    """What a merge would do. A path in conflict counts in `changes` as holding its base."""

    changes: list[Change]
    conflicts: list[Conflict]
    rules: dict[str, str]
    stale_reads: list[dict[str, str]]


@dataclass(frozen=True)
class Wait:
    """An answer that a workflow is waiting for."""

    name: str
    ask: Any


@dataclass(frozen=True, kw_only=True)
class Call:
    """One model or tool call, with its bodies.

    A model call whose `temperature` is None was unpinned. `complete` is false for a stream that was left early.
    """

    name: str
    kind: Literal["model", "tool"] = "tool"
    request: Any = None
    response: Any = None
    error: dict[str, Any] | None = None
    model: str | None = None
    temperature: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    seconds: float | None = None
    effect: bool = False
    complete: bool = True
    id: str = ""


@dataclass(frozen=True, kw_only=True)
class StepRecord:
    """How a snapshot came to be: the content of its step.json."""

    name: str
    kind: str = "step"
    """start, step, merge, adopt, failure, wait, answer, fork, settings, or manual for a commit made with git."""
    agent: str = "gitstate"
    branch: str = ""
    position: str = ""
    """Where a workflow ran it: "2.3.1" is the first step of the third branch of the second operation."""
    args: Any = None
    """The step's arguments, when they are small."""
    args_digest: str = ""
    code: str = ""
    """A digest of the step's source code."""
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    calls: list[dict[str, Any]] = field(default_factory=list)
    """Each call's id (a salted digest), kind and name, and a model's temperature and tokens. No bodies."""
    returned: Any = None
    error: dict[str, Any] | None = None
    creative: bool = False
    reads_creative: bool = False
    merge: dict[str, Any] | None = None
    """`branches`, the `rules` applied by path, the paths `resolved` by the caller, and `stale_reads`."""
    request_id: str = ""
    meta: dict[str, Any] = field(default_factory=dict)
    """What the runner or an integration needs in order to go on from here."""
