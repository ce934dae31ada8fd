"""Remembering what was worked out from stored objects. A key fixes their content, so no entry goes stale."""

from __future__ import annotations

from typing import TypeVar

_Value = TypeVar("_Value")
_CAPACITY = 512


class Memo(dict[bytes, _Value]):
    """Starts afresh when it is full. Values are shared between runs and threads: do not change them."""

    def keep(self, key: bytes, value: _Value) -> _Value:
        if len(self) >= _CAPACITY:
            self.clear()
        self[key] = value
        return value
