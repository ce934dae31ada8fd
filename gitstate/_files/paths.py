"""Mapping a folder's path between a run's record and the place where the agent works now.

A scratch copy of /home/a/shop lies at PREFIX/home/a/shop. So a path is mapped by putting PREFIX before it, and back
by taking PREFIX out. The rest stays as it was spelt: quoted, escaped for a shell or for JSON, or in a URL.
"""

from __future__ import annotations

import os
import pathlib
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from gitstate._values.file_diff import is_binary
from gitstate._values.redaction import Redactor

_SLASH = r"(?:\\{0,7}/|%2[Ff])"
_QUOTE = r"(?:\\{0,3}[\"'])?"  # a shell may quote just one part of a path
_BETWEEN = rf"{_QUOTE}{_SLASH}(?:\.?{_SLASH}){{0,3}}{_QUOTE}"
# A path starts after no part of another; `\n` in JSON, `%20` in a URL and an option such as -I are no such part.
_START = r"(?:(?<![\w.~\\-])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=[\s\"']-[A-Za-z])|(?<=\\u00[0-9a-f]{2})|(?<=[0-9\[]m))"
_END = r"(?![\w-]|\.\w)"
_HOME = r"~|\$HOME|\$\{HOME\}"


class Rewrite(NamedTuple):
    """One direction of a mapping."""

    pattern: re.Pattern[str] | None = None
    replacement: Callable[[re.Match[str]], str] = lambda found: found[0]
    clues: tuple[str, ...] = ()
    """Text that holds none of these needs no search."""

    def text(self, text: str) -> str:
        if self.pattern and any(clue in text for clue in self.clues):
            return self.pattern.sub(self.replacement, text)
        return text

    def before(self, redact: Redactor | None) -> Redactor | None:
        """A redactor that maps paths first. One is applied to all text on its way into a run, so this is too."""
        if self.pattern is None:
            return redact
        return (lambda text: redact(self.text(text))) if redact else self.text

    def content(self, data: bytes) -> bytes:
        """A text file's bytes. If nothing is mapped, the result is `data` itself."""
        if not any(clue.encode() in data for clue in self.clues) or is_binary(data):
            return data
        text = data.decode(errors="surrogateescape")
        mapped = self.text(text)
        return data if mapped == text else mapped.encode(errors="surrogateescape")

    def value(self, value: Any) -> Any:
        """A copy, with text, keys and paths mapped. Objects of other kinds stay as they are."""
        if self.pattern is None:
            return value
        if type(value) is str:
            return self.text(value)
        if type(value) is dict:
            return {self.value(key): self.value(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self.value, value))
        if type(value) is bytes:
            return self.content(value)
        return type(value)(self.text(str(value))) if isinstance(value, pathlib.PurePath) else value


class PathMap(NamedTuple):
    """By default it maps nothing."""

    inward: Rewrite = Rewrite()
    """From the record to the agent."""
    outward: Rewrite = Rewrite()


def mirrored(prefix: str, folders: Iterable[str]) -> PathMap:
    """For folders that each lie below `prefix`, which needs no escaping. PREFIX/~ must lead to PREFIX/HOME."""
    folders, home = sorted(set(folders)), os.path.expanduser("~").rstrip("/")
    spellings = [_spellings(folder) for folder in folders]
    at_home = [folder.removeprefix(home) for folder in folders if home and folder.startswith(home + "/")]
    spellings += [rf"(?:{_HOME})(?:\\{{0,3}}\")?{_spellings(rest)}" for rest in at_home]

    def add_prefix(found: re.Match[str]) -> str:
        slash = re.match(_SLASH, found[0])
        return prefix.replace("/", slash[0] if slash else "/") + "/" * found[0].startswith("~") + found[0]

    inward = re.compile(rf"(?=[/\\%~$]){_START}(?:{'|'.join(spellings)}){_END}")
    outward = re.compile(rf"{_spellings(prefix)}(?:/(?=~)|(?={_SLASH}|\$))")
    clues = tuple({_clue(folder) for folder in (*folders, *at_home)})
    return PathMap(Rewrite(inward, add_prefix, clues), Rewrite(outward, lambda found: "", (_clue(prefix),)))


def moved(recorded: Sequence[str], actual: Sequence[str]) -> PathMap:
    """For a folder that is now somewhere else. Each side lists the folder's names, the usual one first."""
    return PathMap(replacing(recorded, actual[0]), replacing(actual, recorded[0]))


def replacing(folders: Sequence[str], other: str) -> Rewrite:
    """`other` stays as it is, even if it lies within one of the folders."""
    longest_first = sorted({*folders, other}, key=len, reverse=True)
    pattern = re.compile(rf"(?=[/\\%]){_START}(?:{'|'.join(map(_spellings, longest_first))}){_END}")
    same = re.compile(_spellings(other))
    return Rewrite(pattern, lambda found: found[0] if same.fullmatch(found[0]) else other, tuple(map(_clue, folders)))


def _clue(path: str) -> str:
    """The longest part of a path that every spelling has."""
    return max(re.findall(r"[0-9A-Za-z_.-]+", _plain_part(path)), key=len, default="")


def _plain_part(path: str) -> str:
    """A letter that takes an accent is spelt in more than one way, so it is dropped with it."""
    return re.sub(r".[\u0300-\u036f]", " ", path)


def _spellings(path: str) -> str:
    forms = dict.fromkeys([path, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD"))])
    spelt = (
        _character(form[:1]) + "".join(_BETWEEN if c == "/" else _character(c) for c in form[1:]) for form in forms
    )
    return f"(?:{'|'.join(spelt)})"


def _character(character: str) -> str:
    if character == "/":
        return _SLASH + _QUOTE
    if character.isascii() and (character.isalnum() or character in "_.-"):
        return re.escape(character)
    raw = character.encode(errors="surrogateescape")
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    escapes = [
        "".join(rf"\\{{1,4}}u{unit}" for unit in units),
        "".join(f"%{byte:02x}" for byte in raw),
        "".join(rf"\\{{1,4}}(?:x{byte:02x}|{byte:03o})" for byte in raw),
    ]
    return rf"(?:\\{{0,4}}{re.escape(character)}|(?i:{'|'.join(escapes)}))"
