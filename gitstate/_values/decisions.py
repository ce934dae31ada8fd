"""Decisions: a list that only grows, in which the last entry of a name is the one in force."""

from __future__ import annotations

from typing import Any

from gitstate._errors import InvalidArgument, PolicyViolation
from gitstate._values.paths import Path, brief

DECISIONS = "decisions"


def in_force(decisions: Any, name: str) -> dict[str, Any] | None:
    entries = decisions if type(decisions) is list else []
    return next((entry for entry in reversed(entries) if type(entry) is dict and entry.get("name") == name), None)


def decision_entry(decisions: Any, name: str, value: Any, why: str, step: str) -> dict[str, Any]:
    """The entry to append. Deciding a name again supersedes the earlier decision, and needs a reason."""
    if not isinstance(name, str) or not name or not isinstance(why, str):
        raise InvalidArgument(f"{brief(name)} and {brief(why)} cannot be a decision's name and reason.", "Give text.")
    entry = {"name": name, "value": value, "why": why, "step": step}
    if (earlier := in_force(decisions, name)) is None:
        return entry
    if not why.strip():
        raise PolicyViolation(
            f"Step {step!r} supersedes the decision {name!r} without a reason.", "Say why, with why=.", step=step
        )
    return {**entry, "supersedes": earlier.get("value")}


def overwrites_decisions(*paths: Path) -> bool:
    """Decisions only grow, so a write to them or to the whole state is refused."""
    return any(path[:1] in ((), (DECISIONS,)) for path in paths)
