"""Following a run: the snapshots that lie past a cursor, and the iterator that hands them out."""

from __future__ import annotations

import heapq
import re
import threading
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

from gitstate._errors import CorruptRun, InvalidArgument
from gitstate._format.commits import Commit, printable
from gitstate._storage.signals import branch_moves
from gitstate._store.history import History
from gitstate._values.paths import MISSING, Path, brief

_HASH = re.compile("[0-9a-f]{40}")


class _OnBranch(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def branch(self) -> str: ...


S = TypeVar("S", bound=_OnBranch)


class Watch(Generic[S]):
    """New snapshots, parents first. Give `cursor` to a later `watch(after=...)` to go on with nothing missed."""

    def __init__(self, cursor: dict[str, str], snapshots: Generator[S, None, None]) -> None:
        self._cursor = cursor
        self._snapshots = snapshots

    @property
    def cursor(self) -> dict[str, str]:
        """Each branch with the hash of the last snapshot that was handed out on it."""
        return dict(self._cursor)

    def close(self) -> None:
        self._snapshots.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> S:
        snapshot = next(self._snapshots)
        self._cursor[snapshot.branch] = snapshot.id
        return snapshot

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Arrival(NamedTuple):
    commit: Commit
    branch: str
    wanted: bool
    """False if it left the watched path alone."""


def check_cursor(cursor: object) -> dict[str, str]:
    if not isinstance(cursor, Mapping) or not all(
        isinstance(name, str) and isinstance(id, str) and _HASH.fullmatch(id) for name, id in cursor.items()
    ):
        raise InvalidArgument(
            f"{brief(cursor)} is not a cursor.", "Map branches to full hashes, or give {} to start at the beginning."
        )
    return dict(cursor)


def seen_at(cursor: Mapping[str, str], branch: str | None) -> list[str]:
    """The snapshots whose past a listener does not want. One branch's listener has seen that branch only."""
    return [cursor[branch]] if branch is not None and branch in cursor else list(cursor.values())


def follow(
    history: History, seen: list[str], branch: str | None, path: Path | None, timeout: float | None
) -> Iterator[Arrival]:
    moved = threading.Event()
    with branch_moves.subscription(str(history.repository.path), moved.set):
        quiet_since = time.monotonic()
        while True:
            moved.clear()
            found, seen = arrivals(history, seen, branch, path)
            if wanted := [arrival for arrival in found if arrival.wanted]:
                yield from wanted
                quiet_since = time.monotonic()
            left = threading.TIMEOUT_MAX if timeout is None else quiet_since + timeout - time.monotonic()
            if left <= 0 or not moved.wait(min(left, threading.TIMEOUT_MAX)):
                return


def arrivals(
    history: History, seen: list[str], branch: str | None, path: Path | None
) -> tuple[list[Arrival], list[str]]:
    """The snapshots past `seen`, parents first, and what has been seen after them."""
    heads = {name: id for name, id in history.heads().items() if branch in (None, name)}
    if not heads:
        return [], seen
    tips = set(heads.values()).difference(map(bytes.fromhex, seen))
    new = _unseen(history, tips, _known(history, seen)) if tips else {}
    branches = _branches(new, heads, whole_run=branch is None)
    found = [
        Arrival(commit, branches[id], path is None or _changes(history, commit, path))
        for id, commit in reversed(new.items())
        if id in branches
    ]
    return found, [id.hex() for id in heads.values()]


def newest(history: History, ids: Sequence[str]) -> list[str]:
    """Those of `ids` that are in no other's past: the shortest cursor that says the same."""
    commits = {id: history.commit(id) for id in _known(history, ids)}
    parents = {parent for commit in commits.values() for parent in commit.parents}
    return [id.hex() for id in _unseen(history, commits, parents) if id in commits]


def _known(history: History, ids: Iterable[str]) -> list[bytes]:
    # A hash that this run lacks is passed over. That can only repeat snapshots, never skip one.
    return [found for id in ids for found in history.repository.find(id)]


def _unseen(history: History, tips: Iterable[bytes], seen: Iterable[bytes]) -> dict[bytes, Commit]:
    """What `tips` reach and `seen` does not, children first. The walk stops where the two have met."""
    queue: list[tuple[int, bytes, Commit]] = []
    queued, undecided = set[bytes](), set[bytes]()

    def reach(ids: Iterable[bytes], is_new: bool) -> None:
        for id in ids:
            if id not in queued:
                queued.add(id)
                undecided.add(id)
                commit = history.commit(id)
                heapq.heappush(queue, (-commit.depth, id, commit))
            if not is_new:
                undecided.discard(id)

    reach(tips, True)
    reach(seen, False)
    new = {}
    while undecided:
        _, id, commit = heapq.heappop(queue)
        if is_new := id in undecided:
            undecided.remove(id)
            new[id] = commit
        reach(commit.parents, is_new)
    return new


def _branches(new: dict[bytes, Commit], heads: dict[str, bytes], *, whole_run: bool) -> dict[bytes, str]:
    """The branch that each commit was made on, or else one that holds it. A single branch has only its own line."""
    branches: dict[bytes, str] = {}
    for name, id in heads.items():
        while id in new and id not in branches:
            branches[id] = name
            id = next(iter(new[id].parents), b"")
    if whole_run:
        recorded = {printable(name): name for name in heads}
        for id, commit in new.items():
            branches[id] = recorded.get(commit.trailer("Branch"), branches[id])
            for parent in commit.parents:
                if parent in new:
                    branches.setdefault(parent, branches[id])
    return branches


def _changes(history: History, commit: Commit, path: Path) -> bool:
    tree, parent = history.tree(), history.parent(commit)
    try:
        before = tree.at(history.state(parent), path) if parent else MISSING
        return not tree.same(before, tree.at(history.state(commit), path))
    except CorruptRun:  # a malformed edit by hand must not end the stream
        return True
