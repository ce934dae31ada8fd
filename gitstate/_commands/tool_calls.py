"""The routes at $GITSTATE_RECORDER, by which covered tools ask before they run; and the steps of uncovered tools."""

from __future__ import annotations

import contextlib
import functools
import secrets
from dataclasses import dataclass
from typing import Any

from gitstate._commands.answers import Answers
from gitstate._commands.file_order import FileOrder
from gitstate._commands.mismatch import divergence
from gitstate._commands.session import OpenCall, Session
from gitstate._commands.steps import ANSWER
from gitstate._commands.turns import Arrival, Ask, is_random_id
from gitstate._commands.workspace import Mark
from gitstate._errors import EffectBlocked, GitStateError, InvalidArgument, InvalidState, ReplayDivergence
from gitstate._format.names import check_name
from gitstate._recording.files import Begun
from gitstate._values.plain import to_plain
from gitstate._values.records import Call

_LONGEST_ID = 100
_BEGIN = 'Send {"name": TEXT, "arguments": JSON}.'
_END = 'Send {"id": ID, "result": JSON} or {"id": ID, "error": {"type": TEXT, "message": TEXT}}.'


@dataclass
class _Running:
    call: OpenCall
    ask: Ask | None
    token: str
    """What the steps of its inner calls name it by."""
    is_from_mcp: bool
    begun: Begun | None


class ToolCalls:
    """A session's tools. Each method takes a route's JSON body and gives its answer."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._running: dict[str, _Running] = {}
        self._order = FileOrder(session)

    def begin(self, body: dict[str, Any]) -> dict[str, Any]:
        session, name, arguments = self._session, body.get("name"), body.get("arguments", {})
        if not isinstance(name, str):
            raise InvalidArgument("A tool call needs a name.", _BEGIN)
        check_name(name, "a tool")
        call_id = body["call_id"] if isinstance(body.get("call_id"), str) else None
        try:
            with session.lock:
                if body.get("via") == "mcp" and self._is_running(name, arguments):
                    return {"action": "run"}  # the agent's adapter has asked about this call already
                return self._begin(name, arguments, call_id, body)
        except GitStateError as error:
            if isinstance(error, InvalidState) and session.steps and not session.answers:
                session.steps.incomplete = f"The arguments of the tool {name!r} could not be stored."
                raise
            session.stop(error)
            return {"action": "stop", "message": error.message.partition("\n")[0]}

    def end(self, body: dict[str, Any]) -> dict[str, Any]:
        session, error = self._session, body.get("error")
        if error is not None and not (error and isinstance(error, dict)):
            error = {"type": "Error", "message": str(error)}
        with session.lock:
            if not (running := self._running.pop(str(body.get("id")), None)):
                raise InvalidArgument("No running tool call has that id.", _END)
            call = running.call
            self._note_files(running)
            try:
                if body.get("python") is not None:
                    call.fields["python"] = call.recorder.plain(session.workspace.to_record(body["python"]))
                call.end(None if error else body.get("result"), error)
            except InvalidState as refused:
                assert session.steps
                session.steps.incomplete = f"A tool's result could not be stored. {refused.message}"
                call.end(None, {"type": "InvalidState", "message": refused.message}, complete=False)
        return {}

    def report(self, body: dict[str, Any]) -> dict[str, Any]:
        """What the adapters cover, and what they saw go wrong."""
        session, coverage = self._session, self._session.coverage
        with session.lock:
            coverage.reported.update(_names(body.get("tools")))
            coverage.internal.update(_names(body.get("internal")))
        if isinstance(unfit := body.get("unfit"), dict):
            coverage.has_unfit_adapter = True
            framework = " ".join(str(unfit[key]) for key in ("framework", "version") if unfit.get(key))
            session.notice(
                f"The adapter for {framework} does not fit ({str(unfit.get('reason', '')).rstrip('.')}), so its tools "
                "are not covered. Mark them with @gitstate.tool, or allow them to run again with --run-tools."
            )
        if isinstance(body.get("notice"), str):
            session.notice(body["notice"])
        return self._bypassed(str(body["bypass"])) if body.get("bypass") else {}

    def place(self, parent: Any, *, guess: bool) -> dict[str, Any]:
        """The meta of a call that a running tool makes. With `guess`, one that names no tool may belong to any."""
        if running := self._running.get(str(parent)):
            running.call.meta["encloses"] = running.token
            return {"inside": running.token}
        if not (guess and self._running):
            return {}
        for running in self._running.values():
            running.call.meta["encloses"] = running.token
        return {"during": [running.token for running in self._running.values()]}

    def settle(self, arrival: Arrival) -> None:
        """A request has carried the results of a turn. Tools that never asked have run, and get their steps."""
        session = self._session
        for ask, result in arrival.results:
            if session.turns.was_claimed(ask):
                continue
            ask.has_begun, name = True, ask.call.name
            if name not in session.coverage.internal and not session.coverage.covers(name):
                session.uncovered[name] = None
            with contextlib.suppress(InvalidArgument, InvalidState):  # a model may make up any name
                call = OpenCall(session, Call(name=name, request=ask.call.arguments), Answers.for_uncovered, [ANSWER])
                call.meta = {"conversation": ask.turn.conversation, **ask.turn.place, "uncovered": True}
                self._in_turn(call, ask)
                call.mark = self._mark(call)
                error = {"type": "Error", "message": str(result.content)} if result.is_error else None
                call.end(None if error else result.content, error)
        if arrival.turn:
            session.turns.end(arrival.turn)
        session.turns.release(arrival.conversation)

    def are_busy(self) -> bool:
        """Whether a tool is running that can finish without another call."""
        with self._session.lock:
            return any("encloses" not in running.call.meta for running in self._running.values())

    def close(self) -> None:
        """A tool that never returned may have had its effect, so it gets a step too."""
        with self._session.lock:
            running, self._running = list(self._running.values()), {}
            for tool in reversed(running):
                error = {"type": "Unfinished", "message": "The command ended while this tool ran."}
                self._note_files(tool)
                tool.call.end(None, error, complete=False)
                if self._session.error:
                    name = tool.call.ticket.call.name
                    self._session.notice(f"The tool {name!r} was cut short. It may have had its effect all the same.")
            self._session.turns.release()

    def _begin(self, name: str, arguments: Any, call_id: str | None, body: dict[str, Any]) -> dict[str, Any]:
        session = self._session
        workspace, is_inner = session.workspace, str(body.get("parent")) in self._running
        asked = Call(name=name, request=to_plain(workspace.to_record(arguments), redact=session.keys.redact))
        inside = self.place(body.get("parent"), guess=False)
        self._order.wait_for_turn(asked)
        asked = workspace.describe(asked, is_inner=is_inner)
        own_id = session.keys.redact(call_id[:_LONGEST_ID]) if call_id and is_random_id(call_id) else None
        try:
            call = OpenCall(session, asked, functools.partial(Answers.for_tool, call_id=own_id), [ANSWER])
        except (EffectBlocked, ReplayDivergence) as refusal:
            raise (refusal if refusal is session.error else workspace.explained(refusal, asked)) from None
        ask = session.turns.claim(name, session.workspace.to_record(arguments), call_id)
        call.meta = {"conversation": ask.turn.conversation, **ask.turn.place} if ask else {}
        call.meta |= inside | ({"call_id": own_id} if own_id else {})
        if ask and ask.call.name != name:
            call.fields["called"] = call.recorder.plain(ask.call.name)
        if ask.was_reported if ask else name in session.coverage.reported:
            call.fields["reported"] = True
        found = call.found
        token = found.record.step.meta.get("encloses") if found.record else None
        if token:
            call.meta["encloses"] = token
        if not found.answer:
            id = secrets.token_hex(8)
            begun = workspace.begin(asked, is_inner=is_inner)
            self._running[id] = _Running(call, ask, token or id[:8], body.get("via") == "mcp", begun)
            self._in_turn(call, ask)
            return {"action": "run", "id": id}
        if session.answers and found.record:
            session.carry(session.answers.pass_over_inner(found.record))
        reused = call.reused()
        workspace.apply(reused)
        call.mark = self._mark(call)
        session.turns.finish(ask, lambda: call.commit(reused))
        answer = {"action": "raise", "error": reused.error} if reused.error else {"action": "return"}
        answer |= {} if reused.error else {"result": reused.response}
        answer |= {} if found.python is None else {"python": found.python}
        return dict(session.workspace.to_agent(answer))

    def _note_files(self, running: _Running) -> None:
        running.call.files = self._session.workspace.end(running.begun)
        running.call.mark = self._mark(running.call)

    def _mark(self, call: OpenCall) -> Mark | None:
        """A tool's step may have to wait for those of earlier ones, so its files are noted as it ends."""
        return self._session.workspace.mark() if self._session.steps and call.found.how != "kept" else None

    def _in_turn(self, call: OpenCall, ask: Ask | None) -> None:
        call.on_written = lambda written: self._session.turns.finish(ask, lambda: call.commit(written))

    def _is_running(self, name: str, arguments: Any) -> bool:
        request = self._session.workspace.to_record(arguments)
        calls = (running.call for running in self._running.values() if not running.is_from_mcp)
        return any(
            call.ticket.call.name.endswith(name) and call.ticket.call.request == call.recorder.plain(request)
            for call in calls
        )

    def _bypassed(self, address: str) -> dict[str, Any]:
        session, address = self._session, self._session.keys.redact(address)
        fact = f"The command sends model calls to {address}, past the proxy."
        hint = (
            "Let it take its base URL from OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL, "
            "or name the variable that it reads with --upstream."
        )
        if not session.answers:
            session.notice(f"{fact} They are not recorded. {hint}")
            return {}
        error = divergence(None, fact, hint) if session.answers.replaying else EffectBlocked(fact, hint, call="model")
        session.stop(error)
        return {"action": "stop", "message": fact}


def _names(value: Any) -> list[str]:
    return [name for name in value if isinstance(name, str)] if isinstance(value, list) else []
