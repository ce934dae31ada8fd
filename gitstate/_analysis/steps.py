"""A committed step, able to say what it saw and what it left at a path."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias

from gitstate._analysis.appends import appended
from gitstate._analysis.call_comparison import RecordedCall
from gitstate._analysis.results import StepRef
from gitstate._analysis.substance import substance
from gitstate._errors import InvalidArgument
from gitstate._format.commits import Commit
from gitstate._format.file_trees import FileEntry, FileTrees
from gitstate._format.metadata import decode_step
from gitstate._format.nodes import Node, Stored
from gitstate._format.tree import Tree
from gitstate._store.call_log import LogEntry
from gitstate._store.interface import call_log_of, commit_of, history_of
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._store.thread_messages import ListedMessages
from gitstate._values.decisions import DECISIONS
from gitstate._values.paths import MISSING, Path, brief, parse_path
from gitstate._values.positions import position_numbers
from gitstate._values.records import CURRENT_STEP, StepRecord
from gitstate._values.tagged import dumps, fingerprint

Lane: TypeAlias = tuple[int, ...]
"""Which parallel branch a step is in, at each depth of fan-out; () outside any."""

_GIVEN_KINDS = ("start", "answer", "fork", "manual", "settings")


@functools.lru_cache(maxsize=1024)
def _parsed(*paths: str) -> list[Path]:
    """The turns of a loop read and write the same paths, and share one list of them. Do not change it."""
    return list(map(parse_path, paths))


@functools.singledispatch
def last_snapshot(target: Run | Snapshot) -> Snapshot:
    """A run stands for the head of its main branch. The client registers its own runs and snapshots here."""
    if not isinstance(target, Run | Snapshot):
        raise InvalidArgument(f"{brief(target)} is not a run or a snapshot.", "Give store.open(NAME) or run.at(REV).")
    return target.head() if isinstance(target, Run) else target


def step_ref(snapshot: Snapshot) -> StepRef:
    return _ref(snapshot.id, snapshot.number, snapshot.step)


def _ref(id: str, number: int, step: StepRecord) -> StepRef:
    return StepRef(
        snapshot=id,
        name=step.name,
        kind=step.kind,
        branch=step.branch,
        position=step.position,
        number=number,
        args=step.args,
    )


def own_writes(step: StepRecord) -> list[str]:
    """A fan-out's merge also lists the path in which the runner names the current step."""
    bookkeeping = CURRENT_STEP if step.kind == "merge" and step.position else None
    return [path for path in step.writes if path != bookkeeping]


def identity(tree: Tree, node: Node) -> object:
    """Equal for equal values, in any run. A stored value is not read."""
    return node if node is MISSING else tree.store(node)


class Write(NamedTuple):
    """What a step left at a path, and what it appended there if that is all it did."""

    value: object
    items: list[Any] | None


class Source:
    """What the steps of one timeline share."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.run = snapshot.run
        self.history = history_of(snapshot)
        self.tree = Tree(functools.lru_cache(maxsize=256)(self.history.repository.read))
        self.files = FileTrees(self.history.repository.read)
        self.log = call_log_of(self.run)
        self.commit = functools.cache(self.history.commit)
        self.deltas = ListedMessages(self.tree)
        self.states: dict[bytes, Node] = {}
        self.found: dict[tuple[bytes | None, Path], Stored] = {}
        """What `at` has found. A step mostly reads and replaces what the one before it wrote."""
        self._last = commit_of(snapshot)

    @functools.cached_property
    def find_call(self) -> Callable[[str], LogEntry | None]:
        return self.log.finder()

    @functools.cached_property
    def _origin(self) -> Mapping[str, Any]:
        start = next(commit for commit in self.history.lineage(self._last) if not commit.by_hand or not commit.parents)
        return self.history.settings(start).origin

    @functools.cached_property
    def command(self) -> Any:
        """The command line, if the run is the recording of one."""
        return self._origin.get("command")

    @functools.cached_property
    def is_thread(self) -> bool:
        return "langgraph" in self._origin

    def state(self, id: bytes) -> Node:
        if id not in self.states:
            self.states[id] = self.history.readable_state(self.commit(id))
        return self.states[id]

    def at(self, id: bytes | None, path: Path) -> Node:
        """What a commit's state holds at `path`, with a thread's DeltaChannel of messages as a list.

        None stands for the empty state before the first commit.
        """
        if id is None:
            return self.tree.at({}, path)
        node = self.found.get((id, path)) or self.tree.at(self.state(id), path)
        if type(node) is Stored:
            node = self.found[id, path] = self.deltas.channel(node) if self.is_thread else node
        return node


class Step:
    """A commit of a timeline. It reads what it is asked for, once."""

    def __init__(self, source: Source, commit: Commit, lane: Lane = ()) -> None:
        self.source = source
        self.run = source.run
        self.tree = source.tree
        self.commit = commit
        self.parent_id = commit.parents[0] if commit.parents else None
        if commit.by_hand:
            self.record = source.history.step(commit)
        else:
            files = source.history.files(commit)
            self.record = decode_step(self.tree.objects.blob(files["step"].id))
            source.states[commit.id] = files["state"]
        position = self.record.position
        self.merged_within = lane
        self.lane = position_numbers(position)[1::2] if "." in position else () if position else lane
        heads = self.record.meta.get("branches") if position else None
        self.fanned_out = tuple(map(bytes.fromhex, heads)) if type(heads) is list else ()
        """For the end of a workflow's fan-out, the heads of all its branches, merged or not."""
        self.is_merge = self.record.kind == "merge" or bool(self.fanned_out)
        """True of the end of a fan-out even where that failed."""
        self._written: dict[Path, Write] = {}

    @property
    def snapshot(self) -> Snapshot:
        return Snapshot(self.run, self.commit)

    @property
    def key(self) -> tuple[str, str, Lane]:
        """Steps with equal keys may be the same step of two runs."""
        kind = "merge" if self.is_merge else "step" if self.record.kind == "failure" else self.record.kind
        return kind, self.record.name if kind in ("step", "wait", "answer") else "", self.lane

    @property
    def in_command(self) -> bool:
        return self.source.command is not None

    @property
    def conversation(self) -> int | None:
        number = dict(self.record.meta).get("conversation")
        return number if type(number) is int else None

    @property
    def is_given(self) -> bool:
        """Whether a person supplied what it wrote."""
        record = self.record
        return record.kind in _GIVEN_KINDS or ("langgraph" in record.meta and record.name in ("input", "update_state"))

    @property
    def given(self) -> list[Any]:
        values = (value for value in map(self.written, self.writes) if value is not MISSING)
        return [self.source.command, self.record.returned, *values]

    @property
    def ref(self) -> StepRef:
        return _ref(self.commit.id.hex(), self.commit.number, self.record)

    @property
    def after(self) -> Node:
        return self.source.state(self.commit.id)

    @property
    def before(self) -> Node:
        return self.source.state(self.commit.parents[0]) if self.commit.parents else {}

    @property
    def changed_state(self) -> bool:
        return bool(self.file_changes) or any(self.saw(path) != self.wrote(path).value for path in self.writes)

    @functools.cached_property
    def files_after(self) -> bytes | None:
        return self.source.history.files_id(self.commit)

    @functools.cached_property
    def files_before(self) -> bytes | None:
        parents = self.commit.parents if self.files_after else ()
        return self.source.history.files_id(self.source.commit(parents[0])) if parents else self.files_after

    @functools.cached_property
    def file_changes(self) -> dict[str, FileEntry | None]:
        """What it left in each file that it changed."""
        if self.files_before == self.files_after:
            return {}
        return {path: new for path, _, new in self.source.files.differences(self.files_before, self.files_after)}

    def file(self, path: str) -> FileEntry | None:
        entry = self.source.files.find(self.files_after, path)
        return None if entry and entry.is_folder else entry

    @functools.cached_property
    def writes(self) -> list[Path]:
        if not self.commit.parents:
            return [(key,) for key in self.tree.keys(self.after)]
        return _parsed(*own_writes(self.record))

    @functools.cached_property
    def calls(self) -> list[RecordedCall]:
        return [RecordedCall(self, summary) for summary in self.record.calls]

    @property
    def reads(self) -> list[Path]:
        return _parsed(*self.record.reads)

    @property
    def flow_reads(self) -> list[Path]:
        """What the workflow function read on its way to this step."""
        paths = self.record.meta.get("flow_reads")
        return [parse_path(path) for path in paths] if type(paths) is list else []

    @property
    def arguments(self) -> Any:
        """Large arguments are known only by their digest."""
        record = self.record
        return [record.args_digest if record.args is None else record.args, record.meta.get("ask")]

    @property
    def outcome(self) -> list[Any]:
        """What the workflow function got back from the step."""
        return [self.record.returned, self.record.error]

    def same_arguments(self, other: Step) -> bool:
        if self.record.args_digest and self.record.args_digest == other.record.args_digest:
            return True
        return _identical(self.arguments, other.arguments)

    def same_outcome(self, other: Step) -> bool:
        return _identical(self.outcome, other.outcome)

    @property
    def task(self) -> str:
        """What it was asked to do, wording aside. A digest cannot be looked into, so it counts as wording."""
        args, ask = self.record.args, self.record.meta.get("ask")
        return fingerprint(substance([args, ask], exact=self.in_command)) if args or ask else ""

    @property
    def outcome_substance(self) -> Any:
        returned, error = self.outcome
        return [substance(returned), error and error.get("type")]

    @functools.cached_property
    def substance(self) -> dict[Path, Any]:
        exact = self.in_command and any(call["kind"] == "tool" for call in self.record.calls)
        return {path: substance(self.written(path), exact=exact) for path in self.writes if path != (CURRENT_STEP,)}

    @property
    def mark(self) -> Hashable:
        """Equal for steps that did the same in substance, whatever came before them."""
        written = [(path, None if value is MISSING else value) for path, value in self.substance.items()]
        return self.task, fingerprint([self.outcome_substance, written]), *self.file_changes.items()

    def saw(self, path: Path) -> object:
        return identity(self.tree, self.source.at(self.parent_id, path))

    def wrote(self, path: Path) -> Write:
        if path not in self._written:
            tree = self.tree
            new = self.source.at(self.commit.id, path)
            items = appended(tree, self.source.at(self.parent_id, path), new)
            if items is not None:
                items = [tree.load(item) for item in items]
                items = list(map(_without_past, items)) if path == (DECISIONS,) else items
            self._written[path] = Write(identity(tree, new), items)
        return self._written[path]

    def written(self, path: Path) -> Any:
        """The items that it appended at `path`, if that is all it did; else the value that it left there."""
        items = self.wrote(path).items
        return self.left(path) if items is None else items

    def left(self, path: Path) -> Any:
        return self.tree.load(self.wrote(path).value)


def _identical(a: list[Any], b: list[Any]) -> bool:
    """Python takes 1, 1.0 and True for equal, and NaN for unlike itself."""
    return (not any(a) and repr(a) == repr(b)) or dumps(a) == dumps(b)


def _without_past(decision: Any) -> Any:
    """The value that a decision supersedes was not the step's doing."""
    return {key: item for key, item in decision.items() if key != "supersedes"} if type(decision) is dict else decision


def same_at(a: Step, b: Step, path: Path, *, before: bool = False) -> bool:
    """Whether both left exactly the same at `path`, or saw it there. Nothing below an equal folder is read."""
    one = a.source.found.get((a.parent_id if before else a.commit.id, path))
    if one and (other := b.source.found.get((b.parent_id if before else b.commit.id, path))):
        return one == other
    one, other = (a.before, b.before) if before else (a.after, b.after)
    for key in path:
        if type(one) is Stored and one == other:
            return True
        one, other = a.tree.child(one, key), b.tree.child(other, key)
    return identity(a.tree, one) == identity(b.tree, other)


def differing_reads(a: Step, b: Step, paths: list[Path]) -> list[Path]:
    return [path for path in dict.fromkeys(paths) if not same_at(a, b, path, before=True)]


def merged_branches(step: Step) -> list[str]:
    return [str(name) for name in (step.record.merge or {}).get("branches", ())]
