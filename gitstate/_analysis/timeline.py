"""A history as a list of steps, and two such lists side by side."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from typing import TypeAlias

from gitstate._analysis.alignment import align
from gitstate._analysis.steps import Lane, Source, Step, merged_branches, same_at
from gitstate._store.ancestry import Ancestry
from gitstate._store.interface import commit_of, history_of
from gitstate._store.lanes import AdoptedHistory, lanes_of
from gitstate._store.snapshot import Snapshot
from gitstate._values.ids import blank_ids
from gitstate._values.positions import position_numbers
from gitstate._values.tagged import fingerprint
from gitstate._values.walks import oldest_first

Paired: TypeAlias = tuple[Step | None, Step | None]
Row: TypeAlias = dict[int, Step]
"""One step, in each of several runs that has it, by the run's index."""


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


def brought_by(step: Step) -> list[Step]:
    """What a step's timeline has between its first parent's timeline and the step itself."""
    if len(step.commit.parents) < 2:
        return []
    history = AdoptedHistory(step.source.history)
    unshared = Ancestry(history, list(map(history.commit, step.commit.parents))).unshared()
    new = {step.commit.id, *(commit.id for commit, sides in unshared if not sides & 1)}

    def parents(later: Step) -> list[Step]:
        return [parent for parent in _parents(later, later.commit.parents[1:]) if parent.commit.id in new]

    return list(oldest_first([step], parents, lambda step: step.commit.id))[:-1]


def step_at(source: Source, id: bytes, lane: Lane = ()) -> Step:
    """An adoption stands for the head that it adopted."""
    while (commit := source.commit(id)).kind == "adopt":
        id = commit.parents[-1]
    return Step(source, commit, lane)


def _parents(step: Step, branches: Sequence[bytes]) -> list[Step]:
    inner = (step_at(step.source, id, (*step.merged_within, number)) for number, id in enumerate(branches, 1))
    return [*(step_at(step.source, id, step.merged_within) for id in step.commit.parents[:1]), *inner]


def _steps(snapshot: Snapshot, tips: list[bytes], branches: Callable[[Step], Sequence[bytes]]) -> list[Step]:
    source = Source(snapshot)

    def parents(step: Step) -> list[Step]:
        if len(step.commit.parents) == 1 and not step.fanned_out:
            return [step_at(source, step.commit.parents[0], step.merged_within)]
        return _parents(step, branches(step))

    return list(oldest_first((step_at(source, id) for id in tips), parents, lambda step: step.commit.id))


def _unfinished_branches(snapshot: Snapshot, steps: list[Step]) -> list[bytes]:
    """The heads of the fan-out at which a workflow stopped, if the snapshot is the last on its branch."""
    history = history_of(snapshot)
    lanes = {position_numbers(at): id for at, id in lanes_of(history, snapshot.branch, commit_of(snapshot)).items()}
    finished = max((position_numbers(step.record.position)[:1] for step in steps), default=()) if lanes else ()
    return [id for at, id in sorted(lanes.items()) if at[:1] > finished and history.commit(id).trailer("Position")]


def steps_of(snapshot: Snapshot, like: Sequence[Step] = ()) -> list[Step]:
    """The steps that had a bearing on a snapshot, with parallel branches in the order that `like` has them."""
    return without_retries(attempts(snapshot, branch_order(like)))[0]


def branch_order(steps: Sequence[Step]) -> list[str]:
    return list(dict.fromkeys(step.record.branch for step in steps))


def labels(steps: Sequence[Step]) -> dict[Step, str]:
    """Each step's name, with its turn where several share the name."""
    total, turn, found = Counter(step.record.name for step in steps), Counter[str](), {}
    for step in steps:
        name = step.record.name
        turn[name] += 1
        found[step] = f"{name}#{turn[name]}" if total[name] > 1 else name
    return found


def paired(a: list[Step], b: list[Step]) -> list[Paired]:
    """Two timelines side by side; None stands where one has no such step."""
    groups = _conversations(a, b)
    rows = [row for left, right in groups for row in _aligned(left, right)]
    if len(groups) == 1:
        return rows
    places: dict[Step, tuple[int, int]] = {step: (index, 0) for index, step in enumerate(a)}
    partners, latest = {other: one for one, other in rows if one and other}, 0
    for index, step in enumerate(b, 1):
        if step in partners:
            latest = max(latest, places[partners[step]][0])
        else:
            places[step] = latest, index
    return sorted(rows, key=lambda row: places[next(filter(None, row))])


def _aligned(a: list[Step], b: list[Step]) -> list[Paired]:
    rows = align(
        a, b, key=lambda step: step.key, mark=lambda step: step.mark, same_task=_same_task, surely_alike=_surely_alike
    )
    return [(None if i is None else a[i], None if j is None else b[j]) for i, j in rows]


def _same_task(a: Step, b: Step) -> bool:
    """A bare commit records nothing of what it was asked to do, so only what it wrote can place it."""
    return bool(a.record.position or a.record.calls or a.record.reads) and a.task == b.task


def _surely_alike(a: Step, b: Step) -> bool:
    """The starts pair whatever they hold."""
    if not a.commit.parents:
        return True
    return a.same_outcome(b) and a.same_arguments(b) and all(same_at(a, b, path) for path in {*a.writes, *b.writes})


def _conversations(a: list[Step], b: list[Step]) -> list[tuple[list[Step], list[Step]]]:
    """A command's conversations that open with the same request on both sides, and last all other steps.

    Aligned apart, they may interleave in any way.
    """
    sides = [defaultdict[object, list[Step]](list) for _ in "ab"]
    for side, steps in zip(sides, (a, b), strict=True):
        for step in steps:
            if number := step.conversation:
                side[number].append(step)
    if max(map(len, sides)) < 2:
        return [(a, b)]
    waiting = defaultdict[str, deque[list[Step]]](deque)
    for steps in sides[1].values():
        waiting[_opening(steps)].append(steps)
    groups = [(steps, queue.popleft()) for steps in sides[0].values() if (queue := waiting[_opening(steps)])]
    taken = {step for left, right in groups for step in left + right}
    return [*groups, ([step for step in a if step not in taken], [step for step in b if step not in taken])]


def _opening(conversation: list[Step]) -> str:
    return fingerprint(blank_ids([call.prompt for call in conversation[0].calls]))


def side_by_side(timelines: Sequence[list[Step]]) -> list[Row]:
    """Each step, as every run that reached it did it."""
    table: list[Row] = []
    for run, steps in sorted(enumerate(timelines), key=lambda each: -len(each[1])):
        rows = {next(iter(row.values())): row for row in table}
        table = [(rows[known] if known else {}) | ({run: new} if new else {}) for known, new in paired([*rows], steps)]
    return table


def _is_bookkeeping(step: Step) -> bool:
    """LangGraph begins time travel with a copy of the checkpoint, which stands where a workflow's fork does."""
    metadata = step.record.meta.get("langgraph", {}).get("metadata")
    is_copy = isinstance(metadata, dict) and metadata.get("source") == "fork"
    return is_copy or step.record.kind in ("fork", "settings", "manual")


def without_retries(steps: list[Step]) -> tuple[list[Step], list[Step]]:
    """Set aside the commits that had no bearing on the run. Gives the rest, and the failures that were retried."""
    kept, retried, later = [], [], set[tuple[str, str]]()
    for step in reversed(steps):
        record = step.record
        if record.kind == "failure" and record.position and (record.position, record.name) in later:
            retried.append(step)
        elif record.kind == "merge" and record.position and not step.fanned_out:
            continue  # a parallel branch caught up with its parent before it was tried again
        elif not _is_bookkeeping(step) or step.changed_state:
            kept.append(step)
            later.add((record.position, record.name))
    return kept[::-1], retried[::-1]
