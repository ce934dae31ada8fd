"""One attempt at a step: which of its calls have an answer already, and recording those that have none."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import itertools
import math
import re
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

from gitstate._errors import GitStateError, InvalidArgument, PolicyViolation
from gitstate._files.paths import Rewrite
from gitstate._format.names import check_name
from gitstate._recording.exceptions import as_recorded, describe, rebuild
from gitstate._recording.files import Begun, CallFiles
from gitstate._recording.http.background import Job, wait
from gitstate._recording.sources import CallSource, OuterCall
from gitstate._store.call_entries import summarise
from gitstate._values.conversations import plain_request
from gitstate._values.identity import request_key
from gitstate._values.plain import to_plain
from gitstate._values.policy import check_temperature
from gitstate._values.records import Call, CallSummary
from gitstate._values.redaction import Redactor
from gitstate._values.spelling import redact_spelt

# By name, since every HTTP client has classes of its own for a request that went out and got no answer.
_NO_OUTCOME = re.compile(
    "Timeout|Cancelled|Disconnected|ConnectionReset|ConnectionAborted|BrokenPipe|IncompleteRead|^ReadError|RemoteProtocol"
)
_Result = TypeVar("_Result")
_calling: contextvars.ContextVar[Ticket | None] = contextvars.ContextVar("gitstate_calling", default=None)


@dataclass(frozen=True, kw_only=True)
class CallPolicy:
    step: str
    creative: bool
    max_temperature: float
    model: str | None
    redact: Redactor | None


class Recorder:
    """Checks each call against the policy, asks a source for its record, and has new calls written there.

    Whoever runs a step makes one for each attempt.
    """

    def __init__(
        self,
        source: CallSource,
        policy: CallPolicy,
        notify: Callable[[Literal["call", "emit"], Any], None],
        is_stopped: Callable[[], bool],
        files: CallFiles | None = None,
    ) -> None:
        """With `files`, the policy's redactor must also map paths to those of the record."""
        self.files = files
        self.to_agent = files.workdir.paths.inward if files else Rewrite()
        self._is_stopped = is_stopped
        self._source = source
        self.policy = policy
        self._notify = notify
        self._lock = threading.Lock()
        self._tickets: list[Ticket] = []
        self._closers: list[Callable[[], object]] = []
        self._closed = False
        self.clock = itertools.count()
        self.fatal: GitStateError | None = None
        """Why the runner must stop, even if the step or an SDK swallowed it."""
        self.violation: PolicyViolation | None = None

    @property
    def is_closed(self) -> bool:
        return self._closed

    def default_model(self) -> str | None:
        return self.policy.model

    def emit(self, event: Any) -> None:
        self._notify("emit", event)

    def on_close(self, callback: Callable[[], object]) -> None:
        self._closers.append(callback)

    def current_tool(self) -> str | None:
        """The name of this step's call whose function is running here."""
        ticket = self.calling()
        return ticket.call.name if ticket else None

    def calling(self) -> Ticket | None:
        ticket = _calling.get()
        return ticket if ticket and ticket.recorder is self else None

    def check_open(self) -> None:
        if self._closed:
            raise InvalidArgument(
                f"Step {self.policy.step!r} has ended, so its context can no longer be used.",
                "Finish all work that uses ctx before the step returns.",
            )

    def announce(self, call: Call, former: Call | None = None) -> Ticket:
        """If the ticket has a record, use that and send nothing.

        `former` is the call as release 1.0 wrote it, where that differs. It matches only that release's records.
        """
        return wait(self.announcing(call, former))

    def announcing(self, call: Call, former: Call | None = None, *, uses_files: bool = False) -> Job[Ticket]:
        """`announce` as a job, so that an async caller can await a record that a replay holds back."""
        self.check_open()
        if self._is_stopped():  # the lease is about to go, and another runner may make this call
            raise asyncio.CancelledError
        if self.fatal:
            raise self.fatal
        policy = self.policy
        try:
            check_temperature(
                call.temperature, step=policy.step, creative=policy.creative, limit=policy.max_temperature
            )
        except PolicyViolation as violation:
            self.violation = violation
            raise
        files, is_inner = self.files if uses_files else None, self.current_tool() is not None
        forms = [self._keyed(form) for form in (call, None if files else former) if form]
        with self._lock:
            self.check_open()  # a step that has timed out meanwhile must not begin an effect beside its retry
            call, key = forms[-1] if former and self._source.has_former(forms[-1][1]) else forms[0]
            if files:
                call = self.guard(lambda: files.describe(call, is_inner=is_inner))
                key = request_key(call)
            ticket = Ticket(self, call, key, self._guarded(self._source.answer, call, key))
            if files and not ticket.recorded:
                ticket.begun = files.begin(call, is_inner=is_inner)
            self._tickets.append(ticket)
        source = {"reused": ticket.recorded is not None, "edit": bool(ticket.recorded and ticket.recorded.edit)}
        self._notify("call", {"name": call.name, "kind": call.kind, **source})
        if ticket.recorded:
            if turn := self._source.turn(ticket.recorded):
                yield turn
            ticket.note_end(ticket.recorded)
            ticket.recorded = self._take_over(ticket.recorded)
            if ticket.recorded.error:
                raise rebuild(ticket.recorded.error)
        return ticket

    def _take_over(self, recorded: Call) -> Call:
        if (files := self.files) is None:
            return recorded
        self.guard(lambda: files.apply(recorded))
        response, error = self.to_agent.value((recorded.response, recorded.error))
        return replace(recorded, response=response, error=error)

    def _keyed(self, call: Call) -> tuple[Call, str]:
        request = plain_request(call.request, self.policy.redact)
        call = replace(call, name=self.plain(check_name(call.name, "a call")), request=request)
        return call, request_key(call)

    def close(self) -> None:
        try:
            while self._closers:
                self._closers.pop()()
        finally:
            with self._lock:
                self._closed = True

    def record_abandoned(self) -> None:
        """The step has returned. A replay must know of the calls that it cancelled or left running."""
        for ticket in self._tickets:
            if not (ticket.recorded or ticket.written):
                ticket.abandon(functools.partial(self._guarded, self._source.write))

    def finish_order(self) -> list[int]:
        """Indexes into `summaries`, in the order that the calls ended; none unless some calls overlapped."""
        tickets = [ticket for ticket in self._tickets if ticket.recorded or ticket.written]
        outer = [ticket for ticket in tickets if not ticket.is_inner]
        if all(earlier.ended < later.began for earlier, later in itertools.pairwise(outer)):
            return []
        return sorted(range(len(tickets)), key=lambda index: tickets[index].ended)

    def summaries(self) -> list[CallSummary]:
        """The answered calls, in the order they began."""
        return [
            summarise(call, reused=bool(ticket.recorded), inner=ticket.is_inner)
            for ticket in self._tickets
            if (call := ticket.recorded or ticket.written)
        ]

    def forget_calls(self) -> None:
        """Tickets refer back to their recorder, so their requests would otherwise wait for the garbage collector."""
        self._tickets = []

    def plain(self, value: Any) -> Any:
        return to_plain(value, redact=self.policy.redact)

    def write(self, call: Call, key: str) -> Call | None:
        # A step that timed out may still finish an effect, and that must be known.
        return self._guarded(self._source.write, call, key) if call.effect or not self._closed else None

    def _guarded(self, use_source: Callable[[Call, str], Call | None], call: Call, key: str) -> Call | None:
        return self.guard(lambda: use_source(call, key))

    def guard(self, work: Callable[[], _Result]) -> _Result:
        """Trouble with the store or the folder stops the runner."""
        try:
            return work()
        except GitStateError as error:
            self.fatal = self.fatal or error
            raise


class Ticket:
    """One call, from its announcement to its record."""

    def __init__(self, recorder: Recorder, call: Call, key: str, recorded: Call | None) -> None:
        self.recorded = recorded
        self.written: Call | None = None
        self.begun: Begun | None = None
        self._outer = recorder.calling()
        self.is_inner = self._outer is not None
        self.inner: list[str] = []
        self.recorder = recorder
        self.call, self._key = call, key
        self._began = time.monotonic()
        self.began: float = next(recorder.clock)
        self.ended = math.inf
        """Like `began`, a tick of the recorder's clock."""

    def finish(
        self,
        response: Any,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        complete: bool = True,
        status: int | None = None,
    ) -> Any:
        """Record the answer durably, and give it back as a replay will."""
        plain = self.recorder.plain(response)
        if redact := self.recorder.policy.redact:
            plain = redact_spelt(plain, redact)
        tokens = {"input_tokens": input_tokens, "output_tokens": output_tokens}
        self._end(response=plain, complete=complete, status=status, **tokens)
        return self.recorder.to_agent.value(to_plain(plain))

    def fail(self, error: BaseException, *, has_run: bool = False) -> BaseException:
        """Record an error, and give the one to raise. An effect stays open if it has run, or may have."""
        record = describe(error, self.recorder.policy.redact)
        self._end(error=record, complete=not (self.call.effect and (has_run or _leaves_doubt(error))))
        return as_recorded(error, record)

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        """Around a tool's function."""
        token = _calling.set(self)
        try:
            yield
        except asyncio.CancelledError as error:
            if self.call.effect:
                self.fail(error)
            raise
        except Exception as error:
            if (recorded := self.fail(error)) is not error:
                raise recorded from None
            raise
        finally:
            _calling.reset(token)

    def abandon(self, write: Callable[[Call, str], Call | None]) -> None:
        self.written = write(self._with(error=describe(asyncio.CancelledError(), None), complete=False), self._key)

    def _end(self, **outcome: Any) -> None:
        if (files := self.recorder.files) and (begun := self.begun):
            outcome["files"] = self._files_left(files, begun)
        call = self._with(**outcome)
        call = OuterCall(**vars(call), inner=tuple(self.inner)) if self.inner else call
        self.written = self.recorder.write(call, self._key) or self.written
        self.note_end(self.written)

    def note_end(self, record: Call | None) -> None:
        self.ended = next(self.recorder.clock)
        if self._outer and record:
            self._outer.inner += [*self.inner, record.id]

    def _files_left(self, files: CallFiles, begun: Begun) -> dict[str, Any]:
        """The outcome is recorded even if the folder cannot be, or an effect would stay in doubt."""
        with contextlib.suppress(GitStateError):
            if not self.recorder.is_closed:
                return self.recorder.guard(lambda: files.end(begun))
        return begun.files

    def _with(self, **outcome: Any) -> Call:
        return replace(self.call, seconds=round(time.monotonic() - self._began, 3), **outcome)


def _leaves_doubt(error: BaseException) -> bool:
    chain = [error]
    for link in chain:  # SDKs wrap what their transport raises
        wrapped = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
        chain += [inner for inner in (wrapped, *_members(link)) if inner is not None and inner not in chain]
    return any(_NO_OUTCOME.search(kind.__name__) for link in chain for kind in type(link).__mro__)


def _members(error: BaseException) -> tuple[BaseException, ...]:
    return error.exceptions if isinstance(error, BaseExceptionGroup) else ()
