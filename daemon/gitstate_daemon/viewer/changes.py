"""What a step changed, with long text by line."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from gitstate._analysis.appends import appended_lines
from gitstate._format.diff import Difference, differences
from gitstate._format.nodes import LIST_MARK, WIDE_MARK, Node
from gitstate._format.tree import Tree
from gitstate._values.line_diff import clipped, hunks
from gitstate._values.paths import MISSING, Path
from gitstate_daemon.viewer.outlines import Document, Outliner

_MOST_CHANGES = 100
_SHORT_TEXT = 80
_MOST_LINES_SHOWN = 300
_LONGEST_LINE = 2000


def changes(tree: Tree, old: Node, new: Node, show: Outliner) -> Document:
    found = list(itertools.islice(_differences(tree, old, new, ()), _MOST_CHANGES + 1))
    return {
        "changes": [_change(tree, difference, show) for difference in found[:_MOST_CHANGES]],
        "more_changes": len(found) > _MOST_CHANGES,
    }


def _differences(tree: Tree, old: Node, new: Node, path: Path) -> Iterator[Difference]:
    """As `differences`, but a list that only grew is not read."""
    if old != new and tree.mark(old) == tree.mark(new) == "" and (members := changed_members(tree, old, new)):
        for key, (before, after) in members.items():
            yield from _differences(tree, before, after, (*path, key))
    elif added := appended_lines(tree, old, new):
        items = enumerate(added, tree.length(new) - len(added))
        yield from (Difference((*path, str(index)), MISSING, item) for index, item in items)
    else:
        yield from differences(tree, old, new, path)


def changed_members(tree: Tree, old: Node, new: Node) -> dict[str, tuple[Node, Node]]:
    """Of two objects."""
    if tree.mark(old) == tree.mark(new) == "":
        one, other = tree.members(old), tree.members(new)
        differing = (key for key in one | other if one.get(key) != other.get(key))
        return {key: (one.get(key, MISSING), other.get(key, MISSING)) for key in differing}
    pairs = ((key, tree.child(old, key), tree.child(new, key)) for key in tree.differing_keys(old, new))
    return {key: (before, after) for key, before, after in pairs if not tree.same(before, after)}


def _change(tree: Tree, difference: Difference, show: Outliner) -> Document:
    sides = {"old": difference.old, "new": difference.new}
    old = _text(tree, difference.old)
    if old and (new := _text(tree, difference.new)) and (max(len(old), len(new)) > _SHORT_TEXT or "\n" in old + new):
        return {"path": difference.path, "lines": list(line_diff(old, new))}
    return {
        "path": difference.path,
        **{side: show.value(tree, node) for side, node in sides.items() if node is not MISSING},
    }


def _text(tree: Tree, node: Node) -> str | None:
    value = None if tree.mark(node) in ("", LIST_MARK, WIDE_MARK) else tree.load(node)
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
