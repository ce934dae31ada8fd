"""The calls of a live step: what it may reuse from before a crash or a fork, and when an effect must stop."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

from gitstate._errors import EffectBlocked
from gitstate._store.call_log import CallLog
from gitstate._store.calls import load_call, write_call
from gitstate._values.identity import request_key
from gitstate._values.records import Call, StepRecord


class Known(NamedTuple):
    """A recorded call, less its bodies."""

    log: CallLog
    id: str
    key: str
    name: str
    effect: bool
    step: str = ""
    position: str = ""


class Inheritance:
    """Calls from the steps that a fork or an adoption left behind, or the effects of a drift's first run."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_key: dict[str, dict[str, Known]] = {}
        self._keys: dict[str, str] = {}
        self._effects: dict[str, str] = {}

    def add(self, log: CallLog, steps: Iterable[StepRecord], *, effects_only: bool) -> None:
        for step in steps:
            for call in step.calls:
                entry = log.find(call["id"]) if call.get("effect") or not effects_only else None
                fields = log.fields(entry) if entry else {}
                if call.get("effect") and "error" not in fields:
                    self._effects[call["id"]] = call["name"]
                if "key" in fields and "error" not in fields and fields.get("complete", True):
                    known = Known(
                        log, call["id"], fields["key"], call["name"], "effect" in fields, step.name, step.position
                    )
                    self._by_key.setdefault(known.key, {})[known.id] = known
                    self._keys[known.id] = known.key

    def account_for(self, call: dict[str, Any]) -> None:
        """Note a call of a committed step: it has used a record up, or was allowed in place of an effect."""
        with self._lock:
            self._discard(call["id"])
            if call.get("effect") and not call.get("reused"):
                self._discard(next((id for id, name in self._effects.items() if name == call["name"]), ""))

    def _discard(self, id: str) -> None:
        self._effects.pop(id, None)
        if key := self._keys.pop(id, None):
            del self._by_key[key][id]

    def matching(self, key: str, step: str, position: str, *, any_step: bool) -> list[Known]:
        """Best first. A tool may answer differently as time passes, so its record is kept for its own step."""
        with self._lock:
            found = [known for known in self._by_key.get(key, {}).values() if any_step or known.step == step]
        return sorted(found, key=lambda known: (known.step != step, known.position != position))

    def take(self, known: Known) -> bool:
        """Each record is reused once. False if a sibling branch took it first."""
        with self._lock:
            available = known.id in self._keys
            self._discard(known.id)
        return available

    def of_step(self, step: str) -> list[Known]:
        with self._lock:
            return [known for group in self._by_key.values() for known in group.values() if known.step == step]

    def has_effect(self, name: str) -> bool:
        with self._lock:
            return name in self._effects.values()


class Reuse(NamedTuple):
    """What the user asked of the whole execution."""

    inheritance: Inheritance
    fresh: bool = False
    allow_effects: bool = False
    is_trial: bool = False
    """A fork or a drift: nothing new may happen in the outside world."""


class LiveBook:
    """Writes each call to the step's slot in the call log, where a resume finds it."""

    def __init__(self, log: CallLog, slot: str, step: StepRecord, reuse: Reuse, *, failed_before: bool) -> None:
        self._log, self._slot, self._step, self._reuse = log, slot, step, reuse
        self._attempt = 0
        self._effects: list[Known] = []
        self._unknown: dict[str, str] = {}
        """Effects that began and have no outcome, as key to name."""
        self._unused = self._read_slot(failed_before)
        self._left_open = set(self._unknown.values())
        if reuse.fresh:
            self.retry()

    def _read_slot(self, failed_before: bool) -> list[Known]:
        answers: list[tuple[Known, bool]] = []
        for entry in self._log.in_slot(self._slot):
            fields = self._log.fields(entry)
            known = Known(self._log, entry.id, fields.get("key", ""), fields.get("name", ""), "effect" in fields)
            if entry.kind == "effect":
                self._unknown[known.key] = known.name
                continue
            self._unknown.pop(known.key, None)
            if fields.get("attempt", 0) > self._attempt:
                self._attempt, answers = fields["attempt"], []
            whole = "error" not in fields and fields.get("complete", True)
            if known.effect and whole:
                self._effects.append(known)
            else:
                answers.append((known, whole))
        # An error that the step got past is part of its story. One that may have ended it deserves another try.
        passed = 0 if failed_before else len(answers) - 1
        return [known for index, (known, whole) in enumerate(answers) if whole or index < passed] + self._effects

    def retry(self) -> None:
        self._attempt += 1
        self._unused = list(self._effects)
        self._left_open = set(self._unknown.values())

    def reusable(self) -> list[Call]:
        """All that the step might reuse, for a worker that cannot ask."""
        inherited = [k for k in self._reuse.inheritance.of_step(self._step.name) if k.position == self._step.position]
        return [self._load(known) for known in self._unused + inherited]

    def answer(self, call: Call) -> Call | None:
        key = request_key(call)
        known = next((known for known in self._unused if known.key == key), None)
        if known:
            self._unused.remove(known)
            return self._load(known)
        inheritance, step = self._reuse.inheritance, self._step
        for known in inheritance.matching(key, step.name, step.position, any_step=call.kind == "model" or call.effect):
            if inheritance.take(known):
                self._effects += [known] if known.effect else []
                return self._load(known)
        if call.effect:
            self._begin_effect(call, key)
        return None

    def _load(self, known: Known) -> Call:
        call = load_call(known.log, known.id)
        if known.log is not self._log:  # from another run, and this one must replay by itself
            call = write_call(self._log, call, self._slot, key=known.key, attempt=self._attempt)
        return call

    def _begin_effect(self, call: Call, key: str) -> None:
        if not self._reuse.allow_effects and (risk := self._risk(call)):
            raise EffectBlocked(
                f"Step {self._step.name!r} would make the call {call.name!r}, which has an effect, but {risk}.",
                "Check what has really happened. To make the call, pass --allow-effects (allow_effects=True).",
                step=self._step.name,
                call=call.name,
            )
        self._log.append("effect", f"begin {call.name}", self._slot, {"name": call.name, "key": key})
        self._unknown[key] = call.name

    def _risk(self, call: Call) -> str | None:
        if call.name in self._left_open:
            return "an earlier try began it and its outcome is unknown"
        if any(k.effect and k.name == call.name for k in self._unused) or self._reuse.inheritance.has_effect(call.name):
            return "it was already made with another request"
        return "this is a fork or a drift run, and there is no record to reuse" if self._reuse.is_trial else None

    def write(self, call: Call) -> Call:
        key = request_key(call)
        call = write_call(self._log, call, self._slot, key=key, attempt=self._attempt)
        if call.effect:
            self._unknown.pop(key, None)
            self._effects += [] if call.error else [Known(self._log, call.id, key, call.name, True)]
        return call
