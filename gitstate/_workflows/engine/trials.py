"""A fork that nobody attends, as `why` and `eval` make: it makes no effect, asks no person, and has a budget."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gitstate._errors import InvalidArgument
from gitstate._recording.attempts import was_cancelled
from gitstate._recording.matching import Matcher
from gitstate._recording.sources import CallSource
from gitstate._recording.sources.edited import StandIns
from gitstate._store.call_entries import load_call
from gitstate._store.call_log import CallLog
from gitstate._values.identity import request_key
from gitstate._values.paths import MISSING
from gitstate._values.records import Call, StepRecord


class Recording:
    """What the original execution did. All the trials of one run share it."""

    def __init__(self, log: CallLog, steps: Sequence[StepRecord], stubs: Mapping[str, Any]) -> None:
        """`steps` come oldest first. A stub that is MISSING stands for the tool's recorded result."""
        self._log = log
        self._steps = {(step.position, step.name): step for step in steps if step.kind in ("step", "failure")}
        self._answers = [step for step in steps if step.kind == "answer" and not step.meta.get("sleep")]
        self._results = defaultdict[str, dict[str, Any]](dict)
        """Of effects and stubbed tools, by name and position."""
        for step in steps:
            for call in (call for call in step.calls if call.get("effect") or stubs.get(call["name"]) is MISSING):
                if not (made := load_call(log, call["id"])).error:
                    self._results[made.name][step.position] = made.response
        self._stubs = stubs
        if unknown := next((name for name, stub in stubs.items() if stub is MISSING and not self.has(name)), None):
            hint = f"Give the result, as in --stub-tool {unknown}=null."
            raise InvalidArgument(f"The run has no result of the tool {unknown!r} to stub it with.", hint)

    def has(self, tool: str) -> bool:
        return tool in self._results

    def stand_ins(self, position: str) -> StandIns:
        recorded = {name: found.get(position, next(reversed(found.values()))) for name, found in self._results.items()}
        stubs = {name: recorded[name] if stub is MISSING else stub for name, stub in self._stubs.items()}
        return StandIns(stubs, recorded)

    def calls_of(self, step: StepRecord) -> list[Call]:
        recorded = self._steps.get((step.position, step.name))
        calls = (load_call(self._log, call["id"]) for call in (recorded.calls if recorded else ()))
        return [call for call in calls if not was_cancelled(call.error)]

    def answer_to(self, asking: StepRecord, turn: int) -> StepRecord | None:
        """What was answered in this place; else the `turn`th answer, from 0, to a question of this name."""
        named = [step for step in self._answers if step.name == asking.name]
        return next((step for step in named if step.position == asking.position), next(iter(named[turn:]), None))


@dataclass(frozen=True, kw_only=True)
class Trial:
    recording: Recording
    before_model_call: Callable[[], None]
    """May raise, which ends the trial."""
    is_exact: bool = False
    """Every recorded call is reused, even an error."""
    executor: Any = None

    def ending(self, asking: StepRecord, record: StepRecord, turn: int) -> StepRecord | None:
        """A sleep ends at once, and a question gets its recorded answer however it is worded now."""
        if asking.meta.get("sleep"):
            return replace(record, meta={"timed_out": True, "sleep": True})
        answer = self.recording.answer_to(asking, turn)
        return answer and replace(record, returned=answer.returned, agent=answer.agent, meta=answer.meta)


class Exact(CallSource):
    """Gives every attempt at a step the calls that its record lists."""

    def __init__(self, calls: list[Call]) -> None:
        self._calls = calls
        self.retry()

    def answer(self, call: Call, key: str) -> Call | None:
        return self._matcher.take(key)

    def retry(self) -> None:
        self._matcher = Matcher((request_key(call), call) for call in self._calls)


class Metered(CallSource):
    """Placed last before the live call, so it sees only those that will be made."""

    def __init__(self, before_model_call: Callable[[], None]) -> None:
        self._before_model_call = before_model_call

    def answer(self, call: Call, key: str) -> None:
        if call.kind == "model":
            self._before_model_call()
