"""The threads of a store: opening, creating, copying and deleting the runs that hold them."""

from __future__ import annotations

import contextlib
import itertools
from collections import OrderedDict
from collections.abc import Iterator

from gitstate._errors import InvalidArgument, RunExists, RunNotFound, UnsupportedFormat
from gitstate._format.names import check_name
from gitstate._format.nodes import FOLDER, LIST_MARK, TEXT_MARK, WIDE_MARK, Objects, Stored
from gitstate._storage.locks import ThreadLock
from gitstate._store.history import MAIN
from gitstate._store.interface import call_log_of, create_run, history_of
from gitstate._store.run import Run
from gitstate._store.store import Store
from gitstate._store.thread_tasks import copy_calls
from gitstate._values.paths import brief
from gitstate._values.policy import DEFAULT_MAX_TEMPERATURE
from gitstate.integrations.langgraph._calls import Calls
from gitstate.integrations.langgraph._deletions import Deletions, late_write
from gitstate.integrations.langgraph._index import META, Saved
from gitstate.integrations.langgraph._invocations import Invocations
from gitstate.integrations.langgraph._pending import Write
from gitstate.integrations.langgraph._thread import Thread

LAYOUT_VERSION = 1

_THREADS_KEPT_OPEN = 64


class Threads:
    """What a saver and the copies that LangGraph makes of it share."""

    def __init__(self, store: Store) -> None:
        if not isinstance(store, Store):
            raise InvalidArgument(f"{brief(store)} is not a local store.", "Give gitstate.Store(FOLDER).")
        self.store = store
        self._lock = ThreadLock()
        self._creating = [ThreadLock() for _ in range(_THREADS_KEPT_OPEN)]
        self._deletions = Deletions()
        self.invocations = Invocations()
        self.run_again: frozenset[str] | None = None
        """The tools that no record answers. None unless calls are recorded."""
        self._open: OrderedDict[str, Thread] = OrderedDict()

    def find(self, thread_id: object) -> Thread | None:
        name = check_name(None if thread_id is None else str(thread_id), "a thread")
        with self._lock:
            if thread := self._open.get(name):
                self._open.move_to_end(name)
        if thread and thread.history.repository.is_current():
            return thread
        run = self._run(name)
        if run and not _holds_thread(run):
            raise InvalidArgument(
                f"The run {name!r} in {self.store.path} is not a LangGraph thread.",
                "Use another thread_id, or another store.",
                run=name,
            )
        if run is None:
            with self._lock:
                if name not in self.store:  # another task may have created it meanwhile
                    self._open.pop(name, None)
                    self._deletions.saw(name, None)
            return None
        return self._remember(Thread(run))

    def begin(self, name: str) -> None:
        """A graph has read the thread, or found none, in order to run."""
        self._deletions.begin_again(name)

    def calls_of(self, thread: Thread) -> Calls:
        """Those of the invocation that is under way."""
        name = thread.run.name
        invocation = self.invocations.get(name) or self.invocations.begin(name, thread.find("", None), {})
        with invocation.lock:
            if invocation.calls is None:
                invocation.calls = Calls(thread, invocation.start, is_addressed=invocation.is_addressed)
            return invocation.calls

    def for_write(self, thread_id: object, ns: str, id: str | None, *, is_stored: bool = False) -> Thread:
        """The thread for a write that belongs with checkpoint `id`, unless that was in a thread since deleted.

        `is_stored` says that the checkpoint cannot be still to come.
        """
        thread, name = self.find(thread_id), str(thread_id)
        if id and self._deletions.was_deleted(name):
            may_be_coming = not is_stored and self._deletions.may_be_coming(name, id)
            if not (may_be_coming or (thread and thread.locate(ns, id))):
                raise late_write(name)
        return thread or self.find_or_create(name)

    def find_or_create(self, thread_id: object) -> Thread:
        # A new thread's first checkpoint and first writes come at once, and creating a run twice takes twice as long.
        with self._creating[hash(str(thread_id)) % len(self._creating)]:
            return self.find(thread_id) or self._create(thread_id)

    def _create(self, thread_id: object) -> Thread:
        try:
            run = create_run(
                self.store,
                str(thread_id),
                {},
                rules=None,
                schema=None,
                max_temperature=DEFAULT_MAX_TEMPERATURE,
                origin={META: LAYOUT_VERSION},
            )
        except RunExists:
            if thread := self.find(thread_id):
                return thread
            raise
        return self._remember(Thread(run))

    def __iter__(self) -> Iterator[Thread]:
        runs = filter(None, map(self._run, self.store.list()))
        return filter(None, (self.find(run.name) for run in runs if _holds_thread(run)))

    def delete(self, thread_id: object) -> None:
        if thread := self.find(thread_id):
            with contextlib.suppress(RunNotFound):
                self.store.remove(thread.run.name)
            self.invocations.forget(thread.run.name)
            self.find(thread_id)  # notes the deletion

    def copy(self, source_id: object, target_id: object) -> None:
        """Copy what LangGraph can see. No value is rebuilt, and what is in the target already stays."""
        source = self.find(source_id)
        if source is None or str(source_id) == str(target_id):
            return
        target, objects = self.find_or_create(target_id), source.history.tree().objects
        copies: dict[bytes, Saved] = {}
        copied: set[bytes] = set()
        checkpoints = source.checkpoints()
        listed = {call["id"] for saved in checkpoints for call in source.history.step(saved.commit).calls}
        copy_calls(call_log_of(source.run), call_log_of(target.run), {saved.id for saved in checkpoints}, listed)
        for saved in sorted(checkpoints, key=lambda saved: saved.commit.depth):
            tree = target.history.tree()
            state = source.history.state(saved.commit)
            _copy_objects(objects, tree.objects, state, "state", copied)
            add_missing_writes(target, saved.ns, saved.id, source.writes(saved.ns, saved.id))
            base = copies.get(saved.commit.parents[0]) if saved.ns else None
            copies[saved.commit.id] = target.commit(tree, state, source.history.step(saved.commit), base)

    def _run(self, name: str) -> Run | None:
        # Asked first, because a failed open looks through the whole store for similar names.
        if name in self.store:
            with contextlib.suppress(RunNotFound):
                return self.store.open(name)
        return None

    def _remember(self, thread: Thread) -> Thread:
        with self._lock:
            known = self._open.get(thread.run.name)
            if known and known.history.repository.is_current():
                return known
            self._open[thread.run.name] = thread
            self._deletions.saw(thread.run.name, thread.run.uuid)
            if len(self._open) > _THREADS_KEPT_OPEN:
                self._open.popitem(last=False)[1].forget_values()
        return thread


def add_missing_writes(thread: Thread, ns: str, id: str, writes: list[Write]) -> None:
    stored = {(write.task, write.number) for write in thread.writes(ns, id)}
    missing = sorted((write for write in writes if (write.task, write.number) not in stored), key=lambda w: w[:3])
    for _, of_task in itertools.groupby(missing, key=lambda write: (write.path, write.task)):
        thread.put_writes(ns, id, list(of_task))


def _holds_thread(run: Run) -> bool:
    version = history_of(run).settings(history_of(run).head(MAIN)).origin.get(META)
    if version not in (None, LAYOUT_VERSION):
        raise UnsupportedFormat(
            f"Thread {run.name!r} has layout version {brief(version)}, and this gitstate reads {LAYOUT_VERSION}.",
            "Upgrade gitstate. The run was left untouched.",
            version=version,
        )
    return version is not None


def _copy_objects(source: Objects, target: Objects, node: Stored, family: str, copied: set[bytes]) -> None:
    if node.id in copied:
        return
    copied.add(node.id)
    if node.kind != FOLDER:
        target.add_file(node.kind, source.blob(node.id), family)
        return
    members = dict(source.folder(node.id))
    mark = next((mark for mark in (LIST_MARK, TEXT_MARK, WIDE_MARK) if members.pop(mark, None)), None)
    for stem, member in members.items():
        _copy_objects(source, target, member, f"{family}/{stem}", copied)
    target.add_folder(members, family, mark)
