"""The processes that do the store's work.

Threads would share one interpreter lock: commits to separate runs would take turns, and every system call of a
commit would wait behind a long history query.
"""

from __future__ import annotations

import asyncio
import contextvars
import marshal
import sys
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple, TypeVar, TypeVarTuple

from gitstate._client.wire import error_from
from gitstate._errors import DaemonUnavailable, InvalidState
from gitstate._store.store import Store
from gitstate._values.plain import MAX_DEPTH
from gitstate_daemon.worker import LENGTH

_MOST_WORKERS = 3
_SECONDS_TO_END = 20
_HOMES_REMEMBERED = 1024
_LONGEST_WAIT_FOR_HOME = 0.25

expected_uuid = contextvars.ContextVar[str]("expected_uuid", default="")
"""The UUID that this request's run must have, if the caller named one."""

A = TypeVarTuple("A")
T = TypeVar("T")


class _Worker:
    def __init__(self, store: str) -> None:
        self._store = store
        self._started = asyncio.ensure_future(self._start())

    async def _start(self) -> asyncio.subprocess.Process:
        command = [sys.executable, "-P", "-m", "gitstate_daemon.worker", self._store]
        pipe = asyncio.subprocess.PIPE
        # In a session of its own, since Ctrl-C would end a worker that has yet to set its signal handlers.
        return await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, limit=1 << 20, start_new_session=True
        )

    async def ask(self, request: bytes) -> bytes:
        try:
            process = self._started.result() if self._started.done() else await asyncio.shield(self._started)
            if process.returncode is not None:  # it died while idle, which need not fail a request
                await self._replace()
                process = await asyncio.shield(self._started)
            assert process.stdin and process.stdout
            process.stdin.writelines([LENGTH.pack(len(request)), request])
            [size] = LENGTH.unpack(await process.stdout.readexactly(LENGTH.size))
            return await process.stdout.readexactly(size)
        except (OSError, EOFError, RuntimeError):  # uvloop raises the last for a pipe that has closed
            await self._replace()
            raise DaemonUnavailable(
                "A worker of the daemon ended, or could not start.", "Send the request again, with its request_id."
            ) from None

    async def _replace(self) -> None:
        await self.stop()
        self._started = asyncio.ensure_future(self._start())

    async def stop(self) -> None:
        await asyncio.wait([self._started])
        if self._started.exception() is None:
            process = self._started.result()
            assert process.stdin
            process.stdin.close()
            try:
                await asyncio.wait_for(process.wait(), _SECONDS_TO_END)
            except TimeoutError:  # stuck at a lock or in a search; a kill loses nothing that was acknowledged
                process.kill()
                await process.wait()


class _Waiter(NamedTuple):
    home: _Worker | None
    since: float
    turn: asyncio.Future[_Worker]


class Workers:
    """Started as they are needed. A run goes back to the worker that has its objects cached, where it can."""

    def __init__(self, store: str) -> None:
        self._store = store
        self._all: list[_Worker] = []
        self._idle: list[_Worker] = []
        self._waiting: list[_Waiter] = []
        self._homes: OrderedDict[str, _Worker] = OrderedDict()
        self._searches = asyncio.Semaphore(_MOST_WORKERS - 1)
        self._listeners = asyncio.Semaphore(_MOST_WORKERS - 1)
        self._write_turns = weakref.WeakValueDictionary[str, asyncio.Lock]()
        self._under_way: set[asyncio.Task[bytes]] = set()

    async def read(self, operation: Callable[[Store, str, *A], T], run: str, *arguments: *A) -> T:
        try:
            request = marshal.dumps((operation.__name__, (run, *arguments), expected_uuid.get()))  # type: ignore[arg-type]
        except ValueError:
            raise InvalidState(f"The request is nested more than {MAX_DEPTH} deep.", "Flatten it.") from None
        # A task of its own, so that a caller who hangs up never leaves a worker in the middle of an answer.
        task = asyncio.create_task(self._ask(run, request))
        self._under_way.add(task)
        task.add_done_callback(self._under_way.discard)
        result: T
        result, error = marshal.loads(await asyncio.shield(task))
        if error:
            raise error_from(error)
        return result

    async def search(self, operation: Callable[[Store, str, *A], T], run: str, *arguments: *A) -> T:
        """A read that may walk a whole history. These never get all the workers."""
        async with self._searches:
            return await self.read(operation, run, *arguments)

    async def listen(self, operation: Callable[[Store, str, *A], T], run: str, *arguments: *A) -> T:
        """A read for an event stream. However many listeners a commit wakes, a writer never queues behind them all."""
        async with self._listeners:
            return await self.read(operation, run, *arguments)

    async def write(self, operation: Callable[[Store, str, *A], T], run: str, *arguments: *A) -> T:
        """Writes to one run queue here, where they hold no worker, and not at the run's lock."""
        async with self._write_turns.setdefault(run, asyncio.Lock()):
            return await self.read(operation, run, *arguments)

    def keep_one_ready(self) -> None:
        if not self._idle and len(self._all) < _MOST_WORKERS:
            self._all.append(_Worker(self._store))
            self._idle.append(self._all[-1])

    async def close(self) -> None:
        """Each worker packs what it wrote before it ends."""
        for task in self._under_way:  # their callers have gone; a worker still finishes what it was given
            task.cancel()
        self._waiting.clear()
        await asyncio.gather(*self._under_way, return_exceptions=True)
        await asyncio.gather(*(worker.stop() for worker in self._all))

    async def _ask(self, run: str, request: bytes) -> bytes:
        worker = await self._take(self._homes.get(run))
        self._homes[run] = worker
        self._homes.move_to_end(run)
        if len(self._homes) > _HOMES_REMEMBERED:
            self._homes.popitem(last=False)
        try:
            return await worker.ask(request)
        finally:
            self._give_back(worker)

    async def _take(self, home: _Worker | None) -> _Worker:
        if not self._idle:
            self._waiting.append(_Waiter(home, time.monotonic(), asyncio.get_running_loop().create_future()))
            return await self._waiting[-1].turn
        worker = home if home and home in self._idle else self._idle[-1]
        self._idle.remove(worker)
        self.keep_one_ready()
        return worker

    def _give_back(self, worker: _Worker) -> None:
        if not self._waiting:
            self._idle.append(worker)
            return
        overdue = time.monotonic() - _LONGEST_WAIT_FOR_HOME
        suited = (
            n for n, waiter in enumerate(self._waiting) if waiter.home in (worker, None) or waiter.since < overdue
        )
        self._waiting.pop(next(suited, 0)).turn.set_result(worker)
