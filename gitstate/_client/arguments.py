"""A caller's arguments as plain data for a request. What cannot be stored is refused as the store refuses it."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from typing import Any

from gitstate._errors import InvalidArgument, InvalidState
from gitstate._values.paths import MISSING, PathLike, brief, describe_path, format_path, parse_path, parse_paths
from gitstate._values.plain import invalid_at, to_plain
from gitstate._values.records import Call

# Its daemon refuses a call that names these, so they are sent only where they are set.
_UNKNOWN_TO_FIRST_RELEASE = ("protocol", "status", "files", "edit", "reused")


def request(given: str | None) -> str:
    """Every write has an id, so that sending it again after a lost answer cannot double it."""
    return uuid.uuid4().hex if given is None else given


def pointer(path: PathLike) -> str:
    return format_path(parse_path(path))


def pointers(paths: Any, option: str) -> list[str]:
    return [format_path(path) for path in parse_paths(paths, option)]


def by_path(edits: Any, option: str) -> dict[str, Any] | None:
    if edits is None:
        return None
    if not isinstance(edits, Mapping):
        raise InvalidArgument(f"{option}= must map paths to values.", f"For example {option}={{'notes': ...}}.")
    plain = {}
    for given, value in edits.items():
        path = parse_path(given)
        if format_path(path) in plain:
            raise InvalidArgument(f"{option}= names {describe_path(path)} twice.", "Give each path once.")
        if option == "extend" and not isinstance(value, list | tuple):
            raise invalid_at(path, f"cannot be extended by {brief(value)}", "Give a list, or append one item.")
        plain[format_path(path)] = value if option == "resolutions" and value is MISSING else to_plain(value, path)
    return plain


def resolutions(given: Any) -> list[dict[str, Any]]:
    settled = by_path(given, "resolutions") or {}
    return [{"path": path} if value is MISSING else {"path": path, "value": value} for path, value in settled.items()]


def patch(operations: Any) -> list[Any] | None:
    if operations is None:
        return None
    if not isinstance(operations, list | tuple) or not all(isinstance(one, Mapping) for one in operations):
        raise InvalidState("A patch must be a list of operations.", "Each is an object with 'op' and 'path'.")
    return [{name: to_plain(member) for name, member in one.items()} for one in operations]


def calls(given: Any) -> list[Any]:
    if not isinstance(given, list | tuple) or not all(isinstance(call, Call | Mapping) for call in given):
        raise InvalidArgument("calls= takes a list of calls.", "Each is a Call, or a dict of its fields.")
    fields = (_fields(call) if isinstance(call, Call) else call for call in given)
    return [{str(name): to_plain(value, (str(name),)) for name, value in call.items()} for call in fields]


def _fields(call: Call) -> dict[str, Any]:
    return {name: value for name, value in vars(call).items() if value or name not in _UNKNOWN_TO_FIRST_RELEASE}
