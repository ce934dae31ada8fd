"""Model and tool calls as entries of the call log."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from gitstate._errors import CallNotFound, InvalidArgument
from gitstate._format.entries import CALL
from gitstate._format.names import check_name
from gitstate._format.versions import version_for_response
from gitstate._store.call_log import CallLog, LogEntry
from gitstate._store.history import History
from gitstate._store.long_requests import LongRequest
from gitstate._values.conversations import request_line
from gitstate._values.paths import brief
from gitstate._values.plain import to_plain
from gitstate._values.records import Call, CallSummary
from gitstate._values.redaction import scrub
from gitstate._values.tagged import dumps
from gitstate._values.tokens import token_usage

_BODIES = ("request", "response")
_DEFAULTS = vars(Call(name=""))
_IN_STEP = ("model", "temperature", "input_tokens", "output_tokens", "effect", "edit")
_TOKEN_DETAILS = ("cached_tokens", "cache_write_tokens", "reasoning_tokens")
_TYPES: dict[str, tuple[type, ...]] = {
    "error": (dict,),
    "model": (str,),
    "temperature": (int, float),
    "input_tokens": (int,),
    "output_tokens": (int,),
    "seconds": (int, float),
    "effect": (bool,),
    "complete": (bool,),
    "edit": (bool,),
    "protocol": (str,),
    "status": (int,),
}


def write_call(log: CallLog, call: Call, slot: str, **extra: Any) -> Call:
    """Record a call whose values are plain, and give it back with its id."""
    # The salt stays with the bodies: without them, nobody can test a guessed prompt against the id.
    salt = secrets.token_hex(16)
    digest = hashlib.sha256(salt.encode())
    for piece in (b"[", *request_line(call.request), b", ", dumps(call.response), b"]"):
        digest.update(piece)
    id = digest.hexdigest()[:32]
    fields = {name: value for name, value in vars(call).items() if name not in _BODIES and value != _DEFAULTS[name]}
    fields.pop("id", None)
    fields.pop("reused", None)
    if call.kind == "model":  # so that a run's cost can be summed without reading any body
        usage = token_usage(call.response)
        fields |= {name: count for name in _TOKEN_DETAILS if (count := getattr(usage, name))}
    fields |= {**extra, "salt": salt}
    subject, version = f"{call.kind} {call.name}", version_for_response(call.response)
    with log.batch():  # or `drop-calls` could erase the earlier request whose pages this one shares
        request = LongRequest(log, call.request)
        bodies = {"request": request.body, "response": call.response}
        log.append(CALL, subject, slot, fields, bodies, id=id, version=version)
    request.written(id)
    return replace(call, id=id)


def read_call(log: CallLog, entry: LogEntry) -> Call:
    fields = {"name": "", **{name: value for name, value in log.fields(entry).items() if name in _DEFAULTS}}
    return Call(**{**fields, **{name: log.body(entry, name) for name in _BODIES}, "id": entry.id})


def load_call(log: CallLog, id: str) -> Call:
    entry = log.find(id)
    if entry is None:
        raise CallNotFound(
            f"The body of call {id[:12]} is not in this copy of the run.",
            "Its calls were dropped or left out when it was shared; use a copy with its gitstate-calls branch.",
            call=id,
        )
    return read_call(log, entry)


def summarise(call: Call, **flags: bool) -> CallSummary:
    """What step.json keeps of a call."""
    details = {name: value for name in _IN_STEP if (value := getattr(call, name)) != _DEFAULTS[name]}
    details |= {name: True for name, is_set in flags.items() if is_set}
    return cast(CallSummary, {"id": call.id, "kind": call.kind, "name": call.name, **details})


def reported_call(history: History, given: Call | Mapping[str, Any]) -> Call:
    """Check a call that an agent outside a workflow reports. A model's settings may be left in its request."""
    fields = vars(given) if isinstance(given, Call) else given
    if not isinstance(fields, Mapping) or not fields.keys() <= _DEFAULTS.keys():
        unknown = sorted(map(str, fields.keys() - _DEFAULTS.keys())) if isinstance(fields, Mapping) else given
        raise InvalidArgument(f"A call cannot hold {brief(unknown)}.", f"Its fields are {', '.join(_DEFAULTS)}.")
    plain = {name: history.plain(value, (name,)) for name, value in fields.items() if value is not None}
    if "error" in plain:
        error = {"message": plain["error"]} if isinstance(plain["error"], str) else plain["error"]
        plain["error"] = to_plain(error, redact=scrub)
    request = plain["request"] if type(plain.get("request")) is dict else {}
    if plain.get("kind", "model") == "model" and ("kind" in plain or request.keys() & {"messages", "model"}):
        plain = {name: request[name] for name in ("model", "temperature") if request.get(name) is not None} | plain
    if plain.keys() & {"model", "temperature"} or ("kind" not in plain and "messages" in request):
        plain["kind"] = "model"
    for name, types in _TYPES.items():
        if name in plain and type(plain[name]) not in types:
            raise InvalidArgument(f"A call's {name} cannot be {brief(plain[name])}.", f"Give a {types[-1].__name__}.")
    if plain.setdefault("kind", "tool") not in ("model", "tool"):
        raise InvalidArgument(f"A call's kind cannot be {brief(plain['kind'])}.", "Give 'model' or 'tool'.")
    check_name(plain.setdefault("name", "llm" if plain["kind"] == "model" else None), "a call")
    return Call(**plain)
