"""Reading back what the attempts at one step left in the call log."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gitstate._format.entries import EFFECT
from gitstate._store.call_log import CallLog

WITHHELD = "withheld:"
"""In a copy without calls, an effect's key is this and the id of the entry that the copy lacks. No request has it."""


class Known(NamedTuple):
    """A recorded call less its bodies, or the note that an effect began."""

    log: CallLog
    id: str
    key: str
    name: str
    effect: bool
    step: str = ""
    position: str = ""
    whole: bool = True
    """Neither an error nor a stream that was cut short."""
    instead_of: str = ""
    """The id of the effect that the user allowed this one to repeat."""
    inner: tuple[str, ...] = ()
    """The ids of the calls that its function made."""

    @property
    def is_withheld(self) -> bool:
        return self.key.startswith(WITHHELD)


def is_whole(fields: dict[str, Any]) -> bool:
    return "error" not in fields and bool(fields.get("complete", True))


def inner_calls(fields: dict[str, Any]) -> tuple[str, ...]:
    return tuple(fields.get("inner", ()))


def was_cancelled(error: Mapping[str, Any] | None) -> bool:
    """Whether the step gave up on the call. Only a replay uses such a record; all else asks again."""
    return isinstance(error, dict) and error.get("type") == "CancelledError"


@dataclass
class Attempts:
    """The calls in one step's slot, by what a further attempt may do with them."""

    attempt: int = 0
    answers: list[Known] = field(default_factory=list)
    """The last attempt's calls, less the effects that succeeded."""
    effects: list[Known] = field(default_factory=list)
    """Those that succeeded, in any attempt."""
    unknown: list[Known] = field(default_factory=list)
    """Effects that began and have no outcome."""
    series: str = ""
    """The prefix of the branches on which the effects were made."""
    only: dict[str, str] = field(default_factory=dict)
    """By name, the key of each withheld effect that was the step's only one of that name."""

    def settle(self, key: str) -> Known | None:
        """An effect has an outcome: give the note of its beginning."""
        begun = next((known for known in reversed(self.unknown) if known.key == key), None)
        if begun:
            self.unknown.remove(begun)
        return begun


def read_attempts(log: CallLog, slots: Iterable[str]) -> Attempts:
    attempts = Attempts()
    for entry in (entry for slot in slots for entry in log.in_slot(slot)):
        fields = log.fields(entry)
        known = Known(log, entry.id, fields.get("key", ""), fields.get("name", ""), "effect" in fields)
        if known.is_withheld and log.find(known.key.removeprefix(WITHHELD)):
            continue  # the record itself has arrived since
        if entry.kind == EFFECT.name:
            attempts.series = fields.get("series", "")
            place = {name: fields.get(name, "") for name in ("step", "position", "instead_of")}
            attempts.unknown = [k for k in attempts.unknown if not (k.is_withheld and k.id == place["instead_of"])]
            attempts.unknown.append(known._replace(effect=True, **place))
            if fields.get("only"):
                attempts.only[known.name] = known.key
            continue
        if not known.effect and was_cancelled(fields.get("error")):
            continue
        if "settled" in fields:  # a person's word replaces whatever the attempts saw of it
            attempts.answers = [earlier for earlier in attempts.answers if earlier.key != known.key]
            if "error" in fields:
                attempts.settle(known.key)
                continue
        if fields.get("attempt", 0) > attempts.attempt:
            attempts.attempt, attempts.answers = fields["attempt"], []
        begun = attempts.settle(known.key) if known.effect and fields.get("complete", True) else None
        known = (begun or known)._replace(id=entry.id, whole=is_whole(fields), inner=inner_calls(fields))
        (attempts.effects if known.effect and known.whole else attempts.answers).append(known)
    return attempts
