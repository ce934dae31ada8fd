"""Recognising credentials in one text, through the escapes that commonly disguise them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gitstate._values.redaction import CREDENTIALS, REDACTED

_ESCAPE = re.compile(r"""\\+(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|([nrt/"']))|%([0-9a-fA-F]{2})""")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}
_HAS_ESCAPE = re.compile(r"\\[uxnrt/\"']|%[0-9a-fA-F]{2}")

# A model's streamed answer is recorded as it came, a few characters an event.
_STREAMED = re.compile(r'"(?:content|text|delta|arguments|partial_json)": ?"((?:[^"\\]|\\.)*+)"')


def _without_leading_assertion(pattern: str) -> str:
    """A looser pattern that begins with a literal, which `re` finds many times faster.

    A negative lookbehind stays: it is what keeps its pattern from taking quadratic time.
    """
    return re.sub(r"\A(?:\\b|\(\?<=([^)]*)\))", r"\1", pattern)


_PATTERNS = [
    (kind, re.compile(_without_leading_assertion(pattern), re.ASCII), re.compile(pattern, re.ASCII))
    for kind, pattern in CREDENTIALS.items()
]


def credentials_in(text: str) -> Iterator[tuple[str, str]]:
    """Each likely credential's description and text."""
    for reading in _readings(text):
        for kind, quick, exact in _PATTERNS:
            if first := quick.search(reading):
                matches = exact.finditer(reading, first.start())
                yield from ((kind, match[0]) for match in matches if REDACTED not in match[0])


def masked(text: str) -> str:
    """The text without its credentials. If one is disguised, the text comes back with its escapes undone."""
    if not any(credentials_in(text)):
        return text
    for _ in range(2):
        for _, _, exact in _PATTERNS:
            text = exact.sub(REDACTED, text)
        if not any(credentials_in(text)):
            return text
        text = _unescaped(text)
    return REDACTED


def text_of(data: bytes) -> str:
    """Bytes of any encoding, read well enough to show ASCII: UTF-16 only adds zeros to it."""
    text = data.decode("latin-1")
    return text + "\n" + text.replace("\0", "") if "\0" in text else text


def _readings(text: str) -> Iterator[str]:
    yield text
    if _HAS_ESCAPE.search(text):
        yield _unescaped(text)
    if "data:" in text and len(pieces := _STREAMED.findall(text)) > 1:
        yield _unescaped("".join(pieces))


def _unescaped(text: str) -> str:
    """JSON inside a string, however many times over, and a URL's percent signs."""

    def undo(match: re.Match[str]) -> str:
        code = match[1] or match[2] or match[4]
        return chr(int(code, 16)) if code else _ESCAPED.get(match[3], match[3])

    return _ESCAPE.sub(undo, re.sub(r"\\{2,}", r"\\", text))
