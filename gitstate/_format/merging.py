"""The structural merge of one target and any number of sides, each with a base of its own."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gitstate._errors import InvalidArgument
from gitstate._format.diff import common_prefix
from gitstate._format.nodes import Node
from gitstate._format.tree import Tree
from gitstate._values.paths import MISSING, Path, describe_path
from gitstate._values.plain import to_plain
from gitstate._values.rules import (
    BY_KEY,
    CHOOSING_RULES,
    COMBINING_RULES,
    PAIRWISE_RULES,
    Clash,
    RuleSet,
    added_items,
    index_by,
    is_built_in,
    union,
)
from gitstate._values.tagged import fingerprint

MergeFunction = Callable[[Any, list[Any]], Any]
"""Takes the base (or MISSING) and the changed sides' values in order, and gives the merged value."""


class Side(NamedTuple):
    number: int
    base: Node
    value: Node


class Unsettled(NamedTuple):
    path: Path
    base: Node
    reason: str


@dataclass
class Merger:
    tree: Tree
    rules: RuleSet
    functions: Mapping[str, MergeFunction]
    only_appended: Callable[[Path, int], bool]
    """Whether the steps on a side, and on all before it, did nothing to a list but append."""
    resolutions: Mapping[Path, Node] = field(default_factory=dict)

    applied: dict[Path, str] = field(default_factory=dict)
    resolved: list[Path] = field(default_factory=list)
    unsettled: list[Unsettled] = field(default_factory=list)

    def merge(self, ours: Node, sides: Sequence[Side], path: Path = (), inherited: str | None = None) -> Node:
        """The merged value. Where nothing settles a conflict it keeps the base, and `unsettled` says so."""
        changed = [side for side in sides if not self.tree.same(side.base, side.value)]
        taken = 0
        while taken < len(changed) and self.tree.same(ours, changed[taken].base):
            ours = changed[taken].value
            taken += 1
        if taken == len(changed):
            return ours
        if path in self.resolutions:
            self.resolved.append(path)
            return self.resolutions[path]
        try:
            return self._settle(ours, changed[taken:], path, self.rules.at(path) or inherited)
        except Clash as clash:
            self.unsettled.append(Unsettled(path, changed[taken].base, str(clash)))
            return changed[taken].base

    def _settle(self, ours: Node, sides: list[Side], path: Path, rule: str | None) -> Node:
        tree = self.tree
        if all(map(tree.is_object, [ours, *(side.value for side in sides)])):
            existed = tree.is_object(sides[0].base)
            if existed or sides[0].base is MISSING or rule is None:
                elementwise = rule is None or rule in COMBINING_RULES or rule.startswith(BY_KEY)
                if elementwise or self.rules.reach_below(path):
                    return self._merge_members(ours, sides, path, rule)
                if existed and rule in CHOOSING_RULES:
                    trial = self._trial()
                    merged = trial._merge_members(ours, sides, path, None)
                    if not trial.unsettled:
                        return merged
        if rule is None:
            raise Clash("more than one branch changed it, and it has no rule")
        merged = self._apply(rule, ours, sides, path)
        self.applied[path] = rule
        return merged

    def _trial(self) -> Merger:
        return Merger(self.tree, self.rules, self.functions, lambda path, number: True)

    def _merge_members(self, ours: Node, sides: list[Side], path: Path, rule: str | None) -> Node:
        tree = self.tree
        by_key: dict[str, list[Side]] = {}
        for side in sides:
            base = self._members(side.base) if tree.is_object(side.base) else {}
            value = self._members(side.value)
            for key in tree.differing_keys(base, value):
                by_key.setdefault(key, []).append(Side(side.number, tree.child(base, key), tree.child(value, key)))
        members = self._members(ours)
        changes = {key: self.merge(tree.child(members, key), by, (*path, key), rule) for key, by in by_key.items()}
        return tree.with_members(ours, changes, "/".join(("state", *path)))

    def _members(self, node: Node) -> Node:
        """An object in the form that is cheapest to ask for one member after another."""
        return self.tree.members(node) if self.tree.mark(node) == "" else self.tree.opened(node)

    def _apply(self, rule: str, ours: Node, sides: list[Side], path: Path) -> Node:
        load = self.tree.load
        if not is_built_in(rule):
            # One call for each base: a side that began later already holds some of the others' changes.
            for _, group in itertools.groupby(sides, lambda side: side.base is MISSING or self.tree.store(side.base)):
                alike = list(group)
                ours = self._call(rule, load(alike[0].base), [load(ours), *(load(s.value) for s in alike)], path)
            return ours
        if rule == "append":
            return self._append(ours, sides, path)
        if rule == "union":
            return union(load(ours), ((load(side.base), load(side.value)) for side in sides))
        if rule.startswith(BY_KEY):
            return self._by_key(rule.removeprefix(BY_KEY), ours, sides, path)
        for side in sides:
            ours = PAIRWISE_RULES[rule](load(side.base), load(ours), load(side.value))
        return ours

    def _append(self, ours: Node, sides: list[Side], path: Path) -> Node:
        """Costs what was appended, unless earlier merges have interleaved the lists."""
        tree = self.tree
        ours, added = tree.opened(ours), list[Node]()
        held, counted = Counter[str](), 0
        for side in sides:
            base = [] if side.base is MISSING else tree.opened(side.base)
            if not all(map(tree.is_list, (base, ours, side.value))):
                raise Clash("the value is not a list on every side")
            start = tree.length(base)
            if common_prefix(tree, base, ours) == common_prefix(tree, base, side.value) == start:
                added += tree.items(side.value, start)
            elif self.only_appended(path, side.number):
                uncounted = itertools.chain(() if held else tree.items(ours), added[counted:])
                held.update(fingerprint(tree.load(item)) for item in uncounted)
                counted = len(added)
                added += added_items(tree.load(base), tree.load(side.value), held)
            else:
                raise Clash("a branch altered existing items")
        end = tree.length(ours)
        return tree.splice(ours, end, end, added, "/".join(("state", *path)))

    def _by_key(self, name: str, ours: Node, sides: list[Side], path: Path) -> Node:
        def indexed(node: Node) -> dict[str, Any]:
            return index_by(name, self.tree.load(node))

        if ours is MISSING or any(side.value is MISSING for side in sides):
            raise Clash("one branch deleted it and another changed it")
        trial = self._trial()
        keyed = [Side(side.number, indexed(side.base), indexed(side.value)) for side in sides]
        merged = trial._merge_members(indexed(ours), keyed, path, "agree")
        if trial.unsettled:
            raise Clash(f"branches gave the item with {name} {trial.unsettled[0].path[len(path)]} different values")
        return list(self.tree.load(merged).values())

    def _call(self, name: str, base: Any, values: list[Any], path: Path) -> Node:
        if name not in self.functions:
            raise InvalidArgument(
                f"The rule for {describe_path(path)} is the function {name!r}, which this store was not given.",
                f"Pass Store(functions={{{name!r}: ...}}), or settle the path with resolutions=.",
            )
        base, *values = (value if value is MISSING else to_plain(value) for value in (base, *values))
        merged = self.functions[name](base, values)
        return merged if merged is MISSING else to_plain(merged, path)
