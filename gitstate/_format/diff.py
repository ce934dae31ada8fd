"""What differs between two values, found without reading what they share."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import NamedTuple

from gitstate._format import lists
from gitstate._format.nodes import Node
from gitstate._format.tree import Tree
from gitstate._values.paths import MISSING, Path


class Difference(NamedTuple):
    path: Path
    old: Node
    new: Node


def differences(tree: Tree, old: Node, new: Node, path: Path = (), *, items: bool = True) -> Iterator[Difference]:
    """The deepest paths that differ; an object whose keys only changed order is one of them.

    With `items`, lists are looked into. A removed item has its old index, any other its new one.
    """
    if tree.same(old, new):
        return
    if tree.is_object(old) and tree.is_object(new):
        found = False
        for key, before, after in _member_pairs(tree, old, new):
            for difference in differences(tree, before, after, (*path, key), items=items):
                found = True
                yield difference
        if not found and tree.keys(old):  # an empty state's folder is not the file that holds {}
            yield Difference(path, old, new)
    elif items and tree.is_list(old) and tree.is_list(new):
        yield from _item_differences(tree, old, new, path)
    else:
        yield Difference(path, old, new)


def _member_pairs(tree: Tree, old: Node, new: Node) -> Iterator[tuple[str, Node, Node]]:
    old, new = tree.opened(old), tree.opened(new)
    sides = [tree.members(node) if tree.mark(node) == "" else node for node in (old, new)]
    for key in tree.differing_keys(*sides):
        yield key, tree.child(sides[0], key), tree.child(sides[1], key)


def common_prefix(tree: Tree, old: Node, new: Node) -> int:
    """How many leading items two lists share."""
    start = _surely_shared(tree, old, new)
    same = map(tree.same, tree.items(old, start), tree.items(new, start))
    return start + sum(1 for _ in itertools.takewhile(bool, same))


def _surely_shared(tree: Tree, old: Node, new: Node) -> int:
    """A start that is found without looking into items one by one; a page may hold a thousand."""
    if tree.mark(old) and tree.mark(new):
        start = lists.shared_prefix(tree.objects, old, new)
        equal = map(operator.eq, *(lists.items_from(tree.objects, node, start) for node in (old, new)))
        return start + len(list(itertools.takewhile(bool, equal)))
    old, new = tree.opened(old), tree.opened(new)
    only_grew = type(old) is list and type(new) is list and tree.same(old, new[: len(old)])
    return len(old) if only_grew else 0


def _item_differences(tree: Tree, old: Node, new: Node, path: Path) -> Iterator[Difference]:
    start = common_prefix(tree, old, new)
    before, after = list(tree.items(old, start)), list(tree.items(new, start))
    while before and after and tree.same(before[-1], after[-1]):
        before.pop()
        after.pop()
    dropped = _dropped(tree, before, after)
    for index in range(dropped):
        yield Difference((*path, str(start + index)), before[index], MISSING)
    for index, (was, now) in enumerate(itertools.zip_longest(before[dropped:], after, fillvalue=MISSING), start):
        yield from differences(tree, was, now, (*path, str(index)))


def _dropped(tree: Tree, before: list[Node], after: list[Node]) -> int:
    """How many items a sliding window lost at its front; 0 if the lists are not related that way."""
    if not after:
        return 0
    first = next((index for index, item in enumerate(before) if tree.same(item, after[0])), 0)
    slid = len(before) - first <= len(after) and all(map(tree.same, before[first:], after))
    return first if slid else 0
