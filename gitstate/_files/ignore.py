"""The patterns of .gitignore files, as gitignore(5) gives them.

A file's patterns become one expression, so a path costs one match however many patterns there are.
"""

from __future__ import annotations

import functools
import itertools
import os
import re
import stat
from typing import NamedTuple

from gitstate._format.file_trees import name_bytes

IGNORE_FILE = ".gitignore"

_TOKEN = re.compile(rb"\\.|\*+|\[[!^]?+\]?+(?:\[:[a-z]+:\]|\\.|[^\]\\])*+\]|.", re.DOTALL)
_MEMBER = re.compile(rb"\[:([a-z]+):\]|(\\?.)(?:-(\\?.))?", re.DOTALL)
_TRAILING_SPACES = re.compile(rb"(\\.)| ++\Z", re.DOTALL)
_CLASSES = {
    b"alnum": rb"0-9A-Za-z",
    b"alpha": rb"A-Za-z",
    b"blank": rb" \t",
    b"cntrl": rb"\x00-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb" \t\n\r",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9A-Fa-f",
}
_NEVER = rb"(?!)"
_LARGEST_FILE = 1 << 20


class _Run(NamedTuple):
    """Neighbouring patterns that all ignore, or all bring back. They are matched against a name and a path."""

    ignores: bool
    names: re.Pattern[bytes]
    paths: re.Pattern[bytes]


class Rules(NamedTuple):
    """The patterns in force in one folder: those of its own file, then those from above."""

    runs: tuple[_Run, ...] = ()
    start: int = 0
    """How many bytes of a path lead to the folder that holds the file."""
    lead: bytes = b""
    """For a file above the recorded folder, the path from there down to it."""
    outer: Rules | None = None

    def within(self, prefix: str, text: bytes, *, lead: str = "") -> Rules:
        runs = _compile(text)
        return Rules(runs, len(name_bytes(prefix)), name_bytes(lead), self) if runs else self

    def ignores(self, path: str, is_folder: bool) -> bool:
        """By the path's own name: whether a folder above it is ignored is for the caller to know."""
        whole = name_bytes(path) + (b"\0" if is_folder else b"")
        name = whole.rpartition(b"/")[2]
        rules: Rules | None = self
        while rules:
            for run in rules.runs:
                if run.names.fullmatch(name) or run.paths.fullmatch(rules.lead + whole[rules.start :]):
                    return run.ignores
            rules = rules.outer
        return False


def read_patterns(path: str, *, follow: bool = False) -> bytes:
    """Empty if there is no such file. As in Git, a .gitignore that is a link is not followed."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | (0 if follow else os.O_NOFOLLOW)), "rb") as file:
            data = file.read(_LARGEST_FILE) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except OSError:
        return b""
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):  # as PowerShell saves it
        return data.decode("utf-16", errors="replace").encode()
    return data.removeprefix(b"\xef\xbb\xbf")


def ignores_itself(text: bytes) -> bool:
    """Tools mark their caches and environments with a .gitignore of just `*`."""
    return [line for line in text.splitlines() if line.strip() and not line.startswith(b"#")] == [b"*"]


@functools.lru_cache(maxsize=256)
def _compile(text: bytes) -> tuple[_Run, ...]:
    """The last patterns first, since they win."""
    lines = (_TRAILING_SPACES.sub(lambda found: found[1] or b"", line) for line in re.split(rb"\r?\n", text))
    patterns = [line for line in lines if line and not line.startswith(b"#")]
    runs = []
    for is_negated, group in itertools.groupby(reversed(patterns), lambda line: line.startswith(b"!")):
        names, paths = [_NEVER], [_NEVER]
        for line in group:
            pattern = line[is_negated:].removesuffix(b"/")
            ending = rb"\0" if line.endswith(b"/") else rb"\0?"
            (paths if b"/" in pattern else names).append(_translate(pattern.removeprefix(b"/")) + ending)
        runs.append(_Run(not is_negated, *(re.compile(b"|".join(some), re.DOTALL) for some in (names, paths))))
    return tuple(runs)


def _translate(pattern: bytes) -> bytes:
    tokens = [b"/" if token == rb"\/" else token for token in _TOKEN.findall(pattern)]
    parts: list[list[bytes]] = [[]]
    for token in tokens:
        parts.append([]) if token == b"/" else parts[-1].append(token)
    # Between two `**`, the first fit is as good as any. Atomic groups keep a hostile pattern from taking for ever.
    spans = [b""]
    for number, part in enumerate(parts, 1):
        is_deep = len(parts) > 1 and len(part) == 1 and part[0].startswith(b"**")
        if is_deep and number < len(parts):
            spans.append(b"")
        else:
            spans[-1] += rb"[^\0]+" if is_deep else _name(part) + b"/" * (number < len(parts))
    middle = b"".join(rb"(?>(?:[^/]++/)*?%s)" % span for span in spans[1:-1])
    return spans[0] + middle + (rb"(?:[^/]++/)*" + spans[-1] if len(spans) > 1 else b"")


def _name(tokens: list[bytes]) -> bytes:
    spans = [b""]
    for token in tokens:
        if token.startswith(b"*"):
            spans.append(b"")
        else:
            spans[-1] += _character(token)
    middle = b"".join(rb"(?>[^/\0]*?%s)" % span for span in spans[1:-1])
    return spans[0] + middle + (rb"[^/\0]*" + spans[-1] if len(spans) > 1 else b"")


def _character(token: bytes) -> bytes:
    if token in (b"[", b"\\"):  # left open, so Git matches nothing
        return _NEVER
    if not token.startswith(b"["):
        return rb"[^/\0]" if token == b"?" else re.escape(token[-1:])
    is_negated = token[1:2] in (b"!", b"^")
    members = b""
    for name, low, high in _MEMBER.findall(token[1 + is_negated : -1]):
        if name and name not in _CLASSES:
            return _NEVER
        members += _CLASSES[name] if name else rb"\x%02x-\x%02x" % (low[-1], max(low[-1], (high or low)[-1]))
    return rb"(?![/\0])[%s%s]" % (b"^" * is_negated, members)
