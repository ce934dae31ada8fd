"""What the index keeps of one run, and the stamps that tell whether that still holds.

Every writer, plain Git and older releases included, makes a lock file in refs/heads to move a branch, and that
changes the folder's time. A runner that takes a lease touches it too. So one `stat` shows whether a run has
changed, and no commit has to tell the index.
"""

from __future__ import annotations

import datetime
import json
import os
import sys
import time
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from gitstate._storage import disk, journal
from gitstate._store.history import CALLS_BRANCH, MAIN
from gitstate._store.meter import Item, Spend
from gitstate._store.summary import RunSummary, Summarised
from gitstate._values.records import Wait
from gitstate._values.tagged import dumps, loads

# These show what takes no lock: a copy over the run, a deleted file, a runner's lease.
_WATCHED = ("/refs/heads", "", f"/refs/heads/{MAIN}", f"/refs/heads/{CALLS_BRANCH}", "/objects/pack")
# File times move in ticks, so a second change within one tick leaves the same time.
_TICK_NS, _COARSE_TICK_NS = 50_000_000, 2_050_000_000
_TIMES = ("time", "created", "updated")


class Stamps(NamedTuple):
    quick: int
    thorough: int
    settled: bool
    """Whether any later change is sure to give other stamps."""


def unchanged(store: int, folders: Iterable[str], rows: Mapping[str, Row]) -> dict[str, Row]:
    """The rows whose quick stamps still hold. `store` is a descriptor of the store's folder.

    This loop is nearly all the time of a query, so it calls nothing but `stat`.
    """
    found = {}
    for folder in folders:
        if (row := rows.get(folder)) is not None:
            try:
                status = os.stat(folder + "/refs/heads", dir_fd=store)
            except OSError:
                continue
            if status.st_ino + status.st_ctime_ns == row.quick:
                found[folder] = row
    return found


def stamps(store: int, folder: str) -> Stamps:
    now, marks = time.time_ns(), []
    for part in _WATCHED:
        try:
            status = os.stat(folder + part, dir_fd=store)
            marks.append((status.st_ino, status.st_ctime_ns))
        except OSError:
            marks.append((0, 0))
    # After a power cut the journal may hold commits that the other files have lost, with their times.
    boot = zlib.crc32(disk.boot_id()) if os.access(f"{folder}/{journal.NAME}", os.F_OK, dir_fd=store) else 0
    newest = max([changed for _, changed in marks])
    tick = _TICK_NS if newest % 1_000_000_000 else _COARSE_TICK_NS
    return Stamps(sum(marks[0]), hash((*marks, boot)), now - newest > tick)


class Row(NamedTuple):
    """What queries select by, and all the rest still encoded, since most rows are never given out."""

    quick: int
    thorough: int
    name: str
    status: str
    workflow: str | None
    labels: dict[str, str]
    ready_at: float
    has_error: bool
    rest: bytes

    @classmethod
    def of(cls, found: Summarised, stamps: Stamps) -> Row:
        summary = found.summary
        rest = {name: value for name, value in vars(summary).items() if name not in (*cls._fields, "ready")}
        rest |= {name: rest[name].isoformat() for name in _TIMES}
        rest["waits"] = [
            {**vars(wait), "deadline": wait.deadline and wait.deadline.isoformat()} for wait in summary.waits
        ]
        items = [[step, model, vars(spend)] for step, model, spend in found.items]
        keys = summary.name, summary.status, summary.workflow, summary.labels, found.ready_at, bool(summary.error)
        return cls(stamps.quick, stamps.thorough, *keys, dumps(rest) + b"\n" + dumps(items))

    @classmethod
    def decode(cls, record: bytes) -> Row:
        keys, _, rest = record.partition(b"\n")
        quick, thorough, name, status, workflow, labels, ready_at, has_error = json.loads(keys.decode())
        workflow = workflow and sys.intern(workflow)
        return cls(quick, thorough, name, sys.intern(status), workflow, labels, ready_at, has_error, rest)

    def encode(self) -> bytes:
        return json.dumps(self[:-1]).encode() + b"\n" + self.rest

    def summary(self, now: float) -> RunSummary:
        fields: dict[str, Any] = loads(self.rest.partition(b"\n")[0])
        for name in _TIMES:
            fields[name] = datetime.datetime.fromisoformat(fields[name])
        fields["waits"] = [
            Wait(**{**wait, "deadline": wait["deadline"] and datetime.datetime.fromisoformat(wait["deadline"])})
            for wait in fields["waits"]
        ]
        fields["status"], fields["labels"] = self.status, dict(self.labels)
        return RunSummary(name=self.name, workflow=self.workflow, ready=self.ready_at <= now, **fields)

    def items(self) -> list[Item]:
        return [Item(step, model, Spend(**spend)) for step, model, spend in loads(self.rest.partition(b"\n")[2])]
