"""How commands name a snapshot and its step."""

from __future__ import annotations

import datetime
from collections.abc import Mapping
from typing import Any

from gitstate._cli.environment import Environment
from gitstate._cli.terminal import bold, colour, line, preview, short
from gitstate._client.wire import snapshot_document
from gitstate._store.history import MAIN
from gitstate._store.interface import commit_of, history_of, standing_of
from gitstate._store.snapshot import Snapshot


def revision_of(snapshot: Snapshot) -> str:
    """Its number along the branch that it was committed on, as a revision. A commit made with git names no branch."""
    branch = snapshot.step.branch
    if not branch:
        return snapshot.id[:8]
    return f"v{snapshot.number}" if branch == MAIN else f"{branch}:v{snapshot.number}"


def branch_name(run: str, branch: str) -> str:
    """As commands take it: RUN, or RUN@BRANCH."""
    return run if branch == MAIN else f"{run}@{branch}"


def local_time(moment: datetime.datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def error_line(error: Mapping[str, Any], limit: int | None = None) -> str:
    return colour(line(f"{error.get('type', 'Error')}: {error.get('message', '')}", limit), "red")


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


def note_failure(env: Environment, tip: Snapshot) -> None:
    """A workflow that raised between steps or in a parallel branch, or was killed, has left no commit here."""
    branch = tip.branch
    if (
        history_of(tip).find_head(branch) == commit_of(tip)
        and (summary := standing_of(tip.run, branch)).status == "failed"
    ):
        error = summary.error
        env.note(f"{line(branch)} has failed: {error_line(error, 400) if error else 'its runner was stopped.'}")


def note_queued(env: Environment, tip: Snapshot) -> None:
    """An answer is no commit until a resume takes it."""
    if history_of(tip).find_head(tip.branch) == commit_of(tip):
        for wait in standing_of(tip.run, tip.branch).waits:
            if wait.answered:
                env.print(f"An answer to {line(wait.name)} {short(wait.id)} is queued: {preview(wait.answer)}")
