"""How commands name a snapshot."""

from __future__ import annotations

from gitstate._cli.environment import Environment
from gitstate._cli.terminal import bold, line, short
from gitstate._client.wire import snapshot_document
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


def announce(env: Environment, snapshot: Snapshot) -> None:
    """Print a snapshot that the command made."""
    if env.json:
        env.print_json(snapshot_document(snapshot))
    else:
        env.print(headline(snapshot))
