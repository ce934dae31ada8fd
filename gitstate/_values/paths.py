"""Paths into a state: JSON Pointers on the outside, tuples of keys within."""

from __future__ import annotations

import enum
import re
from collections.abc import Sequence
from typing import Final, TypeAlias

from gitstate._errors import InvalidArgument

Path: TypeAlias = tuple[str, ...]
PathLike: TypeAlias = str | Sequence[str | int]

_BAD_ESCAPE = re.compile(r"~(?![01])")
_INDEX = re.compile(r"0|[1-9][0-9]{0,17}")


class Missing(enum.Enum):
    """The type of `MISSING`, which stands where a path holds nothing. `None` is a value."""

    MISSING = "MISSING"

    def __repr__(self) -> str:
        return "MISSING"

    __str__ = __repr__


MISSING: Final = Missing.MISSING


def parse_path(path: PathLike) -> Path:
    if isinstance(path, str):
        if "~" not in path:
            return tuple(path.removeprefix("/").split("/")) if path else ()
        if _BAD_ESCAPE.search(path):
            raise InvalidArgument(
                f"The path {brief(path)} has a '~' that is not followed by 0 or 1.",
                "Write '~0' for '~' and '~1' for '/', or give the path as a tuple of keys.",
            )
        return tuple(key.replace("~1", "/").replace("~0", "~") for key in path.removeprefix("/").split("/"))
    if isinstance(path, tuple | list) and all(isinstance(key, str) or _is_index(key) for key in path):
        return tuple(str.__str__(key) if isinstance(key, str) else str(key) for key in path)
    raise InvalidArgument(f"{brief(path)} is not a path.", "Give text like 'outputs/plan', or a tuple of keys.")


def _is_index(key: object) -> bool:
    return type(key) is int and key.bit_length() < 64


def parse_paths(paths: Sequence[PathLike], option: str) -> list[Path]:
    """Parse a list of paths. A bare string is refused, since it would read as one path a letter."""
    if not isinstance(paths, list | tuple | set | frozenset):
        raise InvalidArgument(f"{option}= takes a list of paths.", f"Write {option}=[{brief(paths)}].")
    return [parse_path(path) for path in paths]


def format_path(path: Path) -> str:
    """The JSON Pointer, without its leading slash unless the first key is empty."""
    text = "/".join([key.replace("~", "~0").replace("/", "~1") for key in path])
    return "/" + text if path and not path[0] else text


def describe_path(path: Path) -> str:
    return brief(format_path(path), 200) if path else "the top level"


def list_index(key: str) -> int | None:
    return int(key) if _INDEX.fullmatch(key) else None


def is_within(path: Path, ancestor: Path) -> bool:
    return path[: len(ancestor)] == ancestor


def overlap(one: Path, other: Path) -> bool:
    """Whether one path is the other or lies below it."""
    return is_within(one, other) or is_within(other, one)


def covers(pattern: Path, path: Path) -> bool:
    """Whether `path` is at or below something that `pattern` matches; `*` stands for one key."""
    return len(pattern) <= len(path) and all(p in ("*", key) for p, key in zip(pattern, path, strict=False))


def brief(value: object, limit: int = 80) -> str:
    """A short, printable form of any value, for messages."""
    try:
        text = repr(value[:limit] if isinstance(value, str | bytes) else value)
    except (ValueError, RecursionError):  # an integer of thousands of digits, or endless nesting
        text = f"<{type(value).__name__}>"
    return text if len(text) <= limit else text[: limit - 1] + "…"
