"""Effects whose outcome is unknown, and recording what a person has found out about one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gitstate._errors import InvalidArgument, RunBusy
from gitstate._format.entries import EFFECT
from gitstate._recording.attempts import read_attempts
from gitstate._store.authors import Author
from gitstate._store.call_entries import write_call
from gitstate._store.interface import call_log_of, history_of
from gitstate._store.removal import is_running
from gitstate._store.run import Run
from gitstate._values.paths import MISSING, brief
from gitstate._values.records import Call


@dataclass(frozen=True)
class OpenEffect:
    """A call with `effect=True` that began, and of which no end was recorded."""

    id: str
    name: str
    step: str
    position: str
    series: str
    request: Any
    """None if release 1.0 began it."""


def open_effects(run: Run) -> list[OpenEffect]:
    return [effect for effect, _, _ in _with_places(run)]


def _with_places(run: Run) -> list[tuple[OpenEffect, str, dict[str, Any]]]:
    """Each with its slot, and the fields by which its step finds a record."""
    log, found = call_log_of(run), []
    for slot in log.slots_with(EFFECT):
        attempts = read_attempts(log, [slot])
        for known in attempts.unknown:
            note = log.find(known.id)
            request = log.body(note, "request") if note else None
            effect = OpenEffect(known.id, known.name, known.step, known.position, attempts.series, request)
            found.append((effect, slot, {"key": known.key, "attempt": attempts.attempt}))
    return found


def settle(run: Run, id: str, author: Author, result: Any = MISSING) -> OpenEffect:
    """With a `result` it happened, and a resume gets that. With none it did not, and a resume makes the call."""
    history = history_of(run)
    with history.locked():
        if is_running(str(run.path)):
            raise RunBusy(
                f"Run {run.name!r} is running, so its effects may still be under way.", "Wait until it stops."
            )
        matches = [found for found in _with_places(run) if id and found[0].id.startswith(id.lower())]
        if len(matches) != 1:
            problem = "several effects whose ids begin" if matches else "no effect of unknown outcome with the id"
            raise InvalidArgument(f"Run {run.name!r} has {problem} {brief(id)}.", "`gitstate effects RUN` lists them.")
        [(effect, slot, fields)] = matches
        call = Call(
            name=effect.name,
            request=effect.request,
            response=None if result is MISSING else history.plain(result),
            error={"type": "NotDone", "message": "It was settled as not done."} if result is MISSING else None,
            effect=True,
        )
        write_call(call_log_of(run), call, slot, **fields, settled=history.plain({"agent": author.name, **author.meta}))
    return effect
