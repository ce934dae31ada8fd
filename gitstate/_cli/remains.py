"""The warning of the commands that leave out or erase a run's calls."""

from __future__ import annotations

from gitstate._cli.environment import Environment
from gitstate._cli.terminal import colour, line
from gitstate._commands.records import is_command
from gitstate._store.run import Run


def note_what_remains(env: Environment, run: Run) -> None:
    if is_command(run):
        env.note(
            f"{colour('warning:', 'yellow')} {line(run.name)} is a recorded command. Its prompts are calls, but the "
            "model's answers, the tools' arguments and results, and its output are state, and remain."
        )
