"""A Python value as two documents: plain JSON, which people read and compare, and its shape, which has the types.

The shape of plain JSON is None. Any other is an object with a `kind`, which `decoding.py` reads.
"""

from __future__ import annotations

import base64
import collections
import dataclasses
import enum
import io
import math
import re
import sys
import types
from typing import Any

from .classes import is_inert, name_of, slots_of

CALL_ID = "<call id>"
# Classes that are made again from their text, by the module that defines them.
FROM_TEXT = {
    "decimal": ("Decimal",),
    "fractions": ("Fraction",),
    "ipaddress": ("IPv4Address", "IPv6Address", "IPv4Network", "IPv6Network"),
    "pathlib": ("PosixPath", "PurePosixPath", "PureWindowsPath"),
    "uuid": ("UUID",),
    "builtins": ("complex",),
    "pydantic": ("AnyUrl", "AnyHttpUrl", "HttpUrl", "FileUrl", "SecretStr"),
    "pydantic_core": ("Url",),
}
SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, collections.deque)}
_DEEPEST = 60
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class TooLarge(Exception):
    pass


def text_of(value: Any, show: Any = str) -> str:
    try:
        return str.__str__(show(value))
    except Exception:
        return f"<unprintable {type(value).__name__}>"


def plain(value: Any) -> Any:
    """Arguments as JSON that is the same in every process. An ordinary object, such as a client, is only its repr."""
    return Encoder(for_matching=True).encode(value)[0]


class Encoder:
    """Encodes values. `lost` names the classes of which it kept only the text."""

    def __init__(self, call_id: str | None = None, *, for_matching: bool = False, most_values: float = math.inf):
        self.lost: list[str] = []
        self._call_id, self._for_matching, self._room = call_id, for_matching, most_values
        self._ancestors: set[int] = set()

    def encode(self, value: Any) -> tuple[Any, Any]:
        self._room -= 1
        if self._room < 0:
            raise TooLarge
        kind = type(value)
        if value is None or kind is str or kind is bool:
            return value, None
        if kind is int:
            return (value, None) if value.bit_length() <= 1024 else (hex(value), {"kind": "int"})
        if kind is float:
            return (value, None) if math.isfinite(value) else (repr(value), {"kind": "float"})
        if id(value) in self._ancestors or len(self._ancestors) > _DEEPEST:
            return self._opaque(value)
        self._ancestors.add(id(value))
        try:
            return self._scalar(value) or self._collection(value) or self._instance(value) or self._opaque(value)
        except TooLarge:
            raise
        except Exception:  # the class is anyone's
            return self._opaque(value)
        finally:
            self._ancestors.discard(id(value))

    def _scalar(self, value: Any) -> tuple[Any, Any] | None:
        kind = type(value)
        package, name = str(kind.__module__).partition(".")[0], kind.__name__
        if isinstance(value, enum.Enum):
            data, shape = self.encode(value.value)
            return data, {"kind": "enum", "class": name_of(kind), "name": value.name, "value": shape}
        if kind is bytes or kind is bytearray:
            try:  # as text it can be read, compared and redacted
                return value.decode(), {"kind": name, "is_text": True}
            except UnicodeDecodeError:
                return base64.b64encode(value).decode(), {"kind": name}
        if name in FROM_TEXT.get(package, ()):
            return str(value), {"kind": "text", "module": package, "name": name}
        if package == "datetime" and name == "timedelta":
            return value.total_seconds(), {"kind": name}
        if package == "datetime" and name in ("datetime", "date", "time"):
            zone = getattr(getattr(value, "tzinfo", None), "key", None)
            return value.isoformat(), {"kind": "moment", "name": name, "zone": zone}
        if package == "numpy" and hasattr(value, "dtype") and value.dtype.kind in "biufU":
            data, shape = self.encode(value.tolist())
            return data, {"kind": "numpy", "dtype": value.dtype.str, "array": name == "ndarray", "value": shape}
        if package == "PIL" and hasattr(value, "save"):
            picture = io.BytesIO()
            value.save(picture, "PNG")
            return base64.b64encode(picture.getvalue()).decode(), {"kind": "image"}
        for base, exact in ((str, str.__str__), (int, int.__int__), (float, float.__float__)):
            if isinstance(value, base):
                data, shape = self.encode(exact(value))  # type: ignore[arg-type]
                return data, {"kind": "derived", "class": name_of(kind), "value": shape}
        return None

    def _collection(self, value: Any) -> tuple[Any, Any] | None:
        kind = type(value)
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return self._fields("namedtuple", value, dict(zip(kind._fields, value)))
        if isinstance(value, dict):
            data, shape = self._mapping(value)
        else:
            base = next((name for name, base in SEQUENCES.items() if isinstance(value, base)), None)
            if base is None:
                return None
            pairs = [self.encode(item) for item in value]
            if isinstance(value, (set, frozenset)):
                pairs.sort(key=repr)
            items = {str(index): shape for index, (_, shape) in enumerate(pairs) if shape}
            data, shape = [data for data, _ in pairs], {"kind": base, "items": items}
        if kind is not dict and kind not in SEQUENCES.values():
            shape["class"] = name_of(kind)
        return data, shape if kind not in (dict, list) or shape["items"] or shape.get("keys") else None

    def _mapping(self, value: dict[Any, Any]) -> tuple[Any, Any]:
        data: dict[str, Any] = {}
        shape: dict[str, Any] = {"kind": "dict", "items": {}}
        for key, item in value.items():
            text = key
            if type(key) is not str:
                pair = self.encode(key)
                text = str(pair[0])
                while text in data or (text in value and text != key):
                    text += "'"
                shape.setdefault("keys", {})[text] = pair
            if text == "tool_call_id" and type(item) is str and item == self._call_id:
                data[text], inner = CALL_ID, {"kind": "call_id"}
            else:
                data[text], inner = self.encode(item)
            if inner:
                shape["items"][text] = inner
        if isinstance(value, collections.defaultdict):
            shape["factory"] = getattr(value.default_factory, "__name__", None)
        return data, shape

    def _instance(self, value: Any) -> tuple[Any, Any] | None:
        kind = type(value)
        pydantic = sys.modules.get("pydantic.main")
        if pydantic is not None and isinstance(value, pydantic.BaseModel):
            data, shape = self._fields("pydantic", value, dict(pydantic.BaseModel.__iter__(value)))
            given = value.model_fields_set if hasattr(value, "model_fields_set") else value.__fields_set__
            return data, {**shape, "set": sorted(given)}
        if dataclasses.is_dataclass(kind):
            names = [field.name for field in dataclasses.fields(kind)]
            return self._fields("dataclass", value, {name: getattr(value, name) for name in names})
        if kind is types.SimpleNamespace:
            return self._fields("namespace", value, vars(value))
        if self._for_matching or not is_inert(kind):
            return None
        fields = attributes_of(value)
        # Private attributes hold what no model was shown, such as a client's key.
        if not fields or any(name.startswith("_") for name in fields):
            return None
        known = len(self.lost)
        encoded = self._fields("object", value, fields)
        return encoded if len(self.lost) == known else None

    def _fields(self, kind: str, value: Any, fields: dict[str, Any]) -> tuple[Any, Any]:
        data, shape = self._mapping(fields)
        return data, {**shape, "kind": kind, "class": name_of(type(value))}

    def _opaque(self, value: Any) -> tuple[Any, Any]:
        name, representation = type(value).__name__, text_of(value, repr)
        self.lost.append(name)
        if self._for_matching:
            return _ADDRESS.sub("", representation), None
        numbers = {
            key: item
            for key, item in attributes_of(value).items()
            if type(item) in (int, bool) and item.bit_length() <= 64 and not key.startswith("_")
        }
        text = text_of(value)
        shape = {"kind": "opaque", "name": name, "attributes": numbers}
        return text, shape if representation == text else {**shape, "repr": representation}


def attributes_of(value: Any) -> dict[str, Any]:
    try:
        slots = {name: getattr(value, name) for name in slots_of(type(value)) if hasattr(value, name)}
        return {**slots, **getattr(value, "__dict__", {})}
    except Exception:
        return {}
