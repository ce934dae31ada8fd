"""Plain values: what a state is made of, and how callers' objects become them."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gitstate._errors import InvalidArgument, InvalidState
from gitstate._values.former import wants_former
from gitstate._values.models import as_read, dump_model, first_change, is_model, is_record, is_secret
from gitstate._values.paths import MISSING, Path, brief, describe_path, format_path

MAX_DEPTH = 100
MAX_KEY_BYTES = 4 * 1024
MAX_VALUE_BYTES = 64 * 1024 * 1024

_SURELY_SHORT_KEY = MAX_KEY_BYTES // 4
_UNBOUNDED_SCALARS = (type(None), bool, float)
_STORABLE = "Store objects, lists, text, numbers, bytes, booleans or None."


def to_plain(value: Any, path: Path = (), redact: Callable[[str], str] | None = None) -> Any:
    """A private copy of `value` in plain types, checked against the limits as if it stood at `path`."""
    for key in path:
        _check_key(key, [])
    if len(path) > MAX_DEPTH:
        raise _too_deep(list(path))
    kind = type(value)
    if (kind is int and value.bit_length() < 64) or (kind is str and not redact and len(value) < MAX_KEY_BYTES):
        return value
    return _Copier(list(path), redact).copy(value, False)


def to_exact(value: Any, redact: Callable[[str], str] | None = None) -> Any:
    """`to_plain` for a value that `to_typed` will rebuild. What would not come back the same is refused by path."""
    plain = _Copier([], None, exact=True).copy(value, True)
    return to_plain(plain, redact=redact) if redact else plain


def answer_value(value: Any) -> Any:
    """A model that answers a wait will be rebuilt through `returns=`."""
    return to_exact(value) if is_record(value) else value


class _Copier:
    def __init__(self, path: list[str | int], redact: Callable[[str], str] | None, *, exact: bool = False) -> None:
        self.path = path
        self.exact = exact
        self.redact = redact
        self.open: set[int] = set()

    def copy(self, value: Any, typed: bool) -> Any:
        """`typed` is true inside a model, whose fields a schema can rebuild from their JSON form."""
        kind = type(value)
        if kind is str:
            if len(value) > MAX_VALUE_BYTES // 4:
                self.check_size(len(value) if value.isascii() else len(utf8(value)))
            return self.redact(value) if self.redact else value
        if kind in _UNBOUNDED_SCALARS:
            return value
        if kind is int or kind is bytes:
            if kind is bytes or value.bit_length() >= 64:
                self.check_size(len(value) if kind is bytes else value.bit_length() // 8)
            return value
        if kind is dict or kind is list or kind is tuple:
            return self.container(value, value, typed)
        return self.convert(value, typed)

    def container(self, value: Any, source: object, typed: bool) -> Any:
        path = self.path
        if id(source) in self.open:
            raise self.refuse("contains itself", "Break the cycle.")
        if len(path) >= MAX_DEPTH:
            raise _too_deep(path)
        self.open.add(id(source))
        result: Any
        if (kind := type(value)) is dict or (kind is not list and isinstance(value, Mapping)):
            result = {}
            for key, item in value.items():
                name = key if type(key) is str else self.key(key, typed)
                if len(name) > _SURELY_SHORT_KEY:
                    _check_key(name, path)
                name = self.redact(name) if self.redact else name
                if name in result:
                    raise self.refuse(f"has two keys that are both stored as {name!r}", "Rename one.")
                path.append(name)
                result[name] = self.copy(item, typed)
                path.pop()
        else:
            result = []
            path.append(0)
            for path[-1], item in enumerate(value):
                result.append(self.copy(item, typed))
            path.pop()
        self.open.remove(id(source))
        return result

    def key(self, key: object, typed: bool) -> str:
        if isinstance(key, str):
            return str.__str__(key)
        if typed:
            return str(self.copy(key, typed))
        raise self.refuse(f"has the key {brief(key)}, which is not a string", "Convert it with str().")

    def convert(self, value: Any, typed: bool) -> Any:
        if is_record(value):
            plain = self.record(value, typed)
            return self.checked(value, plain) if self.exact else plain
        if self.exact and is_secret(value) and not wants_former():
            hint = "Keep it out of the run: pass it through deps=. To store it, use get_secret_value()."
            raise self.refuse("is a secret, which would come back as asterisks", hint)
        if value is MISSING:
            raise self.refuse("is MISSING, which stands for no value", "Delete the path instead.")
        if isinstance(value, enum.Enum):
            return self.copy(value.value, typed)
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if isinstance(value, Mapping | list | tuple):
            return self.container(value, value, typed)
        if isinstance(value, str):
            return self.copy(str.__str__(value), typed)
        scalar: Any = next((kind for kind in (int, float, bytes) if isinstance(value, kind)), None)
        if scalar:
            return self.copy(scalar(value), typed)
        if isinstance(value, set | frozenset):
            if typed:
                return sorted(self.container(value, value, typed), key=repr)
            raise self.refuse("is a set, which has no order", "Store sorted(...) of it.")
        if _is_named_by_text(value):
            return self.copy(str(value), typed)
        if typed and not isinstance(value, Iterator):
            import pydantic

            schemas: list[Any] = [Any, type(value)]  # a class may bring a schema of its own
            for schema in schemas:
                try:
                    dumped = _adapter(schema).dump_python(value, mode="json")
                except (pydantic.PydanticUserError, ValueError):
                    continue
                if dumped is not value:
                    return self.copy(dumped, typed)
        hint = "Store str(...) of it." if isinstance(value, decimal.Decimal) else _STORABLE
        raise self.refuse(f"is a {type(value).__name__}, which cannot be stored", hint)

    def record(self, value: Any, typed: bool) -> Any:
        if not is_model(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return self.container(fields, value, typed)
        try:
            return self.copy(dump_model(value, for_reading=self.exact), True)
        except (ValueError, TypeError, RecursionError) as error:
            if isinstance(error, InvalidState):
                raise
            raise self.refuse(f"is a model that cannot be written ({error})", _STORABLE) from error

    def checked(self, value: Any, plain: Any) -> Any:
        try:
            read = to_typed(to_plain(plain), type(value))
        except (InvalidArgument, InvalidState):  # the type that it is read as will say so, if that is this one
            return plain
        changed = first_change(value, read, lambda part: _Copier([], None).copy(part, True))
        if changed is None or wants_former():
            return plain
        hint = "Look for an excluded field, a subclass in a field of its base's type, or a validator that changes it."
        raise _invalid([*self.path, *changed], f"would not come back the same as a {type(value).__name__}", hint)

    def check_size(self, size: int) -> None:
        if size > MAX_VALUE_BYTES:
            raise self.refuse("is larger than 64 MiB", "Keep it elsewhere and store a reference to it.")

    def refuse(self, problem: str, hint: str) -> InvalidState:
        return _invalid(self.path, problem, hint)


def _is_named_by_text(value: Any) -> bool:
    kinds = [("uuid", "UUID"), ("pathlib", "PurePath"), ("zoneinfo", "ZoneInfo")]
    return any(
        module in sys.modules and isinstance(value, getattr(sys.modules[module], name)) for module, name in kinds
    )


def utf8(text: str) -> bytes:
    """UTF-8 that also carries lone surrogates."""
    return text.encode(errors="surrogatepass")


def _check_key(key: str, parent: list[str | int]) -> None:
    if len(key) > _SURELY_SHORT_KEY and len(utf8(key[: MAX_KEY_BYTES + 1])) > MAX_KEY_BYTES:
        raise _invalid(parent, f"has a key longer than 4 KiB, {brief(key, 40)}", "Use a digest as the key.")


def _too_deep(path: list[str | int]) -> InvalidState:
    return _invalid(path, f"is nested more than {MAX_DEPTH} deep", "Flatten it.")


def _invalid(keys: list[str | int], problem: str, hint: str) -> InvalidState:
    return invalid_at(tuple(map(str, keys)), problem, hint)


def invalid_at(path: Path, problem: str, hint: str) -> InvalidState:
    return InvalidState(f"The value at {describe_path(path)} {problem}.", hint, path=format_path(path))


def to_typed(value: Any, schema: Any, path: Path = ()) -> Any:
    """Rebuild a plain value as `schema`: a pydantic model, a dataclass or any type annotation."""
    import pydantic

    try:
        adapter = _adapter(schema)
    except (TypeError, NameError, SyntaxError, pydantic.PydanticUserError):
        raise InvalidArgument(f"schema= is {brief(schema)}, not a type.", "Give a model, or a type.") from None
    try:
        return adapter.validate_python(value, strict=False)
    except pydantic.ValidationError as error:
        first = error.errors(include_url=False)[0]
        raise invalid_at(
            (*path, *map(str, first["loc"])),
            f"does not fit {getattr(schema, '__name__', schema)}: {first['msg']}",
            "Fix the value or the schema; the raw data still reads without one.",
        ) from None


def from_state(value: Any, schema: Any, path: Path) -> Any:
    """`to_typed` for part of a state, in which a model is written as it dumps itself and not as it reads."""

    def refuse(place: Path) -> InvalidState:
        hint = "Pass the secret through deps=, or read the state with a type that lacks this field."
        return invalid_at(place, "is a secret that was stored as asterisks", hint)

    while True:  # a field that was missed may hold a model that misses one of its own
        typed = to_typed(to_plain(value) if type(value) in (dict, list) else value, schema, path)
        if (mended := as_read(value, typed, path, refuse)) is value or mended == value:
            return typed
        value = mended


@functools.lru_cache(maxsize=256)
def _adapter(schema: Any) -> Any:
    import pydantic

    return pydantic.TypeAdapter(schema)


def type_name(value: Any) -> str:
    names = {dict: "an object", list: "a list", str: "text", bytes: "bytes", bool: "a boolean"}
    return "null" if value is None else names.get(type(value), "a number")
