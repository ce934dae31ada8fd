"""One execution of a command, or one recording that the daemon holds open: all that its calls share."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from gitstate._commands.answers import Answers, Found
from gitstate._commands.consent import Coverage
from gitstate._commands.keys import Keys
from gitstate._commands.options import Options
from gitstate._commands.records import MODEL, Record
from gitstate._commands.steps import Steps
from gitstate._commands.turns import Turns
from gitstate._commands.workspace import Mark, Workspace
from gitstate._errors import GitStateError
from gitstate._recording.recorder import CallPolicy, Recorder
from gitstate._recording.shapes import outline
from gitstate._recording.sources import CallSource
from gitstate._store.interface import call_log_of
from gitstate._store.run import Run
from gitstate._values.paths import Path
from gitstate._values.plain import to_plain
from gitstate._values.records import Call, StepMeta

_MOST_NOTICES = 20


class Session:
    """A first recording has no `answers`, and a replay no `steps`. `executions.py` makes sessions."""

    def __init__(
        self,
        run: Run,
        branch: str,
        options: Options,
        keys: Keys,
        steps: Steps | None,
        answers: Answers | None,
        workspace: Workspace,
    ) -> None:
        self.run, self.branch, self.options, self.keys = run, branch, options, keys
        self.steps, self.answers = steps, answers
        records = answers.records if answers else ()
        self.workspace = workspace
        self.coverage = Coverage(records)
        self.turns = Turns()
        self.lock = threading.RLock()
        """Held to change the turns, the counts or the open tools. Never while waiting for the network."""
        self.counts = Counter[str]()
        self.temperatures: dict[float | None, None] = {}
        self.uncovered: dict[str, None] = {}
        self.notices: dict[str, None] = {}
        self.error: GitStateError | None = None
        self.on_stop: Callable[[], None] = lambda: None

    def stop(self, error: GitStateError) -> None:
        """Refuse every further call, and end the command. Never call it with the lock held."""
        with self.lock:
            self.error = self.error or error
        self.on_stop()

    def notice(self, text: str) -> None:
        with self.lock:
            if len(self.notices) < _MOST_NOTICES:
                self.notices[self.keys.redact(text)[:1000]] = None

    def carry(self, records: Sequence[Record]) -> None:
        """Give this branch the steps of calls that a reused tool had made."""
        for record in records if self.steps else ():
            assert self.steps
            call = record.load()
            if record.log is not call_log_of(self.run):
                kept = {name: record.fields[name] for name in _CARRIED if name in record.fields}
                call = self.steps.write(_as_reused(call), reused=True, **kept)
            meta = cast(StepMeta, {key: value for key, value in record.step.meta.items() if key != "git"})
            self.steps.commit(call, meta, reused=True)


_CARRIED = ("key", "items", "python", "called", "reported", "asked")


class OpenCall(CallSource):
    """One call, from its announcement to its step. As each call is a step, each has a recorder of its own.

    `find` looks for its record. `on_written` is told of a call that was made, once that is in the call log.
    `content` is the request's JSON, where there is that.
    """

    def __init__(
        self,
        session: Session,
        call: Call,
        find: Callable[[Answers, Call, str], Found],
        reads: Sequence[Path] = (),
        content: bytes = b"",
    ) -> None:
        self._session, self._find, self._reads = session, find, reads
        self._began = time.monotonic()
        self.found = Found()
        self.key = ""
        self.meta: dict[str, Any] = {}
        self.fields: dict[str, Any] = {}
        """What its entry in the call log holds beside the call."""
        self.sent: dict[str, Any] = {}
        """The fields of the call that a fork has changed on the way to the model."""
        self.files: dict[str, Any] | None = None
        """What a covered tool found and left."""
        self.mark: Mark | None = None
        self.on_written: Callable[[Call], None] = self.commit
        # Temperatures are the command's own affair, which the policy expresses as a creative step.
        redact = None if session.keys.leaves_alone(content) else session.keys.redact
        policy = CallPolicy(step=call.name, creative=True, max_temperature=0, model=None, redact=redact)
        self.recorder = Recorder(self, policy, lambda kind, data: None, lambda: False)
        self.recorder.to_agent = session.workspace.paths.inward
        self.ticket = self.recorder.announce(replace(call, request=session.workspace.to_record(call.request)))
        if session.steps and not self.found.answer:
            session.steps.in_flight.begin(self, MODEL if call.kind == "model" else call.name, session.branch)

    def answer(self, call: Call, key: str) -> Call | None:
        session, self.key = self._session, key
        if items := outline(call):
            self.fields["items"] = items
        if error := session.error or (session.steps and session.steps.cancellation()):
            raise error
        if session.answers:
            self.found = self._find(session.answers, call, key)
        is_edit = self.found.how == "reused" and self.found.answer and self.found.answer.edit
        with session.lock:
            session.counts[f"{call.kind}s_{'edited' if is_edit else self.found.how}"] += 1
        # A recorded error is the command's to meet, and must not be raised here.
        return self.found.answer and replace(self.found.answer, error=None)

    def write(self, call: Call, key: str) -> Call:
        if self._session.steps:
            self._session.steps.in_flight.end(self)
        if not self.recorder.policy.redact:  # the request held no key, but the answer may
            response, error = (to_plain(part, redact=self._session.keys.redact) for part in (call.response, call.error))
            call = replace(call, response=response, error=error)
        if not (steps := self._session.steps) or self.found.how == "kept":
            self.on_written(call)
            return call
        call, is_told = replace(call, **self.sent), False
        if self._session.workspace.paths.outward.pattern:
            call = replace(call, response=self._session.workspace.to_record(call.response))
        with self._session.lock:
            with steps.together():
                call, is_told = steps.write(call, key=key, **self.fields), True
                self.on_written(call)
            if not is_told:  # the run could not even be locked, and the conversation goes on all the same
                self.on_written(call)
        return call

    def end(self, result: Any, error: Any = None, *, complete: bool = True) -> None:
        """Record what a tool gave."""
        result, error = self.recorder.plain(self._session.workspace.to_record([result, error]))
        seconds = round(time.monotonic() - self._began, 3)
        ended = replace(
            self.ticket.call, response=result, error=error, seconds=seconds, complete=complete, files=self.files
        )
        self.recorder.write(ended, self.key)

    def reused(self) -> Call:
        """The found answer, as a step of this run can name it."""
        session, found = self._session, self.found
        assert found.answer
        call = replace(found.answer, **{"request": self.ticket.call.request, **self.sent})
        if found_files := self.ticket.call.files:  # a stub's record may have found others
            call = replace(call, files={**(call.files or found_files), "digest": found_files["digest"]})
        if found.how == "kept" or not session.steps:
            return call
        if call.edit:
            call = replace(call, response=to_plain(call.response, redact=session.keys.redact))
        is_own = found.record is not None and found.record.log is call_log_of(session.run)
        if is_own and not found.is_altered and found.record and found.record.key == self.key:
            return call
        python = {} if found.python is None else {"python": found.python}
        return session.steps.write(_as_reused(call), key=self.key, reused=True, **self.fields, **python)

    def commit(self, call: Call) -> None:
        if (steps := self._session.steps) and self.found.how != "kept":
            steps.commit(
                call, cast(StepMeta, self.meta), self._reads, reused=self.found.how == "reused", mark=self.mark
            )


def _as_reused(call: Call) -> Call:
    """A copy cost no tokens."""
    return replace(call, input_tokens=None, output_tokens=None, seconds=None)
