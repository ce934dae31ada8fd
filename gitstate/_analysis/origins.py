"""Blame's one move: from a value that a step left, to the parent that it came from."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from typing import NamedTuple

from gitstate._analysis.appends import appended_lines
from gitstate._analysis.steps import Step, identity
from gitstate._format.diff import common_prefix, differences
from gitstate._format.nodes import Node
from gitstate._store.ancestry import Ancestry
from gitstate._values.paths import MISSING, Path, is_within, list_index, parse_path
from gitstate._values.rules import CHOOSING_RULES

_PICKING_RULES = (*CHOOSING_RULES, "max", "min")


class Origin(NamedTuple):
    parent: int
    """Its index among the step's parents."""
    path: Path


class Origins:
    """Traces the values of one step. What it finds out about a list or a merge serves for every further path."""

    def __init__(self, step: Step) -> None:
        self._step, self._tree = step, step.tree
        merge = step.record.merge or {}
        self.rules = {parse_path(pattern): rule for pattern, rule in merge.get("rules", {}).items()}
        self.resolved = [parse_path(path) for path in merge.get("resolved", ())]
        self._moves: dict[tuple[Path, Path], tuple[int, set[int], list[int]]] = {}
        self._items: dict[Path, dict[int, tuple[int, int]]] = {}
        self._changed: dict[Path, dict[str | None, list[int]]] = {}

    def of(self, path: Path) -> Origin | None:
        """None if the step made the value, or wrote it again with what it held already."""
        step = self._step
        if step.commit.kind == "adopt":
            return Origin(len(step.commit.parents) - 1, path)
        if len(step.commit.parents) > 1:
            return self._merged_from(path)
        if not step.commit.parents or any(is_within(written, path) for written in step.writes):
            return None
        earlier = self._carried(path)
        return None if earlier is None else Origin(0, earlier)

    def rule(self, path: Path) -> str | None:
        return next((rule for pattern, rule in self.rules.items() if is_within(path, pattern)), None)

    def _carried(self, path: Path) -> Path | None:
        """The path before the step of what is at `path` after it; None if it was not there unchanged."""
        tree, old, new = self._tree, self._step.before, self._step.after
        earlier: Path = ()
        for depth, key in enumerate(path):
            if tree.same(old, new):
                return earlier + path[depth:]
            if (index := list_index(key)) is not None and (added := appended_lines(tree, old, new)):
                length = tree.length(new)
                return None if length - len(added) <= index < length else earlier + path[depth:]
            old, new = tree.opened(old), tree.opened(new)
            was = key
            if index is not None and tree.is_list(old) and tree.is_list(new) and index < tree.length(new):
                if (moved := self._index_before((earlier, path[:depth]), old, new, index)) is None:
                    return None
                was = str(moved)
            earlier += (was,)
            old, new = tree.child(old, was), tree.child(new, key)
        return earlier if tree.same(old, new) else None

    def _index_before(self, lists: tuple[Path, Path], old: Node, new: Node, index: int) -> int | None:
        if lists not in self._moves:
            whole = [(int(found.path[0]), found) for found in differences(self._tree, old, new) if len(found.path) == 1]
            self._moves[lists] = (
                common_prefix(self._tree, old, new),
                {place for place, found in whole if found.old is MISSING},
                [place for place, found in whole if found.new is MISSING],
            )
        shared, added, removed = self._moves[lists]
        if index < shared:
            return index
        if index in added:
            return None
        return index - sum(place < index for place in added) + (len(removed) if removed and removed[0] <= index else 0)

    @functools.cached_property
    def _states(self) -> list[Node]:
        return [self._step.source.state(id) for id in self._step.commit.parents]

    @functools.cached_property
    def _bases(self) -> list[Node]:
        """For each parent, the state that it shares with those before it; for the first, with the second."""
        source, parents = self._step.source, self._step.commit.parents
        ancestry = Ancestry(source.history, list(map(source.commit, parents)))
        shared = [ancestry.bases(number) for number in range(1, len(parents))]
        states: list[Node] = [source.state(bases[0].id) if bases else {} for bases in shared]
        return [states[0], *states]

    def _merged_from(self, path: Path) -> Origin | None:
        merge, tree = self._step, self._tree
        if any(is_within(path, resolved) for resolved in self.resolved):
            return None
        if (depth := self._depth_of_list(path)) is not None:
            return self._item_from(path, depth)
        rule, value = self.rule(path), tree.at(merge.after, path)
        if rule is None and tree.same(tree.at(merge.before, path), value):
            return Origin(0, path)
        changed, states = self._changers(path), self._states
        holders = [n for n in changed or range(len(states)) if tree.same(tree.at(states[n], path), value)]
        if not holders or (len(changed) > 1 and rule not in (None, *_PICKING_RULES)):
            return None
        return Origin(holders[-1 if rule == "last" else 0], path)

    def _changers(self, path: Path) -> list[int]:
        """The parents that changed the value. Only those that changed its key in the object around it are read."""
        tree, states, bases = self._tree, self._states, self._bases
        if path and (home := path[:-1]) not in self._changed:
            by_key: dict[str | None, list[int]] = defaultdict(list)
            for n in self._changers(home):
                old, new = (tree.opened(tree.at(side[n], home)) for side in (bases, states))
                old = {} if old is MISSING else old
                for key in tree.differing_keys(old, new) if tree.is_object(old) and tree.is_object(new) else [None]:
                    by_key[key].append(n)
            self._changed[home] = by_key
        likely = self._changed[path[:-1]][path[-1]] + self._changed[path[:-1]][None] if path else range(len(states))
        return sorted(n for n in likely if not tree.same(tree.at(states[n], path), tree.at(bases[n], path)))

    def _depth_of_list(self, path: Path) -> int | None:
        """How many keys lead to the first list of which `path` names an item."""
        tree, node = self._tree, self._step.after
        for depth, key in enumerate(path):
            child = tree.child(node, key)
            if child is not MISSING and list_index(key) is not None and tree.is_list(node):
                return depth
            node = child
        return None

    def _item_from(self, path: Path, depth: int) -> Origin | None:
        home, index = path[:depth], int(path[depth])
        if self.rule(home) in (None, *_PICKING_RULES):
            whole = self._merged_from(home)
            return whole and Origin(whole.parent, path)
        if home not in self._items:
            self._items[home] = self._placed_items(home)
        if (found := self._items[home].get(index, (0, index)))[1] < 0:
            return None
        return Origin(found[0], (*home, str(found[1]), *path[depth + 1 :]))

    def _placed_items(self, home: Path) -> dict[int, tuple[int, int]]:
        """The parent and index of each item past those that the target had; the index is -1 if none had it.

        Equal items are told apart by counting: the target's come first, then what each branch added, in order.
        """
        tree = self._tree

        def list_in(state: Node) -> Node:
            return node if tree.is_list(node := tree.opened(tree.at(state, home))) else []

        merged = list_in(self._step.after)
        lists, bases = list(map(list_in, self._states)), list(map(list_in, self._bases))
        start = min(common_prefix(tree, merged, other) for other in lists + bases)

        def items(node: Node) -> list[object]:
            return [identity(tree, item) for item in tree.items(node, start)]

        origins = defaultdict[object, list[tuple[int, int]]](list)
        for parent, (own, base) in enumerate(zip(lists, bases, strict=True)):
            inherited = Counter(items(base) if parent else ())
            for place, item in enumerate(items(own), start):
                inherited[item] -= 1
                if inherited[item] < 0:
                    origins[item].append((parent, place))
        queues = {item: iter(places) for item, places in origins.items()}
        placed = {place: next(queues.get(item, iter(())), (0, -1)) for place, item in enumerate(items(merged), start)}
        kept = common_prefix(tree, lists[0], merged)
        return {place: origin for place, origin in placed.items() if place >= kept}
