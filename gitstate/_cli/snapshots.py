"""How commands name a snapshot, for people and in JSON."""

from __future__ import annotations

from typing import Any

from gitstate._cli.environment import Environment
from gitstate._cli.terminal import bold, line, short
from gitstate._store.history import MAIN
from gitstate._store.snapshot import Snapshot


def revision_of(snapshot: Snapshot) -> str:
    """Its number along the branch that it was committed on, as a revision. A commit made with git names no branch."""
    branch = snapshot.step.branch
    if not branch:
        return snapshot.id[:8]
    return f"v{snapshot.number}" if branch == MAIN else f"{branch}:v{snapshot.number}"


def headline(snapshot: Snapshot) -> str:
    return (
        f"{short(snapshot.id)} {line(f'{snapshot.run.name}@{revision_of(snapshot)}')} {bold(line(snapshot.step.name))}"
    )


def describe(snapshot: Snapshot) -> dict[str, Any]:
    """The attributes of a `Snapshot`, without its state."""
    return {
        "id": snapshot.id,
        "parents": snapshot.parents,
        "number": snapshot.number,
        "branch": snapshot.branch,
        "time": snapshot.time,
        "step": snapshot.step,
    }


def announce(env: Environment, snapshot: Snapshot) -> None:
    """Print a snapshot that the command made."""
    if env.json:
        env.print_json({**describe(snapshot), "state_id": snapshot.state_id})
    else:
        env.print(headline(snapshot))
