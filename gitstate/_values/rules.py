"""Merge rules. Each is a pure function of the base and two sides that gives a value or raises `Clash`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gitstate._errors import InvalidArgument
from gitstate._values.paths import MISSING, Path, PathLike, brief, covers, format_path, parse_path
from gitstate._values.tagged import fingerprint

BY_KEY = "by_key:"


class Clash(Exception):
    """The rule cannot combine these values; the text says why."""


def _lists(*values: Any) -> None:
    if any(type(value) is not list for value in values):
        raise Clash("the value is not a list on every side")


def added_items(base: list[Any], side: list[Any], held: Counter[str]) -> list[Any]:
    """The items of `side` beyond those of `base`. Earlier merges may have interleaved the two.

    `held` counts the fingerprints of the list that they will join, which must still have all of `base`.
    """
    owed = Counter(map(fingerprint, base))
    lost = any(held[mark] < count for mark, count in owed.items())
    added = []
    for item in side:
        mark = fingerprint(item)
        if owed[mark]:
            owed[mark] -= 1
        else:
            added.append(item)
    if lost or owed.total():
        raise Clash("a branch altered existing items")
    return added


def _append(base: Any, ours: Any, theirs: Any) -> Any:
    base = [] if base is MISSING else base
    _lists(base, ours, theirs)
    return ours + added_items(base, theirs, Counter(map(fingerprint, ours)))


def union(ours: Any, sides: Iterable[tuple[Any, Any]]) -> list[Any]:
    """`ours` with what each (base, value) added, less what any removed. Costs each list once."""
    _lists(ours)
    merged = {fingerprint(item): item for item in ours}
    for base, theirs in sides:
        base = [] if base is MISSING else base
        _lists(base, theirs)
        before, after = ({fingerprint(item): item for item in side} for side in (base, theirs))
        for mark in before.keys() - after.keys():
            merged.pop(mark, None)
        merged |= {mark: item for mark, item in after.items() if mark not in before and mark not in merged}
    return list(merged.values())


def _sum(base: Any, ours: Any, theirs: Any) -> Any:
    terms = (0 if base is MISSING else base, ours, theirs)
    if any(type(term) not in (int, float) for term in terms):
        raise Clash("the value is not a number on every side")
    if all(type(term) is int for term in terms):
        return ours + theirs - terms[0]
    try:
        return math.fsum((ours, theirs, -terms[0]))
    except (OverflowError, ValueError):
        raise Clash("the sum is not a finite number") from None


def _extreme(choose: Callable[[Any, Any], Any]) -> Callable[[Any, Any, Any], Any]:
    def rule(base: Any, ours: Any, theirs: Any) -> Any:
        kinds = {type(ours), type(theirs)}
        if not (kinds <= {int, float} or kinds == {str}) or ours != ours or theirs != theirs:
            raise Clash("the values cannot be ordered")
        return choose(ours, theirs)

    return rule


def _agree(base: Any, ours: Any, theirs: Any) -> Any:
    if ours is not theirs and (MISSING in (ours, theirs) or fingerprint(ours) != fingerprint(theirs)):
        raise Clash("the branches do not agree")
    return ours


COMBINING_RULES: dict[str, Callable[[Any, Any, Any], Any]] = {
    "append": _append,
    "union": lambda base, ours, theirs: union(ours, [(base, theirs)]),
    "sum": _sum,
    "max": _extreme(max),
    "min": _extreme(min),
}
CHOOSING_RULES: dict[str, Callable[[Any, Any, Any], Any]] = {
    "agree": _agree,
    "first": lambda base, ours, theirs: ours,
    "last": lambda base, ours, theirs: theirs,
}
PAIRWISE_RULES = COMBINING_RULES | CHOOSING_RULES


def is_built_in(rule: str) -> bool:
    return rule in PAIRWISE_RULES or (rule.startswith(BY_KEY) and rule != BY_KEY)


def index_by(field: str, items: Any) -> dict[str, Any]:
    """A list of objects as an object, so that `by_key` can merge it as one."""
    items = [] if items is MISSING else items
    _lists(items)
    if any(type(item) is not dict or field not in item for item in items):
        raise Clash(f"an item has no {field!r}")
    index = {fingerprint(item[field]): item for item in items}
    if len(index) != len(items):
        raise Clash(f"two items of one list have the same {field!r}")
    return index


def normalise_rules(rules: Mapping[PathLike, str] | Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(rules, Mapping | None):
        raise InvalidArgument("Rules must map paths to rule names.", "For example {'notes': 'append'}.")
    for pattern, rule in (rules or {}).items():
        if not isinstance(rule, str) or rule in ("", BY_KEY, BY_KEY[:-1]):
            raise InvalidArgument(
                f"The rule for {brief(pattern)} is {brief(rule)}, which is not a rule's name.",
                f"Use {', '.join(PAIRWISE_RULES)}, by_key:FIELD, or a name from Store(functions=...).",
            )
    return {format_path(parse_path(pattern)): rule for pattern, rule in (rules or {}).items()}


class RuleSet:
    """Finds the rule for a path. Fewer wildcards win, then the pattern whose wildcards come later."""

    def __init__(self, rules: Mapping[str, str]) -> None:
        parsed = [(parse_path(pattern), rule) for pattern, rule in rules.items()]
        self._rules = sorted(parsed, key=lambda pair: (pair[0].count("*"), [key == "*" for key in pair[0]]))

    def at(self, path: Path) -> str | None:
        return next((r for pattern, r in self._rules if len(pattern) == len(path) and covers(pattern, path)), None)

    def reach_below(self, path: Path) -> bool:
        return any(len(pattern) > len(path) and covers(pattern[: len(path)], path) for pattern, _ in self._rules)
