"""Findings, and the unified diffs that back them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from gitstate._analysis.results import Cause
from gitstate._values.line_diff import unified, value_lines
from gitstate._values.tagged import dumps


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
    diff = unified(old, new, (f"a: {label}", f"b: {label}"))
    return diff and diff + "\n"
