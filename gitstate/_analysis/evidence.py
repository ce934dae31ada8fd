"""Findings, and the unified diffs that back them."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from gitstate._analysis.results import Cause
from gitstate._values.line_diff import unified, value_lines
from gitstate._values.tagged import dumps

_UNSEEN = re.compile(r"[^\S ]|[\u200b-\u200d\u2060\ufeff]")


class Finding(NamedTuple):
    """A reason for two steps to differ. The diff is made only if it is wanted."""

    cause: Cause
    detail: str
    diff: Callable[[], str] = str


def value_diff(label: str, a: Any, b: Any) -> str:
    """A short unified diff of two plain values, from where they part; "" if they read the same."""
    old, new = list(value_lines(a)), list(value_lines(b))
    if old == new and type(a) is not type(b):  # the text "1" against the number
        old, new = [dumps(a).decode()], [dumps(b).decode()]
    elif _visible(old) == _visible(new):
        old, new = ([_UNSEEN.sub(_escape, line) for line in value_lines(side, quoted=True)] for side in (a, b))
    diff = unified(old, new, (f"a: {label}", f"b: {label}"))
    return diff and diff + "\n"


def _visible(lines: list[str]) -> str:
    return _UNSEEN.sub("", "".join(lines)).replace(" ", "")


def _escape(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"
