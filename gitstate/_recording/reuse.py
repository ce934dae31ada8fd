"""What a branch takes over from the rest of its run, after a fork or an adoption."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterable
from typing import NamedTuple

from gitstate._format.commits import Commit
from gitstate._format.entries import EFFECT
from gitstate._recording.attempts import Known, inner_calls, is_whole, read_attempts, was_cancelled
from gitstate._recording.sources import Scope
from gitstate._store.call_log import CallLog
from gitstate._store.history import History
from gitstate._store.lanes import execution_commits
from gitstate._values.records import StepRecord


class Reusable:
    """Records that steps may reuse, once each, and effects that they must not repeat."""

    def __init__(self, own: Iterable[StepRecord] = ()) -> None:
        """`own` are the branch's steps so far."""
        calls = [call for step in own if step.kind != "failure" for call in step.calls]
        self._made = {call["id"] for call in calls if not call.get("reused")}
        self._used = {call["id"] for call in calls}
        self._lock = threading.Lock()
        self._by_key: dict[str, dict[str, Known]] = {}
        self._by_place: dict[tuple[str, str], list[Known]] = {}
        self._effects: dict[str, dict[str, Known]] = {}
        """By name and id: those that have or may have happened."""
        self._replaced: set[str] = set()
        self._inner: dict[str, tuple[str, ...]] = {}

    def add_effects(self, log: CallLog, own_series: Collection[str] = ()) -> None:
        """Every effect of a run, committed or not, on any branch: each has happened for all branches."""
        for slot in log.slots_with(EFFECT):
            attempts = read_attempts(log, [slot])
            self._replaced.update(known.instead_of for known in attempts.effects + attempts.unknown)
            for known in attempts.effects + attempts.answers:
                self._note_inner(known)
            if attempts.series in own_series or any(
                known.id in self._made for known in attempts.effects + attempts.answers
            ):
                continue
            for known in attempts.effects:
                self._offer(known)
            for known in attempts.effects + attempts.unknown:
                self._effects.setdefault(known.name, {})[known.id] = known

    def add_steps(self, log: CallLog, steps: list[StepRecord], *, effects_only: bool) -> None:
        """`steps` were left behind, and come oldest first."""
        last_attempts = {step.position: step for step in steps}
        for step in steps:
            for call in step.calls:
                entry = log.find(call["id"])
                known = Known(log, call["id"], "", call["name"], "effect" in call, step.name, step.position)
                if entry is None and known.effect:  # the run was shared without its calls
                    self._effects.setdefault(known.name, {})[known.id] = known
                if entry is None or not (known.effect or (not effects_only and last_attempts[step.position] is step)):
                    continue
                fields = log.fields(entry)
                known = known._replace(key=fields.get("key", ""), whole=is_whole(fields), inner=inner_calls(fields))
                self._note_inner(known)
                # An error that a finished step caught is offered too, so that the step takes the same path.
                if known.whole or (step.kind == "step" and "error" in fields and not was_cancelled(fields["error"])):
                    self._offer(known)

    def _offer(self, known: Known) -> None:
        group = self._by_key.setdefault(known.key, {})
        if group.get(known.id) != known:
            group[known.id] = known
            self._by_place.setdefault((known.step, known.position), []).append(known)

    def _note_inner(self, known: Known) -> None:
        if known.inner:
            self._inner[known.id] = known.inner
            self._use([known.id] if known.id in self._used else ())

    def use(self, ids: Iterable[str]) -> None:
        with self._lock:
            self._use(ids)

    def _use(self, ids: Iterable[str]) -> None:
        """With the calls that their functions made."""
        for id in ids:
            self._used.add(id)
            self._use(self._inner.pop(id, ()))

    def take(self, key: str, step: Scope, *, any_step: bool) -> Known | None:
        """The best unused record. A tool may answer differently as time passes, so its record stays with its step."""
        with self._lock:
            found = next((known for known in self._at(step) if known.key == key), None)
            if found is None:
                others = [k for k in self._by_key.get(key, {}).values() if k.whole and k.id not in self._used]
                found = next((k for k in others if k.step == step.name), others[0] if others and any_step else None)
            if found:
                self._use([found.id])
            return found

    def unused_with(self, key: str) -> list[Known]:
        with self._lock:
            return [known for known in self._by_key.get(key, {}).values() if known.id not in self._used]

    def at(self, step: Scope) -> list[Known]:
        """The unused records of this very step."""
        with self._lock:
            return self._at(step)

    def _at(self, step: Scope) -> list[Known]:
        return [known for known in self._by_place.get((step.name, step.position), ()) if known.id not in self._used]

    def effect_named(self, name: str, position: str) -> Known | None:
        """An effect that this branch has neither reused nor been allowed to repeat."""
        with self._lock:
            named = self._effects.get(name, {}).values()
            pending = (known for known in named if known.id not in self._used and known.id not in self._replaced)
            return min(pending, key=lambda known: known.position != position, default=None)

    def replace(self, effect: Known) -> None:
        with self._lock:
            self._replaced.add(effect.id)


def left_behind(history: History, turn: Commit, own: Collection[bytes]) -> list[Commit]:
    """The commits that a fork or an adoption set aside, oldest first."""
    heads = [bytes.fromhex(id) for id in history.step(turn).meta.get("from", ())] or list(turn.parents[:1])
    return [commit for commit in execution_commits(history, heads) if commit.id not in own]


class Reuse(NamedTuple):
    """What holds for all the steps of one execution."""

    records: Reusable
    series: list[str]
    """The lane prefixes whose unfinished steps it continues, its own last."""
    allow_effects: bool = False
    is_trial: bool = False
    """A fork or a drift: nothing new may happen in the outside world."""
