"""The list of runs. The store's index filters it, so the page gets only the rows that it shows."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter
from typing import Literal

from gitstate._errors import GitStateError
from gitstate._store.index import Query
from gitstate._store.index_rows import Row
from gitstate._store.interface import select_runs
from gitstate._store.store import Store
from gitstate_daemon.viewer import runs
from gitstate_daemon.viewer.outlines import Document

Order = Literal["updated", "cost", "tokens", "steps", "name"]

_MOST_LABELS = 200
_SECONDS_FOR_GOALS = 0.3


class RunList:
    """Keeps each run's row until the run changes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._known: dict[str, tuple[Row, Document]] = {}

    def select(self, words: str, status: str, label: str, order: Order, limit: int) -> Document:
        """The index holds no goals. They are read for the rows shown, and for a filter a batch at a time."""
        with self._lock:
            everything, deadline = self._rows(), time.monotonic() + _SECONDS_FOR_GOALS
            statuses = Counter(status for row in everything for status in _statuses(row))
            labels = Counter(label for row in everything for label in row["labels"])
            rows = [row for row in everything if status in ("", *_statuses(row)) and label in ("", *row["labels"])]
            rows.sort(key=lambda row: row["name"] if order == "name" else -(row.get(order) or 0))
            unread = 0
            if wanted := words.lower().split():
                for row in rows:
                    if "goal" not in row and time.monotonic() < deadline:
                        self._add_goal(row)
                unread = sum("goal" not in row for row in rows)
                rows = [row for row in rows if all(map(_text(row).__contains__, wanted))]
            return {
                "runs": [row if "goal" in row else self._add_goal(row) for row in rows[:limit]],
                "fitting": len(rows),
                "all": len(everything),
                "unread": unread,
                "statuses": sorted(statuses.items()),
                "labels": sorted(labels.most_common(_MOST_LABELS)),
            }

    def _rows(self) -> list[Document]:
        listing, now, known = select_runs(self._store, Query()), time.time(), {}
        for row in listing.rows:
            earlier = self._known.get(row.name)
            known[row.name] = earlier if earlier and earlier[0] == row else (row, _document(row))
            known[row.name][1]["ready"] = row.ready_at <= now
        self._known = known
        damaged = [
            {"name": name, "status": "damaged", "goal": error.message, "labels": [], "ready": False}
            for name, error in listing.unreadable.items()
        ]
        return [document for _, document in known.values()] + damaged

    def _add_goal(self, row: Document) -> Document:
        row["goal"] = ""
        with contextlib.suppress(GitStateError):  # the run was removed meanwhile
            row["goal"] = runs.goal_of(self._store.open(row["name"]))
        return row


def _document(row: Row) -> Document:
    found = row.summary(0)
    labels = [f"{name}={value}" for name, value in found.labels.items()]
    return {"name": row.name, "status": row.status, "labels": labels, "updated": found.updated.timestamp()} | (
        runs.totals(found)
    )


def _statuses(row: Document) -> tuple[str, ...]:
    return (row["status"], "ready") if row["ready"] else (row["status"],)


def _text(row: Document) -> str:
    return " ".join([row["name"], *_statuses(row), *row["labels"], row.get("goal", "")]).lower()
