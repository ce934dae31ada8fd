"""The summaries of all of a store's runs, kept so that a query reads only the runs that have changed.

Each query compares every run with its row's quick stamp. A row that is new to this process, and a few others in
turn, are compared with their thorough stamp too. The rows in memory answer; the file only passes them on.
"""

from __future__ import annotations

import os
import time
import typing
from collections.abc import Callable, Collection, Iterable, Mapping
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
_SAVED_AT_ONCE = 1000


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


class Source(NamedTuple):
    """What the index asks of its store."""

    name_of: Callable[[str], str | None]
    """The name of the run in a folder, if it holds one."""
    read: Callable[[str], tuple[Summarised, Collection[str]]]
    """A run's summary, and its refs."""


class Index:
    """Each `Store` has one. Threads share it with no lock: at worst, two of them read the same run."""

    def __init__(self, store: str) -> None:
        self._store = store
        self._rows: dict[str, Row] = {}
        self._is_loaded = False
        self._turn = 0

    def select(self, query: Query, source: Source) -> Listing:
        with disk.explained("read", self._store):
            try:
                store = os.open(self._store, os.O_RDONLY | os.O_DIRECTORY)
            except FileNotFoundError:
                self._rows = {}
                return Listing([], {})
            try:
                rows, unreadable = self._refresh(store, source)
            finally:
                os.close(store)
        return Listing(query.select(rows, time.time()), unreadable)

    def _refresh(self, store: int, source: Source) -> Listing:
        folders, known = os.listdir(store), self._rows
        start = self._turn if self._turn < len(folders) else 0
        self._turn = start + _THOROUGH_PER_QUERY
        rows = unchanged(store, folders, known)
        for folder in folders[start : start + _THOROUGH_PER_QUERY]:
            if folder in rows and rows[folder].thorough != stamps(store, folder).thorough:
                del rows[folder]
        for folder in [folder for folder, row in rows.items() if row.status == "running"]:
            if not self._is_leased(folder):
                del rows[folder]
        changed = {folder: name for folder in folders if folder not in rows and (name := source.name_of(folder))}
        listing = Listing([], {})
        if changed or len(rows) < len(known) or not self._is_loaded:
            listing = self._update(store, source, rows, changed, known)
        self._rows, self._is_loaded = rows, True
        return Listing([*rows.values(), *listing.rows], listing.unreadable)

    def _update(
        self, store: int, source: Source, rows: dict[str, Row], changed: dict[str, str], known: Mapping[str, Row]
    ) -> Listing:
        """Add the changed runs to `rows`, and give those that no stamp can vouch for."""
        file = IndexFile(self._store, f"{_ROW_VERSION} {price_list_version()}")
        saved = file.load(changed if self._is_loaded else None)
        file.erase([folder for folder in {*saved, *known} if folder not in rows and folder not in changed])
        passing, unsaved = Listing([], {}), dict[str, bytes]()

        def save() -> None:
            file.save(unsaved, lambda folder: bool(unchanged(store, [folder], rows)))
            unsaved.clear()

        for folder, name in changed.items():
            before, record = stamps(store, folder), saved.pop(folder, None)  # before, so that a race reads as a change
            row = Row.decode(record) if record else None
            if row and row.thorough == before.thorough and (row.status != "running" or self._is_leased(folder)):
                rows[folder] = row
                continue
            try:
                found, refs = source.read(name)
            except RunNotFound:
                continue
            except GitStateError as error:
                passing.unreadable[name] = error
                continue
            row = Row.of(found, before)
            if before.settled and not any("/" in ref for ref in refs):  # a/b is locked in another folder
                rows[folder], unsaved[folder] = row, row.encode()
            else:
                passing.rows.append(row)
            if len(unsaved) >= _SAVED_AT_ONCE:
                save()
        save()
        return passing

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
