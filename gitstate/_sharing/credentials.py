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


NAMED = "a random value under a secret's name"

# Plain "key" is left out: most keys identify things, as in cache_key and idempotency_key.
_NAME = (
    r"(?:(?:api|access|secret|private|subscription|auth|license)[_-]?key|secret|passw(?:or)?d|credentials?|authorization"
    r"|(?<!page_)(?<!page)(?<!next_)(?<!next)(?<!continuation_)(?<!continuation)token)"
)
_VALUE = r"[\w+/.~-]{20,}+=*"
_SECRET_NAME, _WHOLE_VALUE = re.compile(rf"(?ai){_NAME}\Z"), re.compile(_VALUE, re.ASCII)
_ASSIGNED = re.compile(rf"""{_NAME}["']?[ ]?[:=][ ]?["']?({_VALUE})""", re.ASCII | re.IGNORECASE)
_NAME_ENDINGS = ("key", "secret", "passw", "credential", "authorization", "token")
_LETTER_AND_DIGIT = re.compile("[A-Za-z][0-9]|[0-9][A-Za-z]")


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name[-40:]))


def is_random(value: str) -> bool:
    """Whether it looks generated, as a placeholder, a path or a line of code does not."""
    is_mixed = _WHOLE_VALUE.fullmatch(value) and len(_LETTER_AND_DIGIT.findall(value)) >= 3
    return bool(is_mixed) and len(set(value)) >= 10


def _assigned(text: str) -> Iterator[str]:
    lower = text.lower()
    if any(ending in lower for ending in _NAME_ENDINGS):
        yield from filter(is_random, _ASSIGNED.findall(text))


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
        yield from ((NAMED, value) for value in _assigned(reading) if not _has_own_kind(value))


def named_credential(name: str, value: object) -> bool:
    """Whether a member of an object is a credential that only its name gives away."""
    return type(value) is str and is_secret_name(name) and is_random(value) and not _has_own_kind(value)


def _has_own_kind(value: str) -> bool:
    return any(exact.search(value) for _, _, exact in _PATTERNS)


def masked(text: str) -> str:
    """The text without its credentials. If one is disguised, the text comes back with its escapes undone."""
    if not any(credentials_in(text)):
        return text
    for _ in range(2):
        for _, _, exact in _PATTERNS:
            text = exact.sub(REDACTED, text)
        for value in set(_assigned(text)):
            text = text.replace(value, REDACTED)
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
