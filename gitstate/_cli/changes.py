"""Changes and conflicts, as people read them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from gitstate._cli.terminal import bold, colour, dim, indent, line, preview, table, text
from gitstate._values.line_diff import hunks
from gitstate._values.paths import MISSING
from gitstate._values.records import Change, Conflict
from gitstate._values.tagged import dumps_indented

_ONE_LINE = 100
MARKS = {"add": ("+", "green"), "remove": ("-", "red"), "replace": ("~", "yellow")}
_LINE_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def change_lines(changes: Iterable[Change]) -> Iterator[str]:
    """A short value stays on its path's line. A long one follows, whole; or, if it was edited, by changed lines."""
    for change in changes:
        mark, name = MARKS[change.op]
        title = f"{colour(mark, name)} {bold(path_name(change.path))}"
        sides = [(value, tint) for value, tint in ((change.old, "red"), (change.new, "green")) if value is not MISSING]
        if all(is_short(value) for value, _ in sides):
            yield f"{title}: " + " → ".join(colour(preview(value, None), tint) for value, tint in sides)
        else:
            yield title
            yield from (indent(_tinted(row), "    ") for row in _edit(change.old, change.new))


def unified_lines(diff: str) -> Iterator[str]:
    """A unified diff, safe and coloured."""
    return map(_tinted, diff.removesuffix("\n").split("\n"))


def conflict_lines(conflicts: Iterable[Conflict]) -> Iterator[str]:
    for conflict in conflicts:
        yield f"{colour('!', 'red')} {bold(path_name(conflict.path))}: {line(conflict.reason)}"
        rows = [[dim("(base)"), preview(conflict.base, 200)]]
        rows += ([line(branch), preview(value, 200)] for branch, value in conflict.values.items())
        yield from (f"    {row}" for row in table(rows))


def stale_read_lines(stale_reads: Iterable[Mapping[str, str]]) -> Iterator[str]:
    for read in stale_reads:
        yield line(
            f"{read['step']} on {read['branch']} read {read['path'] or 'the whole state'}, "
            f"which {read['changed_by']} on {read['changed_on']} changed"
        )


def path_name(path: str) -> str:
    return line(path) or "(the whole state)"


def is_short(value: Any) -> bool:
    return not (isinstance(value, str) and "\n" in value) and len(preview(value, _ONE_LINE + 1)) <= _ONE_LINE


def whole(value: Any) -> str:
    """Text as it is and anything else as indented JSON, made safe."""
    return text(value if isinstance(value, str) else dumps_indented(value).decode().removesuffix("\n"))


def _tinted(row: str) -> str:
    tint = _LINE_COLOURS.get(row[:1])
    return colour(text(row), tint) if tint else text(row)


def _edit(old: Any, new: Any) -> Iterator[str]:
    # Beside a value of another type, text keeps its quotes: "1" must not look like 1.
    as_text = all(value is MISSING or isinstance(value, str) for value in (old, new))
    before, after = _rows(old, as_text), _rows(new, as_text)
    if not before or not after:
        yield from (*(f"-{row}" for row in before), *(f"+{row}" for row in after))
        return
    if as_text and old.split() == new.split():  # white space shows only between quotes
        before, after = ([json.dumps(row) for row in rows] for rows in (before, after))
    for number, lines in hunks(before, after):
        yield from (f"@@ line {number} @@", *(each.sign + each.text for each in lines))


def _rows(value: Any, as_text: bool) -> list[str]:
    if value is MISSING:
        return []
    if isinstance(value, str):
        return value.split("\n") if as_text else [json.dumps(value, ensure_ascii=False)]
    return whole(value).split("\n")
