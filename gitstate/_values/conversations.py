"""Requests that repeat a long conversation: each message is checked and encoded when it is new, not on each turn.

The results are byte for byte those of `to_plain`, `dumps` and `fingerprint`. The messages of a request from
`plain_request` are shared with later requests, so nobody may change them in place.
"""

from __future__ import annotations

import json
import marshal
import operator
from collections.abc import Callable, Iterator
from itertools import compress, count, repeat
from typing import Any, NamedTuple

from gitstate._values.plain import to_plain
from gitstate._values.tagged import dumps, fingerprint, tag

SHORTEST = 8
"""A shorter list is quicker to encode again."""

_GENERATION_BYTES, _LARGEST_MESSAGE, _MOST_LISTS = 8 * 1024 * 1024, 1024 * 1024, 32
_EXACT = 3
"""The version of marshal whose bytes tell 1 from 1.0 and True, keep key order, and end at a cycle.

They also depend on who else holds a value, so one message may have a few forms. Equal bytes are always equal values.
"""


class _Message(NamedTuple):
    value: Any
    line: bytes
    sorted_line: bytes
    is_json: bool
    """Whether `line` has no tag, and so is what a server should get."""


_value, _line, _sorted_line, _is_json = map(operator.itemgetter, range(4))


class _Recent:
    """Messages by their marshalled form. Those that no request has held for a whole generation are forgotten."""

    def __init__(self) -> None:
        self._young: dict[bytes, _Message] = {}
        self._old: dict[bytes, _Message] = {}
        self._bytes = 0

    def messages(self, name: str, items: list[Any]) -> list[_Message]:
        try:
            keys = list(map(marshal.dumps, items, repeat(_EXACT)))
        except ValueError:  # some are models or other objects
            keys = list(map(marshal.dumps, items := to_plain(items, (name,)), repeat(_EXACT)))
        found: list[Any] = list(map(self._young.get, keys))
        for index in list(compress(count(), map(operator.not_, found))):
            found[index] = self._add(keys[index], items[index], (name, str(index)))
        return found

    def _add(self, key: bytes, item: Any, path: tuple[str, str]) -> _Message:
        if (message := self._old.get(key)) is None:
            value = to_plain(item, path)
            message = _Message(value, dumps(value), fingerprint(value).encode(), tag(value) == value)
        if len(key) <= _LARGEST_MESSAGE:
            if self._bytes > _GENERATION_BYTES:
                self._young, self._old, self._bytes = {}, self._young, 0
            self._young[key] = message
            self._bytes += len(key) + 200
        return message


_recent = _Recent()
_lists: dict[int, tuple[list[Any], list[_Message]]] = {}
"""The lists lately given out, by id. Each is held here, so that its id is no other's."""


def _is_long(value: Any) -> bool:
    return type(value) is list and len(value) >= SHORTEST and not isinstance(value[0], str | int | float | list)


def _has_long_list(request: Any) -> bool:
    if type(request) is not dict or not any(map(_is_long, request.values())):
        return False
    return all(type(key) is str and key.isascii() and not key.startswith("$") for key in request)


def _given_out(items: Any) -> list[_Message] | None:
    _, messages = _lists.get(id(items), (None, []))
    return messages if len(items) == len(messages) and all(map(operator.is_, items, map(_value, messages))) else None


def plain_request(request: Any, redact: Callable[[str], str] | None = None) -> Any:
    """`to_plain`. A redactor sees every text each time, since it may have learned of another secret."""
    if redact:
        request = to_plain(request, redact=redact)
    if not _has_long_list(request):
        return request if redact else to_plain(request)
    plain = to_plain({key: None if _is_long(value) else value for key, value in request.items()})
    for key, items in request.items():
        if _is_long(items):
            messages = _given_out(items) or _recent.messages(key, items)
            values = plain[key] = list(map(_value, messages))
            if len(_lists) >= _MOST_LISTS:
                _lists.clear()
            _lists[id(values)] = values, messages
    return plain


def lines_of(request: Any) -> dict[str, list[bytes]]:
    """`dumps` of each item of each long list in a plain request."""
    return {key: list(map(_line, messages)) for key, messages in _long_lists(request).items()}


def _long_lists(request: Any) -> dict[str, list[_Message]]:
    if not _has_long_list(request):
        return {}
    return {key: _given_out(items) or _recent.messages(key, items) for key, items in request.items() if _is_long(items)}


def request_line(request: Any) -> Iterator[bytes]:
    """`dumps` of a plain request, in pieces."""
    return _pieces(request, list, dumps, _line)


def request_fingerprint(request: Any) -> Iterator[bytes]:
    """`fingerprint` of a plain request, as UTF-8 and in pieces."""
    return _pieces(request, sorted, lambda value: fingerprint(value).encode(), _sorted_line)


def request_json(request: Any) -> bytes:
    """Standard JSON of a plain request. Raises TypeError or ValueError if it holds what that cannot carry."""

    def encode(value: Any) -> bytes:
        return json.dumps(value, allow_nan=False, separators=(",", ":")).encode()

    is_json = all(all(map(_is_json, messages)) for messages in _long_lists(request).values())
    return b"".join(_pieces(request, list, encode, _line)) if is_json else encode(request)


def _pieces(
    request: Any, order: Callable[[Any], list[str]], encode: Callable[[Any], bytes], line: Callable[[_Message], bytes]
) -> Iterator[bytes]:
    if not (long := _long_lists(request)):
        yield encode(request)
        return
    for index, key in enumerate(order(request)):
        yield b"%s%s: " % (b", " if index else b"{", encode(key))
        yield from (b"[", b", ".join(map(line, long[key])), b"]") if key in long else (encode(request[key]),)
    yield b"}"
