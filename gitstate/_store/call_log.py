"""The gitstate-calls branch: everything about a run that is not state, one commit an entry.

An entry has a kind, an id and a slot. The slot says where it belongs (a step's place in a workflow, a branch's
inbox), and both are trailers, so entries are found without reading any tree.
"""

from __future__ import annotations

import contextlib
import hashlib
import secrets
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from gitstate._errors import GitStateError
from gitstate._format.commits import make_commit
from gitstate._format.entries import CALL, EntryKind
from gitstate._format.file_trees import NewFiles
from gitstate._format.nodes import FILES, FOLDER, JSON, Stored, inside, malformed
from gitstate._format.tree import Tree
from gitstate._storage.locks import ThreadLock
from gitstate._store.call_index import SAVE_EVERY, CallIndex, entry_of
from gitstate._store.call_index import LogEntry as LogEntry
from gitstate._store.history import CALLS_BRANCH, History
from gitstate._values.tagged import dumps, dumps_indented

_FIELDS = "entry"
_Answer = TypeVar("_Answer")


def slot_for(*parts: str) -> str:
    return hashlib.sha256(dumps(parts)).hexdigest()[:20]


class CallLog:
    """Appends entries, and finds them by id or slot through a `CallIndex`. Each `Run` has one."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._lock = ThreadLock()
        self._index: CallIndex | None = None
        self._peeks_left = SAVE_EVERY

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
        own_files: NewFiles | None = None,
    ) -> str:
        """Add an entry durably and give its id. `bodies` are paged as state is; all values must be plain."""
        history = self._history
        tree = Tree(history.repository.read, cut_text=True)
        files = {name: tree.store(body, f"calls/{name}") for name, body in (bodies or {}).items()}
        files[_FIELDS] = tree.objects.add_file(JSON, dumps_indented(dict(fields)), "calls/entry")
        if own_files and own_files.id:
            files[FILES] = Stored(FOLDER, own_files.id)
        root = tree.objects.add_folder(files, "calls")
        id = id or secrets.token_hex(16)
        trailers = [("Kind", kind.name), ("Slot", slot), ("Id", id)]
        history.on_write(history.repository)
        with history.repository.update(CALLS_BRANCH) as update:
            parents = [history.commit(update.head)] if update.head else []
            commit = make_commit(root.id, parents, subject[:200], "gitstate", trailers, max(version, kind.version))
            objects = tree.objects.needed_by(root, [Stored(FOLDER, parent.tree) for parent in parents])
            update.commit(commit.id, [*(own_files.objects if own_files else ()), *objects, commit])
        if parents and parents[0].depth % SAVE_EVERY == 0:
            # Indexing saves the index, for the next process. The entry stands whatever becomes of that.
            with contextlib.suppress(GitStateError):
                self._ask(lambda index: None)
        return id

    def batch(self) -> contextlib.AbstractContextManager[None]:
        """For a `with` block in which no other writer changes the log. What it appends is durable when it ends."""
        return self._history.batch()

    def find(self, id: str) -> LogEntry | None:
        # Every call with one id is the same call, so the newest will do.
        entry = self._peek("Id", id)
        return entry if entry and entry.kind == CALL.name else self._ask(lambda index: index.find(id))

    def finder(self) -> Callable[[str], LogEntry | None]:
        """`find` for one operation that looks up many calls: the log's branch is read again only after a miss."""
        self._ask(lambda index: None)
        return lambda id: self._ask(lambda index: index.find(id), catch_up=False) or self.find(id)

    def in_slot(self, slot: str) -> list[LogEntry]:
        """Oldest first."""
        return self._ask(lambda index: index.in_slot(slot))

    def slots_with(self, kind: EntryKind) -> list[str]:
        return self._ask(lambda index: index.slots_with(kind.name))

    def latest(self, slot: str) -> LogEntry | None:
        """The slot's newest entry."""
        return self._peek("Slot", slot) or self._ask(lambda index: index.latest(slot))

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

    def _tip(self) -> bytes | None:
        return self._history.repository.written_head(CALLS_BRANCH)

    def _peek(self, trailer: str, value: str) -> LogEntry | None:
        """Look among the newest entries, which spares a process that asks little an index that may not be saved."""
        if self._index is None and self._peeks_left > 0 and (tip := self._tip()):
            for commit in self._history.walk([tip]):
                self._peeks_left -= 1
                if commit.trailer(trailer) == value:
                    return entry_of(commit)
                if self._peeks_left <= 0:
                    break
        return None

    def _ask(self, question: Callable[[CallIndex], _Answer], *, catch_up: bool = True) -> _Answer:
        with self._lock:
            # Put back only if it is left whole: not after an error or Ctrl-C, and not in a child forked meanwhile.
            index, self._index = self._index or CallIndex(self._history), None
            if catch_up:
                index.advance(self._tip())
            answer = question(index)
            self._index = index
            return answer


class HiddenCalls(CallLog):
    """A log in which no entry can be found, so that nothing built on it can quote one."""

    def find(self, id: str) -> LogEntry | None:
        return None

    def finder(self) -> Callable[[str], LogEntry | None]:
        return self.find

    def in_slot(self, slot: str) -> list[LogEntry]:
        return []
