"""What the analyses report. All of it is plain data, so it travels as JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from gitstate._values.records import CallSummary, Status

Cause: TypeAlias = Literal[
    "input",
    "code",
    "arguments",
    "prompt",
    "model_settings",
    "model_answer",
    "tool_request",
    "tool_result",
    "merge",
    "extra_step",
    "missing_step",
    "edit",
    "failure",
    "answer",
    "upstream",
    "unrecorded",
]
Relation: TypeAlias = Literal["first", "follows", "independent", "unknown"]
Verdict: TypeAlias = Literal["stable", "source", "downstream"]


@dataclass(frozen=True, kw_only=True)
class StepRef:
    """A step of a run. `run.at(ref.snapshot)` is the snapshot that it made."""

    snapshot: str
    name: str
    kind: str
    branch: str
    position: str
    number: int
    args: Any = None
    """The arguments that a workflow gave it, when they are small."""


@dataclass(frozen=True, kw_only=True)
class Difference:
    """A step at which two runs differ. `a` or `b` is None where that side has no such step."""

    step: str
    a: StepRef | None
    b: StepRef | None
    cause: Cause
    detail: str
    """The cause, in a sentence."""
    relation: Relation
    """Whether an earlier difference reached it; "unknown" if the step recorded too little to tell."""
    follows: list[int] = field(default_factory=list)
    """The differences, by index, from which variation reached this step: the earliest eight at most."""
    paths: list[str] = field(default_factory=list)
    """Where the step's writes differ."""
    diff: str = ""
    """The evidence, as a unified diff. Empty for a difference that only follows from others."""
    label: str = ""
    """The step's name, with its turn where the run has several of that name: "think#2"."""
    wording_only: bool = False
    """Whether only wording differs, and nothing that was done."""


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Two histories, aligned step by step. `a` and `b` are the hashes of their last snapshots."""

    a: str
    b: str
    same_state: bool
    """Whether they end alike, apart from generated ids and the paths that were left out."""
    steps: int
    """How many steps were compared; one that both sides have counts once."""
    first: Difference | None
    differences: list[Difference]
    """In the order of the run, `first` among them."""
    notes: list[str]
    """What differed to no effect, and what could not be looked into."""
    decisive: Difference | None = None
    """The first difference in what was done; None if the runs differ only in wording."""


@dataclass(frozen=True, kw_only=True)
class Contribution:
    """One step's part in a merged value: the amount or the items that it `added`, if it only added."""

    step: StepRef
    added: Any = None


@dataclass(frozen=True, kw_only=True)
class Blame:
    """The step that last wrote a path. It is a merge only where the merge itself made the value."""

    path: str
    value: Any
    deleted: bool
    step: StepRef
    agent: str
    written_at: str
    """The path as that step knew it: a list item may have moved since."""
    reads: list[str]
    calls: list[CallSummary]
    """As in `StepRecord.calls`."""
    merges: list[StepRef]
    """The merges and adoptions that brought the value here, oldest first."""
    rule: str | None = None
    contributors: list[Contribution] = field(default_factory=list)
    """Where a merge combined several branches' changes: the steps that made them, oldest first."""


@dataclass(frozen=True, kw_only=True)
class Decision:
    """A decision, with the step that made it."""

    name: str
    value: Any
    why: str
    step: StepRef
    in_force: bool


@dataclass(frozen=True, kw_only=True)
class Bisection:
    """The first step whose snapshot fails a check; `step` is None if there is none."""

    step: StepRef | None
    writes: list[str]
    checked: int
    skipped: int
    """How many of the snapshots checked could not be judged."""


@dataclass(frozen=True, kw_only=True)
class StepDrift:
    """How one step behaved over several runs of one input."""

    name: str
    position: str
    verdict: Verdict
    cause: Cause | None
    """Why a source varies."""
    runs: int
    """How many of the runs reached it."""
    variants: int
    """How many different results it had."""
    temperatures: list[float | None]
    """The distinct temperatures of its model calls; None for an unpinned one."""
    wording_only: bool = False
    """Whether its results differ in wording alone."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """The runs that ended with one value at a path, or, if `missing`, with none."""

    value: Any
    missing: bool
    runs: list[str]


@dataclass(frozen=True, kw_only=True)
class Suspect:
    """A step that did one thing in runs of one outcome, and another in the rest."""

    name: str
    label: str
    """As in `Difference.label`."""
    position: str
    score: float
    """From 0 to 1, where 1 says that it tells every two runs of unlike outcome apart."""
    fact: str
    """What tells them apart best, such as "wrote outputs/label"."""
    values: list[list[Any]]
    """The values of that fact, for each of the outcomes in turn."""


@dataclass(frozen=True, kw_only=True)
class Drift:
    """Several runs of one input, step by step. `runs` maps their names to how they ended."""

    runs: dict[str, Status]
    errors: dict[str, str]
    """What stopped each run that failed."""
    final_states: int
    """How many different states the runs ended in."""
    steps: list[StepDrift]
    outcomes: list[Outcome] = field(default_factory=list)
    """The runs by their value at the path given as `outcome`, the commonest first."""
    suspects: list[Suspect] = field(default_factory=list)
    """The steps that separate the outcomes: the best first, and the earliest among equals."""
