"""The objects that this process used last, across all runs, bounded in bytes."""

from __future__ import annotations

_ENTRY_OVERHEAD = 250

Key = tuple[object, bytes]
"""A handle's token and an object's id: one run never answers for another."""


class ObjectCache:
    """Two generations: when the young one is full the old one is dropped. A hit makes an entry young.

    That is close to least-recently-used, and needs no lock, since a race can only lose an entry.
    """

    def __init__(self, capacity: int) -> None:
        self._generation_size = capacity // 2
        self._young: dict[Key, tuple[int, bytes]] = {}
        self._old: dict[Key, tuple[int, bytes]] = {}
        self._young_size = 0

    def get(self, key: Key) -> tuple[int, bytes] | None:
        found = self._young.get(key)
        if found is None and (found := self._old.get(key)) is not None:
            self.put(key, found)
        return found

    def put(self, key: Key, typed_data: tuple[int, bytes]) -> None:
        size = len(typed_data[1]) + _ENTRY_OVERHEAD
        if size > self._generation_size:
            return
        if self._young_size + size > self._generation_size:
            self._old, self._young, self._young_size = self._young, {}, 0
        self._young[key] = typed_data
        self._young_size += size


objects = ObjectCache(24 << 20)
