"""Findings, and the unified diffs that back them."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from gitstate._analysis.results import Cause
from gitstate._values.paths import MISSING
from gitstate._values.tagged import dumps

_MOST_LINES = 60
_LONGEST_LINE = 400
_CONTEXT = 2


class Finding(NamedTuple):
    """A reason for two steps to differ. The diff is made only if it is wanted."""

    cause: Cause
    detail: str
    diff: Callable[[], str] = str


def value_diff(label: str, a: Any, b: Any) -> str:
    """A short unified diff of two plain values, from where they part; "" if they read the same."""
    old, new = list(_lines(a)), list(_lines(b))
    if old == new and type(a) is not type(b):  # the text "1" against the number
        old, new = [dumps(a).decode()], [dumps(b).decode()]
    start = max(_shared(old, new) - _CONTEXT, 0)
    window = slice(start, start + 5 * _MOST_LINES)  # difflib is quadratic
    found = list(difflib.unified_diff(old[window], new[window], lineterm="", n=_CONTEXT))[3:]
    lines = ["@@" if line.startswith("@@") else line for line in found[:_MOST_LINES]]
    changed = [next((line[1:] for line in lines if line.startswith(sign)), "") for sign in "-+"]
    skip = max(_shared(*changed) - _LONGEST_LINE // 2, 0)
    more = ["@@ …"] if len(found) > _MOST_LINES else []
    body = [_cut(line, skip) for line in lines] + more
    return "\n".join([f"--- a: {label}", f"+++ b: {label}", *body, ""]) if body else ""


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """How long a start the two have in common."""
    unlike = (index for index, (left, right) in enumerate(zip(one, other, strict=False)) if left != right)
    return next(unlike, min(len(one), len(other)))


def _cut(line: str, skip: int) -> str:
    """Keep the part of a long line where the sides differ."""
    if skip and len(line) > _LONGEST_LINE:
        line = f"{line[0]}…{line[skip:]}"
    return line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "…"


def _lines(value: Any, label: str = "") -> Iterator[str]:
    """One line for each leaf, after its path. Text keeps its own lines."""
    if type(value) in (dict, list) and value:
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from _lines(item, f"{label}/{key}" if label else str(key))
    elif type(value) is str and (not label or "\n" in value):
        yield from [f"{label}:"] if label else []
        yield from (f"  {line}" if label else line for line in value.split("\n"))
    elif value is not MISSING:
        yield f"{label}: {dumps(value).decode()}" if label else dumps(value).decode()
