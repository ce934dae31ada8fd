"""Pages: JSON lists with one item a line, so that they can be edited without being parsed."""

from __future__ import annotations

from typing import Any

from gitstate._errors import InvalidState
from gitstate._format.nodes import malformed, misread
from gitstate._values.documents import read_json
from gitstate._values.tagged import loads

LARGEST_LINE = 8192

_OPEN, _BETWEEN, _CLOSE = b"[\n  ", b",\n  ", b"\n]\n"


def join_lines(lines: list[bytes]) -> bytes:
    return _OPEN + _BETWEEN.join(lines) + _CLOSE


def split_lines(page: bytes) -> list[bytes]:
    if not (page.startswith(_OPEN) and page.endswith(_CLOSE)):
        raise malformed("", "is not a page with one item a line")
    return page[len(_OPEN) : -len(_CLOSE)].split(_BETWEEN)


def measure(page: bytes) -> tuple[int, int, bytes]:
    """How many lines a page has, their length in all, and the last one."""
    if not (page.startswith(_OPEN) and page.endswith(_CLOSE)):
        raise malformed("", "is not a page with one item a line")
    count = page.count(b"\n") - 2  # JSON has no line end within a line
    size = len(page) - len(_OPEN) - len(_CLOSE) - len(_BETWEEN) * (count - 1)
    return count, size, page[page.rfind(b"\n", 0, -len(_CLOSE)) + len(b"\n  ") : -len(_CLOSE)]


def add_lines(page: bytes, lines: list[bytes]) -> bytes:
    return _BETWEEN.join([page[: -len(_CLOSE)], *lines]) + _CLOSE


def parse(data: bytes, *, by_hand: bool = False) -> Any:
    """Read a .json file. One that a person may have edited gets the slower, stricter reader."""
    if not by_hand:
        try:
            return loads(data)
        except (ValueError, RecursionError):
            pass
    try:
        return read_json(data, "")
    except InvalidState as error:
        raise misread(error) from None


def parse_items(data: bytes, *, by_hand: bool = False) -> list[Any]:
    items = parse(data, by_hand=by_hand)
    if type(items) is not list:
        raise malformed("", "is a page, and must hold a list")
    return items
