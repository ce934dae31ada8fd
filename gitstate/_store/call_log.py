"""The gitstate-calls branch: everything about a run that is not state, one commit an entry.

An entry has a kind, an id and a slot. The slot says where it belongs (a step's place in a workflow, a branch's
inbox), and both are trailers, so entries are found without reading any tree.
"""

from __future__ import annotations

import hashlib
import secrets
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

from gitstate._format.commits import Commit, make_commit
from gitstate._format.entries import EntryKind
from gitstate._format.nodes import FOLDER, JSON, Stored, inside, malformed
from gitstate._format.tree import Tree
from gitstate._store.history import CALLS_BRANCH, History
from gitstate._values.tagged import dumps, dumps_indented

_FIELDS = "entry"


def slot_for(*parts: str) -> str:
    return hashlib.sha256(dumps(parts)).hexdigest()[:20]


class LogEntry(NamedTuple):
    kind: str
    id: str
    tree: bytes


class CallLog:
    """Appends entries, and finds them by id or slot through an index in memory. Each `Run` has one."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._lock = threading.Lock()
        self._tip: bytes | None = None
        self._indexed: set[bytes] = set()
        self._by_id: dict[str, LogEntry] = {}
        self._by_slot: dict[str, list[LogEntry]] = {}

    def append(
        self,
        kind: EntryKind,
        subject: str,
        slot: str,
        fields: Mapping[str, Any],
        bodies: Mapping[str, Any] | None = None,
        *,
        id: str = "",
        version: int = 1,
    ) -> str:
        """Add an entry durably and give its id. `bodies` are paged as state is; all values must be plain."""
        history = self._history
        tree = Tree(history.repository.read, cut_text=True)
        files = {name: tree.store(body, f"calls/{name}") for name, body in (bodies or {}).items()}
        files[_FIELDS] = tree.objects.add_file(JSON, dumps_indented(dict(fields)), "calls/entry")
        root = tree.objects.add_folder(files, "calls")
        id = id or secrets.token_hex(16)
        trailers = [("Kind", kind.name), ("Slot", slot), ("Id", id)]
        history.on_write(history.repository)
        with history.repository.update(CALLS_BRANCH) as update:
            parents = [history.commit(update.head)] if update.head else []
            commit = make_commit(root.id, parents, subject[:200], "gitstate", trailers, max(version, kind.version))
            objects = tree.objects.needed_by(root, [Stored(FOLDER, parent.tree) for parent in parents])
            update.commit(commit.id, [*objects, commit])
        return id

    def find(self, id: str) -> LogEntry | None:
        with self._lock:
            self._refresh()
            return self._by_id.get(id)

    def in_slot(self, slot: str) -> list[LogEntry]:
        """Oldest first."""
        with self._lock:
            self._refresh()
            return list(self._by_slot.get(slot, ()))

    def slots_with(self, kind: EntryKind) -> list[str]:
        with self._lock:
            self._refresh()
            return [slot for slot, entries in self._by_slot.items() if any(e.kind == kind.name for e in entries)]

    def latest(self, slot: str) -> LogEntry | None:
        """The slot's newest entry, found without indexing the whole log."""
        tip = self._history.repository.written_head(CALLS_BRANCH)
        commits = self._history.walk([tip] if tip else [])
        return next((_entry(commit) for commit in commits if commit.trailer("Slot") == slot), None)

    def fields(self, entry: LogEntry) -> dict[str, Any]:
        fields = self.body(entry, _FIELDS)
        if type(fields) is not dict:
            raise malformed("entry.json", f"on {CALLS_BRANCH} must hold an object")
        return fields

    def body(self, entry: LogEntry, name: str) -> Any:
        """None if the entry has no such body."""
        tree = self._history.tree()
        with inside(name):
            return tree.load(tree.objects.folder(entry.tree).get(name))

    def _refresh(self) -> None:
        tip = self._history.repository.written_head(CALLS_BRANCH)
        if tip == self._tip:
            return
        new, continues = self._unindexed(tip)
        if self._tip and not continues:  # the calls were dropped
            self._indexed, self._by_id, self._by_slot = set(), {}, {}
            new, _ = self._unindexed(tip)
        for _, id, slot, entry in sorted(new):
            self._indexed.add(id)
            if entry.id not in self._by_id:
                self._by_id[entry.id] = entry
                self._by_slot.setdefault(slot, []).append(entry)
        self._tip = tip

    def _unindexed(self, tip: bytes | None) -> tuple[list[tuple[int, bytes, str, LogEntry]], bool]:
        """The commits that the index lacks, and whether they lead back to its tip."""
        new, seen, stack = [], set(), [tip] if tip else []
        while stack:
            id = stack.pop()
            if id not in seen and id not in self._indexed:
                commit = self._history.commit(id)
                new.append((commit.depth, id, commit.trailer("Slot"), _entry(commit)))
                stack += commit.parents
            seen.add(id)
        return new, self._tip in seen


class HiddenCalls(CallLog):
    """A log in which no entry can be found, so that nothing built on it can quote one."""

    def find(self, id: str) -> LogEntry | None:
        return None

    def in_slot(self, slot: str) -> list[LogEntry]:
        return []


def _entry(commit: Commit) -> LogEntry:
    return LogEntry(commit.kind, commit.trailer("Id"), commit.tree)
