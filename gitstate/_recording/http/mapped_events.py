"""Mapping paths in a stream that is still arriving, where one path may be spread over many events."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gitstate._recording.protocols.sse import Event, pack, unpack


class MappedEvents:
    """Holds events back until each of their texts is at the end of a line, and maps those texts whole."""

    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self._convert = convert
        self._held: list[Event] = []
        self._in_a_line: dict[str, bool] = {}

    def add(self, event: Event) -> list[Event]:
        """The events that may now be handed out."""
        self._held.append(event)
        self._in_a_line |= {name: text[-1] != "\n" for name, text in pack([event])["texts"].items() if text}
        return [] if any(self._in_a_line.values()) else self.flush()

    def flush(self) -> list[Event]:
        held, self._held, self._in_a_line = self._held, [], {}
        packed = pack(held)
        mapped = self._convert(packed)
        return held if mapped == packed else unpack(mapped)
