"""Text for people. A user's text stays text: nothing in it can move the cursor, recolour or reorder a line."""

from __future__ import annotations

import re
import shlex
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click

from gitstate._values.paths import MISSING
from gitstate._values.tagged import dumps

CONTROLS = r"\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"

_IN_LINE = re.compile(f"[{CONTROLS}]")
_IN_TEXT = re.compile(f"(?![\n\t])[{CONTROLS}]")


def line(value: str, limit: int | None = None) -> str:
    """One safe line, of at most `limit` characters."""
    safe = _IN_LINE.sub(_escape, value if limit is None else value[: limit + 1])
    return safe if limit is None or len(safe) <= limit else safe[: limit - 1] + "…"


def text(value: str) -> str:
    """Safe text that keeps its line breaks and tabs."""
    return _IN_TEXT.sub(_escape, value)


def _escape(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


def preview(value: Any, limit: int | None = 80) -> str:
    """A plain value as one safe line of JSON."""
    return "(nothing)" if value is MISSING else line(dumps(value).decode(), limit)


def quoted(word: str) -> str:
    """A word for a command line that the user will paste."""
    if not _IN_LINE.search(word):
        return shlex.quote(word)
    return "$'" + line(word.replace("\\", "\\\\").replace("'", "\\'")) + "'"


def indent(block: str, prefix: str = "  ") -> str:
    return "\n".join(prefix + row if row else prefix.rstrip() for row in block.split("\n"))


def bold(value: str) -> str:
    return click.style(value, bold=True)


def dim(value: str) -> str:
    return click.style(value, dim=True) if value else ""


def colour(value: str, name: str) -> str:
    return click.style(value, fg=name)


def warning(message: object) -> str:
    return f"{colour('warning:', 'yellow')} {line(str(message))}"


def short(id: str) -> str:
    """A hash as it is shown everywhere."""
    return colour(id[:8], "yellow")


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size(number: float) -> str:
    for unit in ("B", "KB", "MB"):
        if number < 1000:
            return f"{number:.0f} {unit}" if unit == "B" else f"{number:.1f} {unit}"
        number /= 1000
    return f"{number:.1f} GB"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds // 60:.0f} min {seconds % 60 // 1:.0f} s"


def width(cell: str) -> int:
    """The columns that safe, perhaps coloured, text takes up."""
    plain = click.unstyle(cell)
    if plain.isascii():
        return len(plain)
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in plain if not unicodedata.combining(char))


def pad(cell: str, columns: int) -> str:
    return cell + " " * (columns - width(cell))


def table(rows: Iterable[Sequence[str]], header: Sequence[str] = ()) -> Iterator[str]:
    """Lines of aligned columns, from cells that are already safe."""
    cells = [*([[dim(title) for title in header]] if header else []), *rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(pad, row, widths)).rstrip()
