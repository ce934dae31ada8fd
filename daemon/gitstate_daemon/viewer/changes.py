"""What a step changed, with long text by line."""

from __future__ import annotations

import difflib
import itertools
import operator
from collections.abc import Iterator, Sequence

from gitstate._format.diff import Difference, differences
from gitstate._format.nodes import Node
from gitstate._format.tree import Tree
from gitstate._values.paths import MISSING
from gitstate_daemon.viewer.outlines import Document, Show

_MOST_CHANGES = 100
_SHORT_TEXT = 80
_CONTEXT = 2
_MOST_LINES_COMPARED = 2000  # difflib is quadratic
_MOST_LINES_SHOWN = 300
_LONGEST_LINE = 2000


def changes(tree: Tree, old: Node, new: Node, show: Show) -> Document:
    found = list(itertools.islice(differences(tree, old, new), _MOST_CHANGES + 1))
    return {
        "changes": [_change(tree, difference, show) for difference in found[:_MOST_CHANGES]],
        "more_changes": len(found) > _MOST_CHANGES,
    }


def _change(tree: Tree, difference: Difference, show: Show) -> Document:
    sides = {"old": difference.old, "new": difference.new}
    old, new = (_text(tree, node) for node in sides.values())
    if old and new and (max(len(old), len(new)) > _SHORT_TEXT or "\n" in old + new):
        return {"path": difference.path, "lines": list(line_diff(old, new))}
    return {"path": difference.path, **{side: show(tree, node) for side, node in sides.items() if node is not MISSING}}


def _text(tree: Tree, node: Node) -> str | None:
    value = None if tree.is_object(node) or tree.is_list(node) else tree.load(node)
    return value if type(value) is str else None


def line_diff(old: str, new: str) -> Iterator[tuple[str, int | None, str]]:
    """Each line's sign (" ", "-" or "+"), number and text. The sign "@" marks a note between lines."""
    before, after = old.split("\n"), new.split("\n")
    start = max(_shared(before, after) - _CONTEXT, 0)
    ending = max(_shared(before[start:][::-1], after[start:][::-1]) - _CONTEXT, 0)
    before, after = before[start : len(before) - ending], after[start : len(after) - ending]
    lines = list(_hunks(before[:_MOST_LINES_COMPARED], after[:_MOST_LINES_COMPARED], start + 1))
    yield from lines[:_MOST_LINES_SHOWN]
    if len(lines) > _MOST_LINES_SHOWN or max(len(before), len(after)) > _MOST_LINES_COMPARED:
        yield "@", None, "The text changed further on too. The state has all of it."


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """How long a start the two have in common."""
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))


def _hunks(before: list[str], after: list[str], first: int) -> Iterator[tuple[str, int | None, str]]:
    for index, hunk in enumerate(difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT)):
        if index:
            yield "@", None, "⋯"
        for tag, i, i_end, j, j_end in hunk:
            # A long line is shown from just before the place where its two forms part.
            alike = _shared(before[i], after[j]) if tag == "replace" else 0
            if tag != "equal":
                yield from (("-", first + n, _cut(before[n], alike * (n == i))) for n in range(i, i_end))
            sign = " " if tag == "equal" else "+"
            yield from ((sign, first + n, _cut(after[n], alike * (n == j))) for n in range(j, j_end))


def _cut(line: str, alike: int) -> str:
    start = alike - 100 if alike > _LONGEST_LINE // 2 else 0
    end = start + _LONGEST_LINE
    return "…" * bool(start) + line[start:end] + "…" * (len(line) > end)
