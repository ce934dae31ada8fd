"""A history as a list of steps, and two such lists side by side."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gitstate._analysis.alignment import align
from gitstate._analysis.steps import Lane, Step, merged_branches, position_numbers
from gitstate._store.lanes import lane_prefix
from gitstate._store.snapshot import Snapshot


def story(snapshot: Snapshot) -> list[Step]:
    """The steps that led to a snapshot, oldest first, each merged branch whole.

    An adopted branch takes the place of what it replaced.
    """
    return _tell(snapshot, snapshot._commit.id, set(), lambda step: step.commit.parents[1:])


def attempts(snapshot: Snapshot, order: Sequence[str] = ()) -> list[Step]:
    """The story, with the parallel branches that failed or are not merged yet.

    Branches that are all named in `order` are told in that order, whichever way they were merged.
    """
    rank = {name: place for place, name in enumerate(order)}

    def branches(step: Step) -> Sequence[bytes]:
        tips, names = step.commit.parents[1:], merged_branches(step)
        if step.fanned_out or len(names) != len(tips) or not all(name in rank for name in names):
            return step.fanned_out or tips
        return [tip for _, tip in sorted(zip(map(rank.get, names), tips, strict=True))]

    seen = set[bytes]()
    told = _tell(snapshot, snapshot._commit.id, seen, branches)
    for tip in _unfinished_branches(snapshot, told):
        told += _tell(snapshot, tip, seen, branches)
    return told


def _tell(snapshot: Snapshot, tip: bytes, seen: set[bytes], branches: Callable[[Step], Sequence[bytes]]) -> list[Step]:
    history, tree = snapshot._history, snapshot._history.tree()
    told: list[Step] = []
    stack: list[Step | tuple[bytes, Lane]] = [(tip, ())]
    while stack:
        top = stack.pop()
        if isinstance(top, Step):
            told.append(top)
        elif top[0] not in seen:
            id, lane = top
            seen.add(id)
            commit = history.commit(id)
            if commit.kind == "adopt":
                stack.append((commit.parents[-1], lane))
                continue
            step = Step(snapshot.run, tree, commit, lane)
            inner = [(id, (*lane, number)) for number, id in enumerate(branches(step), 1)]
            stack += [step, *reversed(inner), *((id, lane) for id in commit.parents[:1])]
    return told


def _unfinished_branches(snapshot: Snapshot, told: list[Step]) -> list[bytes]:
    """The heads of the fan-out at which a workflow stopped, if the snapshot is the last on its branch."""
    history = snapshot._history
    heads = history.heads()
    if heads.get(snapshot.branch) != snapshot._commit.id:
        return []
    prefix = lane_prefix(snapshot.branch, list(history.lineage(snapshot._commit, follow_adopted=True))) + "."
    finished = max((position_numbers(step.record.position)[:1] for step in told), default=())
    lanes = {position_numbers(name.removeprefix(prefix)): id for name, id in heads.items() if name.startswith(prefix)}
    return [
        id for place, id in sorted(lanes.items()) if place[:1] > finished and history.commit(id).trailer("Position")
    ]


def paired(a: list[Step], b: list[Step]) -> list[tuple[Step | None, Step | None]]:
    """Two stories side by side; None stands where one has no such step."""
    rows = align(a, b, key=lambda step: step.key, mark=lambda step: step.mark)
    return [(None if i is None else a[i], None if j is None else b[j]) for i, j in rows]


def telling(steps: list[Step]) -> tuple[list[Step], list[Step]]:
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
