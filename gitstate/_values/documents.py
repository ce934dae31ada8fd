"""Text and JSON as people really save them."""

from __future__ import annotations

import codecs
import json
import re
from typing import Any

from gitstate._errors import InvalidState
from gitstate._values.paths import brief
from gitstate._values.plain import MAX_DEPTH
from gitstate._values.tagged import untag_object

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?|[{}]')


class _DuplicateKey(Exception):
    pass


def read_text(data: bytes, source: str, default_encoding: str = "utf-8-sig") -> str:
    """Decode UTF-8, or whatever a byte order mark announces."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), default_encoding)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidState(
            f"{source} is not valid {encoding.removesuffix('-sig').upper()} at line {line}.",
            "Save it as UTF-8.",
            line=line,
        ) from None


def read_json(data: bytes | str, source: str) -> Any:
    """Parse tagged JSON strictly. An error names `source`, the line and the column."""
    if isinstance(data, bytes):
        encoding = json.detect_encoding(data)
        data = read_text(data, source, "utf-8-sig" if encoding == "utf-8" else encoding)
    if not data.strip():
        raise InvalidState(f"{source} is empty.", "It must hold JSON, such as {}.")
    try:
        return json.loads(data, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise _malformed(source, error) from None
    except _DuplicateKey:
        raise _malformed(source, _first_duplicate(data)) from None
    except RecursionError:
        raise InvalidState(f"{source} is nested more than {MAX_DEPTH} deep.", "Flatten it.") from None
    except InvalidState as error:
        raise InvalidState(f"In {source}, {error.message}", error.hint) from None
    except ValueError:
        raise InvalidState(f"{source} has an integer with too many digits.", 'Write it as {"$int": "0x..."}.') from None


def _object(pairs: list[tuple[str, Any]]) -> Any:
    result = dict(pairs)
    if len(result) != len(pairs):
        raise _DuplicateKey
    return untag_object(result)


def _first_duplicate(text: str) -> json.JSONDecodeError:
    """The parser's hook is not told positions, so find the key again."""
    open_objects: list[set[str]] = []
    for token in _TOKEN.finditer(text):
        if token[0] == "{":
            open_objects.append(set())
        elif token[0] == "}":
            open_objects.pop()
        elif token[2]:
            key = json.loads(token[1])
            if key in open_objects[-1]:
                return json.JSONDecodeError(f"Duplicate key {brief(key)}", text, token.start())
            open_objects[-1].add(key)
    return json.JSONDecodeError("Duplicate key", text, 0)


def _malformed(source: str, error: json.JSONDecodeError) -> InvalidState:
    return InvalidState(
        f"{source} is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg.removesuffix(' at')}.",
        "JSON needs double quotes and unique keys, and allows no comments or trailing commas.",
        line=error.lineno,
        column=error.colno,
    )
