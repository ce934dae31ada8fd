"""Where a LangGraph thread keeps calls: each task's in a slot of its own, and a note of the task in its turn's slot.

A turn is all that follows one finished checkpoint, on every branch, until the graph finishes again.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from gitstate._format.commits import Commit
from gitstate._format.entries import CALL, TASK, entry_kind
from gitstate._store.call_entries import summarise
from gitstate._store.call_log import CallLog, LogEntry, slot_for
from gitstate._store.history import History
from gitstate._store.thread_status import next_nodes
from gitstate._values.records import Call, CallSummary

INTERRUPTS = ("GraphInterrupt", "NodeInterrupt")

_SUMMARISED = ("kind", "name", "model", "temperature", "input_tokens", "output_tokens", "effect")


class Task(NamedTuple):
    """One node's work after one checkpoint."""

    task: str
    ns: str
    """`NODE:TASK` for it and for each task that it runs within, outermost first and joined by "|"."""
    within: list[list[str]]
    """The namespace and the checkpoint of each of those tasks' graphs."""

    @property
    def slot(self) -> str:
        return slot_for("langgraph-calls", self.task)

    @property
    def node(self) -> str:
        return self.node_in(self.within[-1][0])

    def node_in(self, ns: str) -> str:
        return self.ns.removeprefix(ns).lstrip("|").partition(":")[0]

    def checkpoint_in(self, ns: str) -> str | None:
        return next((id for outer, id in self.within if outer == ns), None)


def turn_slot(finished: str) -> str:
    """`finished` is the id of the checkpoint before the turn, or "" for the first."""
    return slot_for("langgraph-tasks", finished)


def note_task(log: CallLog, turn: str, task: Task) -> None:
    log.append(TASK, "task", turn, task._asdict())


def tasks_in(log: CallLog, turn: str) -> dict[str, Task]:
    notes = map(log.fields, log.in_slot(turn))
    return {note["task"]: Task(note["task"], note["ns"], note["within"]) for note in notes}


def calls_of(log: CallLog, task: Task) -> Iterator[tuple[LogEntry, dict[str, Any]]]:
    return ((entry, log.fields(entry)) for entry in log.in_slot(task.slot) if entry.kind == CALL.name)


def is_interrupt(fields: dict[str, Any]) -> bool:
    return fields.get("error", {}).get("type") in INTERRUPTS


def summaries_of(log: CallLog, task: Task) -> Iterator[CallSummary]:
    """Of all its attempts. A tool that stopped to ask a person is listed once it has ended."""
    for entry, fields in calls_of(log, task):
        if not is_interrupt(fields):
            call = Call(id=entry.id, **{name: fields[name] for name in _SUMMARISED if name in fields})
            yield summarise(call, reused=bool(fields.get("reused")))


def tasks_after(history: History, log: CallLog, commit: Commit) -> list[Task]:
    """Those that began at a checkpoint of the top graph, and made calls. Only a later checkpoint would list them."""
    id, finished = history.step(commit).meta["langgraph"]["checkpoint"]["id"], ""
    for earlier in history.lineage(commit, follow_adopted=True):
        record = None if earlier.by_hand else history.step(earlier).meta.get("langgraph")
        if record and not any(next_nodes(history, earlier, record)):
            finished = record["checkpoint"]["id"]
            break
    return [task for task in tasks_in(log, turn_slot(finished)).values() if task.checkpoint_in("") == id]


def copy_calls(source: CallLog, target: CallLog, checkpoints: set[str], listed: set[str]) -> None:
    """Copy the tasks that follow one of the top graph's `checkpoints`, or made one of the `listed` calls."""
    for turn in source.slots_with(TASK):
        for task in tasks_in(source, turn).values():
            entries = source.in_slot(task.slot)
            if task.checkpoint_in("") not in checkpoints and listed.isdisjoint(entry.id for entry in entries):
                continue
            if not target.in_slot(task.slot):
                note_task(target, turn, task)
            for entry in entries:
                if not target.find(entry.id):
                    fields = source.fields(entry)
                    is_call = entry.kind == CALL.name
                    subject = f"{fields.get('kind', 'tool') if is_call else 'begin'} {fields['name']}"
                    bodies = {name: source.body(entry, name) for name in ("request", "response")[: 1 + is_call]}
                    target.append(entry_kind(entry.kind), subject, task.slot, fields, bodies, id=entry.id)
