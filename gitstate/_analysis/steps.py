"""A committed step, able to say what it saw and what it left at a path."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeAlias

from gitstate._analysis.call_comparison import RecordedCall
from gitstate._analysis.results import StepRef
from gitstate._errors import InvalidArgument
from gitstate._format.commits import Commit
from gitstate._format.diff import common_prefix
from gitstate._format.nodes import Node
from gitstate._format.tree import Tree
from gitstate._store.interface import history_of
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._values.decisions import DECISIONS
from gitstate._values.paths import MISSING, Path, brief, parse_path
from gitstate._values.positions import position_numbers
from gitstate._values.records import CURRENT_STEP, StepRecord
from gitstate._values.tagged import dumps

Lane: TypeAlias = tuple[int, ...]
"""Which parallel branch a step is in, at each depth of fan-out; () outside any."""


@functools.singledispatch
def last_snapshot(target: Run | Snapshot) -> Snapshot:
    """A run stands for the head of its main branch. The client registers its own runs and snapshots here."""
    if not isinstance(target, Run | Snapshot):
        raise InvalidArgument(f"{brief(target)} is not a run or a snapshot.", "Give store.open(NAME) or run.at(REV).")
    return target.head() if isinstance(target, Run) else target


def step_ref(snapshot: Snapshot) -> StepRef:
    step = snapshot.step
    return StepRef(
        snapshot=snapshot.id,
        name=step.name,
        kind=step.kind,
        branch=step.branch,
        position=step.position,
        number=snapshot.number,
        args=step.args,
    )


def own_writes(step: StepRecord) -> list[str]:
    """A fan-out's merge also lists the path in which the runner names the current step."""
    bookkeeping = CURRENT_STEP if step.kind == "merge" and step.position else None
    return [path for path in step.writes if path != bookkeeping]


def identity(tree: Tree, node: Node) -> object:
    """Equal for equal values, in any run. A stored value is not read."""
    return node if node is MISSING else tree.store(node)


def appended(tree: Tree, old: Node, new: Node) -> list[Node] | None:
    """The items that `new` has beyond `old`; None unless it is a list that only grew."""
    old, new = [] if old is MISSING else tree.opened(old), tree.opened(new)
    if not (tree.is_list(old) and tree.is_list(new)):
        return None
    length = tree.length(old)
    return list(tree.items(new, length)) if common_prefix(tree, old, new) == length else None


class Write(NamedTuple):
    """What a step left at a path, and what it appended there if that is all it did."""

    value: object
    items: tuple[object, ...] | None

    def matches(self, other: Write) -> bool:
        return self.value == other.value or (self.items is not None and self.items == other.items)


class Step:
    def __init__(self, run: Run, tree: Tree, commit: Commit, lane: Lane = ()) -> None:
        self.run = run
        self.tree = tree
        self.commit = commit
        self.snapshot = Snapshot(run, commit)
        self.record = self.snapshot.step
        self.merged_within = lane
        self.lane = position_numbers(self.record.position)[1::2] if self.record.position else lane
        self._written: dict[Path, Write] = {}

    @property
    def key(self) -> tuple[str, str, Lane]:
        """Steps with equal keys may be the same step of two runs."""
        kind = "merge" if self.is_merge else "step" if self.record.kind == "failure" else self.record.kind
        return kind, self.record.name if kind in ("step", "wait", "answer") else "", self.lane

    @property
    def is_merge(self) -> bool:
        """True of the end of a fan-out even where that failed."""
        return self.record.kind == "merge" or bool(self.fanned_out)

    @functools.cached_property
    def fanned_out(self) -> list[bytes]:
        """For the end of a workflow's fan-out, the heads of all its branches, merged or not."""
        heads = self.record.meta.get("branches") if self.record.position else None
        return [bytes.fromhex(id) for id in heads] if type(heads) is list else []

    @property
    def ref(self) -> StepRef:
        return step_ref(self.snapshot)

    @functools.cached_property
    def after(self) -> Node:
        return history_of(self.run).readable_state(self.commit)

    @functools.cached_property
    def before(self) -> Node:
        return history_of(self.run).readable_state(history_of(self.run).parent(self.commit))

    @functools.cached_property
    def writes(self) -> list[Path]:
        if not self.commit.parents:
            return [(key,) for key in self.tree.keys(self.after)]
        return [parse_path(path) for path in own_writes(self.record)]

    @functools.cached_property
    def calls(self) -> list[RecordedCall]:
        return [RecordedCall(self, summary) for summary in self.record.calls]

    @property
    def reads(self) -> list[Path]:
        return [parse_path(path) for path in self.record.reads]

    @property
    def flow_reads(self) -> list[Path]:
        """What the workflow function read on its way to this step."""
        paths = self.record.meta.get("flow_reads")
        return [parse_path(path) for path in paths] if type(paths) is list else []

    @property
    def arguments(self) -> object:
        return self.record.args_digest or dumps([self.record.args, self.record.meta.get("ask")])

    @property
    def outcome(self) -> bytes:
        """What the workflow function got back from the step."""
        return dumps([self.record.returned, self.record.error])

    @property
    def mark(self) -> Hashable:
        """Equal for steps that did the same, whatever came before them."""
        written = ((path, self.wrote(path)) for path in self.writes)
        return self.arguments, self.outcome, tuple((path, write.items or write.value) for path, write in written)

    def saw(self, path: Path) -> object:
        return identity(self.tree, self.tree.at(self.before, path))

    def wrote(self, path: Path) -> Write:
        if path not in self._written:
            tree = self.tree
            new = tree.at(self.after, path)
            items = appended(tree, tree.at(self.before, path), new)
            if items and path == (DECISIONS,):
                items = [_without_past(tree.load(item)) for item in items]
            added = None if items is None else tuple(identity(tree, item) for item in items)
            self._written[path] = Write(identity(tree, new), added)
        return self._written[path]


def _without_past(decision: Any) -> Any:
    """The value that a decision supersedes was not the step's doing."""
    return {key: item for key, item in decision.items() if key != "supersedes"} if type(decision) is dict else decision


def differing_writes(a: Step, b: Step) -> list[Path]:
    """Where two steps did different things. Equal items appended to unequal lists are the same thing."""
    return [path for path in dict.fromkeys(a.writes + b.writes) if not a.wrote(path).matches(b.wrote(path))]


def differing_reads(a: Step, b: Step, paths: list[Path]) -> list[Path]:
    return [path for path in dict.fromkeys(paths) if a.saw(path) != b.saw(path)]


def merged_branches(step: Step) -> list[str]:
    return [str(name) for name in (step.record.merge or {}).get("branches", ())]
