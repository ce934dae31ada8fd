"""A recorded call: what the model saw and said, or what a tool was given and gave."""

from __future__ import annotations

import itertools
from typing import Any

from gitstate._errors import CallNotFound
from gitstate._recording.protocols import read_exchange
from gitstate._recording.protocols.messages import Message
from gitstate._store.call_entries import read_call
from gitstate._store.call_log import CallLog, LogEntry
from gitstate._store.history import CALLS_BRANCH
from gitstate._store.interface import call_log_of, history_of
from gitstate._store.run import Run
from gitstate._values.records import Call
from gitstate_daemon.viewer.outlines import Document, Show

_RECENT_ENTRIES = 200


def find_entry(run: Run, id: str) -> LogEntry | None:
    """The newest entries are tried first: a long run opens at its last step without its whole log being indexed."""
    tip = history_of(run).repository.head(CALLS_BRANCH) if type(call_log_of(run)) is CallLog else None
    for commit in itertools.islice(history_of(run).walk([tip] if tip else []), _RECENT_ENTRIES):
        if commit.trailer("Id") == id:
            return LogEntry(commit.kind, id, commit.tree)
    return call_log_of(run).find(id)


def find_call(run: Run, id: str) -> Call:
    if entry := find_entry(run, id):
        return read_call(call_log_of(run), entry)
    raise CallNotFound("This call is not in this copy of the run.", "It was dropped, or left out when it was shared.")


def call_document(run: Run, call: Call, show: Show) -> Document:
    tree = history_of(run).tree()
    exchange = read_exchange(call) if call.kind == "model" else None
    return {
        "seconds": None if call.seconds is None else f"{call.seconds:.3f}",
        "complete": call.complete,
        "tools": exchange.tools if exchange else [],
        "finish_reason": exchange and exchange.finish_reason,
        **{name: show(tree, value) for name, value in call_values(call).items()},
    }


def call_values(call: Call) -> dict[str, Any]:
    request, response = call.request, call.response
    values: dict[str, Any] = {"error": call.error} if call.error else {}
    if call.kind == "model":
        exchange = read_exchange(call)
        values |= {"seen": [_message(message) for message in exchange.seen]} if exchange.seen else {}
        values |= {"said": _message(exchange.said)} if exchange.said else {}
        if type(response) is dict:  # where a stream's chunks were cut is of no interest to a reader
            response = {key: value for key, value in response.items() if key != "event_stream"}
    elif type(request) is dict and request.keys() == {"args", "kwargs"}:
        request = {key: value for key, value in request.items() if value}
    return {**values, "request": request, "response": response}


def _message(message: Message) -> dict[str, Any]:
    calls = [{"name": call.name, "arguments": call.arguments} for call in message.tool_calls]
    return {"role": message.role, "text": message.text, **({"tool_calls": calls} if calls else {})}
