"""The sources of a live step: its own earlier attempts, other branches' records, and the call itself."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from gitstate._errors import EffectBlocked
from gitstate._format.entries import EFFECT
from gitstate._recording.attempts import Attempts, Known
from gitstate._recording.displaced import BegunEffects
from gitstate._recording.matching import Matcher
from gitstate._recording.reuse import Reusable, Reuse
from gitstate._recording.sources import CallSource, FreshCall, OuterCall, Scope
from gitstate._store.call_entries import load_call, write_call
from gitstate._values.records import Call


class Resumed(CallSource):
    """Answers from what the step recorded before a crash, a failure or a retry."""

    def __init__(self, attempts: Attempts, *, has_failed: bool) -> None:
        self.attempts = attempts
        # An error that the step caught is raised again. One that may have ended the step is tried afresh.
        caught = 0 if has_failed else len(attempts.answers) - 1
        self._offer([known for index, known in enumerate(attempts.answers) if known.whole or index < caught])

    def _offer(self, answers: list[Known]) -> None:
        self._offered = {known.id: known for known in answers + self.attempts.effects}
        self.matcher = Matcher((known.key, known) for known in answers + self.attempts.effects)

    def _use_up(self, ids: Iterable[str]) -> None:
        for known in filter(None, [self._offered.pop(id, None) for id in ids]):
            self.matcher.take(known.key, known.__eq__)
            self._use_up(known.inner)

    def answer(self, call: Call, key: str) -> Call | None:
        known = self.matcher.take(key)
        if not known and call.effect and call.name in self.attempts.only:  # a person may have settled it as done
            known = self.matcher.take(self.attempts.only[call.name])
        self._use_up(known.inner if known else ())
        return known and load_call(known.log, known.id)

    def has_former(self, key: str) -> bool:
        return _is_former(self.matcher.peek(key))

    def retry(self) -> None:
        self.attempts.attempt += 1
        self._offer([])


class Reused(CallSource):
    """Answers from the records that a fork or an adoption left behind, or from another run's effects."""

    def __init__(self, scope: Scope, attempts: Attempts, records: Reusable) -> None:
        self._scope, self._attempts, self._records = scope, attempts, records

    def answer(self, call: Call, key: str) -> Call | None:
        scope = self._scope
        if isinstance(call, FreshCall):
            return None
        if not (known := self._records.take(key, scope, any_step=call.kind == "model" or call.effect)):
            return None
        call = load_call(known.log, known.id)
        if known.log is not scope.log:  # from another run, and this one must replay by itself
            call = write_call(scope.log, call, scope.slot, key=key, attempt=self._attempts.attempt, reused=True)
        if known.effect and known.whole:  # so that a retry of the step gets it too
            self._attempts.effects.append(known._replace(log=scope.log, id=call.id))
        return call

    def has_former(self, key: str) -> bool:
        return any(map(_is_former, self._records.unused_with(key)))


def _is_former(known: Known | None) -> bool:
    entry = known and known.log.find(known.id)
    return known is not None and entry is not None and "protocol" not in known.log.fields(entry)


class Live(CallSource):
    """Lets a call be made unless it may repeat an effect, and writes it to the step's slot."""

    def __init__(
        self,
        scope: Scope,
        resumed: Resumed,
        reuse: Reuse,
        dropped: Collection[str] = (),
        begun: BegunEffects | None = None,
    ) -> None:
        """`dropped` names effects that the step has made, and whose records this copy of the run lacks."""
        self._scope, self._resumed, self._reuse, self._dropped = scope, resumed, reuse, dropped
        self._attempts, self._begun = resumed.attempts, begun
        self._in_doubt = list(self._attempts.unknown)
        """Effects of earlier attempts that have no outcome."""
        self._lost: set[str] = set()
        """The keys of effects that ended with no outcome in this attempt."""

    def retry(self) -> None:
        self._in_doubt = list(self._attempts.unknown)

    def answer(self, call: Call, key: str) -> None:
        if not call.effect:
            return
        scope, records = self._scope, self._reuse.records
        earlier = records.effect_named(call.name, scope.position)
        earlier = earlier or (self._begun.displaced(call.name, key, scope) if self._begun else None)
        if not self._reuse.allow_effects and (risk := self._risk(call.name, key, earlier)):
            raise EffectBlocked(
                f"Step {scope.name!r} would make the call {call.name!r}, which has an effect, but {risk}.",
                "Check what really happened. `gitstate effects RUN` settles an unknown outcome as done or not done. "
                "To make the call whatever has happened, pass --allow-effects (allow_effects=True).",
                step=scope.name,
                call=call.name,
            )
        if begun := next((known for known in self._in_doubt if known.key == key), None):
            self._in_doubt.remove(begun)  # its entry stays open, and this attempt's outcome settles it
            return
        note = {"name": call.name, "key": key, "step": scope.name, "position": scope.position}
        if withheld := next((k for k in self._in_doubt if k.is_withheld and k.name == call.name), None):
            self._in_doubt.remove(withheld)
            self._attempts.settle(withheld.key)
            earlier = withheld
        if earlier:
            note["instead_of"] = earlier.id
            records.replace(earlier)
            if self._begun:
                self._begun.replace(earlier)
        note["series"] = self._reuse.series[-1]
        id = scope.log.append(EFFECT, f"begin {call.name}", scope.slot, note, {"request": call.request})
        self._attempts.unknown.append(Known(scope.log, id, key, call.name, True))

    def _risk(self, name: str, key: str, earlier: Known | None) -> str | None:
        if key in self._lost or any(known.name == name for known in self._in_doubt):
            return "an earlier try began it and its outcome is unknown"
        if name in self._dropped:
            return "an earlier try made it, and this copy of the run lacks the record"
        if earlier:
            return f"step {earlier.step!r} has already begun one of that name, and no record fits this request"
        if any(known.effect and known.whole and known.name == name for known in self._resumed.matcher.unused()):
            return "it was already made with another request"
        return "this is a fork or a drift run, and there is no record to reuse" if self._reuse.is_trial else None

    def write(self, call: Call, key: str) -> Call:
        scope, inner = self._scope, call.inner if isinstance(call, OuterCall) else ()
        more = {"inner": list(inner)} if inner else {}
        call = Call(**{name: value for name, value in vars(call).items() if name != "inner"}) if inner else call
        call = write_call(scope.log, call, scope.slot, key=key, attempt=self._attempts.attempt, **more)
        if call.effect and not call.complete:
            self._lost.add(key)
        elif call.effect:
            self._attempts.settle(key)
            self._attempts.effects += (
                [] if call.error else [Known(scope.log, call.id, key, call.name, True, inner=inner)]
            )
        return call
