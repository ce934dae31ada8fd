"""The warnings of the commands that leave out or erase a run's calls."""

from __future__ import annotations

from gitstate._cli.environment import Environment
from gitstate._cli.terminal import warning
from gitstate._commands.records import is_command
from gitstate._sharing.retention import open_effects
from gitstate._store.run import Run


def note_what_remains(env: Environment, run: Run) -> None:
    if is_command(run):
        remains = "the model's answers, the tools' arguments and results, and its output are state, and remain"
        env.note(warning(f"{run.name} is a recorded command. Its prompts are calls, but {remains}."))


def note_what_stays_behind(env: Environment, run: Run) -> None:
    """A copy without the call log can be resumed, and lacks the records of these."""
    has = warning(f"{run.name} has")
    if any(wait.answered for wait in run.waits()):
        env.note(f"{has} a queued answer, which is kept with its calls. The copy's question will be open.")
    if open_effects(run):
        env.note(f"{has} an effect in a step that has not finished. A resume of the copy will stop there.")
