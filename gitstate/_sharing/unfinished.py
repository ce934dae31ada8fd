"""The effects of steps that have not finished, which no snapshot shows and no copy of a run may forget."""

from __future__ import annotations

import functools
import hashlib
import re
from collections import Counter
from typing import Any

from gitstate._format.entries import EFFECT, STATUS, TASK
from gitstate._recording.attempts import WITHHELD, read_attempts
from gitstate._sharing.workspace import Heads
from gitstate._store.call_entries import write_call
from gitstate._store.call_log import CallLog, slot_for
from gitstate._store.history import CALLS_BRANCH, History
from gitstate._store.progress import last_report, record_status
from gitstate._values.records import Call

_ADOPTION = re.compile(r"-[0-9a-f]{7}\Z")


def unfinished_slots(history: History, log: CallLog, heads: Heads) -> list[str]:
    """The slots of the steps that have begun an effect, and that these heads do not show as finished."""
    if not (slots := log.slots_with(EFFECT)):
        return []
    listings: dict[str, list[tuple[bytes, bool]]] = {}
    for commit in history.walk(id for branch, id in heads.items() if branch != CALLS_BRANCH):
        for call in history.step(commit).calls if commit.kind not in ("failure", "manual") else ():
            listings.setdefault(call["id"], []).append((commit.id, bool(call.get("reused"))))

    @functools.cache
    def commits_of(series: str) -> set[bytes]:
        """Those on its branch, and on that branch's lanes."""
        branch = series if series in heads else _ADOPTION.sub("", series)
        own = re.compile(rf"{re.escape(branch)}(?:(?:-[0-9a-f]{{7}})?(?:\.[0-9]+\.[0-9]+)+)?")
        return {commit.id for commit in history.walk(id for name, id in heads.items() if own.fullmatch(name))}

    def is_finished(slot: str) -> bool:
        entries = log.in_slot(slot)
        found = [listing for entry in entries for listing in listings.get(entry.id, ())]
        if not found or not all(is_reused for _, is_reused in found):
            return bool(found)
        # A fork that reuses a record does not finish the step that made it.
        series = next(log.fields(entry) for entry in entries if entry.kind == EFFECT.name).get("series", "")
        return not commits_of(series) or any(id in commits_of(series) for id, _ in found)

    return [slot for slot in slots if not is_finished(slot)]


def tell_unfinished(source: History, heads: Heads, copy: History) -> None:
    """Give a copy that has `heads` but not their calls what keeps it from repeating an effect or passing for done."""
    ours, theirs = CallLog(source), CallLog(copy)
    slots = unfinished_slots(source, ours, heads)
    withheld = {key for slot in slots for key in _note_effects(ours, theirs, slot)}
    _close_notes(ours, theirs, withheld)
    for turn in ours.slots_with(TASK) if withheld else ():  # a thread finds a node's slot by these
        for entry in ours.in_slot(turn):
            fields = ours.fields(entry)
            if theirs.in_slot(slot_for("langgraph-calls", fields["task"])) and not theirs.find(entry.id):
                theirs.append(TASK, "task", turn, fields, id=entry.id)
    reported, held = set(ours.slots_with(STATUS)), copy.heads()
    for branch, id in heads.items():
        if slot_for("status", branch) in reported and held.get(branch) == id:
            report = last_report(source, ours, branch)
            if report.get("status") != "done" and last_report(copy, theirs, branch).get("status") == "done":
                record_status(theirs, branch, **without_text(report))


def without_text(status: dict[str, Any]) -> dict[str, Any]:
    """An error may quote a prompt or an answer."""
    return {name: value for name, value in status.items() if name not in ("error", "log", "branch")}


def _note_effects(ours: CallLog, theirs: CallLog, slot: str) -> list[str]:
    """Gives the keys of the notes. A note holds no digest of the request, since that would confirm a guess."""
    attempts, keys = read_attempts(ours, [slot]), []
    begun = [ours.fields(entry) for entry in ours.in_slot(slot) if entry.kind == EFFECT.name]
    counts = Counter(fields.get("name") for fields in begun)
    for known in attempts.effects + attempts.unknown:
        keys.append(key := known.key if known.is_withheld else WITHHELD + known.id)
        id = hashlib.sha256(key.encode()).hexdigest()[:32]
        if not (theirs.find(known.id) or theirs.find(id)):
            place = {"step": known.step, "position": known.position, "series": attempts.series}
            is_only = known.name in attempts.only if known.is_withheld else counts[known.name] == 1
            fields = {"name": known.name, "key": key, **place, **({"only": True} if is_only else {})}
            theirs.append(EFFECT, f"begin {known.name}", slot, fields, id=id)
    return keys


def _close_notes(ours: CallLog, theirs: CallLog, still_open: set[str]) -> None:
    """Those from an earlier push whose effect has since been settled as not done, or is listed by a snapshot."""
    error = {"type": "Superseded", "message": "The run that this was copied from has got past it."}
    for slot in theirs.slots_with(EFFECT):
        attempts = read_attempts(theirs, [slot])
        for known in attempts.unknown:
            is_ours = known.is_withheld and ours.find(known.key.removeprefix(WITHHELD))
            if is_ours and known.key not in still_open:
                call = Call(name=known.name, error=error, effect=True)
                write_call(theirs, call, slot, key=known.key, attempt=attempts.attempt, settled={"agent": "gitstate"})
