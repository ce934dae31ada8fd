"""What a step changed, with long text by line."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from gitstate._format.diff import Difference, differences
from gitstate._format.nodes import Node
from gitstate._format.tree import Tree
from gitstate._values.line_diff import clipped, hunks
from gitstate._values.paths import MISSING
from gitstate_daemon.viewer.outlines import Document, Outliner

_MOST_CHANGES = 100
_SHORT_TEXT = 80
_MOST_LINES_SHOWN = 300
_LONGEST_LINE = 2000


def changes(tree: Tree, old: Node, new: Node, show: Outliner) -> Document:
    found = list(itertools.islice(differences(tree, old, new), _MOST_CHANGES + 1))
    return {
        "changes": [_change(tree, difference, show) for difference in found[:_MOST_CHANGES]],
        "more_changes": len(found) > _MOST_CHANGES,
    }


def _change(tree: Tree, difference: Difference, show: Outliner) -> Document:
    sides = {"old": difference.old, "new": difference.new}
    old, new = (_text(tree, node) for node in sides.values())
    if old and new and (max(len(old), len(new)) > _SHORT_TEXT or "\n" in old + new):
        return {"path": difference.path, "lines": list(line_diff(old, new))}
    return {
        "path": difference.path,
        **{side: show.value(tree, node) for side, node in sides.items() if node is not MISSING},
    }


def _text(tree: Tree, node: Node) -> str | None:
    value = None if tree.is_object(node) or tree.is_list(node) else tree.load(node)
    return value if type(value) is str else None


def line_diff(old: str, new: str) -> Iterator[tuple[str, int | None, str]]:
    """Each line's sign (" ", "-" or "+"), number and text. The sign "@" marks a note between lines."""
    lines: list[tuple[str, int | None, str]] = []
    for _, hunk in hunks(*(text.split("\n") if text else [] for text in (old, new))):
        lines += [("@", None, "⋯")] * bool(lines)
        lines += ((*line,) for line in itertools.islice(clipped(hunk, _LONGEST_LINE), _MOST_LINES_SHOWN + 1))
    yield from lines[:_MOST_LINES_SHOWN]
    if len(lines) > _MOST_LINES_SHOWN:
        yield "@", None, "It changed further on too."
