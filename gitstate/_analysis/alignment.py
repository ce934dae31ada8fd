"""Pairing the steps of two runs, in about linear time."""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Match: TypeAlias = tuple[int, int]
Row: TypeAlias = tuple[int | None, int | None]

# The exact search is quadratic in the number of unpaired steps, so it commits to its best path after this many.
_HORIZON = 64


def align(
    one: Sequence[T],
    other: Sequence[T],
    *,
    key: Callable[[T], Hashable],
    mark: Callable[[T], Hashable],
    same_task: Callable[[T, T], bool] = lambda one, other: False,
    surely_alike: Callable[[T, T], bool] = lambda one, other: False,
) -> list[Row]:
    """Rows of an index into each side, or None where a side has no partner.

    Only steps with an equal `key` pair. An equal `mark` says that they also did the same, and settles which turn
    of a loop is the extra one. But where the sides have done the same so far, two steps with the `same_task` pair
    whatever they did: that is where the sides part. `surely_alike` spares working out the marks of a common start.
    """
    a, b = _numbered(key, one, other)
    if a == b:
        return [(index, index) for index in range(len(a))]
    start, most = 0, min(len(a), len(b))
    while start < most and a[start] == b[start] and surely_alike(one[start], other[start]):
        start += 1
    rest = _numbered(lambda step: (key(step), mark(step)), one[start:], other[start:])
    x, y = ([-1] * start + marks for marks in rest)
    start = _run_length(x, y, 0, 0)
    start += start < most and a[start] == b[start] and same_task(one[start], other[start])
    shared = [(index, index) for index in range(start)]
    anchors: tuple[list[Match], ...] = (
        [],
        _shifted(_unique_matches(x[start:], y[start:]), start, start),
        _shifted(_common(x[start:], y[start:]), start, start),
    )

    def cost(matches: list[Match]) -> int:
        # Two steps paired though unlike cost less than the two left unpaired.
        return 2 * (len(a) + len(b) - 2 * len(matches)) + sum(x[i] != y[j] for i, j in matches)

    matches = min((_filled(a, b, shared + found) for found in anchors), key=cost)
    for place in range(1, len(matches)):
        (i, j), (next_i, next_j) = matches[place - 1 : place + 1]
        one_sided_gap = (next_i == i + 1) != (next_j == j + 1)
        if one_sided_gap and x[i] == y[j] and a[i + 1] == b[j + 1] and same_task(one[i + 1], other[j + 1]):
            matches[place] = i + 1, j + 1
    return _rows(matches, len(a), len(b))


def _numbered(key: Callable[[T], Hashable], *sides: Sequence[T]) -> list[list[int]]:
    numbers: dict[Hashable, int] = {}
    return [[numbers.setdefault(key(item), len(numbers)) for item in side] for side in sides]


def _shifted(matches: list[Match], left: int, right: int) -> list[Match]:
    return [(i + left, j + right) for i, j in matches]


def _filled(a: list[int], b: list[int], anchors: list[Match]) -> list[Match]:
    """The anchors, and between them whatever else pairs."""
    matches: list[Match] = []
    left = right = 0
    for i, j in [*anchors, (len(a), len(b))]:
        if i > left and j > right:
            matches += _shifted(_common(a[left:i], b[right:j]), left, right)
        matches.append((i, j))
        left, right = i + 1, j + 1
    return matches[:-1]


def _unique_matches(a: list[int], b: list[int]) -> list[Match]:
    """The longest series of items that each side has once, in the same order."""
    in_a, in_b = Counter(a), Counter(b)
    place = {item: j for j, item in enumerate(b)}
    candidates = [(i, place[item]) for i, item in enumerate(a) if in_a[item] == in_b[item] == 1]
    ends: list[Match] = []
    previous: dict[Match, Match | None] = {}
    for match in candidates:
        length = bisect.bisect_left(ends, match[1], key=lambda end: end[1])
        previous[match] = ends[length - 1] if length else None
        ends[length : length + 1] = [match]
    series, last = [], ends[-1] if ends else None
    while last:
        series.append(last)
        last = previous[last]
    return series[::-1]


def _common(a: list[int], b: list[int]) -> list[Match]:
    """A common subsequence that pairs items as early as it can: the longest, unless the sides are far apart."""
    both = set(a) & set(b)
    places = [[index for index, item in enumerate(side) if item in both] for side in (a, b)]
    a, b = [a[index] for index in places[0]], [b[index] for index in places[1]]
    matches: list[Match] = []
    i = j = 0
    while i < len(a) and j < len(b):
        i, j = _advance(a, b, i, j, matches)
    return [(places[0][i], places[1][j]) for i, j in matches]


_Path: TypeAlias = "tuple[int, int, int, _Path | None]"
"""Where a run of matches ends on each side, its length, and the path that led to it."""


def _advance(a: list[int], b: list[int], i: int, j: int, matches: list[Match]) -> Match:
    """Myers' search from (i, j), up to the horizon. Adds the best path's matches and gives its end."""

    def slide(i: int, j: int, before: _Path | None) -> _Path:
        length = _run_length(a, b, i, j)
        return i + length, j + length, length, before

    paths = [slide(i, j, None)]
    for _ in range(_HORIZON):
        if any(path[:2] == (len(a), len(b)) for path in paths):
            break
        furthest: dict[int, tuple[int, int, _Path]] = {}
        for path in paths:
            for i, j in ((path[0] + 1, path[1]), (path[0], path[1] + 1)):
                if i <= len(a) and j <= len(b) and i > furthest.get(i - j, (-1,))[0]:
                    furthest[i - j] = i, j, path
        paths = [slide(*start) for start in furthest.values()]
    best = max(paths, key=lambda path: (path[0] + path[1], -abs(len(a) - path[0] - len(b) + path[1])))
    found: list[Match] = []
    link: _Path | None = best
    while link:
        found += [(link[0] - back, link[1] - back) for back in range(1, link[2] + 1)]
        link = link[3]
    matches += reversed(found)
    return best[0], best[1]


def _run_length(a: list[int], b: list[int], i: int, j: int) -> int:
    length, most = 0, min(len(a) - i, len(b) - j)
    while length < most and a[i + length] == b[j + length]:
        length += 1
    return length


def _rows(matches: list[Match], a_length: int, b_length: int) -> list[Row]:
    rows: list[Row] = []
    left = right = 0
    for i, j in [*matches, (a_length, b_length)]:
        rows += [(index, None) for index in range(left, i)]
        rows += [(None, index) for index in range(right, j)]
        rows.append((i, j))
        left, right = i + 1, j + 1
    return rows[:-1]
