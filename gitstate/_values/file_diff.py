"""A changed file, and its lines for people."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from gitstate._values.line_diff import hunks

_KINDS = {"100644": "a plain file", "100755": "an executable file", "120000": "a link"}


@dataclass(frozen=True, kw_only=True)
class FileChange:
    """One file that differs between two snapshots. The side that lacks it has None.

    A mode is Git's: "100644", "100755" for an executable, or "120000" for a link, whose content is its target.
    """

    op: Literal["add", "remove", "replace"]
    path: str
    old: bytes | None
    new: bytes | None
    old_mode: str | None
    new_mode: str | None


def is_binary(data: bytes) -> bool:
    """As Git judges it."""
    return b"\0" in data[:8000]


def as_value(data: bytes) -> str | bytes:
    """Text where a file is UTF-8, else its bytes."""
    try:
        return data if is_binary(data) else data.decode()
    except UnicodeDecodeError:
        return data


def file_text(data: bytes) -> str | None:
    return None if is_binary(data) else data.decode(errors="backslashreplace")


def file_diff(change: FileChange, *, context: int = 2) -> Iterator[str]:
    """Lines that start with "+", "-", a space or "@@". They are not yet safe for a terminal."""
    if change.new_mode and change.new_mode != (change.old_mode or "100644"):
        yield f"@@ {'now ' * bool(change.old_mode)}{_KINDS[change.new_mode]} @@"
    if change.old == change.new:
        return
    old, new = file_text(change.old or b""), file_text(change.new or b"")
    if old is None or new is None:
        sizes = (f"{len(data):,}" for data in (change.old, change.new) if data is not None)
        yield f"@@ binary, {' → '.join(sizes)} bytes @@"
    elif not old or not new:
        yield from (("-" if old else "+") + line for line in file_lines(old or new))
    else:
        # The last line feed shows only where it is what changed.
        before, after = (
            text.split("\n") if old.endswith("\n") != new.endswith("\n") else file_lines(text) for text in (old, new)
        )
        for number, lines in hunks(before, after, context=context):
            yield from (f"@@ line {number} @@", *(line.sign + line.text for line in lines))


def file_lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []
