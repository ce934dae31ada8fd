"""Redacting text that a model's answer spells out in pieces: in the tokens of `logprobs`, or over a stream's chunks."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from gitstate._values.redaction import Redactor

SPELLING_KEYS = frozenset({"logprobs", "logprobsResult", "logprobs_result", "event_stream"})
"""The members whose values must be read whole for that."""

JSON_STRING = re.compile(r'(?<!\\)"(?:[^"\\\n]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+"')

_PIECE_KEYS = (
    *("token", "tokens", "content", "text", "delta", "response", "refusal", "thinking", "reasoning"),
    *("reasoning_content", "arguments", "partial_json", "input", "stringValue"),
)
_OTHER_SPELLINGS = ("bytes", "top_logprobs", "topCandidates", "top_candidates")
_TOKEN_IDS = ("tokenId", "token_id", "id")
_SPACE_MARKS = str.maketrans("\u2581\u0120", "  ")
_PIECE = re.compile(rf'"({"|".join(_PIECE_KEYS)})": ?({JSON_STRING.pattern})')
_RAW_STREAM = re.compile(r'^data:|"done": ?false', re.MULTILINE)
_RAW_BYTES = re.compile(r'("bytes": ?)\[[0-9, ]*+\]')

_Place = tuple[Any, Any]


def redact_spelt(value: Any, redact: Redactor) -> Any:
    """Changes a plain value in place, and gives it back. Its strings must each have been redacted already."""
    for key, item in value.items() if type(value) is dict else enumerate(value) if type(value) is list else ():
        if type(item) is str:
            value[key] = redact_spelt(item, redact)
        elif key in SPELLING_KEYS:
            _redact_pieces(item, redact)
        else:
            redact_spelt(item, redact)
    return _redact_raw_stream(value, redact) if type(value) is str else value


def _redact_pieces(value: Any, redact: Redactor) -> None:
    """Where a run of pieces holds something, the first gets all the redacted text, so that they still add up to it."""
    runs: dict[tuple[str, ...], list[_Place]] = {}
    for path, place in _pieces(value, ()):
        runs.setdefault(path, []).append(place)
    is_changed = False
    for places in runs.values():
        for text in _readings(places):
            if (cleaned := redact(text)) != text:
                for number, (holder, key) in enumerate(places):
                    holder[key] = "" if number else cleaned
                is_changed = True
                break
    if is_changed:
        _drop_other_spellings(value)


def _pieces(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], _Place]]:
    """The pieces of one text have one path. Parallel choices and calls differ in their `index`."""
    if type(value) is dict:
        path += tuple(str(value[key]) for key in ("index", "output_index") if key in value)
    for key, item in value.items() if type(value) is dict else enumerate(value) if type(value) is list else ():
        inner = (*path, key) if type(key) is str else path
        if type(item) is not str:
            yield from () if key in _OTHER_SPELLINGS else _pieces(item, inner)
        elif inner and inner[-1] in _PIECE_KEYS:
            yield inner, (value, key)


def _readings(places: list[_Place]) -> Iterator[str]:
    """A token's text may mark spaces in its own way, and cannot show part of a character as its bytes can."""
    yield (text := "".join(holder[key] for holder, key in places))
    yield text.translate(_SPACE_MARKS)
    lists = (holder.get("bytes") for holder, key in places if key == "token")
    numbers = (number for some in lists if type(some) is list for number in some)
    if data := bytes(number for number in numbers if type(number) is int and 0 <= number < 256):
        yield data.decode(errors="replace")


def _drop_other_spellings(value: Any) -> None:
    if type(value) is dict:
        value.update({key: [] for key in _OTHER_SPELLINGS if type(value.get(key)) is list})
        value.update({key: 0 for key in _TOKEN_IDS if "token" in value and type(value.get(key)) is int})
    for item in value.values() if type(value) is dict else value if type(value) is list else ():
        _drop_other_spellings(item)


def _redact_raw_stream(text: str, redact: Redactor) -> str:
    """The same for server-sent events or Ollama's lines, where they were kept as the text that came."""
    if '":' not in text or not _RAW_STREAM.search(text):
        return text
    runs: dict[str, list[str]] = {}
    for key, piece in _PIECE.findall(text):
        runs.setdefault(key, []).append(json.loads(piece, strict=False))
    joined = {key: "".join(pieces) for key, pieces in runs.items()}
    changed = {key: iter([cleaned]) for key, whole in joined.items() if (cleaned := redact(whole)) != whole}

    def replace(found: re.Match[str]) -> str:
        return f'"{found[1]}":{json.dumps(next(changed[found[1]], ""))}' if found[1] in changed else found[0]

    return _RAW_BYTES.sub(r"\1[]", _PIECE.sub(replace, text)) if changed else text
