"""Noticing that a run's branches have moved, whichever program moved them.

File events are only hints: the refs are read to be sure, and read now and then without any hint. One thread and
one inotify instance serve the process, with one watch for each run that somebody is listening to.
"""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from gitstate._errors import GitStateError
from gitstate._storage.refs import Refs

_MOST_WATCHES = 1024
"""Many machines give a user 8,192 in all. Further runs are polled."""
_BACKSTOP_SECONDS = 1.0
_POLL_MS = 100


@dataclass
class _Run:
    refs: Refs
    heads: object = None
    listeners: list[Callable[[], None]] = field(default_factory=list)


class BranchMoves:
    def __init__(self) -> None:
        self._start()
        os.register_at_fork(after_in_child=self._start)
        atexit.register(self._stop)

    def _start(self) -> None:
        # Reentrant because the garbage collector can end a subscription at any point.
        self._lock = threading.RLock()
        self._runs: dict[str, _Run] = {}
        self._runs_changed = threading.Event()
        self._thread: threading.Thread | None = None

    @contextmanager
    def subscription(self, root: str, listener: Callable[[], None]) -> Iterator[None]:
        """Call `listener`, on another thread, after a branch moves; sometimes when none has. It must not block."""
        with self._lock:
            if root not in self._runs:
                self._runs[root] = _Run(Refs(root))
                self._runs_changed.set()
            run = self._runs[root]
            run.listeners.append(listener)
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="gitstate-watch", daemon=True)
                self._thread.start()
        try:
            yield
        finally:
            with self._lock:
                run.listeners.remove(listener)
                if not run.listeners and self._runs.get(root) is run:
                    del self._runs[root]
                    self._runs_changed.set()

    def _stop(self) -> None:
        """A thread that is inside watchfiles when the interpreter ends can abort the process."""
        with self._lock:
            thread = self._thread
            self._runs.clear()
            self._runs_changed.set()
        if thread:
            thread.join()

    def _serve(self) -> None:
        while True:
            with self._lock:
                self._runs_changed.clear()
                runs = self._runs.copy()
                if not runs:
                    self._thread = None
                    return
            for root in self._suspects(list(runs)):
                _check(runs[root])

    def _suspects(self, roots: list[str]) -> Iterator[str]:
        """The runs worth reading, until the set of runs changes."""
        import watchfiles

        yield from roots
        folders = {os.path.realpath(f"{root}/refs/heads"): root for root in roots[:_MOST_WATCHES]}
        next_backstop = 0.0
        # No watches or instances are left, a run has been removed, or a path is not UTF-8: polling takes over.
        with suppress(OSError, RuntimeError, UnicodeError):
            for changes in watchfiles.watch(
                *folders,
                watch_filter=None,
                debounce=50,
                step=10,
                rust_timeout=_POLL_MS,
                yield_on_timeout=True,
                stop_event=self._runs_changed,
            ):
                hinted = {folders.get(os.path.dirname(path)) for _, path in changes}
                if None in hinted or time.monotonic() >= next_backstop:  # None is a ref in a subfolder
                    next_backstop = time.monotonic() + _BACKSTOP_SECONDS
                    yield from roots
                else:
                    yield from filter(None, hinted)
                    yield from roots[_MOST_WATCHES:]
        while not self._runs_changed.wait(_POLL_MS / 1000):
            yield from roots


def _check(run: _Run) -> None:
    heads: object
    try:
        heads = run.refs.read_all()
    except (GitStateError, OSError) as error:  # listeners meet it themselves when they look
        heads = type(error)
    if heads != run.heads:
        run.heads = heads
        for listener in run.listeners.copy():
            listener()


branch_moves = BranchMoves()
