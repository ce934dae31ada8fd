"""The calls of one invocation: which earlier records may answer them, and which checkpoint lists each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME

from gitstate._errors import EffectBlocked
from gitstate._format.entries import EFFECT
from gitstate._recording.attempts import Attempts, Known, is_whole, read_attempts
from gitstate._recording.matching import Matcher
from gitstate._recording.recorder import CallPolicy, Recorder
from gitstate._recording.reuse import Reusable, Reuse
from gitstate._recording.sources import CallSource, Chain, FreshCall, Scope
from gitstate._recording.sources.live import Live, Resumed
from gitstate._storage.locks import ThreadLock
from gitstate._store.call_entries import load_call, write_call
from gitstate._store.interface import call_log_of
from gitstate._store.thread_tasks import (
    Task,
    calls_of,
    is_interrupt,
    note_task,
    summaries_of,
    tasks_in,
    turn_slot,
)
from gitstate._values.records import Call, CallSummary
from gitstate.integrations.langgraph._erased import ErasedEffects
from gitstate.integrations.langgraph._index import Saved
from gitstate.integrations.langgraph._thread import Thread

ALLOW_EFFECTS = "gitstate_allow_effects"


class Calls:
    """Made when an invocation first needs it, from what earlier invocations left of the same turn.

    A record answers one call of a line of checkpoints. So a graph that sends one email twice does send it twice.
    """

    def __init__(self, thread: Thread, start: Saved | None, *, is_addressed: bool) -> None:
        self._thread, self._log = thread, call_log_of(thread.run)
        self._start, self._is_addressed = start.id if start else "", is_addressed
        self._lock = ThreadLock(reentrant=True)
        self._finished, self._line = thread.turn_of(start)
        self._turn = turn_slot(self._finished)
        self._tasks = tasks_in(self._log, self._turn)
        self._earlier = list(self._tasks.values())
        self._recorders: dict[str, tuple[int, Recorder]] = {}
        self._unlisted: dict[str, dict[str, Task]] = {}
        """By namespace, this invocation's tasks that no checkpoint of it lists yet."""
        self._matcher: Matcher[Known] | None = None
        self._origins: dict[str, str] = {}
        """For each earlier record, the id of the call that was really made."""
        self._spent: set[str] = set()
        self._spent_unless_forked: set[str] = set()
        self._in_doubt: dict[str, Known] = {}
        self._erased: ErasedEffects | None = None
        self.asking: set[str] = set()
        """The keys of tool calls that have interrupted the graph."""
        self.answered: set[str] = set()
        """The keys of the earlier records."""

    def recorder(self, task: Task, attempt: int, *, allow_effects: bool) -> Recorder:
        """`attempt` counts a retry policy's tries from 1. A retry asks the model again, and repeats no tool."""
        with self._lock:
            self._thread.refuse_cancelled()
            self._read_earlier()
            if (known := self._recorders.get(task.task)) and known[0] == attempt:
                return known[1]
            if task.task not in self._tasks:
                note_task(self._log, self._turn, task)
                self._tasks[task.task] = task
            for ns, _ in task.within:
                self._unlisted.setdefault(ns, {})[task.task] = task
            attempts = read_attempts(self._log, [task.slot])
            self._spent.update(self._origins.get(own.id, own.id) for own in attempts.answers + attempts.effects)
            scope, own = Scope(self._log, task.slot, task.node, ""), _Own(attempts, has_failed=True)
            if attempt > 1:
                own.retry()
            source = Chain(
                own,
                _Earlier(scope, attempts, lambda call, key: self._take(task, call, key, is_retry=attempt > 1)),
                _Live(scope, own, self, allow_effects=allow_effects),
            )
            redact = self._thread.history.redact
            policy = CallPolicy(step=task.node, creative=True, max_temperature=0, model=None, redact=redact)
            recorder = Recorder(source, policy, lambda kind, event: None, lambda: False)
            self._recorders[task.task] = attempt, recorder
            return recorder

    def end(self, task_id: str) -> None:
        """The task has stopped, and its requests need not be held any longer."""
        self._recorders.pop(task_id, None)

    def listed_by(self, ns: str, parent: str | None, id: str) -> list[CallSummary]:
        """The calls of the tasks that led to a checkpoint, those within their subgraphs included."""
        with self._lock:
            # With durability="exit", the checkpoints between the two are never stored.
            unlisted = self._unlisted.get(ns, {})
            tasks = {key: task for key, task in unlisted.items() if (task.checkpoint_in(ns) or id) < id}
            tasks |= {task.task: task for task in self._earlier if parent and task.checkpoint_in(ns) == parent}
            if left := {key: task for key, task in unlisted.items() if key not in tasks}:
                self._unlisted[ns] = left
            else:
                self._unlisted.pop(ns, None)

            for key in () if ns else tasks:
                self.end(key)

            def order(task: Task) -> tuple[Any, ...]:
                return task.checkpoint_in(ns), task.node_in(ns), task.within[-1][1], task.node

            calls = [call for task in sorted(tasks.values(), key=order) for call in summaries_of(self._log, task)]
            if calls:
                self._read_earlier()
                self._spent.update(self._origins.get(call["id"], call["id"]) for call in calls)
            return calls

    def doubt_of(self, key: str) -> Known | None:
        """A tool call that an earlier invocation began, and of which no end was recorded."""
        return self._in_doubt.get(key)

    def erased(self) -> ErasedEffects:
        with self._lock:
            if self._erased is None:
                self._erased = ErasedEffects(self._thread, self._finished, self._line, self._earlier)
            return self._erased

    def _take(self, task: Task, call: Call, key: str, *, is_retry: bool) -> Known | None:
        if isinstance(call, FreshCall) or (is_retry and not call.effect):
            return None
        # Given a checkpoint, LangGraph either resumes after it or runs all its tasks again after a copy of it.
        is_forked = self._is_addressed and task.checkpoint_in("") != self._start

        def is_free(known: Known) -> bool:
            return known.id not in self._spent and (is_forked or known.id not in self._spent_unless_forked)

        with self._lock:
            matcher = self._read_earlier()
            # A tool may answer differently as time passes, so a node's own record comes first.
            known = matcher.take(key, lambda k: is_free(k) and k.step == task.node) or matcher.take(key, is_free)
            if known:
                self._spent.add(known.id)
            return known

    def _read_earlier(self) -> Matcher[Known]:
        if self._matcher is not None:
            return self._matcher
        records: list[Known] = []
        replaced = set[str]()
        for task in self._earlier:
            is_done = task.checkpoint_in("") == self._start and self._has_finished(task)
            for entry, fields in calls_of(self._log, task):
                origin = self._origins[entry.id] = fields.get("of", entry.id)
                if is_done:
                    self._spent_unless_forked.add(origin)
                if is_interrupt(fields):
                    self.asking.add(fields["key"])
                elif origin == entry.id and is_whole(fields):
                    self.answered.add(fields["key"])
                    records.append(Known(self._log, origin, fields["key"], fields["name"], False, task.node))
            attempts = read_attempts(self._log, [task.slot])
            replaced.update(known.key for known in attempts.effects)
            self._in_doubt |= {known.key: known for known in attempts.unknown}
        for key in replaced:  # it was made in the end, so its record answers
            self._in_doubt.pop(key, None)
        listed = (call["id"] for saved in self._line for call in self._thread.history.step(saved.commit).calls)
        self._spent.update(self._origins.get(id, id) for id in listed)
        self._matcher = Matcher((known.key, known) for known in records)
        return self._matcher

    def _has_finished(self, task: Task) -> bool:
        ns, id = task.within[-1]
        writes = [write for write in self._thread.writes(ns, id) if write.task == task.task]
        return any(write.channel not in (ERROR, INTERRUPT, RESUME) for write in writes) and self._thread.has(ns, id)


class _Own(Resumed):
    """Answers from the task's own earlier attempts."""

    has_asked_model = False

    def answer(self, call: Call, key: str) -> Call | None:
        if isinstance(call, FreshCall):
            return None
        self.has_asked_model |= call.kind == "model"
        return super().answer(call, key)


class _Earlier(CallSource):
    """Answers from a task that time travel or a crash left behind. A copy of the record goes in this task's slot."""

    def __init__(self, scope: Scope, attempts: Attempts, take: Callable[[Call, str], Known | None]) -> None:
        self._scope, self._attempts, self._take = scope, attempts, take

    def answer(self, call: Call, key: str) -> Call | None:
        if not (known := self._take(call, key)):
            return None
        log, slot, attempt = self._scope.log, self._scope.slot, self._attempts.attempt
        record = replace(load_call(log, known.id), request=call.request)
        return write_call(log, record, slot, key=key, attempt=attempt, reused=True, of=known.id)


class _Live(Live):
    """A graph decides which tools to call. A call is held back only if its outcome is unknown or its record erased."""

    def __init__(self, scope: Scope, own: _Own, calls: Calls, *, allow_effects: bool) -> None:
        super().__init__(scope, own, Reuse(Reusable(), [""], allow_effects=True))
        self._calls, self._allow_effects = calls, allow_effects
        self._own = own
        self._starts_with_effect = any(entry.kind == EFFECT.name for entry in scope.log.in_slot(scope.slot)[:1])

    def answer(self, call: Call, key: str) -> None:
        is_unknown = key in self._lost or any(known.key == key for known in self._in_doubt) or self._calls.doubt_of(key)
        # `drop-calls` erases the answer that led to an effect. A new answer may ask for the same in other words.
        is_reworded = self._starts_with_effect and self._own.has_asked_model
        if call.effect and not self._allow_effects:
            by_name = (known for known in self._in_doubt if is_reworded or known.is_withheld)
            if is_unknown or any(known.name == call.name for known in by_name):
                settle = "Check what really happened. `gitstate effects RUN` settles it as done or not done."
                raise self._blocked(call, "an earlier try's outcome is unknown", settle)
            if risk := self._calls.erased().risk(call, key):
                raise self._blocked(call, risk, "Check what really happened.")
            if is_reworded and any(k.effect and k.name == call.name for k in self._own.matcher.unused()):
                raise self._blocked(call, "it was already made with other arguments", "Check what really happened.")
        super().answer(call, key)

    def _blocked(self, call: Call, risk: str, advice: str) -> EffectBlocked:
        return EffectBlocked(
            f"Node {self._scope.name!r} would call {call.name!r} again, but {risk}.",
            f"{advice} To make the call whatever has happened, put {ALLOW_EFFECTS!r}: True in the config's "
            "configurable.",
            step=self._scope.name,
            call=call.name,
        )
