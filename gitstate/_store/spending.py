"""What many runs have spent, grouped by step, model, label, workflow or run."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from gitstate._errors import InvalidArgument
from gitstate._store.index_rows import Row
from gitstate._store.meter import Item, Spend, total
from gitstate._values.paths import brief

_GROUPINGS = ("model", "step", "label", "workflow", "run")


@dataclass(frozen=True, kw_only=True)
class SpendingGroup(Spend):
    name: str | None
    """None for the calls that have no such name: no model, no finished step, no such label or no workflow."""
    runs: int


@dataclass(frozen=True)
class Spending:
    by: str
    groups: list[SpendingGroup]
    """The dearest first."""
    total: SpendingGroup
    """Each call counts once here, though a run with two labels is in two groups."""


def check_grouping(by: str) -> str:
    if by not in _GROUPINGS and not (by.startswith("label:") and by != "label:"):
        raise InvalidArgument(f"Calls cannot be grouped by {brief(by)}.", f"Give {', '.join(_GROUPINGS)} or label:KEY.")
    return by


def spending(rows: Iterable[Row], by: str) -> Spending:
    check_grouping(by)
    groups: dict[str | None, SpendingGroup] = {}
    everything = SpendingGroup(name=None, runs=0)
    for row in rows:
        items, own = row.items(), dict[str | None, list[Spend]]()
        for item in items:
            for name in _names(row, item, by):
                own.setdefault(name, []).append(item.spend)
        for name, spends in own.items():
            groups[name] = _with_run(groups.get(name) or SpendingGroup(name=name, runs=0), spends)
        everything = _with_run(everything, [item.spend for item in items]) if items else everything
    return Spending(by, sorted(groups.values(), key=_dearest_first), everything)


def _names(row: Row, item: Item, by: str) -> list[str | None]:
    if by == "label":
        return [f"{name}={value}" for name, value in row.labels.items()] or [None]
    if by.startswith("label:"):
        return [row.labels.get(by.removeprefix("label:"))]
    return [{"model": item.model, "step": item.step, "workflow": row.workflow, "run": row.name}[by]]


def _with_run(group: SpendingGroup, spends: list[Spend]) -> SpendingGroup:
    return SpendingGroup(name=group.name, runs=group.runs + 1, **vars(total([group, *spends])))


def _dearest_first(group: SpendingGroup) -> Any:
    return -(group.cost or 0), -group.input_tokens - group.output_tokens, group.name or ""
