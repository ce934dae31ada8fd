"""Reading a recorded command back: its calls, its end, its command line and its input."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from gitstate._errors import CallNotFound, InvalidArgument
from gitstate._format.commits import Commit
from gitstate._recording.protocols.messages import as_object
from gitstate._store.call_entries import load_call
from gitstate._store.call_log import CallLog, slot_for
from gitstate._store.history import MAIN
from gitstate._store.interface import call_log_of, history_of
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._values.records import Call, StepRecord

MODEL, EXIT = "model", "exit"
COMMAND_SLOT, INPUT_SLOT = slot_for("command"), slot_for("input")

_INTERRUPTIONS = ("KeyboardInterrupt", "CancelledError", "SystemExit", "AbortError")


@dataclass(eq=False)
class Record:
    """One step of a recorded command, and its one call. Bodies are read when they are needed."""

    log: CallLog
    commit: Commit
    step: StepRecord
    label: str
    """What a user calls it: `model#3`."""
    execution: int
    kept: bool = True
    """Whether it lies before the fork point. In a replay all do."""
    used: bool = False
    was_interrupted: bool = False
    """Whether its tool's error is only the signal that ended the command."""

    @property
    def id(self) -> str:
        return self.step.calls[0]["id"]

    @property
    def kind(self) -> str:
        return self.step.calls[0]["kind"]

    @property
    def name(self) -> str:
        return self.step.calls[0]["name"]

    @functools.cached_property
    def fields(self) -> dict[str, Any]:
        if entry := self.log.find(self.id):
            return self.log.fields(entry)
        raise CallNotFound(
            "This run's calls were dropped, or left out when it was shared. Its command cannot be replayed or forked "
            "without them, since they are what its requests are matched to.",
            "Use a copy that has its gitstate-calls branch, or record the command again.",
            call=self.id,
        )

    @property
    def key(self) -> str:
        return str(self.fields.get("key", ""))

    @property
    def group(self) -> tuple[str, str, int]:
        items = self.fields.get("items")
        return self.kind, self.name, items if type(items) is int else 0

    @property
    def is_uncovered(self) -> bool:
        return bool(self.step.meta.get("uncovered"))

    @property
    def is_finished(self) -> bool:
        return bool(self.fields.get("complete", True))

    @property
    def has_outcome(self) -> bool:
        return self.is_finished and not self.was_interrupted

    @property
    def is_abandoned(self) -> bool:
        """Whether the command, or the upstream, went away before the call had its outcome."""
        return not self.has_outcome or failure_details(self.fields.get("error")).get("reason") == "left"

    def load(self) -> Call:
        return load_call(self.log, self.id)

    def answered(self) -> Call:
        """Without its request, which is most of a model call's size."""
        entry = self.log.find(self.id)
        assert entry or self.fields
        fields = {name: value for name, value in self.fields.items() if name in Call.__dataclass_fields__}
        return Call(**{**fields, "response": entry and self.log.body(entry, "response"), "id": self.id})

    def asked(self) -> Call:
        """The request as the command made it, before a fork gave it another model."""
        call = self.load()
        original = self.fields.get("asked")
        return replace(call, request=call.request | original) if type(original) is dict else call


class Recording(NamedTuple):
    records: list[Record]
    exit: Snapshot | None
    """None if the command's end was not recorded."""


class Launch(NamedTuple):
    """How a run's command was started. All is empty where the calls were dropped."""

    command: list[str]
    variables: list[str]
    """Those that were proxied beside the usual four."""
    keys: list[str]
    """The vendors' key variables that were set."""
    stdin: bytes | None
    """None if it read a terminal, or too much to keep."""


def is_command(run: Run) -> bool:
    history = history_of(run)
    return "command" in history.settings(history.head(MAIN)).origin


def read_recording(run: Run, head: Commit) -> Recording:
    if not is_command(run):
        raise InvalidArgument(
            f"Run {run.name!r} is not the recording of a command.",
            "Give the workflow's file in place of `-- COMMAND`, or record the command with `gitstate record`.",
        )
    history, log = history_of(run), call_log_of(run)
    records, ending, execution, counts = list[Record](), None, 0, dict[str, int]()
    for commit in reversed(list(history.lineage(head, follow_adopted=True))):
        if commit.kind == "fork":
            records, execution = taken_up(records, history.step(commit).branch), execution + 1
        if not commit.trailer("Position"):
            continue
        step = history.step(commit)
        counts[commit.subject] = counts.get(commit.subject, 0) + 1
        if step.calls:
            label = commit.id.hex()[:8] if step.kind == "failure" else f"{step.name}#{counts[commit.subject]}"
            records.append(Record(log, commit, step, label, execution))
        elif step.name == EXIT:
            ending = Snapshot(run, commit)
    if ending is None or (ending.step.error or {}).get("type") == "CommandKilled":
        _note_interrupted(records)
    return Recording(records, ending)


def taken_up(records: list[Record], branch: str) -> list[Record]:
    """A fork that goes on after a stop makes again the calls that the stop cut short."""
    _note_interrupted([record for record in records if record.step.branch == branch])
    return [record for record in records if not (record.step.branch == branch and record.is_abandoned)]


def _note_interrupted(records: list[Record]) -> None:
    """An error that the command got past, as when its own timeout cancels a tool, stays the tool's outcome."""
    for record in reversed(records):
        if not record.log.find(record.id) or (record.kind == "model" and not record.is_abandoned):
            return
        record.was_interrupted = as_object(record.fields.get("error")).get("type") in _INTERRUPTIONS


def failure_details(error: Any) -> dict[str, Any]:
    """Of a recorded `ModelError`: its `status` and `body`, or the `reason` why there is none."""
    return as_object(as_object(as_object(error).get("attributes")).get("details"))


def read_launch(run: Run) -> Launch:
    log = call_log_of(run)
    began, ended = (next(iter(log.in_slot(slot)), None) for slot in (COMMAND_SLOT, INPUT_SLOT))
    fields = log.fields(began) if began else {}
    stdin = log.body(ended, "stdin") if ended else None
    return Launch(
        _words(fields.get("command")),
        _words(fields.get("variables")),
        _words(fields.get("keys")),
        stdin.encode() if type(stdin) is str else stdin if type(stdin) is bytes else None,
    )


def _words(value: Any) -> list[str]:
    return [str(word) for word in value] if type(value) is list else []
