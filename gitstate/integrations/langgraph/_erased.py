"""The effects of a turn whose records were dropped or redacted. They can answer no call, and must not be repeated."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from gitstate._format.entries import EFFECT
from gitstate._recording.attempts import read_attempts
from gitstate._store.interface import call_log_of
from gitstate._store.thread_tasks import Task
from gitstate._values.records import Call
from gitstate._values.redaction import REDACTED
from gitstate.integrations.langgraph._index import Saved
from gitstate.integrations.langgraph._thread import Thread


class ErasedEffects:
    """Those that `line` lists are left out: they are behind the graph, and a call like one of them is a new one."""

    def __init__(self, thread: Thread, finished: str, line: list[Saved], tasks: Iterable[Task]) -> None:
        log, step = call_log_of(thread.run), thread.history.step
        behind = {call["id"] for saved in line for call in step(saved.commit).calls}
        listed = (call for saved in thread.turn_after(finished) for call in step(saved.commit).calls)
        effects = (call for call in listed if call.get("effect") and call["id"] not in behind)
        self._dropped = {call["name"] for call in effects if not log.find(call["id"])}
        self._redacted: list[tuple[dict[str, Any], str]] = []
        for task in tasks:
            entries = log.in_slot(task.slot)
            if behind.isdisjoint(entry.id for entry in entries):
                attempts = read_attempts(log, [task.slot])
                self._dropped |= {known.name for known in attempts.effects + attempts.unknown if known.is_withheld}
                begun = (entry for entry in entries if entry.kind == EFFECT.name)
                requests = ((log.fields(entry), _text(log.body(entry, "request"))) for entry in begun)
                self._redacted += [(fields, request) for fields, request in requests if REDACTED in request]

    def risk(self, call: Call, key: str) -> str | None:
        """Why the call may repeat one of them, if it may."""
        if call.name in self._dropped:
            return "this turn has called it before, and this copy of the thread lacks the record"
        others = (request for fields, request in self._redacted if fields["name"] == call.name and fields["key"] != key)
        if any(_fits(request, _text(call.request)) for request in others):
            return "this turn has called it before, with arguments that were redacted and may be the same"
        return None


def _text(request: Any) -> str:
    return json.dumps(request, sort_keys=True, default=repr)


def _fits(redacted: str, text: str) -> bool:
    """Whether `text` differs only where something was taken out."""
    first, *middle, last = redacted.split(REDACTED)
    if not text.startswith(first):
        return False
    end = len(first)
    for piece in middle:
        if (found := text.find(piece, end)) < 0:
            return False
        end = found + len(piece)
    return text.endswith(last, end)
