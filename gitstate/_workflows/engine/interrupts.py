"""How the engine stops a workflow, past the workflow's own `except` clauses."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator

from gitstate._errors import GitStateError, InvalidState
from gitstate._workflows.events import WorkflowWarning


class Halt(BaseException):
    """Stops a workflow with `error`. It is no `Exception`, so that the workflow's own handlers let it pass."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Suspend(BaseException):
    """Stops a workflow that cannot go on yet: it waits at the commits `waits`, or a replay has run out."""

    def __init__(self, waits: list[str]) -> None:
        self.waits = waits


@contextlib.contextmanager
def halting() -> Iterator[None]:
    """The store's own troubles are not a step's failure, and no workflow may catch them."""
    try:
        yield
    except InvalidState:
        raise
    except GitStateError as error:
        raise Halt(error) from None


def warn(message: str) -> None:
    """Where the user has made warnings errors, one stops the workflow, and is no step's failure."""
    try:
        warnings.warn(WorkflowWarning(message), stacklevel=2)
    except Warning as warning:
        raise Halt(warning) from None
