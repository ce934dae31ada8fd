"""A value from the two documents that `encoding.py` made of it.

A record may come from anyone. So only loaded classes are used, no `__init__` of the agent's runs, and nothing that is
rebuilt can be called.
"""

from __future__ import annotations

import base64
import collections
import dataclasses
import datetime
import enum
import functools
import importlib
import io
import sys
import types
from typing import Any

from .classes import StandIn, find, is_inert, short_name
from .encoding import FROM_TEXT, SEQUENCES

_FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float, str)}


def decode(data: Any, shape: Any, *, call_id: str | None = None) -> Any:
    """Where the shape no longer fits, as after a redaction or a change to the class, that part stays plain JSON."""
    if not shape:
        return data
    try:
        kind = shape["kind"]
        if kind == "call_id":
            return call_id or data
        if kind in SEQUENCES:
            items = [decode(item, shape["items"].get(str(index)), call_id=call_id) for index, item in enumerate(data)]
            return _derived(SEQUENCES[kind], shape, items)
        if "items" not in shape:
            return _scalar(decode(data, shape.get("value")), shape)
        keys = {text: decode(*pair) for text, pair in shape.get("keys", {}).items()}
        fields = {
            keys.get(key, key): decode(item, shape["items"].get(key), call_id=call_id) for key, item in data.items()
        }
        return _mapping(fields, shape) if kind == "dict" else _instance(fields, shape)
    except Exception:
        return data


def _scalar(data: Any, shape: Any) -> Any:
    kind = shape["kind"]
    if kind == "opaque":
        return StandIn(shape["name"], data, shape.get("repr", data), shape["attributes"])
    if kind in ("int", "float"):
        return int(data, 16) if kind == "int" else float(data)
    if kind in ("bytes", "bytearray"):
        content = data.encode() if shape.get("is_text") else base64.b64decode(data, validate=True)
        return content if kind == "bytes" else bytearray(content)
    if kind == "text" and shape["name"] in FROM_TEXT[shape["module"]]:
        return getattr(importlib.import_module(shape["module"]), shape["name"])(data)
    if kind == "timedelta":
        return datetime.timedelta(seconds=data)
    if kind == "moment":
        moment = getattr(datetime, shape["name"]).fromisoformat(data)
        return (
            moment.astimezone(importlib.import_module("zoneinfo").ZoneInfo(shape["zone"])) if shape["zone"] else moment
        )
    if kind == "numpy":
        array = importlib.import_module("numpy").array(data, dtype=shape["dtype"])
        return array if shape["array"] else array[()]
    if kind == "image":
        return importlib.import_module("PIL.Image").open(io.BytesIO(base64.b64decode(data)), formats=["PNG"])
    if kind == "enum":
        members: Any = find(shape["class"]) or enum.Enum(short_name(shape["class"]), {shape["name"]: data})
        return members(data) if issubclass(members, enum.Enum) else data
    return _derived(type(data), shape, data)


def _derived(base: Any, shape: Any, content: Any) -> Any:
    """An instance of a built-in type, or of the subclass of it that the shape names."""
    kind = find(shape["class"]) if "class" in shape else None
    if kind is None or not issubclass(kind, base) or hasattr(kind, "__del__"):
        return base(content)
    value = base.__new__(kind, content)
    if base.__init__ is not object.__init__:
        base.__init__(value, content)
    return value


def _mapping(fields: dict[Any, Any], shape: Any) -> Any:
    if "factory" in shape:
        return collections.defaultdict(_FACTORIES.get(shape["factory"]), fields)
    ordered = "class" in shape and issubclass(find(shape["class"]) or dict, collections.OrderedDict)
    return _derived(collections.OrderedDict if ordered else dict, shape, fields)


def _instance(fields: dict[str, Any], shape: Any) -> Any:
    if shape["kind"] == "namespace":
        return types.SimpleNamespace(**fields)
    kind = find(shape["class"]) or _substitute(shape["kind"], short_name(shape["class"]), tuple(fields))
    if hasattr(kind, "__del__"):
        return fields
    if shape["kind"] == "namedtuple":
        return tuple.__new__(kind, [fields[name] for name in kind._fields])
    if shape["kind"] == "pydantic" and issubclass(kind, sys.modules["pydantic.main"].BaseModel):
        construct = kind.model_construct if hasattr(kind, "model_construct") else kind.construct
        return construct(set(shape["set"]), **fields)
    if not is_inert(kind):
        return fields
    value = object.__new__(kind)
    for name, item in fields.items():
        if name in _own_fields(kind) or not (name.startswith("_") or isinstance(getattr(kind, name, None), property)):
            object.__setattr__(value, name, item)
    return value


def _own_fields(kind: type) -> Any:
    return getattr(kind, "__dataclass_fields__", ())


@functools.lru_cache(maxsize=256)
def _substitute(kind: str, name: str, fields: tuple[str, ...]) -> Any:
    """A class that prints and serialises like one that is not loaded: the tool that imports it did not run."""
    if kind == "namedtuple":
        return collections.namedtuple(name, fields)
    if kind == "pydantic":
        return importlib.import_module("pydantic").create_model(name, **dict.fromkeys(fields, (Any, ...)))
    return dataclasses.make_dataclass(name, fields)
