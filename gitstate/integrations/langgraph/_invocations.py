"""The invocations of graphs that this process has begun. LangGraph tells a saver of one only by what it reads."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gitstate._storage.locks import ThreadLock

if TYPE_CHECKING:
    from gitstate.integrations.langgraph._calls import Calls
    from gitstate.integrations.langgraph._index import Saved

RUNTIME = "__pregel_runtime"
"""In the `configurable` of a graph that is running, and not in that of `get_state` or `update_state`."""

_MOST_KEPT = 2048


class Invocation:
    """One `invoke` or `stream` of a thread's top graph."""

    def __init__(self, start: Saved | None, configurable: Mapping[str, Any]) -> None:
        self.start = start
        """The checkpoint that it went on from."""
        self.is_addressed = bool(configurable.get("checkpoint_id"))
        """Whether the caller named that checkpoint, as time travel does."""
        self.runtime = configurable.get(RUNTIME)
        self.blocking: set[str] = set()
        """Subgraphs that run on an event loop's own thread. Their caller stores nothing until they end."""
        self.lock = ThreadLock()
        self.calls: Calls | None = None


class Invocations:
    """The latest of each thread. LangGraph allows a thread one at a time."""

    def __init__(self) -> None:
        self.lock = ThreadLock()
        self._latest: OrderedDict[str, Invocation] = OrderedDict()

    def get(self, name: str) -> Invocation | None:
        return self._latest.get(name)

    def is_new(self, name: str, configurable: Mapping[str, Any]) -> bool:
        """A graph that was given a checkpoint also reads the latest, with the same runtime."""
        known = self._latest.get(name)
        if known is None or known.runtime is not configurable[RUNTIME]:
            return True
        known.runtime = None
        return False

    def begin(self, name: str, start: Saved | None, configurable: Mapping[str, Any]) -> Invocation:
        invocation = Invocation(start, configurable)
        if not invocation.is_addressed:  # a runtime holds the user's context, which should not outlive the invocation
            invocation.runtime = None
        with self.lock:
            self._latest.pop(name, None)
            self._latest[name] = invocation
            if len(self._latest) > _MOST_KEPT:
                self._latest.popitem(last=False)
        return invocation

    def forget(self, name: str) -> None:
        with self.lock:
            self._latest.pop(name, None)
