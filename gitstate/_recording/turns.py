"""When a replay hands over its answers, for a step whose calls overlapped or that gave up on one."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable
from concurrent.futures import Future, InvalidStateError

from gitstate._recording.attempts import was_cancelled
from gitstate._values.records import Call

_GAP_SECONDS = 0.01
"""Time for the step to act on one answer before it gets the next."""
_PATIENCE_SECONDS = 1.0


class Turns:
    """Holds answers back until those before them in `order` are handed over, and a cancelled call's until it is
    cancelled again. No call is held much longer than it really took, so changed code cannot hang a replay.
    """

    def __init__(self, order: Iterable[Call] = ()) -> None:
        self._order = [call.id for call in order if not was_cancelled(call.error)]
        self._ordered = set(self._order)
        self._changed = threading.Condition()
        self._waiting: dict[str, tuple[Future[None], float]] = {}
        self._held: list[Future[None]] = []
        self._is_closed = False
        if self._order:
            threading.Thread(target=self._hand_over, name="gitstate-turns", daemon=True).start()

    def turn(self, call: Call) -> Future[None] | None:
        """What to wait for before the step gets this record, if anything."""
        future: Future[None] = Future()
        patience = (call.seconds or 0) + _PATIENCE_SECONDS
        with self._changed:
            if self._is_closed:
                return None
            if was_cancelled(call.error):
                future = until_cancelled(call.seconds or 0)
                self._held.append(future)
            elif call.id in self._ordered:
                self._ordered.remove(call.id)
                self._waiting[call.id] = future, patience
                self._changed.notify()
            else:
                return None
        return future

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            for future in self._held:
                future.cancel()
            self._changed.notify()

    def _hand_over(self) -> None:
        with self._changed:
            for id in self._order:
                if not self._has_begun(id):
                    break
                _release(self._waiting.pop(id)[0])
                self._changed.wait_for(lambda: self._is_closed, _GAP_SECONDS)
            self._ordered.clear()
            for future, _ in self._waiting.values():
                _release(future)

    def _has_begun(self, id: str) -> bool:
        self._changed.wait_for(lambda: self._waiting or self._is_closed)
        patience = max((patience for _, patience in self._waiting.values()), default=0)
        self._changed.wait_for(lambda: id in self._waiting or self._is_closed, patience)
        return id in self._waiting


def until_cancelled(seconds: float) -> Future[None]:
    """Stands for a wait that the step cancelled after `seconds`. If it does not do so again, the wait ends."""
    future: Future[None] = Future()
    timer = threading.Timer(seconds + _PATIENCE_SECONDS, _release, [future])
    timer.daemon = True
    future.add_done_callback(lambda _: timer.cancel())
    timer.start()
    return future


def _release(future: Future[None]) -> None:
    with contextlib.suppress(InvalidStateError):  # the step has cancelled the call
        future.set_result(None)
