"""Pending writes: what tasks wrote after a checkpoint. They are not state yet, so they go in the call log."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gitstate._format.entries import WRITES
from gitstate._store.call_log import CallLog, LogEntry, slot_for


class Write(NamedTuple):
    """Tuples of these sort in the order in which LangGraph applies them."""

    path: str
    task: str
    number: int
    """Its place among the task's writes. An error, interrupt or resume value has a fixed negative one."""
    channel: str
    value: Any
    """In plain form."""


@functools.lru_cache(maxsize=64)
def _slot(ns: str, checkpoint_id: str) -> str:
    return slot_for("langgraph", ns, checkpoint_id)


def add_writes(log: CallLog, ns: str, checkpoint_id: str, writes: Sequence[Write]) -> str:
    """Store writes of one task, all or none, and give their entry's id."""
    first = writes[0]
    fields = {
        "task": first.task,
        "path": first.path,
        "channels": {str(write.number): write.channel for write in writes},
    }
    values = list({write.number: write.value for write in writes}.values())
    return log.append(WRITES, "writes", _slot(ns, checkpoint_id), fields, {"values": values})


def read_writes(log: CallLog, ns: str, checkpoint_id: str, known: Mapping[str, list[Write]]) -> list[Write]:
    """Of writes with one task and number the first stands; if the number is negative, the last.

    `known` are entries, by id, that need not be read.
    """
    writes: dict[tuple[str, int], Write] = {}
    for entry in log.in_slot(_slot(ns, checkpoint_id)):
        for write in known.get(entry.id) or _read_entry(log, entry):
            if write.number < 0 or (write.task, write.number) not in writes:
                writes[write.task, write.number] = write
    return sorted(writes.values(), key=lambda write: write[:3])


def _read_entry(log: CallLog, entry: LogEntry) -> list[Write]:
    fields = log.fields(entry)
    pairs = zip(fields["channels"].items(), log.body(entry, "values"), strict=True)
    return [Write(fields["path"], fields["task"], int(number), channel, value) for (number, channel), value in pairs]
