"""The base URLs that a command may load from a .env file once it has started."""

from __future__ import annotations

import codecs
import contextlib
import os
import pathlib
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gitstate._errors import GitStateError
from gitstate._values.documents import read_text

_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*["'`]?([^\s"'`#][^\s"'`]*)?""", re.MULTILINE)
_LITERAL_URL = re.compile(r"https?://[^$]+")
_LARGEST = 1024 * 1024


class Dotenv(NamedTuple):
    urls: Mapping[str, str]
    """Those that the working folder's .env spells out."""
    doubts: Sequence[tuple[str, str, str]]
    """The variable, file and value of each assignment that the command may or may not load, or that is no plain URL."""


NO_DOTENV = Dotenv({}, ())


def read_dotenv(folder: str, command: Sequence[str]) -> Dotenv:
    """python-dotenv takes the first file from the script's folder upwards, and Node's frameworks read .env.local."""
    here = pathlib.Path(folder).absolute()
    own = _assignments(here / ".env")
    urls = {name: value for name, value in own.items() if _LITERAL_URL.fullmatch(value)}
    doubts = [(name, str(here / ".env"), value) for name, value in own.items() if name not in urls]
    start = next(((here / word).parent for word in command[:4] if word.endswith(".py")), here)
    nearest = next((path for above in (start, *start.parents) if os.path.isfile(path := above / ".env")), None)
    for path in filter(None, (nearest, here / ".env.local")):
        doubts += [(name, str(path), value) for name, value in _assignments(path).items() if name not in urls]
    return Dotenv(urls, doubts)


def _assignments(path: pathlib.Path) -> dict[str, str]:
    """The last of each variable, unless that is empty."""
    with contextlib.suppress(OSError, GitStateError):
        if path.is_file() and path.stat().st_size <= _LARGEST:
            # A URL is ASCII, so a comment in another encoding must not hide it.
            text = read_text(path.read_bytes().removeprefix(codecs.BOM_UTF8), path.name, "latin-1")
            found = dict(_ASSIGNMENT.findall(text.replace("\r", "\n")))
            return {name: value for name, value in found.items() if value}
    return {}
