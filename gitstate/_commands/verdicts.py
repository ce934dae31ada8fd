"""Once a command has ended: whether it did as its record says, and what its status is."""

from __future__ import annotations

from gitstate._commands.child import Ended
from gitstate._commands.mismatch import divergence
from gitstate._commands.records import Record
from gitstate._commands.session import Session
from gitstate._commands.steps import EXIT_CODE
from gitstate._commands.workspace import VOLATILE
from gitstate._errors import GitStateError, ReplayDivergence
from gitstate._store.interface import commit_of, history_of
from gitstate._store.snapshot import Snapshot
from gitstate._values.records import ErrorRecord

_CHANGED = "Its code or its input has changed, or it failed for a reason of its own: see what it printed."


def why_unfinished(ending: Snapshot | None) -> str:
    """Why a recording may lack calls, or ""."""
    if ending is None:
        return "The recording has no end: it is still running or was stopped, gitstate was killed, or the disk filled."
    if cause := ending.step.meta.get("incomplete"):
        return f"The recording is incomplete. {cause}"
    error = ending.step.error or {}
    return f"The recording was cut short. {error.get('message')}" if error.get("type") == "CommandKilled" else ""


def replay_verdict(session: Session, ended: Ended, ending: Snapshot | None) -> ReplayDivergence | None:
    assert session.answers
    if missing := session.answers.missing():
        return _ended_before(missing, ended)
    if ending is None or ending.step.meta.get("incomplete"):
        return divergence(None, f"Every call matched, but that proves little. {why_unfinished(ending)}", "")
    if (recorded := ending.get(EXIT_CODE)) != ended.exit_code:
        message = f"The command exits with {ended.exit_code}, and was recorded to exit with {recorded}."
        return divergence(None, message, why_unfinished(ending) or _CHANGED)
    if diff := session.workspace.difference_from(history_of(ending).files_id(commit_of(ending))):
        hint = f"{VOLATILE} With --keep PATH it is not compared."
        return divergence(None, "The command leaves other files than were recorded.", hint, diff)
    return None


def fork_verdict(session: Session, ended: Ended, ending: Snapshot | None) -> ReplayDivergence | None:
    assert session.answers and session.steps
    if session.answers.unused_edit and (point := session.answers.fork_point):
        session.notice(f"The command did not make the call of step {point.label}, so it never got the edit.")
    if not (missing := session.answers.missing()):
        return None
    if not session.steps.has_begun:
        return _ended_before(missing, ended)
    session.notice(f"The command left out {_listed(missing)}, which the branch keeps from before the fork point.")
    return None


def failure_of(ended: Ended, error: GitStateError | None) -> ErrorRecord | None:
    if error:
        return {"type": type(error).__name__, "message": error.message.partition("\n")[0]}
    if ended.signal or (ended.interrupted and ended.exit_code):
        return {"type": "CommandKilled", "message": f"The command was ended by {ended.signal or 'a signal'}."}
    if ended.exit_code:
        return {"type": "CommandFailed", "message": f"The command exited with {ended.exit_code}."}
    return None


def _ended_before(missing: list[Record], ended: Ended) -> ReplayDivergence:
    message = f"The command exited with {ended.exit_code} without making the call of {_listed(missing)}."
    return divergence(missing[0], message, _CHANGED)


def _listed(records: list[Record]) -> str:
    return f"step {records[0].label}" + (f" and {len(records) - 1:,} more" if records[1:] else "")
