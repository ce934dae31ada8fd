"""Masks: regular expressions for the text that matching disregards, from the caller and from the store's masks.txt."""

from __future__ import annotations

import pathlib
import re
from collections.abc import Iterable

from gitstate._errors import InvalidArgument, InvalidState
from gitstate._storage import disk
from gitstate._values.documents import read_text
from gitstate._values.paths import brief

MASK_FILE = "masks.txt"


def read_masks(store: pathlib.Path, given: Iterable[str]) -> list[re.Pattern[str]]:
    path = str(store / MASK_FILE)
    with disk.explained("read", path):
        data = disk.read(path)
    try:
        text = read_text(data, path) if data else ""
    except InvalidState as error:
        raise InvalidArgument(error.message, error.hint) from None
    lines = enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), 1)
    masks = [_compiled(line, f"Line {number} of {path}") for number, line in lines if line and line[0] != "#"]
    return masks + [_compiled(mask, f"The mask {brief(mask)}") for mask in given]


def _compiled(source: str, place: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(source, re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as error:
        raise InvalidArgument(f"{place} is not a regular expression: {error}.", "Use Python's syntax.") from None
    if pattern.match(""):
        raise InvalidArgument(f"{place} matches empty text, and so everywhere.", "Use + in place of *.")
    return pattern
