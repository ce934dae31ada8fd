"""Sources of answers that no model or tool gave: a person's edit, and the stand-ins of a trial."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from gitstate._recording.edits import Edit, as_edit
from gitstate._recording.protocols import read_answer, render_response
from gitstate._recording.sources import CallSource
from gitstate._store.call_entries import load_call, read_call, write_call
from gitstate._store.call_log import CallLog, slot_for
from gitstate._values.identity import request_key
from gitstate._values.records import Call, StepRecord


class PlannedEdit(NamedTuple):
    """An edit that has been found to fit its step."""

    record: Call
    fields: dict[str, Any]

    def store(self, log: CallLog, branch: str) -> None:
        """Before the fork runs, so that a resume applies the edit too."""
        write_call(log, self.record, slot_for("edit", branch), **self.fields)


def plan_edit(edit: Edit, step: StepRecord, log: CallLog, plain: Callable[[Any], Any]) -> PlannedEdit:
    index = edit.index_in(step)
    recorded = load_call(log, step.calls[index]["id"])
    alike = {at: call for at, call in enumerate(step.calls) if call["name"] == recorded.name and not call.get("inner")}
    keys = {at: request_key(load_call(log, call["id"])) for at, call in alike.items()}
    key, before = keys.pop(index), [other for at, other in keys.items() if at < index]
    fields = {"key": key, "instead_of": recorded.id, "turn": len(before), "repeats": before.count(key)}
    fields["others"] = [alike[at]["id"] for at in keys]
    return PlannedEdit(edit.applied_to(recorded, plain), fields)


class Edited(CallSource):
    """Gives a fork's edit to one call: the one with the recorded request, or else the one in its place."""

    def __init__(self, log: CallLog, branch: str, on_use: Callable[[str], None]) -> None:
        """`on_use` is given the id of the record that the edit replaces."""
        self._log, self._slot, self._on_use = log, slot_for("edit", branch), on_use
        entries = ((entry, log.fields(entry)) for entry in reversed(log.in_slot(self._slot)))
        found = next((found for found in entries if "turn" in found[1]), None)
        self._fields: dict[str, Any] = found[1] if found else {}
        self._edit = read_call(log, found[0]) if found else None
        self._others = {request_key(load_call(log, id)) for id in self._fields.get("others", ())}
        self._of_its_name = self._with_its_key = 0

    def answer(self, call: Call, key: str) -> Call | None:
        edit = self._edit
        if edit is None or (call.kind, call.name) != (edit.kind, edit.name):
            return None
        is_as_recorded = key == self._fields["key"]
        self._of_its_name += 1
        self._with_its_key += is_as_recorded
        # Calls made side by side arrive in any order, so one with another recorded request is never in its place.
        is_in_place = self._of_its_name > self._fields["turn"] and key not in self._others
        if not (self._with_its_key > self._fields["repeats"] if is_as_recorded else is_in_place):
            return None
        self._edit = None
        self._on_use(self._fields["instead_of"])
        if is_as_recorded:
            return edit
        said = read_answer(edit.response) if call.kind == "model" else None
        return write_call(
            self._log, as_edit(call, render_response(call, said) if said else edit.response), self._slot, key=key
        )

    def retry(self) -> None:
        """A further attempt asks again, if the first one got as far as the edit."""
        self._of_its_name = self._with_its_key = 0


class StandIns(NamedTuple):
    """Results for tools that a trial does not run. It holds only data, so that a worker can be sent it."""

    stubs: Mapping[str, Any]
    """By tool, the result that it gets whatever its arguments."""
    effects: Mapping[str, Any]
    """By name, what an effect gave in the recording. One that the recording never made gets None."""

    def stub(self, call: Call) -> Call | None:
        return as_edit(call, self.stubs[call.name]) if call.kind == "tool" and call.name in self.stubs else None

    def effect(self, call: Call) -> Call | None:
        return as_edit(call, self.effects.get(call.name)) if call.effect else None


class StandIn(CallSource):
    """Answers with what `give` makes up, and has `write` keep that."""

    def __init__(self, give: Callable[[Call], Call | None], write: Callable[[Call, str], Call]) -> None:
        self._give, self._write = give, write

    def answer(self, call: Call, key: str) -> Call | None:
        given = self._give(call)
        return given and self._write(given, key)
