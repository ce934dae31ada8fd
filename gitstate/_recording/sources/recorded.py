"""Sources that are handed their records, and need no call log: a replay's and a worker's."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable
from dataclasses import replace

from gitstate._errors import EffectBlocked
from gitstate._recording.matching import Matcher
from gitstate._recording.sources import CallSource
from gitstate._values.identity import request_key
from gitstate._values.records import Call


class Replayed(CallSource):
    """Answers from the given records alone, and raises `mismatch(call, unused)` for any other call."""

    def __init__(self, calls: Iterable[Call], mismatch: Callable[[Call, list[Call]], Exception]) -> None:
        self.matcher, self._mismatch = _matcher(calls), mismatch

    def answer(self, call: Call, key: str) -> Call:
        if recorded := self.matcher.take(key):
            return recorded
        raise self._mismatch(call, self.matcher.unused())

    def has_former(self, key: str) -> bool:
        return _is_former(self.matcher.peek(key))


class Worker(CallSource):
    """Answers from the records that were sent along, and keeps new calls in `made` for the runner to write."""

    def __init__(self, known: list[Call], allow_effects: bool) -> None:
        self._known, self._matcher, self._allow_effects = known, _matcher(known), allow_effects
        self.made: list[Call] = []

    def answer(self, call: Call, key: str) -> Call | None:
        if (known := self._matcher.take(key)) or self._allow_effects or not call.effect:
            return known
        raise EffectBlocked(
            f"The call {call.name!r} has an effect, and a worker that dies would make it again.",
            "Make it in a step that runs without an executor, or pass --allow-effects (allow_effects=True).",
            call=call.name,
        )

    def has_former(self, key: str) -> bool:
        return _is_former(self._matcher.peek(key))

    def write(self, call: Call, key: str) -> Call:
        self.made.append(call := replace(call, id=secrets.token_hex(16)))
        return call

    def retry(self) -> None:
        self._matcher = _matcher(call for call in self._known + self.made if call.effect and not call.error)


def _is_former(call: Call | None) -> bool:
    return call is not None and call.protocol is None


def _matcher(calls: Iterable[Call]) -> Matcher[Call]:
    return Matcher((request_key(call), call) for call in calls)
