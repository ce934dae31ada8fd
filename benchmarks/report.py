"""The table that every benchmark prints."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Row(NamedTuple):
    """One measure. `ours` and `peer` share `unit`, and the ratio is ours / peer.

    The target bounds the ratio, or `ours` itself where there is no peer. With `speedup`, the ratio is
    peer / ours, so that "twice as fast" reads as 2x.
    """

    measure: str
    ours: float
    peer: float | None = None
    unit: str = ""
    at_most: float | None = None
    at_least: float | None = None
    speedup: bool = False

    @property
    def ratio(self) -> float | None:
        if self.peer is None:
            return None
        return self.peer / self.ours if self.speedup else self.ours / self.peer

    @property
    def met(self) -> bool | None:
        if self.at_most is None and self.at_least is None:
            return None
        value = self.ours if self.ratio is None else self.ratio
        too_high = self.at_most is not None and value > self.at_most
        too_low = self.at_least is not None and value < self.at_least
        return not (too_high or too_low)


def print_table(title: str, rows: Iterable[Row]) -> bool:
    """Print each row as Markdown as soon as it is measured. True if every target was met."""
    print(f"\n### {title}\n\n| measure | ours | peer | ratio | target | met |\n|---|---|---|---|---|---|")
    all_met = True
    for row in rows:
        print(f"| {' | '.join(_cells(row))} |", flush=True)
        all_met &= row.met is not False
    return all_met


def _cells(row: Row) -> list[str]:
    unit = f" {row.unit}".rstrip()
    times = "x the speed" if row.speedup else "x"
    bounds = {"at least": row.at_least, "at most": row.at_most}
    target_unit = unit if row.peer is None else times
    return [
        row.measure,
        _figure(row.ours, unit),
        _figure(row.peer, unit),
        _figure(row.ratio, times),
        ", ".join(f"{word} {bound:g}{target_unit}" for word, bound in bounds.items() if bound is not None),
        {True: "yes", False: "**no**", None: ""}[row.met],
    ]


def _figure(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}{unit}" if abs(value) >= 100 else f"{value:.3g}{unit}"
