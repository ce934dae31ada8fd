"""Finding a call log's entries by id, slot or kind, without reading every commit.

The index is one line for each entry, oldest first. A copy is kept in the run, under the id of the commit that it goes
up to, so a new process reads that file and the few commits after it. A few questions are answered by searching the
lines; a process that asks many builds dictionaries.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gitstate._format.commits import Commit
from gitstate._storage import cache_files
from gitstate._store.history import History

SAVE_EVERY = 64
"""Entries. A very long log is saved less often, so that saving costs each entry about the same."""
_SAVES_TO_DOUBLE = 256
_SEARCHES_BEFORE_DICTIONARIES = 50
_FILE = "calls"


class LogEntry(NamedTuple):
    kind: str
    id: str
    tree: bytes


def entry_of(commit: Commit) -> LogEntry:
    return LogEntry(commit.kind, commit.trailer("Id"), commit.tree)


class _Saved(NamedTuple):
    tip: bytes
    depth: int
    lines: bytes


class CallIndex:
    """The entries up to `tip`. Of those with one id, the first counts. Not safe across threads: `CallLog` locks it."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._start(None, 0, b"")

    def _start(self, tip: bytes | None, depth: int, lines: bytes) -> None:
        self.tip, self._depth, self._lines = tip, depth, bytearray(lines)
        self._unsaved = self._searches = 0
        self._by_id: dict[str, LogEntry] | None = None
        self._by_slot: dict[str, list[LogEntry]] = {}
        self._slots_by_kind: dict[str, dict[str, None]] = {}

    def advance(self, tip: bytes | None) -> None:
        """Become the index of the log that ends at `tip`, whether that has grown, been joined or been rewritten."""
        if tip == self.tip:
            return
        if tip is None:
            self._start(None, 0, b"")
            return
        top = self._history.commit(tip)
        is_far = self.tip is None or top.depth - self._depth > SAVE_EVERY
        if is_far and top.depth >= SAVE_EVERY and (saved := self._load()) and saved.depth > self._depth:
            self._start(*saved)
        new = self._since(top)
        if new is None:
            self._start(None, 0, b"")
            new = sorted(self._history.walk([tip]), key=lambda commit: (commit.depth, commit.id))
        self._add(new)
        self.tip, self._depth = tip, top.depth
        if self._unsaved >= max(SAVE_EVERY, self._depth // _SAVES_TO_DOUBLE):
            self._save(tip)

    def find(self, id: str) -> LogEntry | None:
        if (by_id := self._dictionaries()) is not None:
            return by_id.get(id)
        return next((entry for _, _, entry in self._search(f"\t{id}\t") if entry.id == id), None)

    def in_slot(self, slot: str) -> list[LogEntry]:
        if self._dictionaries() is None:
            found = [(start, entry) for start, _, entry in self._search(f"\n{slot}\t")]
            if self._dictionaries(searches=len(found)) is None:
                return [entry for start, entry in found if self._is_first(start, entry)]
        return list(self._by_slot.get(slot, ()))

    def latest(self, slot: str) -> LogEntry | None:
        entries = self.in_slot(slot) if self._dictionaries() is None else self._by_slot.get(slot)
        return entries[-1] if entries else None

    def slots_with(self, kind: str) -> list[str]:
        """In the order in which each got its first entry of that kind."""
        if self._dictionaries() is None:
            found = [(start, slot, entry) for start, slot, entry in self._search(f"\t{kind}\t") if entry.kind == kind]
            if self._dictionaries(searches=len(found)) is None:
                return list(dict.fromkeys(slot for start, slot, entry in found if self._is_first(start, entry)))
        return list(self._slots_by_kind.get(kind, ()))

    def _since(self, commit: Commit) -> list[Commit] | None:
        """The commits after the index's tip, oldest first. None unless they are a plain chain from it."""
        chain = []
        while commit.depth > self._depth and len(commit.parents) <= 1:
            chain.append(commit)
            if not commit.parents or commit.parents[0] == self.tip:
                return chain[::-1] if (self.tip is None) == (not commit.parents) else None
            commit = self._history.commit(commit.parents[0])
        return [] if commit.id == self.tip else None

    def _add(self, commits: list[Commit]) -> None:
        added = "".join(map(_line, commits))
        self._lines += added.encode()
        self._unsaved += len(commits)
        if self._by_id is not None:
            self._file_under_keys(self._by_id, added)

    def _search(self, text: str) -> Iterator[tuple[int, str, LogEntry]]:
        """The start, slot and entry of each line that holds `text`."""
        lines, wanted, end = self._lines, text.encode(errors="replace"), 0
        while (found := lines.find(wanted, end)) >= 0:
            start, end = lines.rfind(b"\n", 0, found + 1), lines.find(b"\n", found + 1)
            end = len(lines) if end < 0 else end
            yield start, *_parse(lines[start + 1 : end].decode())

    def _is_first(self, start: int, entry: LogEntry) -> bool:
        return start == next(at for at, _, other in self._search(f"\t{entry.id}\t") if other.id == entry.id)

    def _dictionaries(self, searches: int = 1) -> dict[str, LogEntry] | None:
        """Counts searches that are about to be made. None while they cost less than the dictionaries would."""
        self._searches += searches
        if self._by_id is None and self._searches > _SEARCHES_BEFORE_DICTIONARIES:
            self._by_id = {}
            self._file_under_keys(self._by_id, self._lines.decode())
        return self._by_id

    def _file_under_keys(self, by_id: dict[str, LogEntry], lines: str) -> None:
        for slot, entry in map(_parse, lines.split("\n")[1:]):
            if entry.id not in by_id:
                by_id[entry.id] = entry
                self._by_slot.setdefault(slot, []).append(entry)
                self._slots_by_kind.setdefault(entry.kind, {})[slot] = None

    def _load(self) -> _Saved | None:
        data = cache_files.read(str(self._history.repository.path), _FILE)
        return _Saved(data[:20], int.from_bytes(data[20:28]), data[28:]) if data else None

    def _save(self, tip: bytes) -> None:
        cache_files.write(str(self._history.repository.path), _FILE, tip + self._depth.to_bytes(8) + self._lines)
        self._unsaved = 0


def _line(commit: Commit) -> str:
    """A trailer holds no line end, and no tab unless it was forged."""
    slot, kind, id = [text.replace("\t", " ") for text in (commit.trailer("Slot"), commit.kind, commit.trailer("Id"))]
    return f"\n{slot}\t{kind}\t{id}\t{commit.tree.hex()}"


def _parse(line: str) -> tuple[str, LogEntry]:
    slot, kind, id, tree = line.split("\t")
    return slot, LogEntry(kind, id, bytes.fromhex(tree))
