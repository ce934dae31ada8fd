"""What the store tells its users about steps, calls, changes and merges."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, field
from typing import Any, Literal, Required, TypeAlias

from typing_extensions import TypedDict  # pydantic refuses the standard one before Python 3.12

Status: TypeAlias = Literal["running", "waiting", "failed", "done", "cancelled"]

CURRENT_STEP = "current_step"
"""The key of the state in which a runner names the latest step."""


class CallSummary(TypedDict, total=False):
    """What step.json keeps of a call. `id` is a salted digest, and names its entry in the call log."""

    id: Required[str]
    kind: Required[str]
    name: Required[str]
    model: str
    temperature: float
    input_tokens: int
    output_tokens: int
    effect: bool
    reused: bool
    inner: bool
    edit: bool
    after: str


class ErrorRecord(TypedDict, total=False):
    """An exception as data: enough to raise it again."""

    type: str
    module: str
    message: str
    attributes: dict[str, Any]
    members: list[ErrorRecord]
    http: dict[str, Any]


class MergeRecord(TypedDict, total=False):
    """The `branches` merged or adopted, the `rules` applied by path, and the paths `resolved` by the caller."""

    branches: list[str]
    rules: dict[str, str]
    resolved: list[str]
    stale_reads: list[dict[str, str]]


class RepositoryState(TypedDict):
    """The project's own repository: its `head`, its branches and tags, and what is `staged`."""

    head: str
    refs: dict[str, str]
    staged: list[str]


_ForkedFrom = TypedDict("_ForkedFrom", {"from": list[str]}, total=False)


class StepMeta(_ForkedFrom, total=False):
    """What a runner or an integration needs in order to go on from a step. docs/format.md explains each key."""

    flow_reads: list[str]
    model: str
    branches: list[str]
    traceback: str
    ask: Any
    answer: str
    answers: list[str]
    deadline: float
    sleep: bool
    timed_out: bool
    patch: str
    reason: str
    email: str
    finish_order: list[int]
    at: str
    fresh: bool
    edit: bool
    conversation: int
    uncovered: bool
    attempts: int
    call_id: str
    encloses: str
    inside: str
    during: list[str]
    incomplete: str
    langgraph: dict[str, Any]
    git: RepositoryState
    left_out: list[str]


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
    """A question that a workflow has asked, or a sleep. Two are equal if their `name` and `ask` are."""

    name: str
    ask: Any
    id: str = field(default="", compare=False)
    """What `run.send(..., to=)` takes. Empty where no answer can be sent, as for a sleep."""
    deadline: datetime.datetime | None = field(default=None, compare=False)
    """When its timeout or its sleep ends."""
    answered: bool = field(default=False, compare=False)
    """Whether an `answer` is queued, for the next resume to take."""
    answer: Any = field(default=None, compare=False)


@dataclass(frozen=True)
class Delivery:
    """Where `run.send` put an answer."""

    to: str = ""
    """The id of the question that it answers. Empty if it is queued for the next question of its name."""
    already_answered: bool = False
    """Whether it is queued because the open question had an answer already."""


@dataclass(frozen=True, kw_only=True)
class Call:
    """One model or tool call, with its bodies.

    A model call whose `temperature` is None was unpinned. `complete` is false for a stream that was left early,
    and for an answer that reports an error. A call made over HTTP has a `protocol`, unless release 1.0 recorded it,
    and a `status` if it succeeded with another than 200.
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
    protocol: str | None = None
    status: int | None = None
    files: dict[str, Any] | None = None
    """In a run with files, the ids of the trees that a tool found `before` it ran and left `after`."""
    edit: bool = False
    """Whether no model or tool gave this response: it is a fork's `answer=` or `result=`, or a stand-in."""
    reused: bool = field(default=False, compare=False)
    """Whether its step got it from a record, an earlier attempt's or another branch's, and did not make it."""


@dataclass(frozen=True, kw_only=True)
class StepRecord:
    """How a snapshot came to be: the content of its step.json."""

    name: str
    kind: str = "step"
    """start, step, merge, adopt, failure, wait, answer, fork, settings, cancel, or manual (a commit made with git)."""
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
    calls: list[CallSummary] = field(default_factory=list)
    returned: Any = None
    error: ErrorRecord | None = None
    creative: bool = False
    reads_creative: bool = False
    merge: MergeRecord | None = None
    request_id: str = ""
    meta: StepMeta = field(default_factory=lambda: StepMeta())


def own_arguments(step: StepRecord) -> Any:
    """None for a fan-out, whose arguments repeat those of its branches."""
    return None if step.merge or "branches" in step.meta else step.args
