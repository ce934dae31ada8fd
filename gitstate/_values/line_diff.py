"""The one diff of two values or texts, line by line. Callers choose only how much of it to show."""

from __future__ import annotations

import difflib
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from gitstate._values.paths import MISSING
from gitstate._values.tagged import dumps

_MOST_LINES_SHOWN, _LONGEST_LINE = 60, 400


class Line(NamedTuple):
    sign: str
    """A space, "-" or "+"."""
    number: int
    text: str


def hunks(old: list[str], new: list[str], *, context: int = 2, window: int = 2000) -> Iterator[tuple[int, list[Line]]]:
    """Each group of changes, after the number of its first line in `new`.

    Matching is quadratic, so what lies more than `window` lines past the first change is given as replaced.
    """
    start = _shared(old, new)
    end = max(_shared(old[start:][::-1], new[start:][::-1]) - context, 0)
    start = max(start - context, 0)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    groups = list(difflib.SequenceMatcher(None, old[:window], new[:window]).get_grouped_opcodes(context))
    if max(len(old), len(new)) > window:
        groups.append([("replace", window, len(old), window, len(new))])
    for group in groups:
        lines = []
        for tag, i, i_end, j, j_end in group:
            lines += [Line("-", start + n + 1, old[n]) for n in range(i, i_end) if tag != "equal"]
            lines += [Line(" " if tag == "equal" else "+", start + n + 1, new[n]) for n in range(j, j_end)]
        yield start + group[0][3] + 1, lines


def clipped(lines: list[Line], width: int) -> Iterator[Line]:
    """A long line keeps its start, which may be its path, and the place where the first two changed lines part."""
    change_at = _shared(*(next((line.text for line in lines if line.sign == sign), "") for sign in "-+"))
    head = min(width // 4, 100)
    for line in lines:
        text = line.text
        if len(text) > max(width, change_at - head) and change_at > width // 2:
            text = f"{text[:head]} … {text[change_at - head :]}"
        yield line._replace(text=text[:width] + "…" * (len(text) > width))


def value_lines(value: Any, path: str = "", *, quoted: bool = False) -> Iterator[str]:
    """A line for each small value and each line of text. `quoted` spells text as JSON, so that white space shows."""
    label = f"{path}: " if path else ""
    if type(value) in (dict, list) and value:
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from value_lines(item, f"{path}/{key}" if path else str(key), quoted=quoted)
    elif type(value) is str and quoted and "\n" in value:
        yield from (label + dumps(line).decode() for line in value.splitlines(keepends=True))
    elif type(value) is str and not quoted and (not path or "\n" in value):
        yield from [f"{path}:", *(f"  {line}" for line in value.split("\n"))] if path else value.split("\n")
    elif value is not MISSING:
        yield label + dumps(value).decode()


def unified(old: Iterable[str], new: Iterable[str], names: tuple[str, str], *, context: int = 2) -> str:
    """A short unified diff under the names of the two sides, or "" if the lines are equal."""
    rows: list[str] = []
    for _, lines in hunks(list(old), list(new), context=context, window=5 * _MOST_LINES_SHOWN):
        shown = itertools.islice(clipped(lines, _LONGEST_LINE), _MOST_LINES_SHOWN + 1)
        rows += ["@@"] * bool(rows) + [line.sign + line.text for line in shown]
    more = ["@@ …"] * (len(rows) > _MOST_LINES_SHOWN)
    return "\n".join([f"--- {names[0]}", f"+++ {names[1]}", *rows[:_MOST_LINES_SHOWN], *more]) if rows else ""


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """How long a start the two have in common."""
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))
