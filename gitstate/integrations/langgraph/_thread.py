"""One LangGraph thread in one run: storing checkpoints as commits, and reading them back."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata, CheckpointTuple, DeltaChannelHistory

from gitstate._errors import StaleSnapshot
from gitstate._format.nodes import Node
from gitstate._format.tree import Tree
from gitstate._storage.locks import ThreadLock
from gitstate._store.history import MAIN, state_folder
from gitstate._store.interface import call_log_of, history_of
from gitstate._store.run import Run
from gitstate._store.thread_status import next_nodes
from gitstate._values.delta_messages import SEED, WRITES
from gitstate._values.paths import MISSING
from gitstate._values.records import CallSummary, StepRecord
from gitstate.integrations.langgraph._change_detection import ChangeDetector
from gitstate.integrations.langgraph._channels import channel_nodes, extend_delta, is_delta, is_routing, store_channel
from gitstate.integrations.langgraph._codec import Codec
from gitstate.integrations.langgraph._index import META, Index, Saved, saved_in
from gitstate.integrations.langgraph._outbox import Outbox, Parcel
from gitstate.integrations.langgraph._pending import Write, add_writes, read_writes
from gitstate.integrations.langgraph._steps import caller_of, describe, make_step, rebuild

_CHECKPOINTS_WATCHED = 16


class Thread:
    """Safe to share between threads of execution; other processes may write to the run too."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.history = history_of(run)
        self._lock = ThreadLock(reentrant=True)
        self._index = Index(self.history)
        self._captures: OrderedDict[bytes, dict[str, ChangeDetector]] = OrderedDict()
        self._outbox = Outbox()
        self._awaited: frozenset[str] = frozenset()
        """The DeltaChannels. LangGraph puts no checkpoint until the writes to those are stored."""
        self._fresh: dict[str, list[Write]] = {}
        """Entries with writes to those, by id, until the next put has copied them into the state."""
        self._last_put: tuple[bytes, dict[str, Any]] = b"", {}

    # Finding

    def find(self, ns: str, id: str | None) -> Saved | None:
        """The checkpoint with that id; or, given none, the namespace's latest."""
        with self._lock:
            self._index.refresh()
            saved = self._index.find(ns, id) if id else self._index.latest(ns)
            return None if saved and self._index.is_pruned(saved) else saved

    def checkpoints(self) -> list[Saved]:
        """Of every namespace, newest first."""
        with self._lock:
            self._index.refresh()
            return self._index.all()

    def has(self, ns: str, id: str) -> bool:
        """Whether the checkpoint was ever stored, even if it is now pruned."""
        with self._lock:
            return self._index.earlier_version(ns, id) is not None

    def locate(self, ns: str, id: str | None) -> Saved | None:
        """A checkpoint that should exist, though another process may have stored it."""
        if not id:
            return None
        with self._lock:
            if saved := self._index.earlier_version(ns, id):
                return saved
            self._index.refresh()
            return self._index.find(ns, id)

    def refuse_cancelled(self, start: Saved | None = None) -> None:
        """Cancelling main stops the whole thread. Cancelling a fork stops only what would go on from its end."""
        with self._lock:
            self._index.refuse_cancelled(MAIN)
            ending = self._index.branches_ending_with(start) if start else []
            if ending and MAIN not in ending:
                self._index.refuse_cancelled(min(ending))

    def turn_of(self, saved: Saved | None) -> tuple[str, list[Saved]]:
        """The id of the nearest checkpoint from `saved` back at which the graph had finished, and those since."""
        line: dict[str, Saved] = {}
        while saved and saved.id not in line:
            if not any(next_nodes(self.history, saved.commit, self._record(saved))):
                return saved.id, list(line.values())
            line[saved.id] = saved
            saved = self._parent(saved)
        return "", list(line.values())

    def turn_after(self, finished: str) -> list[Saved]:
        """The checkpoints of a turn, on every branch. Ids grow, so none from before it is read."""
        with self._lock:
            later, pending = dict[str, Saved](), self._index.tips("")
        while pending:
            if (saved := pending.pop()).id > finished and saved.id not in later:
                later[saved.id] = saved
                if (saved.parent or "") > finished and (parent := self._parent(saved)):
                    pending.append(parent)
        turn, unfinished = [], {finished}
        for id, saved in sorted(later.items()):
            if (saved.parent or "") in unfinished:
                turn.append(saved)
                if any(next_nodes(self.history, saved.commit, self._record(saved))):
                    unfinished.add(id)
        return turn

    def prune(self, step: str, checkpoints: Iterable[Saved]) -> None:
        with self._lock:
            self._index.set_pruned(step, checkpoints, True)

    def keep_latest(self) -> None:
        with self._lock:
            checkpoints = self.checkpoints()
            latest = {ns: self._index.latest(ns) for ns in {saved.ns for saved in checkpoints}}
            self.prune("prune", [saved for saved in checkpoints if saved != latest[saved.ns]])

    def forget_values(self) -> None:
        """An invocation may outlive the thread's place among those kept open, and must not hold its state."""
        self._captures = OrderedDict()

    # Reading

    def read(self, codec: Codec, saved: Saved, *, watch: bool = False) -> CheckpointTuple:
        """`watch` says that a graph may go on from these very objects, so that the next put can skip them."""
        tree, record = self.history.tree(), self._record(saved)
        values = {
            channel: codec.load(tree.load(node), (channel,))
            for channel, node in self._nodes(tree, saved).items()
            if not is_delta(tree, node)
        }
        if watch:
            self._watch(saved, {channel: ChangeDetector(value) for channel, value in values.items()})
        writes = self.writes(saved.ns, saved.id)
        return CheckpointTuple(
            self._config(saved.ns, saved.id),
            rebuild(codec, record, values),
            codec.load(record["metadata"], ("metadata",)),
            self._config(saved.ns, saved.parent) if saved.parent else None,
            [(write.task, write.channel, codec.load(write.value, (write.channel,))) for write in writes],
        )

    def metadata(self, codec: Codec, saved: Saved) -> CheckpointMetadata:
        return cast(CheckpointMetadata, codec.load(self._record(saved)["metadata"], ("metadata",)))

    def writes(self, ns: str, id: str, known: Mapping[str, list[Write]] | None = None) -> list[Write]:
        return read_writes(call_log_of(self.run), ns, id, known or {})

    def delta_history(self, codec: Codec, saved: Saved, channel: str) -> DeltaChannelHistory:
        tree = self.history.tree()
        node = self._nodes(tree, saved).get(channel, MISSING)
        writes: list[Write] = []
        if not is_delta(tree, node):
            node, writes = self._writes_since_value(tree, self._parent(saved), channel)
        found = [(write.task, write.value) for write in writes]
        if is_delta(tree, node):
            # The state leaves out the ids of tasks, which LangGraph does not use here: no two runs share one.
            found[:0] = [("", value) for value in tree.load(tree.child(node, WRITES))]
            node = tree.child(node, SEED)
        history: DeltaChannelHistory = {
            "writes": [
                (task, channel, codec.load(value, (channel, WRITES, str(index))))
                for index, (task, value) in enumerate(found)
            ]
        }
        if node is not MISSING:
            history["seed"] = codec.load(tree.load(node), (channel, SEED))
        return history

    # Writing

    def put_writes(self, ns: str, id: str, writes: list[Write], *, is_running: bool = False) -> None:
        """`is_running` says that a graph made them, and so is likely to put a checkpoint next."""
        is_awaited = not self._awaited.isdisjoint([write.channel for write in writes])
        has_finished = min([write.number for write in writes]) >= 0
        if is_running and has_finished and not is_awaited and self._outbox.send(Parcel(ns, id, writes)):
            return
        self.refuse_cancelled()
        entry = add_writes(call_log_of(self.run), ns, id, writes)
        if is_running and has_finished and is_awaited:
            self._fresh[entry] = writes

    def put(
        self,
        codec: Codec,
        ns: str,
        parent_id: str | None,
        checkpoint: Checkpoint,
        metadata: Mapping[str, Any],
        calls: Sequence[CallSummary] = (),
    ) -> None:
        with self._lock, self._outbox.taking(ns, parent_id) as take_parcels:
            self._awaited |= set(metadata.get("counters_since_delta_snapshot") or ())
            tree, parent = self.history.tree(), self.locate(ns, parent_id)
            previous = self._latest_record(parent) if parent else None
            record = {"ns": ns, "parent": parent_id, **describe(codec, checkpoint, metadata, previous)}
            caller = None if parent else self._caller(ns, metadata)
            source = parent or caller
            before = self._nodes(tree, source) if source else {}
            earlier = self._captures.get(source.commit.id, {}) if source else {}
            nodes, captures = self._deltas(tree, parent, before, checkpoint, metadata), {}
            for channel, value in checkpoint["channel_values"].items():
                if not is_routing(channel):
                    old, known = before.get(channel, MISSING), earlier.get(channel)
                    nodes[channel], captures[channel] = store_channel(tree, codec, channel, value, old, known)
            step = make_step(tree, metadata.get("source"), previous, record, before, nodes)
            step = replace(step, calls=list(calls)) if calls else step
            saved = self.commit(tree, dict(sorted(nodes.items())), step, caller, take_parcels)
            self._last_put = saved.commit.id, record
            if parent:
                self._captures.pop(parent.commit.id, None)
            self._watch(saved, captures)

    def commit(
        self,
        tree: Tree,
        state: Node,
        step: StepRecord,
        caller: Saved | None = None,
        take_parcels: Callable[[], list[Parcel]] = list,
    ) -> Saved:
        """Commit a checkpoint after its parent. Where that has a child already, it starts a branch."""
        record = step.meta[META]
        ns, state = record["ns"], state_folder(tree, state)
        with self._lock:
            while True:
                earlier = self._index.earlier_version(ns, record["checkpoint"]["id"])
                if earlier and self._index.is_pruned(earlier):
                    self._index.set_pruned("put", [earlier], False)
                if earlier and self._is_repeat(earlier, state, record):
                    return earlier
                branch, base = self._index.place(ns, earlier or self.locate(ns, record["parent"]), caller)
                self._index.refuse_cancelled(branch, look=False)  # a newer cancellation makes the write stale
                if branch != MAIN:
                    self._index.refuse_cancelled(MAIN)
                try:
                    with self.history.batch():
                        parcels = take_parcels()
                        for parcel in parcels:
                            add_writes(call_log_of(self.run), parcel.ns, parcel.id, parcel.writes)
                        commit = self.history.write(tree, [base], state, replace(step, branch=branch))
                except StaleSnapshot:
                    self._index.refresh()
                    continue
                for parcel in parcels:
                    parcel.is_stored = True
                saved = saved_in(commit, record)
                self._index.add(branch, saved)
                return saved

    def _is_repeat(self, earlier: Saved, state: Node, record: dict[str, Any]) -> bool:
        return self.history.state(earlier.commit) == state and self._record(earlier) == record

    def _deltas(
        self,
        tree: Tree,
        parent: Saved | None,
        before: dict[str, Node],
        checkpoint: Checkpoint,
        metadata: Mapping[str, Any],
    ) -> dict[str, Node]:
        """The DeltaChannels, of which LangGraph hands over no value. It stores their writes before this put.

        With those copied into the state, a checkpoint needs neither its ancestors nor the call log.
        """
        counted = metadata.get("counters_since_delta_snapshot") or ()
        nodes, fresh, self._fresh = {}, self._fresh, {}
        for channel in checkpoint["channel_versions"].keys() - checkpoint["channel_values"].keys():
            if channel in counted or (parent and is_delta(tree, before.get(channel, MISSING))):
                old, writes = self._writes_since_value(tree, parent, channel, fresh)
                nodes[channel] = extend_delta(tree, channel, old, [write.value for write in writes])
        return nodes

    # Internals

    def _writes_since_value(
        self, tree: Tree, saved: Saved | None, channel: str, known: Mapping[str, list[Write]] | None = None
    ) -> tuple[Node, list[Write]]:
        """The channel in the nearest checkpoint that has it, from `saved` back, and the writes to it since."""
        node, steps, passed = MISSING, [], set()
        while saved and node is MISSING and saved.id not in passed:
            passed.add(saved.id)
            steps.append([write for write in self.writes(saved.ns, saved.id, known) if write.channel == channel])
            node = tree.child(self.history.state(saved.commit), channel)
            saved = self._parent(saved) if node is MISSING else None
        return node, [write for step in reversed(steps) for write in step]

    def _parent(self, saved: Saved) -> Saved | None:
        with self._lock:
            return self._index.find(saved.ns, saved.parent) if saved.parent else None

    def _caller(self, ns: str, metadata: Mapping[str, Any]) -> Saved | None:
        """The checkpoint of the graph that called this subgraph; or, if that is still to come, the one before."""
        named = caller_of(ns, metadata)
        return named and (self._index.earlier_version(*named) or self._index.latest(named[0]))

    def _watch(self, saved: Saved, captures: dict[str, ChangeDetector]) -> None:
        with self._lock:
            self._captures[saved.commit.id] = captures
            if len(self._captures) > _CHECKPOINTS_WATCHED:
                self._captures.popitem(last=False)

    def _nodes(self, tree: Tree, saved: Saved) -> dict[str, Node]:
        return channel_nodes(tree, self.history.state(saved.commit))

    def _record(self, saved: Saved) -> dict[str, Any]:
        record: dict[str, Any] = self.history.step(saved.commit).meta[META]
        return record

    def _latest_record(self, saved: Saved) -> dict[str, Any]:
        """As `_record`, without a read if it was the last put. The result is shared: do not change it."""
        id, record = self._last_put
        return record if id == saved.commit.id else self._record(saved)

    def _config(self, ns: str, id: str) -> RunnableConfig:
        return {"configurable": {"thread_id": self.run.name, "checkpoint_ns": ns, "checkpoint_id": id}}
