"""Checking a run from its files up to its history, and repairing what can be repaired."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from gitstate._errors import CorruptRun
from gitstate._format.commits import Commit
from gitstate._format.names import branch_ref
from gitstate._storage import inspection
from gitstate._storage.disk import explained
from gitstate._storage.repository import Repository
from gitstate._store.audit import history_problems
from gitstate._store.history import CALLS_BRANCH, MAIN, History

_HEADS = "refs/heads/"


@dataclass(frozen=True, kw_only=True)
class Verification:
    """What `verify` found, as sentences. `problems` are those that remain after any `repairs`."""

    problems: tuple[str, ...] = ()
    repairs: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.problems


def verify(root: str, name: str, *, repair: bool) -> Verification:
    with explained("check", root):
        # Opening finishes the recovery from a crash, which is no damage, and refuses a newer format.
        with contextlib.suppress(CorruptRun):
            history = _open(root, name)
            if head := history.find_head(MAIN):
                history.settings(head)
        repairs, failures = _repair(root, name) if repair else ([], [])
        return Verification(problems=(*failures, *_problems(root, name)), repairs=tuple(repairs))


def _open(root: str, name: str) -> History:
    """A handle of its own, so that what is checked is the disk and not a cache."""
    return History(Repository(root), name)


def _problems(root: str, name: str) -> Iterator[str]:
    layout = inspection.layout_faults(root)
    for fault in (*layout, *inspection.file_faults(root)):
        yield f"The file {fault.file} {fault.problem}."
    if not layout:
        history = _open(root, name)
        try:
            heads = history.repository.heads()
        except CorruptRun:
            heads = inspection.readable_heads(root)
        if MAIN not in heads:
            yield f"The branch {MAIN} is missing."
        yield from history_problems(history, heads)


def _repair(root: str, name: str) -> tuple[list[str], list[str]]:
    mended, failures = inspection.mend(root)
    repairs = [f"The file {fault.file} {fault.problem}: {fault.remedy}." for fault in mended]
    files = {fault.file for fault in mended}
    torn = {file.removeprefix(_HEADS) for file in files if file.startswith(_HEADS) and not file.endswith(".lock")}
    history = _open(root, name)
    with contextlib.closing(history.repository):
        if torn or files & {"packed-refs", "refs"} or history.repository.head(MAIN) is None:
            repairs += _restore_branches(history, torn, any_missing=bool(files & {"packed-refs", "refs"}))
        lost = [ref for ref in sorted(torn - {MAIN}) if history.repository.head(ref) is None]
    return repairs, failures + [f"The branch {ref} is lost: no commit names it. Start it again." for ref in lost]


def _restore_branches(history: History, torn: set[str], *, any_missing: bool) -> Iterator[str]:
    for ref, tip in _last_commits(history).items():
        is_missing = history.repository.head(ref) is None
        if ref in torn or (is_missing and (any_missing or ref == MAIN)):
            with history.repository.update(ref) as update:
                # A torn file may have hidden an older value in packed-refs.
                if update.head is None or history.commit(update.head).depth < tip.depth:
                    update.commit(tip.id, [])
                    yield f"The branch {ref} was put back at its last commit, {tip.id.hex()[:12]}."


def _last_commits(history: History) -> dict[str, Commit]:
    """By ref, the deepest commit that names the branch, or the last edit made with git on top of that."""
    tips: dict[str, Commit] = {}
    edits: dict[bytes, list[Commit]] = {}
    for id in inspection.every_commit(history.repository):
        with contextlib.suppress(CorruptRun):
            commit = history.commit(id)
            if commit.by_hand:
                edits.setdefault(commit.parents[0] if commit.parents else b"", []).append(commit)
                continue
            ref = CALLS_BRANCH if commit.trailer("Slot") else branch_ref(history.step(commit).branch)
            if ref not in tips or (commit.depth, commit.time) > (tips[ref].depth, tips[ref].time):
                tips[ref] = commit
    taken = set(history.repository.heads().values())
    for ref, tip in tips.items():
        chain = [tip]
        while len(children := edits.get(chain[-1].id, [])) == 1:
            chain += children
        tips[ref] = tip if taken.intersection(commit.id for commit in chain[1:]) else chain[-1]
    return tips
