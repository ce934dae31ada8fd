"""What all the branches of one execution share."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gitstate._format.commits import Commit
from gitstate._store.edits import check_rules
from gitstate._store.history import stale
from gitstate._store.lanes import lane_prefix
from gitstate._store.progress import record_status
from gitstate._store.run import Run
from gitstate._values.records import StepRecord
from gitstate._workflows.books import Inheritance, Reuse
from gitstate._workflows.bridge import Bridge
from gitstate._workflows.budget import Budget
from gitstate._workflows.events import Event
from gitstate._workflows.shape import STANDARD_RULES, Shape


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


@dataclass(frozen=True, kw_only=True)
class Declared:
    """What `@workflow` was given."""

    rules: dict[str, str]
    shape: Shape
    max_temperature: float
    budget: int | None


class Runner:
    def __init__(self, run: Run, branch: str, options: Options, bridge: Bridge, declared: Declared) -> None:
        self.run, self.history, self.log = run, run._history, run._log
        self.branch, self.options, self.bridge = branch, options, bridge
        self.declared, self.shape, self.budget = declared, declared.shape, Budget(declared.budget)
        self.lineage = list(self.history.lineage(self.history.head(branch), follow_adopted=True))
        self.settings = self.history.settings(self.lineage[0])
        self.prefix = lane_prefix(branch, self.lineage)
        self.lock = threading.RLock()
        self.is_live = self._is_up_to_date = False
        self.replayed_steps = self.replayed_calls = 0
        self.last_model: str | None = None
        self.answers_taken: set[str] | None = None
        self.forked_at: str | None = None
        self.left_behind: list[Commit] = []
        """The steps of the branch that this one was forked from, after the fork."""
        self.reuse = Reuse(Inheritance(), options.fresh, options.allow_effects, options.effects_from is not None)
        if not options.replaying:
            self._inherit()

    def go_live(self) -> None:
        """Say that the branch is running, once, before anything is done that a crash could cut short."""
        with self.lock:
            if not self.is_live:
                record_status(self.log, self.branch, "running")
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
        self.shape.upgrade(head)
        rules = self.settings.rules | check_rules(self.declared.rules, self.history.functions) | STANDARD_RULES
        limit = self.declared.max_temperature
        if (rules, limit) != (self.settings.rules, self.settings.max_temperature):
            step = StepRecord(name="set rules", branch=self.branch)
            run._change_settings(step, lambda settings: replace(settings, rules=rules, max_temperature=limit))
        return True

    def notify(self, event: Event) -> None:
        if self.options.on_event:
            self.options.on_event(event)

    def model(self) -> str | None:
        """The model for calls that name none; failing all else, the one that this run has used."""
        return self.options.model or os.environ.get("GITSTATE_MODEL") or self.last_model

    def note_calls(self, calls: list[dict[str, Any]]) -> None:
        for call in calls:
            self.reuse.inheritance.account_for(call)

    def _inherit(self) -> None:
        history, inheritance, fresh = self.history, self.reuse.inheritance, self.options.fresh
        if source := self.options.effects_from:
            theirs = source._history.story(list(source._history.heads().values()))
            inheritance.add(source._log, map(source._history.step, theirs), effects_only=True)
        turns = [commit for commit in self.lineage if commit.kind in ("fork", "adopt")]
        own = {commit.id for commit in history.story([self.lineage[0].id], follow_adopted=True)} if turns else set()
        for commit in turns:
            meta = history.step(commit).meta
            is_own_fork = commit is turns[0] and commit.kind == "fork"
            heads = [bytes.fromhex(id) for id in meta.get("from", ())] or list(commit.parents[:1])
            # A fork may be shared without the branch that it came from.
            heads = [id for id in heads if history.repository.find(id.hex())]
            behind = [found for found in history.story(heads, follow_adopted=True) if found.id not in own]
            steps = [history.step(found) for found in behind]
            inheritance.add(self.log, steps, effects_only=fresh or meta.get("fresh", False) or not is_own_fork)
            if is_own_fork:
                self.reuse = self.reuse._replace(is_trial=True)
                self.left_behind = [] if fresh or meta.get("fresh") else behind
                self.forked_at = meta.get("at")
                self.last_model = next((step.meta["model"] for step in steps if "model" in step.meta), None)
