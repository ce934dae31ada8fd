"""What pydantic's own dump of a model gets wrong for a value that is stored and read again."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gitstate._values.former import wants_former
from gitstate._values.paths import Path

_MASK = "*" * 10
_SDK_BASES = ("google.genai._common.BaseModel", "ollama._types.SubscriptableBaseModel")
_GENERATED_SDK = {"construct", "to_dict", "to_json"}
"""What the base model of openai, anthropic and the other SDKs from their generator defines."""


def is_model(value: Any) -> bool:
    pydantic = sys.modules.get("pydantic")  # nobody holds a model unless pydantic is loaded
    return pydantic is not None and isinstance(value, pydantic.BaseModel)


def is_record(value: Any) -> bool:
    return is_model(value) or (dataclasses.is_dataclass(value) and not isinstance(value, type))


def is_secret(value: Any) -> bool:
    return hasattr(type(value), "get_secret_value")


def dump_model(model: Any, *, for_reading: bool) -> Any:
    """`for_reading` keys each field as the model reads it, which a one-way alias makes unlike how it writes it."""
    return _mended(model, model.model_dump(by_alias=True, round_trip=True, warnings=False), for_reading)


def _mended(value: Any, dumped: Any, for_reading: bool) -> Any:
    """Walks a value beside its dump, as far as a serializer of the user's has left their shapes alike."""
    if type(dumped) not in (dict, list, tuple):
        return dumped
    if is_model(value):
        if type(value).__pydantic_root_model__:
            return _mended(value.root, dumped, for_reading)
        return _mended_fields(value, dumped, for_reading) if type(dumped) is dict else dumped
    if type(dumped) is not dict:
        alike = isinstance(value, list | tuple) and len(value) == len(dumped)
        return [_mended(*pair, for_reading) for pair in zip(value, dumped, strict=True)] if alike else dumped
    members = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    return {key: _mended(members.get(key), item, for_reading) for key, item in dumped.items()}


def _mended_fields(model: Any, dumped: dict[str, Any], for_reading: bool) -> dict[str, Any]:
    kind: Any = type(model)
    names, is_sdks = _field_names(kind), _is_from_sdk(kind)
    mended: dict[str, Any] = {}
    for key, item in dumped.items():
        name, read_as = names.get(key, (key, (key,)))
        # An SDK leaves these out when it sends its object back, and servers refuse them.
        unsent = is_sdks and (
            (item is None and key in names and name not in model.model_fields_set)
            or name in getattr(kind, "__api_exclude__", ())
        )
        if unsent and not wants_former():
            continue
        *parents, last = read_as if for_reading and read_as != (key,) and not wants_former() else (key,)
        place = functools.reduce(lambda parent, step: parent.setdefault(step, {}), parents, mended)
        place[last] = _mended(vars(model).get(name, (model.model_extra or {}).get(name)), item, for_reading)
    return mended


@functools.lru_cache(maxsize=512)
def _is_from_sdk(kind: type) -> bool:
    return any(
        f"{base.__module__}.{base.__name__}" in _SDK_BASES
        or (base.__name__ == "BaseModel" and vars(base).keys() >= _GENERATED_SDK)
        for base in kind.__mro__
    )


@functools.lru_cache(maxsize=512)
def _field_names(kind: Any) -> dict[str, tuple[str, tuple[str, ...]]]:
    """By the key that a field is written under: its name, and the path at which the model looks for it."""
    is_dataclass, found = dataclasses.is_dataclass(kind), {}
    config = getattr(kind, "__pydantic_config__", {}) if is_dataclass else kind.model_config
    for name, field in (getattr(kind, "__pydantic_fields__", {}) if is_dataclass else kind.model_fields).items():
        written = name if is_dataclass else field.serialization_alias or name
        alias = field.validation_alias if config.get("validate_by_alias", True) else None
        paths = [tuple(getattr(choice, "path", [choice])) for choice in getattr(alias, "choices", [alias or name])]
        paths += [(name,)] if config.get("validate_by_name") or config.get("populate_by_name") else []
        usable = [path for path in paths if all(type(step) is str for step in path)]
        found[written] = name, (written,) if (written,) in usable or not usable else usable[0]
    return found


def as_read(stored: Any, typed: Any, path: Path, refuse: Callable[[Path], Exception]) -> Any:
    """`stored`, with each field that `typed` missed for a one-way alias moved to where its model looks for it.

    Raises `refuse(path)` at a secret that was stored as asterisks.
    """
    if type(stored) not in (dict, list):
        if stored == _MASK and is_secret(typed) and not wants_former():
            raise refuse(path)
        return stored
    if is_model(typed) and type(typed).__pydantic_root_model__:
        return as_read(stored, typed.root, path, refuse)
    if type(stored) is list:
        if not (isinstance(typed, Sequence) and len(typed) == len(stored)):
            return stored
        return [as_read(item, typed[n], (*path, str(n)), refuse) for n, item in enumerate(stored)]
    if not is_record(typed):
        if not (isinstance(typed, Mapping) and len(typed) == len(stored)):
            return stored
        members = typed if typed.keys() == stored.keys() else dict(zip(stored, typed.values(), strict=True))
        return {key: as_read(item, members[key], (*path, key), refuse) for key, item in stored.items()}
    kind: Any = type(typed)
    fields, names = _fields(typed), _field_names(kind)
    found = getattr(typed, "model_fields_set", ())
    read_from = {place[0]: name for name, place in names.values() if len(place) == 1}
    moved = {
        key: as_read(item, fields.get(read_from.get(key, key)), (*path, key), refuse) for key, item in stored.items()
    }
    for key, (name, (*parents, last)) in names.items():
        if key in stored and key not in read_from and name not in found and not wants_former():
            place: Any = moved
            for step in parents:
                place = place.setdefault(step, {}) if type(place) is dict else None
            if type(place) is dict and last not in place:
                place[last] = moved.pop(key)
    return moved


def first_change(given: Any, read: Any, written: Callable[[Any], Any]) -> list[str] | None:
    """The path at which a value that was read back is not the one given, or None.

    A field with no type of its own comes back as it was `written`, as any stored value does.
    """
    pairs: list[tuple[Any, Any, Any]]
    if is_record(given) and type(read) is type(given):
        mine, theirs = _fields(given), _fields(read)
        pairs = [(name, item, theirs.get(name)) for name, item in mine.items()]
    elif isinstance(given, Mapping) and isinstance(read, Mapping) and given.keys() == read.keys():
        pairs = [(key, item, read[key]) for key, item in given.items()]
    elif isinstance(given, list | tuple) and isinstance(read, list | tuple) and len(given) == len(read):
        pairs = [(index, *pair) for index, pair in enumerate(zip(given, read, strict=True))]
    else:
        return None if _is_same(given, read, written) else []
    for key, one, other in pairs:
        if (path := first_change(one, other, written)) is not None:
            return [str(key), *path]
    return None


def _is_same(given: Any, read: Any, written: Callable[[Any], Any]) -> bool:
    try:
        if given == read or (given != given and read != read):
            return True
        if is_secret(given) or is_record(read):
            return False
        return bool(written(given) == read or (type(given) is type(read) and written(given) == written(read)))
    except (ValueError, TypeError):  # an array has no single truth, and not every value can be written
        return False


def _fields(value: Any) -> dict[str, Any]:
    if is_model(value):
        return {name: vars(value).get(name) for name in type(value).model_fields} | (value.model_extra or {})
    return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
