"""Laying out the branches of a fork, so that an ordinary resume runs one step again and goes on from there."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from gitstate._errors import BranchExists, InvalidArgument, PolicyViolation
from gitstate._format.commits import Commit
from gitstate._format.draft import Draft
from gitstate._recording.edits import Edit
from gitstate._recording.sources.edited import plan_edit
from gitstate._store.authors import Author
from gitstate._store.edits import apply_edits
from gitstate._store.history import MAIN, History, check_branch
from gitstate._store.interface import call_log_of, history_of, locate
from gitstate._store.lanes import ends_fan_out, execution_commits, lane_commits, lane_heads, lane_prefix, open_lanes
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._values.decisions import overwrites_decisions
from gitstate._values.positions import is_lane, is_within, lane_of
from gitstate._values.records import StepMeta, StepRecord
from gitstate._workflows.engine.driver import Heads
from gitstate._workflows.engine.state_schema import StateSchema


class FromTheTop(NamedTuple):
    """In place of a step: run all of this branch again, even a first fan-out that was never merged."""

    branch: str


class _Source(NamedTuple):
    """One execution of a workflow: its head, and its unmerged parallel branches by position."""

    head: Commit
    lanes: dict[str, bytes]

    @property
    def heads(self) -> list[bytes]:
        return [self.head.id, *self.lanes.values()]


def lay_out_fork(
    run: Run,
    at: Snapshot | str | FromTheTop,
    branch: str,
    changes: Mapping[Any, Any] | None,
    state_schema: StateSchema,
    *,
    author: Author,
    notes: StepMeta,
    check: Callable[[Heads], None],
    edit: Edit | None = None,
) -> None:
    """Start `branch` just before the step `at`, with `changes` made, unless `check` refuses what it would keep.

    For a step inside a fan-out, its own parallel branch is cut there and gets the changes; its siblings are kept.
    `notes` go into the fork's record.
    """
    history = history_of(run)
    _check_new(history, branch)
    if isinstance(at, FromTheTop):
        own, source = "", _find_source(history, history.head(at.branch), at.branch, "")
        target = _top(history, source.head)
        cuts = {"": target}
    else:
        target, named = locate(run, at)
        if not target.parents:
            hint = "Fork at its first step, which runs it again."
            raise InvalidArgument("A run cannot be forked at its start.", hint)
        own = _lane_at(history, target)
        source = _find_source(history, target, named, own)
        cuts = _cuts(history, source, own) | {own: _before(history, target)}
    planned = edit and plan_edit(edit, history.step(target), call_log_of(run), history.plain)

    draft = Draft(history.tree(), history.state(cuts[own]), history.redact)
    writes = apply_edits(draft, set=changes)
    if overwrites_decisions(*draft.written):
        raise PolicyViolation("A fork cannot edit the decisions.", "Fork at the step that made the decision.")
    if writes and history.settings(cuts[own]).schema == history.settings(source.head).schema:
        state_schema.check(lambda: draft.get(()))

    start = cuts.pop("")
    prefix = lane_prefix(branch, list(_lineage(history, start)))
    left_over = _left_over(history, branch, prefix, cuts, own if writes else None)
    state_schema.check_upgrade(Snapshot(run, start), draft.get(()) if writes and not own else None)
    check(Heads(start, {place: commit.id for place, commit in cuts.items() if lane_commits(history, commit, place)}))
    who: StepMeta = history.plain(author.meta)
    step = StepRecord(name=f"fork at {history.step(target).name}"[:200], kind="fork", agent=author.name, meta=who)
    meta: StepMeta = {"at": target.trailer("Position"), "from": [id.hex() for id in source.heads]}
    meta = {**meta, **history.plain(notes), **who}
    with history.batch():
        if planned:
            planned.store(call_log_of(run), branch)
            meta["edit"] = True
        for place, commit in cuts.items():
            lane = f"{prefix}.{place}"
            if place == own and writes:
                changed = replace(step, branch=lane, position=own, writes=writes)
                history.write(draft.tree, [left_over.get(place, commit)], draft.root, changed)
            elif place not in left_over and lane_commits(history, commit, place):
                run.branch(lane, Snapshot(run, commit))
        # The fork's own branch comes last, so that it never exists without its lanes.
        state, writes = (history.state(start), []) if own else (draft.root, writes)
        history.write(draft.tree, [start], state, replace(step, branch=branch, writes=writes, meta=meta))


def _lineage(history: History, head: Commit) -> Iterator[Commit]:
    return history.lineage(head, follow_adopted=True)


def _top(history: History, head: Commit) -> Commit:
    """The last commit before any operation."""
    commits = list(_lineage(history, head))[::-1]
    return list(itertools.takewhile(lambda commit: not commit.trailer("Position"), commits))[-1]


def _lane_at(history: History, commit: Commit) -> str:
    """A commit made from outside has no position, and belongs to the lane that it was added to."""
    positions = (found.trailer("Position") for found in _lineage(history, commit))
    return lane_of(next(filter(None, positions), ""))


def _check_new(history: History, branch: str) -> None:
    if history.find_head(check_branch(branch)):
        raise BranchExists(
            f"Run {history.name!r} already has a branch {branch!r}.",
            "Choose another name, or resume it.",
            branch=branch,
        )
    if owner := next((name for name in history.heads() if is_lane(branch, name)), None):
        raise InvalidArgument(f"The name {branch!r} is kept for a parallel branch of {owner!r}.", "Choose another.")


def _left_over(
    history: History, branch: str, prefix: str, cuts: Mapping[str, Commit], changed: str | None
) -> dict[str, Commit]:
    """The lanes that this same fork laid out before it was killed. Any other branch with a lane's name is refused."""
    found = {}
    for series in dict.fromkeys((branch, prefix)):
        for place, id in lane_heads(history, series).items():
            found[place] = head = history.commit(id)
            start = head.parents[0] if place == changed and head.kind == "fork" else id
            if series != prefix or place not in cuts or start != cuts[place].id:
                message = (
                    f"Run {history.name!r} has a branch '{series}.{place}', a name that a fan-out on {branch!r} needs."
                )
                raise BranchExists(message, "Choose another name for the fork.", branch=branch)
    return found


def _find_source(history: History, target: Commit, named: str | None, lane: str) -> _Source:
    """The execution that made `target`: on the branch named, else on main, else wherever it is found."""
    made_on = history.step(target).branch
    branches = [name for name, id in history.heads().items() if not _lane_at(history, history.commit(id))]
    branches.sort(key=lambda name: (name != named, name != MAIN, not made_on.startswith(name), -len(name)))
    pending, seen = [(name, history.head(name)) for name in branches], set()
    for name, head in pending:
        lineage = list(_lineage(history, head))
        source = _Source(head, open_lanes(history, lane_prefix(name, lineage), lineage))
        if any(commit.id == target.id for commit in execution_commits(history, source.heads)):
            return source
        for adoption in (commit for commit in lineage if commit.kind == "adopt" and commit.id not in seen):
            seen.add(adoption.id)
            pending.append((history.step(adoption).branch, history.commit(adoption.parents[0])))
    if lane:
        raise InvalidArgument(
            f"The step is on the parallel branch {made_on!r}, and the branch that it belonged to is gone.",
            "Fork at a step before that fan-out.",
        )
    return _Source(target, {})


def _before(history: History, target: Commit) -> Commit:
    """Where a step starts from. An answer's step began with its wait."""
    position, lineage = target.trailer("Position"), _lineage(history, target)
    if target.kind == "answer" or "answer" in history.step(target).meta:
        next(commit for commit in lineage if commit.kind == "wait" and commit.trailer("Position") == position)
    else:
        next(lineage)
    return next(lineage)


def _cuts(history: History, source: _Source, lane: str) -> dict[str, Commit]:
    """Where the lanes around `lane` start, by position: those that hold it before their merge, the others whole."""
    cuts = {"": source.head}
    numbers = lane.split(".") if lane else []
    for size in range(0, len(numbers), 2):
        outer, fan_out, inner = (".".join(numbers[: size + more]) for more in range(3))
        at_fan_out = (commit for commit in _lineage(history, cuts[outer]) if commit.trailer("Position") == fan_out)
        if end := next((commit for commit in at_fan_out if ends_fan_out(history, commit)), None):
            cuts[outer] = history.commit(end.parents[0])
            ids = history.step(end).meta["branches"]
            heads = {f"{fan_out}.{number}": bytes.fromhex(id) for number, id in enumerate(ids, 1)}
        else:
            heads = {place: id for place, id in source.lanes.items() if is_within(place, fan_out)}
        cuts[inner] = cuts[outer]
        cuts |= {place: history.commit(id) for place, id in heads.items() if not place.startswith(f"{inner}.")}
    return cuts
