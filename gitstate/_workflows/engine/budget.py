"""Warning when a workflow's state stops being small."""

from __future__ import annotations

import warnings

from gitstate._format.nodes import FOLDER, Stored
from gitstate._format.tree import Tree
from gitstate._values.paths import Path, format_path
from gitstate._workflows.events import StateBudgetWarning

DEFAULT_BUDGET = 256 * 1024

_MOST_SIZES_KEPT = 50_000
_PATHS_NAMED = 3


class Budget:
    """Warns once. Sizes are remembered by object, so a check costs what the step changed."""

    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._sizes: dict[bytes, int] = {}

    def check(self, tree: Tree, state: Stored, step: str) -> None:
        limit = self._limit
        if len(self._sizes) > _MOST_SIZES_KEPT:
            self._sizes = {}
        if limit is None or (size := self._size(tree, state)) <= limit:
            return
        self._limit = None
        heaviest = sorted(self._weights(tree, state, ()), reverse=True)[:_PATHS_NAMED]
        listed = ", ".join(f"{format_path(path)!r} ({weight / 1024:,.1f} KB)" for weight, path in heaviest)
        message = (
            f"After step {step!r} the state is {size / 1024:,.1f} KB, over its budget of {limit / 1024:,.1f} KB. "
            f"The heaviest paths are {listed}. Keep conclusions in the state and fetch bulk with ctx.call(), "
            "or raise @workflow(budget=...)."
        )
        warnings.warn(StateBudgetWarning(message), stacklevel=2)

    def _size(self, tree: Tree, node: Stored) -> int:
        size = self._sizes.get(node.id)
        if size is None:
            if node.kind == FOLDER:
                size = sum([self._size(tree, member) for member in tree.objects.folder(node.id).values()])
            else:
                size = len(tree.objects.blob(node.id))
            self._sizes[node.id] = size
        return size

    def _weights(self, tree: Tree, node: Stored, path: Path) -> list[tuple[int, Path]]:
        if tree.mark(node) != "" or len(path) == 2:
            return [(self._size(tree, node), path)]
        return [w for key, member in tree.members(node).items() for w in self._weights(tree, member, (*path, key))]
