"""How the engine stops a workflow, past the workflow's own `except` clauses."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from gitstate._errors import GitStateError, InvalidState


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
