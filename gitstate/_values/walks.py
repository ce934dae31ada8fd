"""The one oldest-first walk of a graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def oldest_first(
    tips: Iterable[T], parents: Callable[[T], Sequence[T]], key: Callable[[T], Hashable] = lambda node: node
) -> Iterator[T]:
    """Each node once, after its parents. Each tip's or parent's ancestry comes whole, in the order given."""
    seen = set[Hashable]()
    stack = [(tip, False) for tip in reversed(list(tips))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            yield node
        elif key(node) not in seen:
            seen.add(key(node))
            stack += [(node, True), *((parent, False) for parent in reversed(parents(node)))]
