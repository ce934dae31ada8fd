"""The calls of a live step: what it may reuse from before a crash or a fork, and when an effect must stop."""

from __future__ import annotations

import threading
from typing import NamedTuple

from gitstate._errors import EffectBlocked
from gitstate._store.call_log import CallLog, slot_for
from gitstate._store.calls import load_call, write_call
from gitstate._values.identity import request_key
from gitstate._values.records import Call, StepRecord
from gitstate._workflows.inheritance import Inheritance
from gitstate._workflows.slots import Known, read_tries


class Reuse(NamedTuple):
    """What holds for the whole execution."""

    inheritance: Inheritance
    series: list[str]
    """The lane prefixes whose unfinished steps it continues, its own last."""
    fresh: bool = False
    allow_effects: bool = False
    is_trial: bool = False
    """A fork or a drift: nothing new may happen in the outside world."""


class LiveBook:
    """Writes each call to the step's slot in the call log, where a resume finds it."""

    def __init__(self, log: CallLog, step: StepRecord, reuse: Reuse, failures: list[StepRecord]) -> None:
        """`failures` are the step's earlier ones."""
        slots = [slot_for("step", series, step.position) for series in reuse.series]
        self._log, self._slot, self._step, self._reuse = log, slots[-1], step, reuse
        self._lock = threading.Lock()  # a step's threads share the book, as does an attempt that timed out
        self._tries = tries = read_tries(log, slots)
        effects = (call for failure in failures for call in failure.calls if call.get("effect"))
        self._dropped = {call["name"] for call in effects if not log.find(call["id"])}
        self._inherited: list[Known] = []
        self._in_doubt = list(tries.unknown)
        """Effects of earlier tries that have no outcome."""
        self._lost: set[str] = set()
        """The keys of effects that ended with no outcome in this attempt."""
        # An error that the step got past is part of its story. One that may have ended it deserves another try.
        passed = 0 if failures else len(tries.answers) - 1
        self._unused = [k for index, k in enumerate(tries.answers) if k.whole or index < passed] + tries.effects
        if reuse.fresh:
            self.retry()

    def retry(self) -> None:
        with self._lock:
            self._tries.attempt += 1
            self._unused = self._inherited + self._tries.effects
            self._in_doubt = list(self._tries.unknown)

    def reusable(self) -> list[Call]:
        """All that the step might reuse, for a worker that cannot ask."""
        return [self._load(known) for known in self._unused + self._reuse.inheritance.at(self._step)]

    def answer(self, call: Call) -> Call | None:
        key = request_key(call)
        with self._lock:
            if known := next((known for known in self._unused if known.key == key), None):
                self._unused.remove(known)
            elif known := self._reuse.inheritance.take(key, self._step, any_step=call.kind == "model" or call.effect):
                self._inherited += [known] if known.effect and known.whole else []
            elif call.effect:
                self._begin_effect(call, key)
        return self._load(known) if known else None

    def _load(self, known: Known) -> Call:
        call = load_call(known.log, known.id)
        if known.log is not self._log:  # from another run, and this one must replay by itself
            call = write_call(self._log, call, self._slot, key=known.key, attempt=self._tries.attempt)
        return call

    def _begin_effect(self, call: Call, key: str) -> None:
        step, inheritance = self._step, self._reuse.inheritance
        earlier = inheritance.effect_named(call.name, step.position)
        if not self._reuse.allow_effects and (risk := self._risk(call.name, key, earlier)):
            raise EffectBlocked(
                f"Step {step.name!r} would make the call {call.name!r}, which has an effect, but {risk}.",
                "Check what has really happened. To make the call, pass --allow-effects (allow_effects=True).",
                step=step.name,
                call=call.name,
            )
        if begun := next((known for known in self._in_doubt if known.key == key), None):
            self._in_doubt.remove(begun)  # its note stands for this try, whose outcome settles it
            return
        note = {"name": call.name, "key": key, "step": step.name, "position": step.position}
        if earlier:
            note["instead_of"] = earlier.id
            inheritance.replace(earlier)
        id = self._log.append("effect", f"begin {call.name}", self._slot, {**note, "series": self._reuse.series[-1]})
        self._tries.unknown.append(Known(self._log, id, key, call.name, True))

    def _risk(self, name: str, key: str, earlier: Known | None) -> str | None:
        if key in self._lost or any(known.name == name for known in self._in_doubt):
            return "an earlier try began it and its outcome is unknown"
        if name in self._dropped:
            return "an earlier try made it, and this copy of the run lacks the record"
        if earlier:
            return f"step {earlier.step!r} has already begun one of that name, and no record fits this request"
        if any(known.effect and known.whole and known.name == name for known in self._unused):
            return "it was already made with another request"
        return "this is a fork or a drift run, and there is no record to reuse" if self._reuse.is_trial else None

    def write(self, call: Call) -> Call:
        key = request_key(call)
        call = write_call(self._log, call, self._slot, key=key, attempt=self._tries.attempt)
        with self._lock:
            if call.effect and not call.complete:
                self._lost.add(key)
            elif call.effect:
                self._tries.settle(key)
                self._tries.effects += [] if call.error else [Known(self._log, call.id, key, call.name, True)]
        return call
