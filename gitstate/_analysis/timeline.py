"""A history as a list of steps, and two such lists side by side."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gitstate._analysis.alignment import align
from gitstate._analysis.steps import Lane, Step, merged_branches
from gitstate._store.interface import commit_of, history_of
from gitstate._store.lanes import lanes_of
from gitstate._store.snapshot import Snapshot
from gitstate._values.positions import position_numbers
from gitstate._values.walks import oldest_first


def timeline(snapshot: Snapshot) -> list[Step]:
    """The steps that led to a snapshot, oldest first, each merged branch whole.

    An adopted branch takes the place of what it replaced.
    """
    return _steps(snapshot, [commit_of(snapshot).id], lambda step: step.commit.parents[1:])


def attempts(snapshot: Snapshot, order: Sequence[str] = ()) -> list[Step]:
    """The timeline, with the parallel branches that failed or are not merged yet.

    Branches that are all named in `order` are listed in that order, whichever way they were merged.
    """
    rank = {name: place for place, name in enumerate(order)}

    def branches(step: Step) -> Sequence[bytes]:
        tips, names = step.commit.parents[1:], merged_branches(step)
        if step.fanned_out or len(names) != len(tips) or not all(name in rank for name in names):
            return step.fanned_out or tips
        return [tip for _, tip in sorted(zip(map(rank.get, names), tips, strict=True))]

    steps = _steps(snapshot, [commit_of(snapshot).id], branches)
    unfinished = _unfinished_branches(snapshot, steps)
    return _steps(snapshot, [commit_of(snapshot).id, *unfinished], branches) if unfinished else steps


def _steps(snapshot: Snapshot, tips: list[bytes], branches: Callable[[Step], Sequence[bytes]]) -> list[Step]:
    history = history_of(snapshot)
    tree = history.tree()

    def step_at(id: bytes, lane: Lane = ()) -> Step:
        while (commit := history.commit(id)).kind == "adopt":
            id = commit.parents[-1]
        return Step(snapshot.run, tree, commit, lane)

    def parents(step: Step) -> list[Step]:
        inner = (step_at(id, (*step.merged_within, number)) for number, id in enumerate(branches(step), 1))
        return [*(step_at(id, step.merged_within) for id in step.commit.parents[:1]), *inner]

    return list(oldest_first(map(step_at, tips), parents, lambda step: step.commit.id))


def _unfinished_branches(snapshot: Snapshot, steps: list[Step]) -> list[bytes]:
    """The heads of the fan-out at which a workflow stopped, if the snapshot is the last on its branch."""
    history = history_of(snapshot)
    lanes = {position_numbers(at): id for at, id in lanes_of(history, snapshot.branch, commit_of(snapshot)).items()}
    finished = max((position_numbers(step.record.position)[:1] for step in steps), default=()) if lanes else ()
    return [id for at, id in sorted(lanes.items()) if at[:1] > finished and history.commit(id).trailer("Position")]


def paired(a: list[Step], b: list[Step]) -> list[tuple[Step | None, Step | None]]:
    """Two timelines side by side; None stands where one has no such step."""
    rows = align(a, b, key=lambda step: step.key, mark=lambda step: step.mark)
    return [(None if i is None else a[i], None if j is None else b[j]) for i, j in rows]


def without_retries(steps: list[Step]) -> tuple[list[Step], list[Step]]:
    """Set aside the commits that had no bearing on the run. Gives the rest, and the failures that were retried."""
    kept, retried, later = [], [], set[tuple[str, str]]()
    for step in reversed(steps):
        record = step.record
        if record.kind == "failure" and record.position and (record.position, record.name) in later:
            retried.append(step)
        elif record.kind == "merge" and record.position and not step.fanned_out:
            continue  # a parallel branch caught up with its parent before it was tried again
        elif record.writes or record.kind not in ("fork", "settings", "manual"):
            kept.append(step)
            later.add((record.position, record.name))
    return kept[::-1], retried[::-1]
