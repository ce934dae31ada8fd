"""Laying out the branches of a fork, so that an ordinary resume runs one step again and goes on from there."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from gitstate._errors import BranchExists, InvalidArgument, PolicyViolation
from gitstate._format.commits import Commit
from gitstate._format.draft import Draft
from gitstate._store.edits import apply_edits
from gitstate._store.history import MAIN, History, check_branch
from gitstate._store.lanes import lane_prefix
from gitstate._store.revisions import resolve
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._values.decisions import DECISIONS
from gitstate._values.records import StepRecord
from gitstate._workflows.fanout import lane_commits
from gitstate._workflows.shape import Shape


def lay_out_fork(
    run: Run, at: Snapshot | str, branch: str, changes: Mapping[Any, Any] | None, shape: Shape, *, fresh: bool
) -> None:
    """Start `branch` just before the step `at`, with `changes` made.

    For a step inside a fan-out, its own parallel branch is cut there and gets the changes; its siblings are kept.
    """
    history = run._history
    if history.find_head(check_branch(branch)):
        raise BranchExists(
            f"Run {run.name!r} already has a branch {branch!r}.", "Choose another name, or resume it.", branch=branch
        )
    target, named = (run.at(at)._commit, at._branch) if isinstance(at, Snapshot) else resolve(history, at)
    if not target.parents:
        raise InvalidArgument("A run cannot be forked at its start.", "Fork at its first step, which runs it again.")
    source = _source_branch(history, target, named)
    lineage = list(history.lineage(history.head(source), follow_adopted=True))
    unmerged = {name: id for name, id in history.heads().items() if _is_lane(name, lane_prefix(source, lineage))}
    position = target.trailer("Position")
    cuts = _cuts(history, lineage[::-1], target, position, lane_prefix(source, lineage))

    base = cuts[position.rpartition(".")[0]]
    draft = Draft(history.tree(), history.state(base), history.redact)
    writes = apply_edits(draft, set=changes)
    if any(path[:1] in ((), (DECISIONS,)) for path in draft.written):
        raise PolicyViolation("A fork cannot edit the decisions.", "Fork at the step that made the decision.")
    if writes and history.settings(base).schema == history.settings(lineage[0]).schema:
        shape.check(lambda: draft.get(()))

    prefix = lane_prefix(branch, list(history.lineage(cuts[""], follow_adopted=True)))
    meta = {"at": position, "from": [id.hex() for id in (lineage[0].id, *unmerged.values())], "fresh": fresh}
    name = f"fork at {history.step(target).name}"[:200]
    for place, commit in sorted(cuts.items(), reverse=True):  # the fork's own branch appears last
        lane = f"{prefix}.{place}" if place else branch
        step = StepRecord(name=name, kind="fork", branch=lane, position=place, meta={} if place else meta)
        if place == position.rpartition(".")[0] and (writes or not place):
            history.write(draft.tree, [commit], draft.root, StepRecord(**{**vars(step), "writes": writes}))
        elif not place:
            history.write(history.tree(), [commit], history.state(commit), step)
        elif lane_commits(history, commit, place):
            run.branch(lane, Snapshot(run, commit))


def _is_lane(name: str, prefix: str) -> bool:
    return name.startswith(prefix + ".") and name[len(prefix) :].replace(".", "").isdigit()


def _source_branch(history: History, target: Commit, named: str | None) -> str:
    """The branch whose workflow ran the step: the one named, else main, else the one it was committed on."""
    step = history.step(target)
    owner = step.branch.removesuffix("." + step.position.rpartition(".")[0])
    heads = history.heads()
    if named and not any(_is_lane(named, other) for other in heads):
        return named
    if history.is_ancestor(target, history.head(MAIN)):
        return MAIN
    return next((name for name in (owner, owner.rpartition("-")[0]) if name in heads), MAIN)


def _cuts(history: History, commits: list[Commit], target: Commit, position: str, prefix: str) -> dict[str, Commit]:
    """Where each branch of the fork starts, by the position of its lane; "" is the fork's own branch."""
    if not any(commit.id == target.id for commit in commits) and "." not in position:
        commits = list(history.lineage(target, follow_adopted=True))[::-1]
    cuts: dict[str, Commit] = {}
    numbers, place, start = position.split("."), "", commits[0]
    for size in range(1, len(numbers) + 1, 2):
        operation = ".".join(numbers[:size])
        is_last = size == len(numbers)
        # Cut before the step itself, or before the wait that it answers; not before its earlier failures.
        made = [c for c in commits if c.trailer("Position") == operation and c.kind != "failure"] if position else []
        made = made or ([target] if is_last else [c for c in commits if c.trailer("Position") == operation])
        cuts[place] = history.commit(made[0].parents[0]) if made else (commits or [start])[-1]
        if is_last:
            break
        start, own = cuts[place], ".".join(numbers[: size + 1])
        for place, head in _lane_heads(history, made, operation, prefix).items():
            cuts[place] = head
        place, commits = own, lane_commits(history, cuts.get(own), own)
    return cuts


def _lane_heads(history: History, made: list[Commit], operation: str, prefix: str) -> dict[str, Commit]:
    if made:
        ids = history.step(made[0]).meta.get("branches", ())
        return {
            f"{operation}.{number}": history.commit(bytes.fromhex(id)) for number, id in zip(itertools.count(1), ids)
        }
    lanes = {name: id for name, id in history.heads().items() if _is_lane(name, f"{prefix}.{operation}")}
    return {name.removeprefix(prefix + "."): history.commit(id) for name, id in lanes.items()}
