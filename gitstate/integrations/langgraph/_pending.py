"""Pending writes: what tasks wrote after a checkpoint. They are not state yet, so they go in the call log."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from gitstate._format.entries import WRITES
from gitstate._store.call_log import CallLog, slot_for


class Write(NamedTuple):
    """Tuples of these sort in the order in which LangGraph applies them."""

    path: str
    task: str
    number: int
    """Its place among the task's writes. An error, interrupt or resume value has a fixed negative one."""
    channel: str
    value: Any
    """In plain form."""


def _slot(ns: str, checkpoint_id: str) -> str:
    return slot_for("langgraph", ns, checkpoint_id)


def add_writes(log: CallLog, ns: str, checkpoint_id: str, writes: Sequence[Write]) -> None:
    """Store writes of one task, all or none."""
    first = writes[0]
    fields = {
        "task": first.task,
        "path": first.path,
        "channels": {str(write.number): write.channel for write in writes},
    }
    values = list({write.number: write.value for write in writes}.values())
    log.append(WRITES, "writes", _slot(ns, checkpoint_id), fields, {"values": values})


def read_writes(log: CallLog, ns: str, checkpoint_id: str) -> list[Write]:
    """Of writes with one task and number the first stands; if the number is negative, the last."""
    writes: dict[tuple[str, int], Write] = {}
    for entry in log.in_slot(_slot(ns, checkpoint_id)):
        fields = log.fields(entry)
        for (number, channel), value in zip(fields["channels"].items(), log.body(entry, "values"), strict=True):
            write = Write(fields["path"], fields["task"], int(number), channel, value)
            if write.number < 0 or (write.task, write.number) not in writes:
                writes[write.task, write.number] = write
    return sorted(writes.values(), key=lambda write: write[:3])
