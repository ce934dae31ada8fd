"""Telling which items of a channel changed, in place too, without serializing any.

A capture lists every container inside an item, and which objects each held. While all still hold the very same
objects, the item is unchanged. Identity, unlike ==, also tells 1 from True and one key order from another.
"""

from __future__ import annotations

import collections
import dataclasses
import datetime
import decimal
import enum
import pathlib
import uuid
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter, is_not
from typing import Any, NamedTuple

import ormsgpack
import pydantic

_SCALARS = frozenset({str, int, float, bool, bytes, type(None), type})
_FROZEN = (
    *(datetime.date, datetime.time, datetime.timedelta, decimal.Decimal),
    *(enum.Enum, pathlib.PurePath, uuid.UUID, ormsgpack.Ext),
)
_BATCH = 32

# A model may be given a whole new __dict__, so that is looked up afresh too.
_model_parts = attrgetter("__class__", "__dict__", "__pydantic_extra__", "__pydantic_private__")
_flat = chain.from_iterable


class _Contents(NamedTuple):
    """Live objects, each list followed by what was found in them. Flat lists are checked at C speed."""

    empties: list[Any]
    containers: list[Any]
    sizes: list[int]
    views: list[Iterable[Any]]
    contents: list[Any]
    models: list[Any]
    parts: list[Any]


_UNKNOWABLE = _Contents(["never empty"], [], [], [], [], [], [])
"""Of an item that holds an object which cannot be looked into. It never counts as unchanged."""


def _capture(item: Any) -> _Contents | None:
    """None for an item that cannot change."""
    if type(item) in _SCALARS:
        return None
    capture = empties, containers, sizes, views, contents, models, parts = _Contents([], [], [], [], [], [], [])
    pending, seen = [item], set()
    while pending:
        value = pending.pop()
        kind = type(value)
        if kind in _SCALARS or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, (dict, list, set, collections.deque)):
            if not (size := len(value)):
                empties.append(value)
                continue
            containers.append(value)
            sizes.append(size)
            own = (value, value.values()) if isinstance(value, dict) else (value,)
            views += own
            contents += (held := list(_flat(own)))
            pending += [member for member in held if type(member) not in _SCALARS]
        elif isinstance(value, pydantic.BaseModel):
            models.append(value)
            parts += (found := _model_parts(value))
            pending += found[1:]
        elif isinstance(value, (tuple, frozenset)):
            pending += value
        elif dataclasses.is_dataclass(kind) and _has_fields_in_dict(value):
            pending.append(vars(value))
        elif not isinstance(value, _FROZEN):
            return _UNKNOWABLE
    return capture if containers or empties else None


def _has_fields_in_dict(value: Any) -> bool:
    return all(field.name in getattr(value, "__dict__", ()) for field in dataclasses.fields(value))


def _joined(captures: Sequence[_Contents | None]) -> _Contents | None:
    columns = [list(_flat(column)) for column in zip(*filter(None, captures), strict=True)]
    return _Contents(*columns) if columns else None


def _has_changed(capture: _Contents | None) -> bool:
    if capture is None:
        return False
    empties, containers, sizes, views, contents, models, parts = capture
    try:
        return (
            any(empties)
            or list(map(len, containers)) != sizes
            or any(map(is_not, _flat(views), contents))
            or any(map(is_not, _flat(map(_model_parts, models)), parts))
        )
    except RuntimeError:  # the next node is changing it right now
        return True


class Edit(NamedTuple):
    """The old items from `start` up to `stop` gave way to `items`."""

    start: int
    stop: int
    items: list[Any]


class ChangeDetector:
    """A channel's value at one moment: a list's items, a dict's values, or anything else as one item.

    Take them before the value is serialized. A change that slips in between is then seen the next time.
    """

    def __init__(self, value: Any, earlier: ChangeDetector | None = None) -> None:
        self.kind = type(value)
        value = value.copy() if self.kind in (dict, list) else [value]
        self.keys: list[Any] = list(value) if self.kind is dict else []
        self.items: list[Any] = list(value.values()) if self.kind is dict else value
        self.edits: list[Edit] = []
        """What makes these items of `earlier`'s, in order."""
        self._captures: list[_Contents | None] = []
        self._batches: list[_Contents | None] = []
        if earlier:
            self._follow(earlier)
        else:
            self._replace(0, 0, self.items)
        unbatched = range(len(self._batches) * _BATCH, len(self.items), _BATCH)
        self._batches += (_joined(self._captures[start : start + _BATCH]) for start in unbatched)

    def _changed(self) -> Iterator[int]:
        for number, batch in enumerate(self._batches):
            if _has_changed(batch):
                indexes = range(number * _BATCH, min((number + 1) * _BATCH, len(self.items)))
                yield from (index for index in indexes if _has_changed(self._captures[index]))

    def _follow(self, earlier: ChangeDetector) -> None:
        old, captures, changed = earlier.items, earlier._captures, set(earlier._changed())
        if not changed and len(old) <= len(self.items) and not any(map(is_not, old, self.items)):
            self._captures += captures
            self._batches += earlier._batches[: len(old) // _BATCH]
            self._replace(len(old), len(old), self.items[len(old) :])
            return
        places = {id(item): index for index, item in enumerate(old) if index not in changed}
        passed = 0
        new: list[Any] = []
        for item in self.items:
            is_next = passed < len(old) and old[passed] is item and passed not in changed
            index = passed if is_next else places.get(id(item), -1)
            if index < passed:
                new.append(item)
                continue
            self._replace(passed, index, new)
            self._captures.append(captures[index])
            passed, new = index + 1, []
        self._replace(passed, len(old), new)

    def _replace(self, start: int, stop: int, items: list[Any]) -> None:
        if items or start < stop:
            self.edits.append(Edit(start, stop, items))
            self._captures += [None] * len(items) if _SCALARS.issuperset(map(type, items)) else map(_capture, items)
