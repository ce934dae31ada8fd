"""Requests that repeat a long conversation: each message is checked and encoded when it is new, not on each turn.

The results are byte for byte those of `to_plain`, `dumps` and `fingerprint`. The messages of a request from
`plain_request` are shared with later requests, so nobody may change them in place.
"""

from __future__ import annotations

import functools
import json
import marshal
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gitstate._values.plain import to_plain
from gitstate._values.tagged import dumps, fingerprint, tag

SHORTEST = 8
"""A shorter list is quicker to encode again."""

_GENERATION_BYTES, _LARGEST_MESSAGE, _MOST_LISTS = 8 * 1024 * 1024, 1024 * 1024, 32
_RUN = 16
"""Messages are recognised this many at a time, and one by one only where that fails."""
_EXACT = 3
"""The version of marshal whose bytes tell 1 from 1.0 and True, keep key order, and end at a cycle.

They also depend on who else holds a value, so one message may have a few forms. Equal bytes are always equal values.
"""


class _Run(NamedTuple):
    """One message, or several that follow each other."""

    values: list[Any]
    lines: list[bytes]
    line: bytes
    """The `lines`, joined as in a list."""
    sorted_line: bytes
    is_json: bool
    """Whether `line` has no tag, and so is what a server should get."""


_standard_json = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode
_values, _lines, _line, _sorted_line, _is_json = map(operator.itemgetter, range(5))


def _flat(runs: list[_Run], part: Callable[[_Run], list[Any]]) -> list[Any]:
    return functools.reduce(operator.iadd, map(part, runs), [])


class _NotPlain(Exception):
    pass


class _Recent:
    """Runs of messages by their marshalled form. Those that no request has held for a generation are forgotten."""

    def __init__(self) -> None:
        self._young: dict[bytes, _Run] = {}
        self._old: dict[bytes, _Run] = {}
        self._bytes = 0

    def runs(self, name: str, items: list[Any]) -> list[_Run]:
        try:
            return self._in_runs(name, items, 0, _RUN)
        except _NotPlain:  # some are models or other objects
            return self._in_runs(name, to_plain(items, (name,)), 0, _RUN)

    def _in_runs(self, name: str, items: list[Any], first: int, size: int) -> list[_Run]:
        found: list[_Run] = []
        for start in range(0, len(items), size):
            run = items[start : start + size]
            if len(run) < size:  # the next turn will make it longer
                return found + self._in_runs(name, run, first + start, 1)
            try:
                key = marshal.dumps(run, _EXACT)
            except ValueError:
                raise _NotPlain from None
            found.append(self._young.get(key) or self._add(key, name, run, first + start))
        return found

    def _add(self, key: bytes, name: str, run: list[Any], first: int) -> _Run:
        known = self._old.get(key)
        if known is None and len(run) > 1:
            each = self._in_runs(name, run, first, 1)
            line, sorted_line = (b", ".join(map(part, each)) for part in (_line, _sorted_line))
            known = _Run(_flat(each, _values), _flat(each, _lines), line, sorted_line, all(map(_is_json, each)))
        elif known is None:
            line = dumps(value := to_plain(run[0], (name, str(first))))
            known = _Run([value], [line], line, fingerprint(value).encode(), tag(value) == value)
        if len(key) <= _LARGEST_MESSAGE:
            if self._bytes > _GENERATION_BYTES:
                self._young, self._old, self._bytes = {}, self._young, 0
            self._young[key] = known
            self._bytes += len(key) + 200
        return known


_recent = _Recent()
_lists: dict[int, tuple[list[Any], list[Any], list[_Run]]] = {}
"""The lists lately given out, by id, with a copy that shows a change. Each is held, so its id is no other's."""


def _is_long(value: Any) -> bool:
    return type(value) is list and len(value) >= SHORTEST and not isinstance(value[0], str | int | float | list)


def _has_long_list(request: Any) -> bool:
    if type(request) is not dict or not any(map(_is_long, request.values())):
        return False
    return all(type(key) is str and key.isascii() and not key.startswith("$") for key in request)


def _runs(name: str, items: list[Any]) -> list[_Run]:
    _, values, runs = _lists.get(id(items), (None, [], []))
    is_as_given = len(items) == len(values) and all(map(operator.is_, items, values))
    return runs if is_as_given else _recent.runs(name, items)


def plain_request(request: Any, redact: Callable[[str], str] | None = None) -> Any:
    """`to_plain`. A redactor sees every text each time, since it may have learned of another secret."""
    if redact:
        request = to_plain(request, redact=redact)
    if not _has_long_list(request):
        return request if redact else to_plain(request)
    plain = to_plain({key: None if _is_long(value) else value for key, value in request.items()})
    for key, items in request.items():
        if _is_long(items):
            runs = _runs(key, items)
            values = plain[key] = _flat(runs, _values)
            if len(_lists) >= _MOST_LISTS:
                _lists.clear()
            _lists[id(values)] = values, values[:], runs
    return plain


def lines_of(request: Any) -> dict[str, list[bytes]]:
    """`dumps` of each item of each long list in a plain request."""
    return {key: _flat(runs, _lines) for key, runs in _long_lists(request).items()}


def _long_lists(request: Any) -> dict[str, list[_Run]]:
    if not _has_long_list(request):
        return {}
    return {key: _runs(key, items) for key, items in request.items() if _is_long(items)}


def request_line(request: Any) -> Iterator[bytes]:
    """`dumps` of a plain request, in pieces."""
    return _pieces(request, _long_lists(request), list, dumps, _line)


def request_fingerprint(request: Any) -> Iterator[bytes]:
    """`fingerprint` of a plain request, as UTF-8 and in pieces."""
    return _pieces(request, _long_lists(request), sorted, lambda value: fingerprint(value).encode(), _sorted_line)


def request_json(request: Any) -> bytes:
    """Standard JSON of a plain request. Raises TypeError or ValueError if it holds what that cannot carry."""

    def encode(value: Any) -> bytes:
        return _standard_json(value).encode()

    long = _long_lists(request)
    is_json = all(all(map(_is_json, runs)) for runs in long.values())
    return b"".join(_pieces(request, long, list, encode, _line)) if is_json else encode(request)


def _pieces(
    request: Any,
    long: dict[str, list[_Run]],
    order: Callable[[Any], list[str]],
    encode: Callable[[Any], bytes],
    line: Callable[[_Run], bytes],
) -> Iterator[bytes]:
    if not long:
        yield encode(request)
        return
    for index, key in enumerate(order(request)):
        yield b"%s%s: " % (b", " if index else b"{", encode(key))
        yield from (b"[", b", ".join(map(line, long[key])), b"]") if key in long else (encode(request[key]),)
    yield b"}"
