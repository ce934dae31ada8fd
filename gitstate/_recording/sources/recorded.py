"""Sources that are handed their records, and need no call log: a replay's and an executor's."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import replace

from gitstate._errors import EffectBlocked
from gitstate._recording.matching import Matcher
from gitstate._recording.protocols.endpoints import DEFAULT_URL_KEY
from gitstate._recording.sources import CallSource, FreshCall
from gitstate._recording.sources.edited import StandIns
from gitstate._recording.turns import Turns
from gitstate._values.identity import request_key
from gitstate._values.records import Call


class Replayed(CallSource):
    """Answers from the given records alone, and raises `mismatch(call, unused)` for any other call."""

    def __init__(
        self, calls: Iterable[Call], mismatch: Callable[[Call, list[Call]], Exception], turns: Turns | None = None
    ) -> None:
        self.matcher = Matcher((request_key(_anywhere(call)), call) for call in calls)
        self._mismatch, self._turns = mismatch, turns

    def answer(self, call: Call, key: str) -> Call:
        if (anywhere := _anywhere(call)) is not call:
            call, key = anywhere, request_key(anywhere)
        if recorded := self.matcher.take(key):
            return recorded
        # An effect that was settled by hand has no request if release 1.0 began it.
        for settled in self.matcher.unused() if call.effect else ():
            if (settled.effect, settled.name, settled.request) == (True, call.name, None):
                return self.matcher.take(request_key(settled)) or settled
        raise self._mismatch(call, list(map(_anywhere, self.matcher.unused())))

    def turn(self, record: Call) -> Future[None] | None:
        return self._turns.turn(record) if self._turns else None

    def has_former(self, key: str) -> bool:
        return _is_former(self.matcher.peek(key))


class Remote(CallSource):
    """Answers from the records that were sent along, and keeps new calls in `made` for the runner to write."""

    def __init__(self, known: list[Call], allow_effects: bool, stand_ins: StandIns | None = None) -> None:
        self._stand_ins = stand_ins
        self._known, self._matcher, self._allow_effects = known, _matcher(known), allow_effects
        self.made: list[Call] = []

    def answer(self, call: Call, key: str) -> Call | None:
        if self._stand_ins and (stub := self._stand_ins.stub(call)):
            return self.write(stub, key)
        if (known := self._take(call, key)) or self._allow_effects or not call.effect:
            return known
        if self._stand_ins and (stand_in := self._stand_ins.effect(call)):
            return self.write(stand_in, key)
        raise EffectBlocked(
            f"The call {call.name!r} has an effect, and a worker that dies would make it again.",
            "Make it in a step that runs without an executor, or pass --allow-effects (allow_effects=True).",
            call=call.name,
        )

    def _take(self, call: Call, key: str) -> Call | None:
        return None if isinstance(call, FreshCall) and not call.effect else self._matcher.take(key)

    def has_former(self, key: str) -> bool:
        return _is_former(self._matcher.peek(key))

    def write(self, call: Call, key: str) -> Call:
        self.made.append(call := replace(call, id=secrets.token_hex(16)))
        return call

    def retry(self) -> None:
        self._matcher = _matcher(call for call in self._known + self.made if call.effect and not call.error)


def _anywhere(call: Call) -> Call:
    if not (call.protocol and isinstance(call.request, dict) and DEFAULT_URL_KEY in call.request):
        return call
    return replace(call, request={key: value for key, value in call.request.items() if key != DEFAULT_URL_KEY})


def _is_former(call: Call | None) -> bool:
    return call is not None and call.protocol is None


def _matcher(calls: Iterable[Call]) -> Matcher[Call]:
    return Matcher((request_key(call), call) for call in calls)
