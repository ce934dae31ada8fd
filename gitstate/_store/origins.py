"""Keeping what only a workflow does away from the runs that a graph or a command made."""

from __future__ import annotations

from gitstate._errors import InvalidArgument
from gitstate._store.history import MAIN, History
from gitstate._store.thread_status import is_thread


def refuse_thread_or_command(history: History, consequence: str) -> None:
    """A graph and a command read no queued answer, and would misread a workflow's commits."""
    head = history.head(MAIN)
    if is_thread(history, head):
        raise InvalidArgument(
            f"Run {history.name!r} is a LangGraph thread, so {consequence}.",
            "Invoke its graph, with Command(resume=ANSWER) to answer an interrupt.",
        )
    if "command" in history.settings(head).origin:
        raise InvalidArgument(
            f"Run {history.name!r} recorded a command, so {consequence}.",
            "Use `gitstate replay` or `gitstate fork`, with `-- COMMAND`.",
        )
