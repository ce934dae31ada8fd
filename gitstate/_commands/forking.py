"""Where a fork of a recorded command starts, and which records lie on each side of that point."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from gitstate._commands.records import EXIT, Record, read_recording, taken_up
from gitstate._errors import BranchExists, InvalidArgument
from gitstate._format.commits import Commit
from gitstate._store.authors import author
from gitstate._store.history import MAIN, History
from gitstate._store.interface import history_of, locate
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._values.records import StepMeta, StepRecord


class Fork(NamedTuple):
    base: Commit
    opening: StepRecord
    records: list[Record]
    point: Record | None
    """None for a fork at the exit step, and for one that is taken up again past its point."""


def plan_fork(run: Run, at: Snapshot | str, branch: str, *, fresh: bool, agent: str | None = None) -> Fork:
    """A branch that an earlier fork at this step left unfinished is taken up where it stopped."""
    history = history_of(run)
    target, named = locate(run, at)
    source = _source(history, target, named)
    recorded, position = read_recording(run, source).records, target.trailer("Position")
    if not (base := history.parent(target)) or not position:
        raise InvalidArgument(
            "A command can be forked only at one of its own steps: a model call, a tool or its exit.",
            "To run all of it again, fork at its first step, such as model#1.",
        )
    who = author(agent)
    meta: StepMeta = {"at": position, "from": [source.id.hex()], "fresh": fresh}
    opening = StepRecord(
        name=f"fork at {history.step(target).name}"[:200],
        kind="fork",
        branch=branch,
        agent=who.name,
        meta={**meta, **history.plain(who.meta)},
    )
    if head := history.find_head(branch):
        _check_unfinished(history, head, branch, base, position)
        base = head
    kept = taken_up(read_recording(run, base).records, branch)
    own = {record.id for record in kept}
    later = [replace(r, kept=False) for r in recorded if r.commit.number >= target.number and r.id not in own]
    # The two sides share their executions up to the fork point, and the branch's later ones are its own.
    kept = [replace(r, execution=-r.execution) if r.commit.number >= target.number else r for r in kept]
    point = next((record for record in later if record.commit.id == target.id), None)
    return Fork(base, opening, kept + later, point)


def _source(history: History, target: Commit, named: str | None) -> Commit:
    """The head of the branch that was named, else of main, else of any that holds the step."""
    made_on = history.step(target).branch
    for name in sorted(history.heads(), key=lambda name: (name != named, name != MAIN, name != made_on)):
        head = history.head(name)
        if any(commit.id == target.id for commit in history.lineage(head, follow_adopted=True)):
            return head
    adoptions = (commit for commit in history.walk(history.heads().values()) if commit.kind == "adopt")
    replaced = (history.commit(adoption.parents[0]) for adoption in adoptions)
    return next((head for head in replaced if history.is_ancestor(target, head)), target)


def _check_unfinished(history: History, head: Commit, branch: str, base: Commit, position: str) -> None:
    own = [commit for commit in history.lineage(head) if commit.number > base.number]
    if own and own[-1].kind == "fork" and own[-1].parents == (base.id,) and head.kind != "cancel":
        opening, last = history.step(own[-1]), history.step(head)
        has_ended = last.name == EXIT and not last.calls
        if (opening.branch, opening.meta.get("at")) == (branch, position) and not has_ended:
            return
    raise BranchExists(f"Run {history.name!r} already has a branch {branch!r}.", "Choose another name.", branch=branch)
