"""Drawing commits as lanes, a row at a time and children first."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from typing import NamedTuple

MOST_LANES = 10
"""Lanes beyond these share one dotted column, so that a fan-out of thousands stays narrow."""


class Drawing(NamedTuple):
    above: str
    """Lanes that come together in the commit, or ""."""
    row: str
    below: str
    """Lanes that leave for its other parents, or ""."""


class Graph:
    def __init__(self) -> None:
        self._awaiting: dict[str, list[int]] = {}
        self._open: set[int] = set()
        self._free: list[int] = []

    def draw(self, id: str, parents: Sequence[str], mark: str) -> Drawing:
        lane, *joining = sorted(self._awaiting.pop(id, []) or [self._take(0)])
        above = self._link(lane, joining, "┴╯")
        for ended in joining:
            self._release(ended)
        cells = self._cells()
        cells[min(lane, MOST_LANES)] = mark
        row = " ".join(cells).rstrip()
        leaving = [self._take(lane) for _ in parents[1:]]
        for parent, its_lane in zip(parents, [lane, *leaving], strict=False):
            self._awaiting.setdefault(parent, []).append(its_lane)
        if not parents:
            self._release(lane)
        return Drawing(above, row, self._link(lane, leaving, "┬╮"))

    def _take(self, beyond: int) -> int:
        """A free lane, not to the left of `beyond`."""
        reusable = self._free and self._free[0] >= min(beyond, MOST_LANES)
        lane = heapq.heappop(self._free) if reusable else self._first_free(beyond)
        self._open.add(lane)
        return lane

    def _first_free(self, beyond: int) -> int:
        lane = next((lane for lane in range(beyond, MOST_LANES) if lane in self._free), None)
        if lane is None:
            return len(self._open) + len(self._free)
        self._free.remove(lane)
        heapq.heapify(self._free)
        return lane

    def _release(self, lane: int) -> None:
        self._open.remove(lane)
        heapq.heappush(self._free, lane)

    def _cells(self) -> list[str]:
        cells = ["│" if lane in self._open else " " for lane in range(MOST_LANES)]
        return [*cells, "┊" if len(self._open) > cells.count("│") else " "]

    def _link(self, lane: int, others: Sequence[int], corners: str) -> str:
        if not others or lane >= MOST_LANES:
            return ""
        cells, linked = self._cells(), {min(other, MOST_LANES) for other in others}
        last = max(linked)
        for column in range(lane + 1, last):
            cells[column] = corners[0] if column in linked else cells[column].replace(" ", "─")
        cells[lane], cells[last] = "├", corners[1]
        return "".join(cell + ("─" if lane <= column < last else " ") for column, cell in enumerate(cells)).rstrip()
