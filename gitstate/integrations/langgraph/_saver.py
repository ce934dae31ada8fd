"""LangGraph's checkpointer interface."""

from __future__ import annotations

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import ERROR

from gitstate._errors import InvalidArgument
from gitstate._store.interface import redactor_of
from gitstate._store.store import Store
from gitstate._values.paths import brief
from gitstate.integrations.langgraph._codec import Codec
from gitstate.integrations.langgraph._foreign import warn_if_foreign
from gitstate.integrations.langgraph._index import Saved
from gitstate.integrations.langgraph._invocations import RUNTIME
from gitstate.integrations.langgraph._pending import Write
from gitstate.integrations.langgraph._secrets import error_text, stored_metadata
from gitstate.integrations.langgraph._steps import caller_of
from gitstate.integrations.langgraph._thread import Thread
from gitstate.integrations.langgraph._threads import Threads

_DURABILITY = "__pregel_durability"
_CALLER_PATIENCE, _CALLER_POLL = 5.0, 0.002


class GitStateSaver(BaseCheckpointSaver[Any]):
    """Keeps each LangGraph thread as the run of that name in `store`, a commit a checkpoint.

    One saver serves sync and async graphs, and any number of threads and processes may share its store.
    `serde` is LangGraph's serializer, whose allow-list decides which classes are rebuilt.
    """

    def __init__(self, store: Store, *, serde: SerializerProtocol | None = None) -> None:
        super().__init__(serde=serde)
        self._threads = Threads(store)

    def record_calls(self, *, run_again: Iterable[str] = ()) -> Self:
        """Record each node's calls of LangChain's chat models and tools, and list them with its checkpoint.

        Time travel and a resume then get an unchanged call's answer from its record. The tools named in `run_again`
        are recorded, but always run.
        """
        from gitstate.integrations.langgraph._hooks import install

        names = frozenset(_names(run_again, "run_again"))
        install()
        self._threads.run_again = names
        return self

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        found = self._find(config)
        if RUNTIME in _configurable(config):
            self._note_start(config, found)
        return found and found[0].read(self._codec(found[0]), found[1], watch=True)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        wanted = _configurable(config)
        ns, id, end = wanted.get("checkpoint_ns"), wanted.get("checkpoint_id"), _address(before)[2]
        threads = [self._threads.find(wanted["thread_id"])] if "thread_id" in wanted else self._threads
        found = [
            (thread, saved)
            for thread in threads
            if thread
            for saved in thread.checkpoints()
            if ns in (None, saved.ns) and (not id or saved.id == id) and (not end or saved.id < end)
        ]
        found.sort(key=lambda pair: pair[1].id, reverse=True)
        matching = (pair for pair in found if not filter or _matches(self._metadata(*pair), filter))
        for thread, saved in itertools.islice(matching, None if limit is None else max(limit, 0)):
            yield thread.read(self._codec(thread), saved)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        # `new_versions` is no guide to what changed: a node may have changed any channel in place.
        for pause in self._pauses_for_caller(config, metadata):
            time.sleep(pause)
        thread_id, ns, parent = _address(config)
        own = ns, checkpoint["id"] if RUNTIME in _configurable(config) else None
        after = (ns, parent) if parent else caller_of(ns, metadata) or own
        thread = self._threads.for_write(thread_id, *after, is_stored=parent is not None)
        calls = []
        if self._threads.run_again is not None and RUNTIME in _configurable(config):
            is_step = metadata.get("source") == "loop"
            calls = self._threads.calls_of(thread).listed_by(ns, parent if is_step else None, checkpoint["id"])
        thread.put(self._codec(), ns, parent, checkpoint, stored_metadata(config, metadata), calls)
        return {"configurable": {"thread_id": thread_id, "checkpoint_ns": ns, "checkpoint_id": checkpoint["id"]}}

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        codec, (thread_id, ns, id) = self._codec(), _address(config)
        if id is None:
            raise InvalidArgument("put_writes needs a checkpoint_id.", "Give the config that put returned.")
        plain = []
        for index, (channel, value) in enumerate(writes):
            stored = codec.dump(error_text(config, value) if channel == ERROR else value, (channel,))
            plain.append(Write(task_path, str(task_id), WRITES_IDX_MAP.get(channel, index), channel, stored))
        if plain:
            is_running = RUNTIME in _configurable(config) and _configurable(config).get(_DURABILITY) != "exit"
            self._threads.for_write(thread_id, ns, id).put_writes(ns, id, plain, is_running=is_running)
        if (invocation := self._threads.invocations.get(str(thread_id))) and invocation.calls:
            invocation.calls.end(str(task_id))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        if found := self._find(config):
            codec = self._codec(found[0])
            return {channel: found[0].delta_history(codec, found[1], channel) for channel in channels}
        return {channel: {"writes": []} for channel in channels}

    def get_next_version(self, current: Any, channel: None) -> Any:
        """Whole numbers; or text that sorts, in a thread whose checkpoints came with another saver's."""
        if isinstance(current, str):
            return f"{int(current.partition('.')[0]) + 1:032}"
        return 1 if current is None else current + 1

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread's checkpoints and writes, less those pruned."""
        self._threads.copy(source_thread_id, target_thread_id)

    def delete_thread(self, thread_id: str) -> None:
        """Remove the thread's run from the disk, with all its history."""
        self._threads.delete(thread_id)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Hide the checkpoints of these LangGraph runs, in every thread. Their commits stay."""
        unwanted = _names(run_ids, "run_ids")
        for thread in self._threads if unwanted else ():
            runs = ((saved, self._metadata(thread, saved).get("run_id")) for saved in thread.checkpoints())
            thread.prune("delete_for_runs", [saved for saved, run in runs if run and str(run) in unwanted])

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """`keep_latest` hides all but each namespace's latest checkpoint; `delete` is `delete_thread`."""
        if strategy not in ("keep_latest", "delete"):
            raise InvalidArgument(f"strategy= is {brief(strategy)}.", "Give 'keep_latest' or 'delete'.")
        for name in _names(thread_ids, "thread_ids"):
            if strategy == "delete":
                self._threads.delete(name)
            elif thread := self._threads.find(name):
                thread.keep_latest()

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await asyncio.to_thread(self.get_tuple, config)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, filter=filter, before=before, limit=limit)
        while checkpoint := await asyncio.to_thread(next, found, None):
            yield checkpoint

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        # It waits on the loop, since waiting subgraphs could take every thread that their caller's put might use.
        pauses = self._pauses_for_caller(config, metadata)
        while _starts_subgraph(config) and (pause := await asyncio.to_thread(next, pauses, None)):
            await asyncio.sleep(pause)
        return await asyncio.to_thread(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await asyncio.to_thread(self.put_writes, config, writes, task_id, task_path)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await asyncio.to_thread(self.get_delta_channel_history, config=config, channels=channels)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await asyncio.to_thread(self.copy_thread, source_thread_id, target_thread_id)

    async def adelete_thread(self, thread_id: str) -> None:
        await asyncio.to_thread(self.delete_thread, thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await asyncio.to_thread(self.delete_for_runs, run_ids)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await asyncio.to_thread(self.prune, thread_ids, strategy=strategy)

    def _note_start(self, config: RunnableConfig, found: tuple[Thread, Saved] | None) -> None:
        """A graph reads where to go on from. A cancelled thread is refused here, before any node runs."""
        given, invocations = _configurable(config), self._threads.invocations
        name, ns = str(given["thread_id"]), given.get("checkpoint_ns")
        if ns:
            if _is_on_event_loop() and (invocation := invocations.get(name)):
                invocation.blocking.add(ns)
        elif invocations.is_new(name, given):
            if found:
                found[0].refuse_cancelled(found[1])
            invocations.begin(name, found[1] if found else None, given)
            self._threads.begin(name)

    def _pauses_for_caller(self, config: RunnableConfig, metadata: CheckpointMetadata) -> Iterator[float]:
        """A subgraph's branch starts from its caller's commit, which by default is being stored at the same time."""
        thread_id, ns, _ = _address(config)
        if not _starts_subgraph(config) or not (caller := caller_of(ns, metadata)):
            return
        invocation = self._threads.invocations.get(str(thread_id))
        if invocation is None or any(map(ns.startswith, list(invocation.blocking))):
            return
        deadline = time.monotonic() + _CALLER_PATIENCE
        while not self._threads.for_write(thread_id, *caller).has(*caller):
            if time.monotonic() > deadline:
                invocation.blocking.add("")  # the caller is held up, and no other subgraph should wait for it
                return
            yield _CALLER_POLL

    def _metadata(self, thread: Thread, saved: Saved) -> CheckpointMetadata:
        return thread.metadata(self._codec(thread), saved)

    def _codec(self, reading: Thread | None = None) -> Codec:
        if reading:
            warn_if_foreign(reading.run, self.serde)
        # Made afresh, since LangGraph copies a saver and gives the copy a serializer with the graph's allow-list.
        return Codec(self.serde, redactor_of(self._threads.store))

    def _find(self, config: RunnableConfig) -> tuple[Thread, Saved] | None:
        thread_id, ns, id = _address(config)
        thread = self._threads.find(thread_id)
        saved = thread.find(ns, id) if thread else None
        return (thread, saved) if thread and saved else None


def _configurable(config: RunnableConfig | None) -> Mapping[str, Any]:
    return (config or {}).get("configurable") or {}


def _address(config: RunnableConfig | None) -> tuple[Any, str, str | None]:
    """The thread, namespace and checkpoint that a config names."""
    given = _configurable(config)
    id = given.get("checkpoint_id")
    return given.get("thread_id"), given.get("checkpoint_ns") or "", str(id) if id else None


def _starts_subgraph(config: RunnableConfig) -> bool:
    """Whether this put is the first of a running subgraph whose caller stores each of its checkpoints."""
    given = _configurable(config)
    is_first = given.get("checkpoint_ns") and not given.get("checkpoint_id")
    return bool(is_first) and RUNTIME in given and given.get(_DURABILITY) != "exit"


def _is_on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _matches(metadata: Mapping[str, Any], filter: Mapping[str, Any]) -> bool:
    return all(metadata.get(key) == value for key, value in filter.items())


def _names(ids: Iterable[str], option: str) -> set[str]:
    if isinstance(ids, str):  # it would read as one id a letter
        raise InvalidArgument(f"{option} takes a list.", f"Write [{brief(ids)}].")
    return set(map(str, ids))
