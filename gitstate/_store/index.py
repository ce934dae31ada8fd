"""The summaries of all of a store's runs, kept so that a query reads only the runs that have changed.

Each query compares every run with its row's quick stamp. A row that is new to this process, and a few others in
turn, are compared with their thorough stamp too. The rows in memory answer; the file only passes them on.
"""

from __future__ import annotations

import contextlib
import heapq
import os
import time
import typing
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from gitstate._errors import GitStateError, InvalidArgument, RunNotFound
from gitstate._storage import disk, locks
from gitstate._store.history import MAIN, nearest
from gitstate._store.index_file import IndexFile
from gitstate._store.index_rows import Row, stamps, unchanged
from gitstate._store.prices import price_list_version
from gitstate._store.summary import Summarised
from gitstate._values.labels import check_labels
from gitstate._values.paths import brief
from gitstate._values.records import Status

STATUSES: tuple[str, ...] = typing.get_args(Status)
Statuses: TypeAlias = Status | Collection[Status] | None

_ROW_VERSION = 2
"""Raise it whenever the same run would give another row."""
_THOROUGH_PER_QUERY = 100
_SECONDS_BETWEEN_SAVES = 0.5
"""About the most work that a query loses if it is killed."""


@dataclass(frozen=True)
class Query:
    """The runs that meet every condition that is given."""

    status: frozenset[str] | None = None
    ready: bool | None = None
    labels: Mapping[str, str] | None = None
    workflow: str | None = None
    stalled: bool = False
    """Only those that need a runner: they are ready, or theirs died."""

    def select(self, rows: Iterable[Row], now: float) -> list[Row]:
        """By name."""
        if (statuses := self.status) is not None:
            rows = [row for row in rows if row.status in statuses]
        if self.ready is not None:
            rows = [row for row in rows if (row.ready_at <= now) == self.ready]
        if self.stalled:
            rows = [row for row in rows if row.ready_at <= now or (row.status == "failed" and not row.has_error)]
        if self.workflow is not None:
            rows = [row for row in rows if row.workflow == self.workflow]
        for name, value in (self.labels or {}).items():
            rows = [row for row in rows if row.labels.get(name) == value]
        return sorted(rows, key=lambda row: row.name)


def check_query(status: object = None, ready: object = None, labels: object = None, workflow: object = None) -> Query:
    wanted: list[Any] = list(status) if isinstance(status, list | tuple | set | frozenset) else [status]
    for word in () if status is None else wanted:
        if word not in STATUSES:
            close = nearest(word[:50], STATUSES) if isinstance(word, str) else ""
            raise InvalidArgument(f"{brief(word)} is not a status.", f"{close}They are {', '.join(STATUSES)}.")
    if not (ready is None or isinstance(ready, bool)):
        raise InvalidArgument(f"ready= is {brief(ready)}.", "Give True or False.")
    if not (workflow is None or isinstance(workflow, str)):
        raise InvalidArgument(f"workflow= is {brief(workflow)}.", "Give the workflow's name.")
    return Query(None if status is None else frozenset(wanted), ready, check_labels(labels), workflow)


class Listing(NamedTuple):
    rows: list[Row]
    unreadable: dict[str, GitStateError]
    """By name, whatever the query. They are tried again each time."""


class Unreadable(NamedTuple):
    name: str
    error: GitStateError


class Scan(NamedTuple):
    """A query's answer, before the runs that have changed are read."""

    known: list[Row]
    """The matches among the other runs, by name."""
    unread: list[str]
    reading: Generator[Row | Unreadable, None, None]
    """Reads the `unread` runs by name, and gives those that match. Closing it saves what it has read."""

    def by_name(self) -> Iterator[Row | Unreadable]:
        return heapq.merge(self.known, self.reading, key=lambda run: run.name)

    def listing(self) -> Listing:
        listing = Listing([], {})
        with contextlib.closing(self.reading):
            for run in self.by_name():
                if isinstance(run, Row):
                    listing.rows.append(run)
                else:
                    listing.unreadable[run.name] = run.error
        return listing


class Source(NamedTuple):
    """What the index asks of its store."""

    name_of: Callable[[str], str | None]
    """The name of the run in a folder, if it holds one."""
    read: Callable[[str], Summarised]


class Index:
    """Each `Store` has one. Threads share it with no lock: at worst, two of them read the same run."""

    def __init__(self, store: str) -> None:
        self._store = store
        self._rows: dict[str, Row] = {}
        self._is_loaded = False
        self._turn = 0

    def scan(self, query: Query, source: Source) -> Scan:
        rows, changed = dict[str, Row](), dict[str, str]()
        with self._opened() as store:
            if store is not None:
                folders = os.listdir(store)
                rows = self._still_true(store, folders)
                changed = {each: name for each in folders if each not in rows and (name := source.name_of(each))}
                if changed or len(rows) < len(self._rows) or not self._is_loaded:
                    self._load(store, rows, changed)
        self._rows, self._is_loaded = rows, True
        unread = dict(sorted((name, folder) for folder, name in changed.items() if folder not in rows))
        return Scan(query.select(rows.values(), time.time()), list(unread), self._read(query, source, unread, rows))

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int | None]:
        """A descriptor of the store's folder, if there is one."""
        with disk.explained("read", self._store), contextlib.ExitStack() as closing:
            store = None
            with contextlib.suppress(FileNotFoundError):
                store = os.open(self._store, os.O_RDONLY | os.O_DIRECTORY)
                closing.callback(os.close, store)
            yield store

    def _file(self) -> IndexFile:
        return IndexFile(self._store, f"{_ROW_VERSION} {price_list_version()}")

    def _still_true(self, store: int, folders: list[str]) -> dict[str, Row]:
        start = self._turn if self._turn < len(folders) else 0
        self._turn = start + _THOROUGH_PER_QUERY
        rows = unchanged(store, folders, self._rows)
        for folder in folders[start : start + _THOROUGH_PER_QUERY]:
            if folder in rows and rows[folder].thorough != stamps(store, folder).thorough:
                del rows[folder]
        for folder in [folder for folder, row in rows.items() if row.status == "running"]:
            if not self._is_leased(folder):
                del rows[folder]
        return rows

    def _load(self, store: int, rows: dict[str, Row], changed: Collection[str]) -> None:
        """Add to `rows` those that the file has right, and erase from the file the runs that are gone."""
        file = self._file()
        saved = file.load(changed if self._is_loaded else None)
        file.erase([folder for folder in {*saved, *self._rows} if folder not in rows and folder not in changed])
        for folder in changed:
            if record := saved.pop(folder, None):
                row = Row.decode(record)
                is_same = row.thorough == stamps(store, folder).thorough
                if is_same and (row.status != "running" or self._is_leased(folder)):
                    rows[folder] = row

    def _read(
        self, query: Query, source: Source, unread: Mapping[str, str], rows: dict[str, Row]
    ) -> Generator[Row | Unreadable, None, None]:
        """Add to `rows`, and to the file, each run that its stamps can vouch for."""
        if not unread:
            return
        with self._opened() as store:
            if store is None:
                return
            file, unsaved, saved_at = self._file(), dict[str, bytes](), time.monotonic()

            def save() -> None:
                file.save(unsaved, lambda folder: bool(unchanged(store, [folder], rows)))
                unsaved.clear()

            try:
                for name, folder in unread.items():
                    before = stamps(store, folder)  # before, so that a race reads as a change
                    try:
                        found = source.read(name)
                    except RunNotFound:
                        continue
                    except GitStateError as error:
                        yield Unreadable(name, error)
                        continue
                    row = Row.of(found, before)
                    if before.settled and not any("/" in ref for ref in found.refs):  # a/b is locked in another folder
                        rows[folder], unsaved[folder] = row, row.encode()
                    if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                        save()
                        saved_at = time.monotonic()
                    yield from query.select([row], time.time())
            finally:
                save()

    def _is_leased(self, folder: str) -> bool:
        """A runner's death changes no file."""
        try:
            return locks.is_claimed(locks.claim_path(f"{self._store}/{folder}", MAIN))
        except OSError:
            return False


def forget(runs: Collection[os.PathLike[str]]) -> None:
    """Erase what the index file says of these repositories, once they or their calls are gone."""
    for store in {os.path.dirname(run) for run in runs}:
        IndexFile(store).erase([os.path.basename(run) for run in runs if os.path.dirname(run) == store])
