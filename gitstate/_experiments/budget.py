"""The model calls that an experiment may still make."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Iterator

from gitstate._errors import GitStateError, InvalidArgument
from gitstate._values.paths import brief


class BudgetSpent(GitStateError):
    """Ends a trial. It never reaches a caller."""

    code = "budget_spent"


class Budget:
    """Shared by all trials of one experiment, which ask it before each model call."""

    def __init__(self, limit: int | None) -> None:
        if limit is not None and (type(limit) is not int or limit < 0):
            raise InvalidArgument(f"The budget is {brief(limit)}.", "Give a number of model calls.")
        self.limit = math.inf if limit is None else limit
        self.used = 0
        self.is_closed = False
        self._lock = threading.Lock()
        self._stops: list[Callable[[], object]] = []

    @property
    def left(self) -> float:
        return self.limit - self.used

    @property
    def spent(self) -> str:
        return f"The budget of {self.limit:,} model call{'' if self.limit == 1 else 's'} ran out."

    def take(self) -> None:
        with self._lock:
            if self.used >= self.limit:
                raise BudgetSpent(self.spent, "Raise it with --budget (budget=).")
            self.used += 1

    @contextlib.contextmanager
    def on_close(self, stop: Callable[[], object]) -> Iterator[None]:
        """`stop` ends the work of the block, from any thread. It is called at once if the budget is closed already."""
        with self._lock:
            self._stops.append(stop)
            if self.is_closed:
                stop()
        try:
            yield
        finally:
            with self._lock:
                self._stops.remove(stop)

    def close(self) -> None:
        """The experiment is given up: no model call begins, and running trials and checks are stopped."""
        with self._lock:
            self.limit, self.is_closed = 0, True
            for stop in self._stops:
                stop()
