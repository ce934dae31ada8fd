"""The model calls that an experiment may still make."""

from __future__ import annotations

import math
import threading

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
        self._lock = threading.Lock()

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

    def close(self) -> None:
        """Running trials end at their next model call."""
        self.limit = 0
