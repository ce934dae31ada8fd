"""Effects of steps that never finished, which a change to the workflow has since moved to another position."""

from __future__ import annotations

import functools
from collections.abc import Collection

from gitstate._format.entries import EFFECT
from gitstate._recording.attempts import Known, read_attempts
from gitstate._recording.sources import Scope
from gitstate._store.call_log import CallLog, slot_for
from gitstate._values.positions import is_within
from gitstate._values.records import StepRecord


class BegunEffects:
    """A step finds its earlier attempts by position. If a deploy puts another step before it, they are found here."""

    def __init__(self, log: CallLog, series: Collection[str]) -> None:
        self._log, self._series = log, series
        self._passed: dict[str, StepRecord] = {}
        self._replaced: set[str] = set()
        self._came_from: dict[str, Collection[str]] = {}

    def note(self, step: StepRecord) -> None:
        """An operation that the workflow has got past."""
        if step.kind != "settings":
            effects = [call for call in step.calls if call.get("effect")]
            kept = StepRecord(name=step.name, kind=step.kind, args_digest=step.args_digest, calls=effects[:1])
            self._passed[step.position] = kept

    def note_moved(self, step: StepRecord, earlier: Collection[str]) -> None:
        """Other lanes had recorded a step of this name and arguments at the `earlier` positions."""
        kept = {p for p in earlier if p in self._passed and self._passed[p].args_digest == step.args_digest}
        if left := set(earlier) - kept:
            self._came_from[step.position] = left

    def any_within(self, position: str) -> bool:
        return any(is_within(known.position, position) for known in self._begun)

    def displaced(self, name: str, key: str, scope: Scope) -> Known | None:
        """An effect of that name which this step began at a position that something else now has, or that it left."""
        left = self._came_from.get(scope.position, ())
        same = (k for k in self._begun if (k.name, k.step) == (name, scope.name) and k.id not in self._replaced)
        moved = (k for k in same if (k.key == key and k.position in left) or self._is_taken(k, scope.position))
        return next(moved, None)

    def replace(self, effect: Known) -> None:
        self._replaced.add(effect.id)

    def _is_taken(self, known: Known, position: str) -> bool:
        if position != known.position and (is_within(position, known.position) or is_within(known.position, position)):
            return True
        numbers = known.position.split(".")
        fan_outs = (self._passed.get(".".join(numbers[:size])) for size in range(1, len(numbers), 2))
        there = self._passed.get(known.position)
        if there and there.name != known.step:
            return True
        return any(s and s.kind not in ("merge", "failure") for s in fan_outs)

    @functools.cached_property
    def _begun(self) -> list[Known]:
        """Read once, less the steps that are known to have finished with their effects."""
        places = [place for place, step in list(self._passed.items()) if step.calls]
        finished = {slot_for("step", series, place) for series in self._series for place in places}
        slots = (read_attempts(self._log, [slot]) for slot in self._log.slots_with(EFFECT) if slot not in finished)
        begun = [known for found in slots if found.series in self._series for known in found.effects + found.unknown]
        if begun:
            notes = (entry for slot in finished for entry in self._log.in_slot(slot) if entry.kind == EFFECT.name)
            self._replaced.update(self._log.fields(note).get("instead_of", "") for note in notes)
            self._replaced.update(known.instead_of for known in begun)
        return begun
