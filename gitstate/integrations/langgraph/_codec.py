"""LangGraph's values as readable plain ones, and back.

A plain value is a transcription of what LangGraph's serializer wrote, and is handed back to that serializer to be
rebuilt. So the serializer alone decides what can be stored, and its allow-list what may be imported.
"""

from __future__ import annotations

import dataclasses
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import ormsgpack
import pydantic
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Send

from gitstate._errors import CorruptRun
from gitstate._values.delta_messages import SEED, WRITES
from gitstate._values.paths import Path, describe_path
from gitstate._values.plain import MAX_KEY_BYTES, invalid_at, to_plain
from gitstate._values.redaction import Redactor

# The serializer's msgpack extension codes. Its own stored checkpoints depend on them, so they cannot change.
_ARG, _ARGS, _KEYWORDS, _METHOD, _MODEL_V1, _MODEL, _ARRAY, _SNAPSHOT = range(8)
_MODEL_METHOD = "model_validate_json"
_LOCAL = "<locals>."
_MARKS = frozenset(
    {"$class", "$model", "$arg", "$args", "$method", "$snapshot", "$pairs", "$extension", "$serialized", SEED, WRITES}
)
_CONTAINERS = (dict, list)
_SCALARS = frozenset({str, int, float, bool, type(None)})
_DEEPEST_SEARCH = 32


class _Extension(NamedTuple):
    code: int
    payload: Any


class Codec:
    """`live` is false where values come from a file, so that nothing can be told from the loaded classes."""

    def __init__(self, serde: SerializerProtocol, redact: Redactor | None, *, live: bool = True) -> None:
        self._serde = serde
        self._redact = redact
        self._live = live

    def dump(self, value: Any, path: Path) -> Any:
        try:
            kind, data = self._serde.dumps_typed(value)
        except TypeError as error:
            hint = "Store data that LangGraph can serialize, or keep it in an UntrackedValue channel."
            place = (*path, *self._unserializable(value))
            raise invalid_at(place, f"cannot be serialized by LangGraph ({error})", hint) from error
        if kind == "null":
            return None
        if kind == "msgpack":
            return to_plain(self._readable(_unpack(data)), path, self._redact)
        if self._redact and kind not in ("bytes", "bytearray") and "+" not in kind:  # "+" marks a cipher
            hint = "Store data that LangGraph's default serializer can write, or do without redact=."
            raise invalid_at(path, f"is serialized as {kind!r}, in which secrets cannot be redacted", hint)
        return to_plain(bytes(data) if kind == "bytes" else {"$serialized": kind, "$data": bytes(data)}, path)

    def _unserializable(self, value: Any) -> Iterator[str]:
        """The path within a value that the serializer refused, to the innermost part that it refuses too."""
        passed = set[int]()
        while id(value) not in passed and len(passed) < _DEEPEST_SEARCH:
            passed.add(id(value))
            if not (found := next((part for part in _parts(value) if self._refuses(part[1])), None)):
                return
            key, value = found
            yield str(key)

    def _refuses(self, value: Any) -> bool:
        try:
            self._serde.dumps_typed(value)
        except TypeError:
            return True
        return False

    def load(self, plain: Any, path: Path) -> Any:
        if type(plain) not in _CONTAINERS:
            return plain
        if type(plain) is list and _SCALARS.issuperset(map(type, plain)):
            return plain.copy()
        if type(plain) is dict and "$serialized" in plain:
            return self._load_opaque(plain, path)
        packer = _Packer(path)
        try:
            packed = _pack(packer.packable(plain))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            message = f"The value at {describe_path(path)} is not in the form that LangGraph values are stored in."
            raise CorruptRun(message, "Restore the run from a copy.") from error
        value = self._serde.loads_typed(("msgpack", packed))
        # The serializer has by now imported all that it may and can. For the rest it gave bare data, or None.
        for name, place in packer.classes.items():
            if _LOCAL not in name and not _is_loaded(*name.split(":", 1)):
                raise invalid_at(
                    place,
                    f"is a {name.replace(':', '.')}, a class that no longer exists or may not be imported",
                    "Define or import it under that name. The raw data still reads with `gitstate show`.",
                )
        return value

    def _load_opaque(self, plain: dict[str, Any], path: Path) -> Any:
        kind = plain["$serialized"]
        try:
            return self._serde.loads_typed((kind, plain["$data"]))
        except (NotImplementedError, ImportError, AttributeError) as error:
            hint = "Give GitStateSaver the serde= that wrote it, with the same classes at hand."
            raise invalid_at(path, f"was serialized as {kind!r} and cannot be read ({error})", hint) from error

    def _readable(self, value: Any) -> Any:
        kind = type(value)
        if kind is list or kind is tuple:
            return [self._readable(item) for item in value]
        if kind is dict:
            if _is_ordinary(value):
                return {key: self._readable(item) for key, item in value.items()}
            return {"$pairs": self._readable(list(value.items()))}
        return self._readable_extension(value) if kind is _Extension else value

    def _readable_extension(self, extension: _Extension) -> dict[str, Any]:
        code, payload = extension
        if code == _SNAPSHOT:
            return {"$snapshot": self._readable(payload)}
        if code <= _MODEL and code != _MODEL_V1:
            module, name, body, *rest = payload
            # A class that its module does not name can never be rebuilt, so its absence later is no news.
            label = f"{module}:{_LOCAL if self._live and not _is_loaded(module, name) else ''}{name}"
            if code == _METHOD:
                return {"$class": label, "$method": rest[0], "$arg": self._readable(body)}
            if code in (_ARG, _ARGS):
                return {"$class": label, "$arg" if code == _ARG else "$args": self._readable(body)}
            if type(body) is dict and _is_ordinary(body):
                return {"$model" if code == _MODEL else "$class": label, **self._readable(body)}
        return {"$extension": code, "$data": self._readable(payload)}


class _Packer:
    """Turns a plain value back into msgpack's types, and notes where each class first stands."""

    def __init__(self, path: Path) -> None:
        self._path: list[Any] = list(path)
        self.classes: dict[str, Path] = {}

    def packable(self, value: Any) -> Any:
        if type(value) is list:
            return [self._member(index, item) for index, item in enumerate(value)]
        members = {key: self._member(key, item) if type(item) in _CONTAINERS else item for key, item in value.items()}
        return members if _MARKS.isdisjoint(members) else self._marked(members)

    def _member(self, key: str | int, value: Any) -> Any:
        if type(value) not in _CONTAINERS or not value:
            return value
        self._path.append(key)
        packable = self.packable(value)
        self._path.pop()
        return packable

    def _marked(self, members: dict[str, Any]) -> Any:
        if "$model" in members:
            return _extension(_MODEL, [*self._class(members.pop("$model")), members, _MODEL_METHOD])
        if "$pairs" in members:
            return {_hashable(key): item for key, item in members["$pairs"]}
        if "$snapshot" in members:
            return _extension(_SNAPSHOT, members["$snapshot"])
        if "$extension" in members:
            code, payload = members["$extension"], members["$data"]
            if code <= _ARRAY:
                self._class("numpy:ndarray" if code == _ARRAY else f"{payload[0]}:{payload[1]}")
            return _extension(code, payload)
        named = self._class(members.pop("$class"))
        if "$method" in members:
            return _extension(_METHOD, [*named, members["$arg"], members["$method"]])
        if "$arg" in members:
            return _extension(_ARG, [*named, members["$arg"]])
        if "$args" in members:
            return _extension(_ARGS, [*named, members["$args"]])
        return _extension(_KEYWORDS, [*named, members])

    def _class(self, label: str) -> tuple[str, str]:
        if label not in self.classes:
            self.classes[label] = tuple(map(str, self._path))
        module, name = label.split(":", 1)
        return module, name.removeprefix(_LOCAL)


def _parts(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, pydantic.BaseModel):
        return list(value)
    if isinstance(value, Send):
        return [("arg", value.arg)]
    if dataclasses.is_dataclass(type(value)):
        return [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return zip(getattr(value, "_fields", range(len(value))), value, strict=False)
    return ()


def _is_ordinary(mapping: dict[Any, Any]) -> bool:
    return _MARKS.isdisjoint(mapping) and all(type(key) is str and len(key) <= MAX_KEY_BYTES // 4 for key in mapping)


def _is_loaded(module: str, name: str) -> bool:
    # Not getattr: a module's __getattr__ may import, and stored data must not choose what is imported.
    return name in getattr(sys.modules.get(module), "__dict__", ())


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if type(key) is list else key


def _unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=_unpack_extension, option=ormsgpack.OPT_NON_STR_KEYS)


def _unpack_extension(code: int, data: bytes) -> _Extension:
    return _Extension(code, _unpack(data))


def _pack(value: Any) -> bytes:
    return ormsgpack.packb(value, option=ormsgpack.OPT_NON_STR_KEYS)


def _extension(code: int, payload: Any) -> ormsgpack.Ext:
    return ormsgpack.Ext(code, _pack(payload))
