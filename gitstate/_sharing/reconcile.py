"""Bringing one copy of a run up to date with another, without ever moving a branch back."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field
from typing import Any

from gitstate._errors import RunBusy
from gitstate._format.commits import make_commit
from gitstate._format.entries import JOIN
from gitstate._format.names import MAX_NAME_LENGTH
from gitstate._format.nodes import JSON
from gitstate._sharing.workspace import Heads
from gitstate._store.call_log import CallLog, slot_for
from gitstate._store.history import CALLS_BRANCH, MAIN, History
from gitstate._store.progress import last_report, record_status
from gitstate._store.run import Run
from gitstate._values.tagged import dumps_indented


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """What a push, pull, export or import did on the receiving side."""

    run: Run
    """The copy in the local store."""
    created: bool = False
    moved: dict[str, str] = field(default_factory=dict)
    """The branches that are new or went forward, `gitstate-calls` among them, with their hashes."""
    diverged: dict[str, str] = field(default_factory=dict)
    """Each branch on which both sides had new steps, with the name under which the other side's arrived."""
    kept: list[str] = field(default_factory=list)
    """The branches on which the receiving side was further already."""


class Plan:
    """How the `receiver`'s branches stand to the `sender`'s. `history` can read the commits of both."""

    def __init__(self, history: History, receiver: Heads, sender: Heads) -> None:
        self._history, self._receiver, self._sender = history, receiver, sender
        self.moves: Heads = {}
        self.kept: list[str] = []
        self.diverged: dict[str, str] = {}
        self.joins_calls = False
        for branch, id in sender.items():
            if receiver.get(branch) != id:
                self._place(branch, id)
        if self.diverged:
            self._name_diverged()

    def _place(self, branch: str, id: bytes) -> None:
        held = self._receiver.get(branch)
        if held is None or self._contains(id, held):
            self.moves[branch] = id
        elif self._contains(held, id):
            self.kept += [branch] if branch != CALLS_BRANCH else []
        elif branch == CALLS_BRANCH:
            self.joins_calls = True
        else:
            self.diverged[branch] = ""

    def _contains(self, head: bytes, commit: bytes) -> bool:
        return self._history.is_ancestor(self._history.commit(commit), self._history.commit(head))

    def _name_diverged(self) -> None:
        # When two copies ran one fan-out, its branches differ for good. Once main holds both, nothing is at stake.
        in_main = {commit.id for commit in self._history.walk([self.moves.get(MAIN) or self._receiver[MAIN]])}
        for branch in list(self.diverged):
            id = self._sender[branch]
            if id in in_main and self._receiver[branch] in in_main:
                del self.diverged[branch]
                continue
            # Named by its head, so that every copy gives it the same name and it can never diverge itself.
            for digits in range(7, 41):
                ending = f".from-{id.hex()[:digits]}"
                name = self.diverged[branch] = branch[: MAX_NAME_LENGTH - len(ending)] + ending
                taken = self._receiver.get(name) or self._sender.get(name)
                if taken is None:
                    self.moves[name] = id
                if taken is None or self._contains(taken, id):
                    break

    def statuses(self, receiver: History, sender: History) -> dict[str, dict[str, Any]]:
        """What each branch that the copies disagree on should report afterwards: its own side's status."""
        if CALLS_BRANCH not in self._sender:
            return {branch: _report(sender, branch) for branch in self.moves if branch in self._receiver}
        forward = [branch for branch in self.moves if branch in self._receiver and branch != CALLS_BRANCH]
        return {
            **{branch: _report(receiver, branch) for branch in (*self.kept, *self.diverged)},
            **{branch: _report(sender, branch) for branch in forward},
            **{name: _report(sender, branch) for branch, name in self.diverged.items() if name in self.moves},
        }

    def apply(self, receiver: History, statuses: dict[str, dict[str, Any]]) -> None:
        """Move the branches of a repository that has all the objects. It is a sound run after every move."""
        if running := [branch for branch in self.moves if receiver.repository.is_claimed(branch)]:
            raise RunBusy(
                f"A workflow is running on {running[0]!r}, which the other copy has taken further.",
                "Nothing has moved. Try again when it has stopped.",
            )
        receiver.on_write(receiver.repository)
        if self.joins_calls:
            _join_calls(receiver, self._sender[CALLS_BRANCH])
        for branch in sorted(self.moves, key=lambda branch: (branch != CALLS_BRANCH, branch == MAIN)):
            with receiver.repository.update(receiver.ref(branch)) as update:
                if update.head != self._receiver.get(branch):
                    raise RunBusy(f"Git moved the branch {branch!r} during the transfer.", "Try again.")
                update.commit(self.moves[branch], [])
        for branch, report in statuses.items():
            # A live runner has the last word anyway.
            if not receiver.repository.is_claimed(branch) and _report(receiver, branch) != report:
                record_status(CallLog(receiver), branch, **report)


def hashes(heads: Heads) -> dict[str, str]:
    return {branch: heads[branch].hex() for branch in sorted(heads, key=lambda branch: (branch != MAIN, branch))}


def _report(history: History, branch: str) -> dict[str, Any]:
    report = last_report(history, CallLog(history), branch)
    return {"status": "failed"} | {name: value for name, value in report.items() if name not in ("log", "branch")}


def _join_calls(history: History, other: bytes) -> None:
    """Both copies appended to the call log. It is a set of entries, so their union needs no merging."""
    objects = history.tree().objects
    root = objects.add_folder({"entry": objects.add_file(JSON, dumps_indented({}), "calls/entry")}, "calls")
    trailers = [("Kind", JOIN.name), ("Slot", slot_for("join")), ("Id", secrets.token_hex(16))]
    with history.repository.update(CALLS_BRANCH) as update:
        parents = [history.commit(id) for id in (update.head, other) if id]
        commit = make_commit(root.id, parents, "join the calls of two copies", "gitstate", trailers)
        update.commit(commit.id, [*objects.needed_by(root, []), commit])
