"""Tagged JSON: standard JSON that carries every plain value exactly, on disk and on the wire.

A tag is an object whose only key is one of these:

    {"$bytes": "AAE="}             base64
    {"$float": "nan"}              or "inf" or "-inf"
    {"$int": "-0x1f…"}             an integer of more than 1,024 bits
    {"$str": "7aCA"}               text with a lone surrogate: base64 of its generalised UTF-8
    {"$object": [[key, value]]}    an object that looks like a tag, or has such text as a key
"""

from __future__ import annotations

import base64
import json
import math
import re
from typing import Any

from gitstate._errors import InvalidState
from gitstate._values.paths import brief
from gitstate._values.plain import utf8

_TAGS = frozenset({"$bytes", "$float", "$int", "$str", "$object"})
_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_LITERAL_BITS = 1024
_WORTH_A_FASTER_PARSER = 2048
_CONSTANTS = {None: "null", True: "true", False: "false"}

_compact = json.JSONEncoder(ensure_ascii=False, check_circular=False, allow_nan=False).encode
_quoted = json.encoder.encode_basestring
_sorted = json.JSONEncoder(ensure_ascii=False, check_circular=False, sort_keys=True).encode
_untagged = json.JSONDecoder().decode
_tagged = json.JSONDecoder(object_hook=lambda data: untag_object(data)).decode


def has_surrogate(text: str) -> bool:
    return not text.isascii() and _SURROGATE.search(text) is not None


def tag(value: Any) -> Any:
    """A plain value as data that any JSON encoder can write."""
    kind = type(value)
    if kind is str:
        return {"$str": _base64(utf8(value))} if has_surrogate(value) else value
    if kind is dict:
        if (len(value) == 1 and next(iter(value)) in _TAGS) or has_surrogate("".join(value)):
            return {"$object": [[tag(key), tag(item)] for key, item in value.items()]}
        return {key: item if type(item) is str and item.isascii() else tag(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return [item if type(item) is str and item.isascii() else tag(item) for item in value]
    if kind is float and not math.isfinite(value):
        return {"$float": repr(value)}
    if kind is int and value.bit_length() > _MAX_LITERAL_BITS:
        return {"$int": hex(value)}
    if kind is bytes:
        return {"$bytes": _base64(value)}
    return value


def untag(data: Any) -> Any:
    """The inverse of `tag`, for JSON that is already parsed."""
    if type(data) is list:
        return [untag(item) for item in data]
    if type(data) is dict:
        return untag_object({key: untag(item) for key, item in data.items()})
    return data


def untag_object(data: dict[str, Any]) -> Any:
    """Read one object whose members are already untagged."""
    if len(data) != 1:
        return data
    [(name, body)] = data.items()
    if name not in _TAGS:
        return data
    try:
        return _read_tag(name, body)
    except (ValueError, TypeError):
        raise InvalidState(
            f"{brief(data)} is not a valid {name} tag.",
            f'To store it as ordinary data, write {{"$object": [["{name}", ...]]}}.',
        ) from None


def _read_tag(name: str, body: Any) -> Any:
    if name == "$object":
        if type(body) is not list or any(type(pair) is not list for pair in body):
            raise TypeError(name)
        result = dict(body)
        if len(result) != len(body) or any(type(key) is not str for key in result):
            raise ValueError(name)
        return result
    if type(body) is not str:
        raise TypeError(name)
    if name == "$int":
        return int(body, 16)
    if name == "$float":
        if body not in ("nan", "inf", "-inf"):
            raise ValueError(name)
        return float(body)
    raw = base64.b64decode(body, validate=True)
    return raw if name == "$bytes" else raw.decode(errors="surrogatepass")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def dumps(value: Any) -> bytes:
    """One line of UTF-8, with a space after each comma and colon."""
    if type(value) is str and not has_surrogate(value):
        return _quoted(value).encode()
    return _compact(tag(value)).encode()


def dumps_indented(value: Any) -> bytes:
    return (_indent(tag(value), "\n") + "\n").encode()


def _indent(data: Any, line_start: str) -> str:
    """What `json.dumps(data, indent=2)` writes. Before Python 3.14, that takes an encoder which is much slower."""
    kind = type(data)
    if kind is str:
        return _quoted(data)
    if kind is int:
        return repr(data)
    inner = line_start + "  "
    if kind is dict and data:
        members = [f"{inner}{_quoted(key)}: {_indent(item, inner)}" for key, item in data.items()]
        return "{" + ",".join(members) + line_start + "}"
    if kind is list and data:
        return "[" + ",".join([inner + _indent(item, inner) for item in data]) + line_start + "]"
    return _CONSTANTS[data] if data is None or kind is bool else _compact(data)


def loads(data: bytes) -> Any:
    """Read what `dumps` wrote. Text that a person wrote goes through `documents.read_json`."""
    if b"$" in data and b'"$' in data:  # a search for one byte is much the faster
        return _tagged(data.decode())
    return _untagged(data.decode()) if len(data) < _WORTH_A_FASTER_PARSER else standard_loads(data)


def standard_loads(data: bytes) -> Any:
    """`json.loads`, and several times as fast on a long document."""
    if len(data) >= _WORTH_A_FASTER_PARSER:
        import jiter

        try:
            return jiter.from_json(data, cache_mode="keys")
        except ValueError:  # It refuses deep nesting too. The standard parser has the last word.
            pass
    return json.loads(data)


def fingerprint(value: Any) -> str:
    """Text that is equal for equal values: key order aside, with NaN equal to itself and 1 unlike 1.0."""
    return _sorted(tag(value))
