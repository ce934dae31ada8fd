"""What the sides of a merge share, and what each has alone."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence

from gitstate._format.commits import Commit
from gitstate._store.history import History


class Ancestry:
    """Marks each commit with the sides that reach it, down to where all of them do. Side n is bit n."""

    def __init__(self, history: History, sides: Sequence[Commit]) -> None:
        self._sides = sides
        self._everyone = (1 << len(sides)) - 1
        self._commits = {side.id: side for side in sides}
        self._marks = dict.fromkeys(self._commits, 0)
        for number, side in enumerate(sides):
            self._marks[side.id] |= 1 << number
        queue = sorted((-commit.depth, id) for id, commit in self._commits.items())
        unshared = {id for id, mark in self._marks.items() if mark != self._everyone}
        while queue and unshared:
            id = heapq.heappop(queue)[1]
            unshared.discard(id)
            for parent in self._commits[id].parents:
                if parent not in self._commits:
                    self._commits[parent] = history.commit(parent)
                    heapq.heappush(queue, (-self._commits[parent].depth, parent))
                self._marks[parent] = self._marks.get(parent, 0) | self._marks[id]
                (unshared.discard if self._marks[parent] == self._everyone else unshared.add)(parent)

    def bases(self, number: int) -> list[Commit]:
        """The newest commits that a side shares with the sides before it, deepest first."""
        earlier = (1 << number) - 1
        found, seen, stack = [], set(), [self._sides[number].id]
        while stack:
            id = stack.pop()
            if id not in seen:
                seen.add(id)
                if self._marks[id] & earlier:
                    found.append(self._commits[id])
                else:
                    stack += self._commits[id].parents
        return sorted(found, key=lambda commit: -commit.depth)

    def unshared(self) -> Iterator[tuple[Commit, int]]:
        """Each commit that some side lacks, with its mark: by the first side that has it, then oldest first."""
        marked = [(self._commits[id], mark) for id, mark in self._marks.items() if mark != self._everyone]
        return iter(sorted(marked, key=lambda pair: (first_side(pair[1]), pair[0].depth)))


def first_side(mark: int) -> int:
    return (mark & -mark).bit_length() - 1
