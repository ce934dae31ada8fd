"""Matching a call to its record: by request key, never by the order in which calls arrive."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T")


class Matcher(Generic[T]):
    """Records that are yet to be used. Each answers one call, and those with equal keys go in recorded order."""

    def __init__(self, keyed: Iterable[tuple[str, T]]) -> None:
        self._unused: dict[int, T] = {}
        self._by_key: dict[str, deque[int]] = {}
        for index, (key, record) in enumerate(keyed):
            self._unused[index] = record
            self._by_key.setdefault(key, deque()).append(index)

    def take(self, key: str, fits: Callable[[T], bool] = lambda record: True) -> T | None:
        """The first record with this key that `fits`."""
        waiting = self._by_key.get(key) or deque()
        for place, index in enumerate(waiting):
            if fits(self._unused[index]):
                del waiting[place]
                return self._unused.pop(index)
        return None

    def peek(self, key: str) -> T | None:
        waiting = self._by_key.get(key)
        return self._unused[waiting[0]] if waiting else None

    def unused(self) -> list[T]:
        return list(self._unused.values())
