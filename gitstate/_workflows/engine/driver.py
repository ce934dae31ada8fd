"""What all the branches of one execution share."""

from __future__ import annotations

import copy
import functools
import inspect
import logging
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from gitstate._errors import GitStateError, InvalidArgument
from gitstate._format.commits import Commit
from gitstate._recording.displaced import BegunEffects
from gitstate._recording.reuse import Reusable, Reuse, left_behind
from gitstate._store.answers import Inbox
from gitstate._store.cancelling import CancelWatch
from gitstate._store.edits import check_rules
from gitstate._store.history import MAIN, stale
from gitstate._store.in_flight import InFlight
from gitstate._store.interface import call_log_of, change_settings, history_of
from gitstate._store.lanes import execution_commits, lane_commits, lane_heads, lane_prefix, open_lanes, take_over_lanes
from gitstate._store.progress import last_report, record_status
from gitstate._store.questions import refuse_cancelled
from gitstate._store.run import Run
from gitstate._values.paths import brief
from gitstate._values.positions import is_lane, is_within
from gitstate._values.records import StepRecord
from gitstate._workflows.engine.bridge import Bridge
from gitstate._workflows.engine.budget import Budget
from gitstate._workflows.engine.folders import FileOptions, Folders, notices
from gitstate._workflows.engine.interrupts import warn
from gitstate._workflows.engine.overwrites import SetValues
from gitstate._workflows.engine.stale_results import StaleResults
from gitstate._workflows.engine.state_schema import STANDARD_RULES, StateSchema
from gitstate._workflows.engine.trials import Trial
from gitstate._workflows.events import Event


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the caller of start, resume, fork or replay asked for."""

    deps: Any = None
    on_event: Callable[[Event], object] | None = None
    model: str | None = None
    fresh: bool = False
    allow_effects: bool = False
    effects_from: Run | None = None
    replaying: bool = False
    dry_run: bool = False
    """Pass over what is recorded, and stop where a resume would begin to act."""
    reads_as_released: bool | None = None
    """Whether `flow.get` reads a model as release 1.0 did. With None, the run's record decides."""
    files: FileOptions = field(default_factory=FileOptions)
    draining: threading.Event | None = None
    """Once it is set, steps that are running finish and no other starts."""
    trial: Trial | None = None
    set_paths: Sequence[Any] = ()
    """What the fork that is being made has set."""

    @property
    def writes_nothing(self) -> bool:
        return self.replaying or self.dry_run

    def __post_init__(self) -> None:
        if self.on_event is not None and (not callable(self.on_event) or inspect.iscoroutinefunction(self.on_event)):
            hint = "Give a plain function. It is called from any thread, so reach a loop with call_soon_threadsafe."
            raise InvalidArgument(f"on_event= cannot be {brief(self.on_event)}.", hint)


@dataclass(frozen=True, kw_only=True)
class Declared:
    """What `@workflow` was given."""

    rules: dict[str, str]
    state_schema: StateSchema
    max_temperature: float
    budget: int | None


class Heads(NamedTuple):
    """Where a branch and its lanes, by position, would stand: a fork is tried on these before it is written."""

    own: Commit
    lanes: dict[str, bytes]


class Driver:
    """One start, resume, fork or replay of a workflow on one branch. `Workflow` makes it, and its cursors share it."""

    def __init__(
        self, run: Run, branch: str, options: Options, bridge: Bridge, declared: Declared, heads: Heads | None = None
    ) -> None:
        self.run, self.history, self.log = run, history_of(run), call_log_of(run)
        self.branch, self.options, self.bridge = branch, options, bridge
        self.declared, self.state_schema, self.budget = declared, declared.state_schema, Budget(declared.budget)
        self.lineage = list(
            self.history.lineage(heads.own if heads else self.history.head(branch), follow_adopted=True)
        )
        self._heads, self.cancels = heads, CancelWatch(self.history, branch, self.lineage[0])
        self.settings = self.history.settings(self.lineage[0])
        self.prefix = lane_prefix(branch, self.lineage)
        self.lock, self._deciding = threading.RLock(), threading.Lock()
        self._reads_as_released = options.reads_as_released
        self.passes: Callable[[Driver], bool] = lambda driver: True
        """Whether the workflow gets past all its record in another driver's dry run. `execute` sets it."""
        self.is_live = self.is_paused = self._has_warned = self._is_up_to_date = self._listener_failed = False
        self.replayed_steps = self.replayed_calls = 0
        self.last_model: str | None = None
        self._in_flight = None if options.writes_nothing else InFlight(self.history, branch)
        self.inbox = Inbox(self.history, self.log, branch, self.lineage)
        self.forked_at: str | None = None
        self.edited_at: str | None = None
        """The position of the step in which the fork replaces a call's outcome."""
        self.set_values = SetValues(options.set_paths)
        self.left_behind: list[Commit] = []
        """The steps of the branch that this one was forked from, after the fork."""
        self.reuse = Reuse(Reusable(), [self.prefix], options.allow_effects)
        self.stale = StaleResults(self.log)
        self.folders: Folders | None = None
        if not options.dry_run and self.history.files_id(self.lineage[0]):
            tell, tells = notices(options.on_event, branch), bool(options.on_event) and not options.files.in_scratch
            self.folders = Folders(self.history, options.files, tell, replaying=options.replaying, tells=tells)
        if not options.writes_nothing:
            refuse_cancelled(self.history, branch, self.lineage)
            bridge.look_outside = self._stop_if_cancelled
            self._offer_reuse()
        self.begun = BegunEffects(self.log, self.reuse.series)

    def dry_twin(self) -> Driver:
        """For cursors that pass over part of this execution's record ahead of its own, unseen."""
        twin = copy.copy(self)
        twin.options, twin.folders = replace(self.options, dry_run=True, on_event=None), None
        return twin

    def reads_as_released(self) -> bool:
        """Release 1.0 lost some fields of a model. A run whose record depends on that goes on as it began."""

        def passes(as_released: bool) -> bool:
            options = Options(deps=self.options.deps, dry_run=True, reads_as_released=as_released)
            return self.passes(Driver(self.run, self.branch, options, Bridge(), self.declared, self._heads))

        with self._deciding:
            if self._reads_as_released is None:
                has_begun = self.open_lanes or any(commit.trailer("Position") for commit in self.lineage)
                self._reads_as_released = bool(has_begun) and not passes(False) and passes(True)
            return self._reads_as_released

    def lanes(self) -> dict[str, bytes]:
        return self._heads.lanes if self._heads else lane_heads(self.history, self.prefix)

    def lane_head(self, name: str) -> Commit | None:
        if self._heads is None:
            return self.history.find_head(name)
        id = self._heads.lanes.get(name.removeprefix(f"{self.prefix}."))
        return self.history.commit(id) if id else None

    def question_within(self, position: str) -> StepRecord | None:
        """An open question of the fan-out at this position, which no other operation may take the place of."""
        asked = (head for place, head in self.open_lanes.items() if head.kind == "wait" and is_within(place, position))
        return next(map(self.history.step, asked), None)

    @functools.cached_property
    def open_lanes(self) -> dict[str, Commit]:
        """By position, the heads of the lanes that had not been merged when this execution began."""
        ended = {commit.trailer("Position") for commit in self.lineage}
        return {p: self.history.commit(id) for p, id in self.lanes().items() if p.partition(".")[0] not in ended}

    def places_in_open_lanes(self, step: StepRecord) -> list[str]:
        """The positions at which those lanes had recorded a step of this name and arguments."""
        return self._open_steps.get((step.name, step.args_digest), [])

    @functools.cached_property
    def _open_steps(self) -> dict[tuple[str, str], list[str]]:
        found: dict[tuple[str, str], list[str]] = {}
        for lane, head in self.open_lanes.items():
            for step in map(self.history.step, lane_commits(self.history, head, lane)):
                found.setdefault((step.name, step.args_digest), []).append(step.position)
        return found

    def _stop_if_cancelled(self) -> None:
        try:
            self.cancels.check()
        except GitStateError as error:  # or the run is gone
            self.bridge.stop(error)

    def pauses(self) -> bool:
        self.is_paused = bool(self.options.draining and self.options.draining.is_set())
        return self.is_paused

    def has_finished(self) -> bool:
        """Whether a runner has seen the workflow return, and this one has added nothing."""
        return not self.is_live and self._was_done

    @functools.cached_property
    def _was_done(self) -> bool:
        """A report says nothing of a branch that has since been taken back to an earlier snapshot."""
        report = {} if self._heads else last_report(self.history, self.log, self.branch)
        return report.get("status") == "done" and any(commit.id.hex() == report.get("head") for commit in self.lineage)

    def warn_if_finished(self, step: str) -> None:
        with self.lock:
            if self.has_finished() and not self._has_warned:
                warn(
                    f"Run {self.run.name!r} had finished, but the workflow now goes on to {step!r}, so that is run. "
                    "To keep new steps from older runs, put them under `if flow.patched(NAME):`."
                )
                self._has_warned = True

    def go_live(self) -> None:
        """Say that the branch is running, once, before anything is done that a crash could cut short."""
        with self.lock:
            if not self.is_live:
                with self.history.locked():
                    self.cancels.check()
                    record_status(self.log, self.branch, "running", head=self.cancels.head.id.hex())
                self.is_live = True

    def bring_up_to_date(self) -> bool:
        """Commit, once, what a deploy has changed in the workflow's settings. True if the head may have moved.

        This waits until every recorded step has passed, so that the wrong workflow's code changes nothing.
        """
        if self._is_up_to_date:
            return False
        self._is_up_to_date = True
        run, head = self.run, self.run.head(self.branch)
        if head.id != self.lineage[0].id.hex():
            raise stale(self.branch, self.lineage[0].id, bytes.fromhex(head.id))
        self.state_schema.upgrade(head)
        rules = self.settings.rules | check_rules(self.declared.rules, self.history.functions) | STANDARD_RULES
        limit = self.declared.max_temperature
        if (rules, limit) != (self.settings.rules, self.settings.max_temperature):
            step = StepRecord(name="set rules", branch=self.branch)
            change_settings(run, step, lambda settings: replace(settings, rules=rules, max_temperature=limit))
        if self.has_new_model():
            step = StepRecord(
                name="set model", branch=self.branch, meta=self.history.plain({"model": self.options.model})
            )
            change_settings(run, step, lambda settings: settings)
        return True

    def notify(self, event: Event) -> None:
        """A listener only watches: its trouble must not become a step's failure, or reach the workflow."""
        if self._in_flight and event.kind == "started":
            self._in_flight.begin(event.position, event.step, event.branch)
        elif self._in_flight and event.kind in ("finished", "failed"):
            self._in_flight.end(event.position)
        try:
            if self.options.on_event:
                self.options.on_event(event)
        except Exception:
            if not self._listener_failed:
                self._listener_failed = True
                logging.getLogger("gitstate").exception("on_event= raised, and run %r goes on.", self.run.name)

    def model(self) -> str | None:
        """The model for calls that name none. A branch keeps the one that it was given, or has used."""
        return self.options.model or self._given_model or self.last_model or os.environ.get("GITSTATE_MODEL")

    def has_new_model(self) -> bool:
        return self.options.model not in (None, "", self._given_model or self.last_model) and not self.has_finished()

    @functools.cached_property
    def _given_model(self) -> str | None:
        """By the latest resume or fork that named one, else by the start."""
        turns = (self.history.step(commit) for commit in self.lineage if commit.kind in ("settings", "fork"))
        return next((step.meta["model"] for step in turns if "model" in step.meta), self.settings.origin.get("model"))

    def _offer_reuse(self) -> None:
        history = self.history
        turns = [commit for commit in self.lineage if commit.kind in ("fork", "adopt")]
        if source := self.options.effects_from:
            self.reuse.records.add_effects(call_log_of(source))
            theirs = history_of(source).oldest_first(list(history_of(source).heads().values()))
            self.reuse.records.add_steps(
                call_log_of(source), list(map(history_of(source).step, theirs)), effects_only=True
            )
            self.reuse = self.reuse._replace(is_trial=True)
        if not turns and self.branch == MAIN:
            return
        is_adopted = turns and turns[0].kind == "adopt"
        adopted = take_over_lanes(history, self.branch, self.lineage) if is_adopted else None
        series = [adopted, self.prefix] if adopted else [self.prefix]
        heads = [self.lineage[0].id, *open_lanes(history, self.prefix, self.lineage).values()]
        own = {commit.id: history.step(commit) for commit in execution_commits(history, heads)}
        records = Reusable(own.values())
        records.add_effects(self.log, series)
        self.reuse = self.reuse._replace(records=records, series=series)
        for turn in turns:
            behind, meta = left_behind(history, turn, own), history.step(turn).meta
            steps = list(map(history.step, behind))
            is_own_fork = turn is turns[0] and turn.kind == "fork"
            reuses = is_own_fork and not (self.options.fresh or meta.get("fresh"))
            records.add_steps(self.log, steps, effects_only=not reuses)
            if is_own_fork:
                self.reuse = self.reuse._replace(is_trial=True)
                self.left_behind, self.forked_at = behind if reuses else [], meta.get("at")
                self.edited_at = self.forked_at if meta.get("edit") else None
                made_here = (self.branch, self.prefix)
                kept = (s for s in own.values() if s.branch not in made_here and not is_lane(s.branch, self.prefix))
                self.stale = StaleResults(self.log, steps if reuses else (), kept)
                self.last_model = next((step.meta["model"] for step in steps if "model" in step.meta), None)
