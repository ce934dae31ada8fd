"""Resuming a workflow's runs as they become ready, and those whose runner died."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
import queue
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from gitstate._errors import (
    GitStateError,
    InvalidArgument,
    InvalidState,
    RunBusy,
    RunCancelled,
    RunNotFound,
    StaleSnapshot,
)
from gitstate._store.call_log import slot_for
from gitstate._store.history import CALLS_BRANCH, MAIN
from gitstate._store.index import Query
from gitstate._store.interface import call_log_of, history_of, select_runs, standing_of
from gitstate._store.run import Run
from gitstate._store.store import Store
from gitstate._workflows.engine.bridge import Bridge
from gitstate._workflows.engine.driver import Options
from gitstate._workflows.runner import check_resumable, drive
from gitstate._workflows.workflow import Workflow

DEFAULT_CONCURRENCY = 8

_SHORTEST_POLL_SECONDS = 0.2
_POLL_SHARE = 0.0125
"""Of one core. A large store is looked at less often."""
_PROMPTED_SHARE = 0.1
"""The same, while answers are being sent or timers run out."""
_LONGEST_PAUSE_SECONDS = 300
_DEATHS_WITHOUT_PAUSE = 2
_MOST_TRIES_WHEN_STALE = 3
_START_SECONDS = 5
"""How long a new run is left to the program that created it, which is about to take its lease."""


class Outcome(NamedTuple):
    """How a worker left a run."""

    run: str
    status: str
    error: BaseException | None = None


class _Overtaken(Exception):
    """Something was written to the run between the look at it and the lease."""


class Worker:
    """Resumes runs on threads. Workers need not know of each other: a run's lease admits one runner."""

    def __init__(
        self,
        workflow: Workflow[...],
        store: Store,
        report: Callable[[Outcome], object],
        *,
        deps: Any = None,
        labels: Mapping[str, str] | None = None,
        concurrency: int = DEFAULT_CONCURRENCY,
    ) -> None:
        self._workflow, self._store, self._report, self._concurrency = workflow, store, report, concurrency
        self._query = Query(status=frozenset(("waiting", "failed")), workflow=workflow.name, labels=labels)
        self._draining = threading.Event()
        self._options = Options(deps=deps, draining=self._draining)
        self._ended: queue.SimpleQueue[tuple[str, Outcome | None, bool] | None] = queue.SimpleQueue()
        self._active: set[str] = set()
        self._paused: dict[str, tuple[int, float]] = {}
        """The runs that could not be moved on: how often in a row, and when to try again."""
        self._poll_costs: deque[float] = deque(maxlen=5)
        self._polled = self._store_touched = 0.0
        self._next_timer = math.inf

    def drain(self) -> None:
        """Let the steps that are running finish, start no other, and have `work` return. Safe in a signal handler."""
        self._draining.set()
        self._ended.put(None)

    def work(self, *, once: bool = False) -> None:
        """Until `drain`; or, with `once`, until the runs that need a runner now have had one."""
        due = self._poll()
        while True:
            is_open = not self._draining.is_set()
            while due and is_open and len(self._active) < self._concurrency:
                self._begin(due.popleft())
            if not self._active and (once or not is_open):
                return
            polls = is_open and not once and not due
            with contextlib.suppress(queue.Empty):
                if ended := self._ended.get(timeout=_SHORTEST_POLL_SECONDS if polls else None):
                    self._end(*ended)
            if polls and self._is_time_to_poll():
                due = self._poll()

    def _is_time_to_poll(self) -> bool:
        is_prompted = self._next_timer <= time.time() or _touched(self._store) != self._store_touched
        interval = min(self._poll_costs) / (_PROMPTED_SHARE if is_prompted else _POLL_SHARE)
        return time.monotonic() - self._polled >= max(_SHORTEST_POLL_SECONDS, interval)

    def _poll(self) -> deque[str]:
        """Longest ready first."""
        began, self._store_touched = time.thread_time(), _touched(self._store)
        unfinished, clock = select_runs(self._store, self._query).rows, time.time()
        self._next_timer = min((row.ready_at for row in unfinished if row.ready_at > clock), default=math.inf)
        rows = sorted(Query(stalled=True).select(unfinished, clock), key=lambda row: row.ready_at)
        names = dict.fromkeys(row.name for row in rows)
        self._polled = now = time.monotonic()
        self._paused = {name: pause for name, pause in self._paused.items() if name in names or name in self._active}
        self._poll_costs.append(time.thread_time() - began)
        return deque(name for name in names if name not in self._active and self._paused.get(name, (0, 0))[1] <= now)

    def _begin(self, name: str) -> None:
        self._active.add(name)
        threading.Thread(target=lambda: self._ended.put((name, *self._attend(name))), daemon=True).start()

    def _end(self, name: str, outcome: Outcome | None, is_stuck: bool) -> None:
        self._active.remove(name)
        tries = self._paused.pop(name, (0, 0))[0]
        if is_stuck:
            self._paused[name] = tries + 1, time.monotonic() + _pause(tries)
        elif outcome and outcome.status == "waiting":  # it may have set a timer, or been answered meanwhile
            self._next_timer = 0
        if outcome:
            self._report(outcome)

    def _attend(self, name: str) -> tuple[Outcome | None, bool]:
        """What came of it, if it was resumed; and whether trying again at once would be in vain."""
        try:
            run = self._store.open(name)
            heads = history_of(run).repository.heads()
            if not _needs_runner(run):
                return None, False
            _refuse_copy(self._store, run, self._workflow.name)
            self._resume(run, heads)
            return Outcome(name, standing_of(run).status), history_of(run).repository.heads() == heads
        except _Overtaken:
            return None, False
        except RunCancelled:
            return Outcome(name, "cancelled"), False
        except BaseException as error:  # a step's sys.exit() too must not end the worker
            if (isinstance(error, RunBusy) and error.details.get("run") == name) or name not in self._store:
                return None, False
            with contextlib.suppress(GitStateError):
                return Outcome(name, self._store.open(name).status(), error), True
            return Outcome(name, "failed", error), True

    def _resume(self, run: Run, heads: dict[str, bytes]) -> None:
        history = history_of(run)
        for tries in itertools.count(1):
            try:
                drive(self._workflow, run, MAIN, self._options, Bridge(), functools.partial(_unchanged, run, heads))
                return
            except StaleSnapshot:  # somebody committed during a step, which can run again on the new head
                if tries >= _MOST_TRIES_WHEN_STALE:
                    raise
                heads = history.repository.heads()
            except InvalidState as error:
                # An answer did not fit. Left failed, the run would never be ready for the next one.
                before, heads = heads, history.repository.heads()
                moved = (history.commit(id) for ref, id in heads.items() if before.get(ref) != id)
                if not any(c.kind == "failure" and history.step(c).meta.get("answer") for c in moved):
                    raise
                self._report(Outcome(run.name, "waiting", error))


def _touched(store: Store) -> float:
    """`send` touches the store's folder."""
    try:
        return os.stat(store.path).st_ctime
    except OSError:
        return 0


def _unchanged(run: Run, heads: dict[str, bytes]) -> None:
    if history_of(run).repository.heads() != heads:
        raise _Overtaken


def _needs_runner(run: Run) -> bool:
    standing, now = standing_of(run), time.time()
    origin = history_of(run).settings(history_of(run).head(MAIN)).origin
    if "keys" in origin and "copy_of" not in origin:  # a drift's run, whose effects only that drift can answer
        return False
    if "copy_of" in origin and history_of(run).repository.head(CALLS_BRANCH) is None and standing.status == "failed":
        return False  # copied without its history: no runner died, and a resume would make every effect again
    if standing.status == "waiting":
        return standing.is_ready or any(wait.deadline and wait.deadline.timestamp() <= now for wait in standing.waits)
    return standing.status == "failed" and standing.error is None and _next_try(run) <= now


def _refuse_copy(store: Store, run: Run, workflow: str) -> None:
    """A cleaned copy and its original are the same work, so resuming both would make each effect twice."""
    origin = history_of(run).settings(history_of(run).head(MAIN)).origin
    if "copy_of" not in origin or "keys" not in origin:
        return
    created, now = run.summary().created, time.time()
    for row in select_runs(store, Query(workflow=workflow)).rows:
        if row.name != run.name and row.status != "cancelled" and row.summary(now).created == created:
            history = history_of(store.open(row.name))
            other = history.settings(history.head(MAIN))
            if (other.origin.get("keys") if "copy_of" in other.origin else other.uuid) == origin["keys"]:
                raise InvalidArgument(
                    f"It is a copy of {row.name!r}, and both would make the same effects. Remove or cancel one of them."
                )


def _next_try(run: Run) -> float:
    """A step that kills its process would kill every worker in turn. The count is in the run, so it outlives them."""
    history, log = history_of(run), call_log_of(run)
    head, tip = history.head(MAIN), history.repository.head(CALLS_BRANCH)
    if tip is None:
        return head.time + _START_SECONDS
    reports = map(log.fields, reversed(log.in_slot(slot_for("status", MAIN))))
    here = {"status": "running", "head": head.id.hex()}
    deaths = sum(1 for _ in itertools.takewhile(lambda report: report == here, reports))
    return history.commit(tip).time + _pause(deaths - _DEATHS_WITHOUT_PAUSE) if deaths > _DEATHS_WITHOUT_PAUSE else 0


def _pause(tries: int) -> float:
    return float(min(2 ** min(tries, 10), _LONGEST_PAUSE_SECONDS)) * random.uniform(1, 1.5)


def check_unfinished(workflow: Workflow[...], store: Store, labels: Mapping[str, str] | None) -> Iterator[Outcome]:
    """Each unfinished run of the workflow, with the error that would strand it under this code. Writes nothing."""
    query = Query(status=frozenset(("running", "waiting", "failed")), workflow=workflow.name, labels=labels)
    for row in select_runs(store, query).rows:
        try:
            check_resumable(workflow, store.open(row.name), has_failed=row.status == "failed")
        except RunNotFound:
            continue
        except Exception as error:
            yield Outcome(row.name, row.status, error)
        else:
            yield Outcome(row.name, row.status)
