"""What the routes of one daemon share."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVarTuple

from fastapi import Request

from gitstate._storage.signals import branch_moves
from gitstate._store.store import Store
from gitstate_daemon.workers import Workers

A = TypeVarTuple("A")


class Service:
    def __init__(self, store: Path) -> None:
        self.store = store
        self.workers = Workers(str(store))
        self.closing = False
        self._listeners: dict[str, set[asyncio.Event]] = {}

    async def write(self, operation: Callable[[Store, str, *A], bytes], run: str, *arguments: *A) -> bytes:
        answer = await self.workers.write(operation, run, *arguments)
        for moved in self._listeners.get(run, ()):  # sooner than the file system would tell them
            moved.set()
        return answer

    @contextlib.contextmanager
    def listening(self, run: str, folder: str) -> Iterator[asyncio.Event]:
        """A flag that is set when the run may have moved. It is all that a writer ever does for a listener."""
        moved, loop = asyncio.Event(), asyncio.get_running_loop()

        def signal() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(moved.set)

        listeners = self._listeners.setdefault(run, set())
        listeners.add(moved)
        try:
            with branch_moves.subscription(folder, signal):
                yield moved
        finally:
            listeners.remove(moved)
            if not listeners:
                del self._listeners[run]

    def end_streams(self) -> None:
        self.closing = True
        for listeners in self._listeners.values():
            for moved in listeners:
                moved.set()


def service(request: Request) -> Service:
    found: Service = request.app.state.service
    return found
