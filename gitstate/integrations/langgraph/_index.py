"""Finding a thread's checkpoints among its run's commits, and the branch that a new one belongs on."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import itertools
from collections.abc import Iterable
from typing import Any, Final, NamedTuple

from gitstate._errors import RunCancelled, StaleSnapshot
from gitstate._format.commits import Commit
from gitstate._store.history import MAIN, History
from gitstate._store.questions import refuse_cancelled
from gitstate._values.plain import utf8
from gitstate._values.records import StepRecord

META: Final = "langgraph"
AGENT = "langgraph"
PRUNED_BRANCH = "langgraph-pruned"

_PRUNED = "checkpoints"


class Saved(NamedTuple):
    """A checkpoint's commit."""

    ns: str
    id: str
    parent: str | None
    commit: Commit


class Place(NamedTuple):
    branch: str
    base: Commit


class Index:
    """Reads only the branches' heads until it is asked for more. Not for two threads at once."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._heads: dict[str, Commit] = {}
        self._tips: dict[str, Saved] = {}
        self._saved: dict[tuple[str, str], Saved] = {}
        self._walked: set[bytes] = set()
        self._pruned: set[tuple[str, str]] = set()
        self.refresh()

    def refresh(self) -> None:
        """Catch up with other writers."""
        heads = self._history.heads()
        for branch in self._heads.keys() - heads.keys():
            del self._heads[branch]
            self._tips.pop(branch, None)
        for branch, id in heads.items():
            if branch not in self._heads or self._heads[branch].id != id:
                self._moved(branch, self._history.commit(id))

    def add(self, branch: str, saved: Saved) -> None:
        self._heads[branch] = saved.commit
        self._tips[branch] = self._saved[saved.ns, saved.id] = saved

    def refuse_cancelled(self, branch: str, *, look: bool = True) -> None:
        """No checkpoint follows a cancellation, so only the commits after the branch's last are looked at.

        Without `look`, the branch is taken to be where it was last seen.
        """
        known = self._heads.get(branch)
        id = self._history.repository.head(self._history.ref(branch)) if look else None
        if id and (known is None or known.id != id):
            self._moved(branch, self._history.commit(id))
        head, tip = self._heads.get(branch), self._tips.get(branch)
        if head and not (tip and tip.commit.id == head.id):
            depth = tip.commit.depth if tip else 0
            since = itertools.takewhile(lambda commit: commit.depth > depth, self._history.lineage(head))
            try:
                refuse_cancelled(self._history, branch, since)
            except RunCancelled as error:
                hint = "To go on from where it was, copy it to another id with the saver's copy_thread."
                raise RunCancelled(error.message, hint, **error.details) from None

    def find(self, ns: str, id: str) -> Saved | None:
        """A pruned checkpoint too."""
        if (ns, id) not in self._saved:
            self._walk()
        return self._saved.get((ns, id))

    def earlier_version(self, ns: str, id: str) -> Saved | None:
        """As `find`, but quick for an id that is new: ids grow, so it then lies beyond every branch's."""
        is_new = (ns, id) not in self._saved and all(tip.id < id for tip in self._tips.values() if tip.ns == ns)
        return None if is_new else self.find(ns, id)

    def branches_ending_with(self, saved: Saved) -> list[str]:
        return [branch for branch, tip in self._tips.items() if tip.commit.id == saved.commit.id]

    def tips(self, ns: str) -> list[Saved]:
        """The last checkpoint of each of the namespace's branches."""
        return [tip for tip in self._tips.values() if tip.ns == ns]

    def is_pruned(self, saved: Saved) -> bool:
        return (saved.ns, saved.id) in self._pruned

    def latest(self, ns: str) -> Saved | None:
        tips = (self._saved[ns, tip.id] for tip in self._tips.values() if tip.ns == ns)
        newest = max(tips, key=lambda saved: saved.id, default=None)
        if newest and self.is_pruned(newest):
            return next((saved for saved in self.all() if saved.ns == ns), None)
        return newest

    def all(self) -> list[Saved]:
        """Newest first, less those pruned."""
        self._walk()
        kept = itertools.filterfalse(self.is_pruned, self._saved.values())
        return sorted(kept, key=lambda saved: saved.id, reverse=True)

    def place(self, ns: str, after: Saved | None, caller: Saved | None) -> Place:
        """Where a checkpoint goes: on the branch that ends with `after`, else on a new one.

        A subgraph's first checkpoint has none before it, and branches off its `caller`'s.
        """
        if after:
            if ending := self.branches_ending_with(after):
                branch = MAIN if MAIN in ending else min(ending)
                return Place(branch, self._heads[branch])
        elif not ns and MAIN not in self._tips:
            return Place(MAIN, self._heads[MAIN])
        name = next(name for name in _branch_names(ns) if name not in self._heads)
        origin = after or caller
        return Place(name, origin.commit if origin else self._start())

    def set_pruned(self, step: str, checkpoints: Iterable[Saved], pruned: bool) -> None:
        """Hide checkpoints from LangGraph, or show them again. The hidden are listed on a branch of their own."""
        given = {(saved.ns, saved.id) for saved in checkpoints}
        record = StepRecord(name=step, agent=AGENT, branch=PRUNED_BRANCH, writes=[_PRUNED])
        while (wanted := self._pruned | given if pruned else self._pruned - given) != self._pruned:
            base = self._heads.get(PRUNED_BRANCH) or self._start()
            state = {_PRUNED: [[ns, id] for ns, id in sorted(wanted)]}
            with contextlib.suppress(StaleSnapshot):
                self._history.write(self._history.tree(), [base], state, record)
            self.refresh()

    def _start(self) -> Commit:
        return collections.deque(self._history.lineage(self._heads[MAIN]), maxlen=1)[0]

    def _moved(self, branch: str, head: Commit) -> None:
        if branch == PRUNED_BRANCH:
            state = self._history.tree().load(self._history.state(head))
            self._pruned = {(ns, id) for ns, id in state.get(_PRUNED, ())}
        elif tip := next(filter(None, map(self._note, self._history.lineage(head, follow_adopted=True))), None):
            self._tips[branch] = tip
        self._heads[branch] = head

    def _walk(self) -> None:
        pending, walked = [head.id for head in self._heads.values()], set()
        while pending:
            if (id := pending.pop()) not in self._walked and id not in walked:
                commit = self._history.commit(id)
                self._note(commit)
                walked.add(id)
                pending += commit.parents
        self._walked |= walked

    def _note(self, commit: Commit) -> Saved | None:
        """Index the commit if it is a checkpoint. One that was put again stands on its earlier version."""
        record = None if commit.by_hand else self._history.step(commit).meta.get(META)
        if record is None:
            return None
        saved = saved_in(commit, record)
        known = self._saved.get((saved.ns, saved.id))
        if known is None or known.commit.depth < commit.depth:
            self._saved[saved.ns, saved.id] = saved
        return saved


def saved_in(commit: Commit, record: dict[str, Any]) -> Saved:
    return Saved(record["ns"], record["checkpoint"]["id"], record["parent"], commit)


def _branch_names(ns: str) -> Iterable[str]:
    forks = (f"fork-{number}" for number in itertools.count(1))
    if not ns:
        return forks
    nodes = ".".join(part.partition(":")[0] for part in ns.split("|"))
    name = f"{nodes[-100:]}.{hashlib.sha256(utf8(ns)).hexdigest()[:8]}"
    return itertools.chain([name], (f"{name}.{fork}" for fork in forks))
