"""A request through the proxy: answered from its record, or forwarded and recorded."""

from __future__ import annotations

import functools
import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any

from gitstate._commands.answers import Answers
from gitstate._commands.consent import asked_for, check_remote_tools, may_ask_for, needs_check
from gitstate._commands.delivery import forward, json_headers, send_recorded
from gitstate._commands.records import failure_details
from gitstate._commands.server import Exchange
from gitstate._commands.session import OpenCall, Session
from gitstate._commands.steps import ANSWER, TOOLS
from gitstate._commands.tool_calls import ToolCalls
from gitstate._commands.turns import both_ends
from gitstate._commands.upstreams import Upstream, versioned
from gitstate._errors import GitStateError, InvalidState
from gitstate._recording.http.sdk_requests import decoded_request
from gitstate._recording.protocols.endpoints import CHAT, URL_KEY, read_endpoint, with_model
from gitstate._recording.protocols.messages import as_object
from gitstate._recording.protocols.requests import read_call
from gitstate._values.paths import Path
from gitstate._values.records import Call

_PARENT = "gitstate-parent"
_MAY_PASS = (None, 408, 409, 429)


@dataclass
class _Failure:
    """A failed attempt that the SDK may yet repeat. All the attempts of one call make one step: that of the last."""

    call: OpenCall
    written: Call


class ModelCalls:
    """A session's requests. `serve` runs in the thread of each."""

    def __init__(self, session: Session, tools: ToolCalls) -> None:
        self._session, self._tools = session, tools
        self._failures: list[_Failure] = []
        self._places: dict[int, dict[str, Any]] = {}
        """By conversation: the tools that were running when it began."""
        self._past_fork_point: set[int] = set()
        """The conversations that have made a call which the branch did not keep."""
        self._open = 0
        self._has_overlapped = False

    def serve(self, exchange: Exchange, upstream: Upstream, target: str) -> None:
        session = self._session
        if exchange.wants_upgrade:
            session.notice("The command asked for a WebSocket, which cannot be recorded. Let it use HTTP.")
            exchange.refuse(501, "A WebSocket cannot be recorded.")
            return
        with session.lock:
            self._has_overlapped |= self._open > 0
            self._open += 1
        try:
            self._serve(exchange, upstream, target)
        except GitStateError as error:
            session.stop(error)
            if exchange.is_answered:
                exchange.drop()
            else:
                exchange.refuse(400, error.message.partition("\n")[0])
        finally:
            with session.lock:
                self._open -= 1

    def close(self) -> None:
        with self._session.lock:
            self._give_up(list(self._failures))

    def _serve(self, exchange: Exchange, upstream: Upstream, target: str) -> None:
        session = self._session
        parent = exchange.headers.pop(_PARENT, None)
        session.keys.learn(exchange.headers, upstream.url(target) or target)
        body = decoded_request(json_headers(exchange.headers, exchange.content), exchange.content)
        call = self._begin(exchange, target, body, parent)
        if session.options.model and call.ticket.call.name == CHAT and call.found.how != "kept":
            target = self._change_model(call, exchange, target, body, session.options.model)
        if session.answers and not call.found.answer:
            check_remote_tools(body, session.options)
        del body
        check = functools.partial(self._check, call) if session.answers and needs_check(session.options) else None
        if call.found.answer:
            answer = call.reused()
            self._answered(call, answer)
            if check:
                check(answer.response)
            send_recorded(exchange, replace(answer, response=session.workspace.to_agent(answer.response)))
            return
        if not (url := upstream.url(target)):
            if upstream.base is None:
                raise _leads_nowhere(upstream)
            exchange.refuse(400, "A path may not leave its base URL.")
            return
        if upstream.from_dotenv:
            session.notice(f"{upstream.variable} was taken from .env, since the environment does not set it.")
        if call.ticket.call.kind == "model":
            session.temperatures[call.ticket.call.temperature] = None
        call.on_written = lambda written: self._written(call, written, upstream)
        forward(exchange, url, call.ticket, session, check)

    def _begin(self, exchange: Exchange, target: str, body: Any, parent: str | None) -> OpenCall:
        session = self._session
        asked = _read(exchange, target, body)
        with session.lock:
            meta: dict[str, Any] = self._tools.place(parent, guess=False)
            reads: list[Path] = []
            if asked.name == CHAT:
                arrival = session.turns.receive(session.workspace.to_record(both_ends(asked.request)))
                self._tools.settle(arrival)
                if arrival.is_new:
                    self._places[arrival.conversation] = meta or self._tools.place(None, guess=True)
                else:
                    reads = [ANSWER, *((TOOLS, session.keys.redact(name)) for name in arrival.tools)]
                meta = {"conversation": arrival.conversation, **(meta or self._places[arrival.conversation])}
            else:
                meta = meta or self._tools.place(None, guess=True)
        find = functools.partial(Answers.for_request, is_past=meta.get("conversation") in self._past_fork_point)
        try:
            call = OpenCall(session, asked, find, reads, exchange.content)
        except InvalidState:  # too large or too deep to store, and its digest still lets it match
            session.notice("A request was too large or too deeply nested to store, so only its digest is recorded.")
            digest = {"sha256": hashlib.sha256(exchange.content).hexdigest(), "bytes": len(exchange.content)}
            call = OpenCall(session, replace(asked, request=digest), find, reads)
        call.meta = meta
        with session.lock:
            if call.found.how != "kept" and "conversation" in meta:
                self._past_fork_point.add(meta["conversation"])
            self._follow_failures(call)
        return call

    def _follow_failures(self, call: OpenCall) -> None:
        """The same request again is a retry. Another one shows that the command has given up, unless it is parallel."""
        if retried := next((failure for failure in self._failures if failure.call.key == call.key), None):
            self._failures.remove(retried)
            self._session.counts[f"{retried.written.kind}s_made"] -= 1
            call.meta["attempts"] = retried.call.meta.get("attempts", 1) + 1
        conversation = call.meta.get("conversation")
        self._give_up(
            [f for f in self._failures if not self._has_overlapped or f.call.meta.get("conversation") == conversation]
        )

    def _give_up(self, failures: list[_Failure]) -> None:
        for failure in failures:
            self._failures.remove(failure)
            failure.call.commit(failure.written)
            if (error := failure.written.error or {}) and failure_details(error).get("reason") == "connection":
                self._session.notice(str(error.get("message")))

    def _written(self, call: OpenCall, written: Call, upstream: Upstream) -> None:
        status = failure_details(written.error).get("status") if written.error else 200
        if upstream.is_default and status in (401, 403, 404):
            self._session.notice(
                f"{upstream.variable} is not set, so calls went to {upstream.base}, which answered {status}. If the "
                f"agent has a base URL of its own as a fallback, give that with --upstream {upstream.variable}=URL."
            )
        if status in _MAY_PASS or status >= 500:
            with self._session.lock:
                self._failures.append(_Failure(call, written))
            return
        call.meta.pop("attempts", None)
        if self._session.answers:
            self._session.answers.see(written.response)
        self._answered(call, written)

    def _answered(self, call: OpenCall, answer: Call) -> None:
        session = self._session
        with session.lock:
            call.commit(answer)
            if (conversation := call.meta.get("conversation")) and not answer.error:
                place = {key: value for key, value in call.meta.items() if key in ("inside", "during")}
                id, asked = as_object(answer.response).get("id"), asked_for(answer.response)
                session.turns.answer(conversation, place, id, asked, session.coverage.reported)

    def _check(self, call: OpenCall, response: Any) -> None:
        asked = may_ask_for(response, is_model=call.ticket.call.kind == "model")
        self._session.coverage.check(asked, self._session.options)

    def _change_model(self, call: OpenCall, exchange: Exchange, target: str, body: Any, model: str) -> str:
        """Send the request to another model. Its record says so, and still matches what the command asks."""
        target, body = with_model(target, body, model)
        if "model" in as_object(body):
            exchange.content = json.dumps(body).encode()
            exchange.headers.pop("content-encoding", None)
        sent, asked = _read(exchange, target, body), as_object(call.ticket.call.request)
        changed = {key: sent.request[key] for key in ("model", URL_KEY) if key in asked}
        call.sent = {"request": asked | changed, "model": sent.model}
        call.fields["asked"] = {key: asked[key] for key in changed}
        return target


def _leads_nowhere(upstream: Upstream) -> InvalidState:
    name, file = upstream.variable, upstream.named_in
    doubt = f" {file} names a base URL, and gitstate cannot tell what the command would take from it." if file else ""
    return InvalidState(
        f"The command calls {name}, which is not set.{doubt}", f"Set {name}, or give --upstream {name}=URL."
    )


def _read(exchange: Exchange, target: str, body: Any) -> Call:
    call = read_call(read_endpoint(exchange.method, versioned(target)), body, exchange.headers.get("content-type", ""))
    is_number = type(call.temperature) in (int, float) and 0 <= (call.temperature or 0) < 1e18
    return call if is_number else replace(call, temperature=None)
