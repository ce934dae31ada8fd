"""How much of a folder is recorded."""

from __future__ import annotations

import os
from typing import NamedTuple

from gitstate._errors import InvalidArgument
from gitstate._format.file_names import MOST_ENTRIES

MB = 1 << 20


class Limits(NamedTuple):
    file_bytes: int
    """A larger file is left out."""
    folder_bytes: int
    files: int
    """A folder past either of these two is refused. Folders within it count as files."""


def limits_in_force() -> Limits:
    return Limits(
        _setting("GITSTATE_MAX_FILE_MB", 16, 256) * MB,
        _setting("GITSTATE_MAX_FOLDER_MB", 2048, 16_384) * MB,
        _setting("GITSTATE_MAX_FILES", 100_000, MOST_ENTRIES),
    )


def copy_limit() -> int:
    """The most that a scratch copy takes of the files that are not recorded."""
    return _setting("GITSTATE_MAX_COPY_MB", 2048, 1 << 20) * MB


def _setting(name: str, default: int, most: int) -> int:
    given = os.environ.get(name, "").strip() or str(default)
    if not (given.isascii() and given.isdigit() and len(given) < 10 and 1 <= int(given) <= most):
        raise InvalidArgument(f"${name} is {given[:40]!r}.", f"Give a whole number from 1 to {most}.")
    return int(given)


def megabytes(size: int) -> str:
    return f"{size / MB:,.0f} MB" if size >= 10 * MB else f"{size / MB:.1f} MB"
