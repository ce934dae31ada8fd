"""redact.txt: what every Store on a folder takes out of text, the command line's and the daemon's included."""

from __future__ import annotations

import os
import pathlib
import re
from collections.abc import Iterator

from gitstate._errors import InvalidArgument, InvalidState
from gitstate._storage import disk
from gitstate._values.documents import read_text
from gitstate._values.redaction import CREDENTIALS

REDACTION_FILE = "redact.txt"

_FORMS = "Each line is `text: LITERAL`, `pattern: REGEX`, `env: VARIABLE` or `credentials`."


def store_redactions(store: pathlib.Path) -> list[str | re.Pattern[str]]:
    path = str(store / REDACTION_FILE)
    with disk.explained("read", path):
        data = disk.read(path)
    return parse_redactions(data, path) if data else []


def parse_redactions(data: bytes, source: str) -> list[str | re.Pattern[str]]:
    """Errors give a line's number and never its text, which may be the secret."""
    try:
        text = read_text(data, source)
    except InvalidState as error:
        raise InvalidArgument(error.message, error.hint) from None
    lines = enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), 1)
    rules = [(f"Line {number} of {source}", line) for number, line in lines if line and not line.startswith("#")]
    return [secret for place, line in rules for secret in _secrets(line, place)]


def _secrets(line: str, place: str) -> Iterator[str | re.Pattern[str]]:
    kind, _, value = map(str.strip, line.partition(":"))
    if line == "credentials":
        yield from (re.compile(pattern, re.ASCII) for pattern in CREDENTIALS.values())
    elif kind == "text" and value:
        yield value
    elif kind == "env" and value:
        # A process that lacks the variable cannot leak it from there.
        yield from filter(None, [os.environ.get(value, "").strip()])
    elif kind == "pattern" and value:
        yield _compile(value, place)
    else:
        raise InvalidArgument(f"{place} does not say what to redact.", _FORMS)


def _compile(source: str, place: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(source)
    except (re.error, OverflowError, RecursionError) as error:
        problem = f" at character {error.pos + 1}" if isinstance(error, re.error) and error.pos is not None else ""
        raise InvalidArgument(f"{place} is not a regular expression{problem}.", "Use Python's syntax.") from None
    if pattern.match(""):
        raise InvalidArgument(f"{place} matches empty text, and so everywhere.", "Use + in place of *.")
    return pattern
