"""What `why` found, and its entry in the call log."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

from gitstate._format.entries import WHY
from gitstate._recording.edits import said
from gitstate._store.call_entries import read_call
from gitstate._store.call_log import slot_for
from gitstate._store.history import MAIN
from gitstate._store.interface import call_log_of, history_of
from gitstate._store.run import Run
from gitstate._values.records import Call

Verdict: TypeAlias = Literal["found", "not_reproduced", "always_fails", "undecided"]


@dataclass(frozen=True, kw_only=True)
class Probe:
    """One try of the agent, with fresh answers and results from `step` on."""

    step: str
    snapshot: str | None
    """None for a try with every call as recorded."""
    outcome: Literal["pass", "fail", "stopped"]
    calls: int
    """The model calls that it made."""
    cost: float | None = None


@dataclass(frozen=True, kw_only=True)
class CallResult:
    """What came back from one call: a model's text, its {"text", "tool_calls"}, a tool's result, or an {"error"}."""

    call: str
    """The call's id."""
    kind: str
    name: str
    value: Any


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """The result of `gitstate.why`.

    The verdict is "found" if a step is named. It is "not_reproduced" if the run passes with its recorded calls, and
    "always_fails" if no fresh try passes. With any of those but "found", and with "undecided", `reason` says more.
    """

    verdict: Verdict
    run: str
    branch: str
    head: str
    """The snapshot that was judged."""
    snapshot: str | None = None
    """The culprit's hash."""
    step: str | None = None
    """Its name, with its turn where several steps share the name: `model#7`."""
    confidence: float = 0.0
    """The chance that the verdict is right. For "undecided", that of the likeliest suspect."""
    rescued: str | None = None
    """The branch that holds a try which passed."""
    rescuing_snapshot: str | None = None
    """The step of that branch which took the culprit's place."""
    recorded: CallResult | None = None
    rescuing: CallResult | None = None
    probes: int = 0
    calls: int = 0
    """The model calls of all probes and of a judge."""
    cost: float | None = 0.0
    """In US dollars, of the calls that have a price. None if none has."""
    reason: str = ""
    notes: list[str] = field(default_factory=list)
    tried: list[Probe] = field(default_factory=list)


def said_by(call: Call) -> CallResult:
    value = {"error": {key: call.error.get(key) for key in ("type", "message")}} if call.error else said(call)
    return CallResult(call=call.id, kind=call.kind, name=call.name, value=value)


def store_diagnosis(run: Run, found: Diagnosis) -> None:
    """Its calls are named by their ids, and so are stored only once."""
    fields = {name: value for name, value in vars(found).items() if name != "run"}
    fields |= {name: each and each.call for name, each in (("recorded", found.recorded), ("rescuing", found.rescuing))}
    fields["tried"] = [{name: value for name, value in vars(p).items() if name != "snapshot"} for p in found.tried]
    fields["tried_from"] = [probe.snapshot for probe in found.tried]
    slot = slot_for("why", found.branch)
    call_log_of(run).append(WHY, f"why {found.branch}: {found.verdict}", slot, history_of(run).plain(fields))


def last_diagnosis(run: Run, branch: str = MAIN) -> Diagnosis | None:
    """None if `why` has not been run on the branch, or if its entry is gone or cannot be read."""
    log = call_log_of(run)
    if not (entries := log.in_slot(slot_for("why", branch))):
        return None
    fields = log.fields(entries[-1])
    if fields.get("verdict") not in get_args(Verdict) or not _fits(fields, _TYPES):
        return None
    pairs = zip(fields["tried"], fields["tried_from"], strict=False)
    tried = [{"cost": None, **probe, "snapshot": snapshot} for probe, snapshot in pairs if type(probe) is dict]
    known = {name: fields.get(name) for name in _TYPES if name != "tried_from"}
    known["tried"] = [Probe(**{name: p[name] for name in _PROBE_TYPES}) for p in tried if _fits(p, _PROBE_TYPES)]
    known["notes"] = list(map(str, fields["notes"]))
    for name in ("recorded", "rescuing"):
        entry = log.find(fields[name]) if fields.get(name) else None
        known[name] = entry and said_by(read_call(log, entry))
    if known["rescued"] not in run.branches():
        known["rescued"] = known["rescuing_snapshot"] = None
    return Diagnosis(run=run.name, **known)  # type: ignore[arg-type]


_TEXT_OR_NONE, _NUMBER_OR_NONE = (str, type(None)), (int, float, type(None))
_PROBE_TYPES = {"step": (str,), "snapshot": _TEXT_OR_NONE, "outcome": (str,), "calls": (int,), "cost": _NUMBER_OR_NONE}
_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("verdict", "branch", "head", "reason"), (str,)),
    **dict.fromkeys(("snapshot", "step", "rescued", "rescuing_snapshot", "recorded", "rescuing"), _TEXT_OR_NONE),
    **dict.fromkeys(("notes", "tried", "tried_from"), (list,)),
    **dict.fromkeys(("probes", "calls"), (int,)),
    "confidence": (int, float),
    "cost": _NUMBER_OR_NONE,
}


def _fits(fields: dict[str, Any], types: Any) -> bool:
    """A run may come from anywhere."""
    return all(type(fields.get(name)) in allowed for name, allowed in types.items())
