"""The checks that history from elsewhere must pass. They read it and run nothing that it names."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator

from gitstate._errors import CorruptRun, InvalidArgument, InvalidState
from gitstate._format.commits import Commit
from gitstate._format.names import branch_ref
from gitstate._sharing.git import git, require
from gitstate._sharing.limits import Limits
from gitstate._sharing.workspace import Heads, Workspace
from gitstate._storage.packs import Packs
from gitstate._store.audit import history_problems
from gitstate._store.history import CALLS_BRANCH, MAIN, History

# The largest value, 64 MiB, takes six times that as a file if JSON escapes every character.
LARGEST_OBJECT = 400 << 20


@contextlib.contextmanager
def refusing(source: str) -> Iterator[None]:
    """Report damage as the sender's, since the usual advice, to repair the run here, would be wrong."""
    try:
        yield
    except CorruptRun as error:
        hint = "Nothing was changed. Correct it in a new commit, or get a sound copy: `gitstate verify` checks one."
        raise CorruptRun(f"Refused {source}. {error.message}", hint, **error.details) from None


def check_packs(workspace: Workspace) -> None:
    """Git's own strict check of every object that came, reachable or not."""
    packs = Packs(workspace.root)
    for name in packs.names():
        checked = git(workspace.root, "index-pack", "--verify", "--strict", os.path.join(packs.folder, f"{name}.pack"))
        if not checked.ok:
            raise CorruptRun(f"Git finds it damaged: {checked.reason}")


def check_history(workspace: Workspace, name: str, heads: Heads, trusted: Heads) -> None:
    """Raise CorruptRun unless all that `heads` add to the `trusted` heads of the same run follows the format."""
    heads = {branch: id for branch, id in heads.items() if trusted.get(branch) != id}
    if not heads:
        return
    history = workspace.history(name)
    commits = _new_commits(workspace, heads, trusted)
    limits = Limits(history)
    # Before anything is loaded: the checks after these trust a tree's size, and a commit's place.
    for id in commits:
        with _at(f"Commit {id.hex()[:12]}"):
            limits.check_size(history.commit(id))
    _check_kinds(history, heads, set(commits))
    refs = {branch_ref(branch): id for branch, id in heads.items()}
    for problem in history_problems(history, refs, trusted.values()):
        raise CorruptRun(problem)
    _check_one_run(history, heads, {**heads, **trusted}[MAIN])
    tips = set(heads.values())
    for id in sorted(commits, key=lambda id: id not in tips):
        with _at(f"Commit {id.hex()[:12]}"):
            limits.check_values(history.commit(id), is_head=id in tips)


def _new_commits(workspace: Workspace, heads: Heads, trusted: Heads) -> list[bytes]:
    """Oldest first. Git lists them and their objects' sizes, so that no vast object is ever read whole."""
    revisions = [*(id.hex() for id in heads.values()), *(f"^{id.hex()}" for id in trusted.values())]
    command = ["rev-list", "--objects", "--no-object-names", "--topo-order", "--reverse", "--stdin"]
    listed = git(workspace.root, *command, stdin=revisions)
    if not listed.ok:
        raise CorruptRun(f"Its history is not whole: {listed.reason}")
    sizes = require(git(workspace.root, "cat-file", "--batch-check", stdin=listed.output.split()), "measure objects")
    commits = []
    for id, kind, size in map(str.split, sizes.splitlines()):
        if int(size) > LARGEST_OBJECT:
            raise CorruptRun(f"The {kind} {id[:12]} takes {int(size) >> 20} MiB, and a value may take 64 MiB.")
        if kind == "commit":
            commits.append(bytes.fromhex(id))
    return commits


def _check_kinds(history: History, heads: Heads, new: set[bytes]) -> None:
    """Snapshots and entries of the call log are checked differently, so neither may pose as the other."""
    states = [id for branch, id in heads.items() if branch != CALLS_BRANCH]
    if any(commit.trailer("Slot") for commit in _down_to_old(history, states, new)):
        raise CorruptRun(f"An entry of {CALLS_BRANCH} is on a branch of states.")
    calls = [heads[CALLS_BRANCH]] if CALLS_BRANCH in heads else []
    if not all(commit.trailer("Slot") for commit in _down_to_old(history, calls, new)):
        raise CorruptRun(f"The branch {CALLS_BRANCH} holds a commit that gitstate did not record there.")


def _down_to_old(history: History, tips: Iterable[bytes], new: set[bytes]) -> Iterator[Commit]:
    pending = list(tips)
    seen = set(pending)
    while pending:
        commit = history.commit(pending.pop())
        yield commit
        if commit.id in new:
            pending += set(commit.parents) - seen
            seen.update(commit.parents)


def _check_one_run(history: History, heads: Heads, main: bytes) -> None:
    uuid = history.settings(history.commit(main)).uuid
    for branch, id in heads.items():
        with _at(f"Branch {branch!r}"):
            if branch != CALLS_BRANCH and (other := history.settings(history.commit(id)).uuid) != uuid:
                raise CorruptRun(f"It belongs to another run, whose UUID is {other[:40]!r}.")


@contextlib.contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except (CorruptRun, InvalidState, InvalidArgument) as error:
        raise CorruptRun(f"{place}: {error.message}", **error.details) from None
    except RecursionError:
        raise CorruptRun(f"{place}: A value is nested too deep.") from None
