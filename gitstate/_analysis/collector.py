"""Keeping Python's cycle collector out of a comparison."""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator

_pauses: list[None] = []


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Two long timelines are many objects that all stay in use. Searching them for garbage takes a fifth of the time.

    Only the block that paused the collector resumes it, so overlapping blocks cannot keep it paused for ever.
    """
    if not gc.isenabled():
        yield
        return
    _pauses.append(None)
    try:
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    if _pauses:
        _pauses.clear()
        gc.enable()


os.register_at_fork(after_in_child=_resume)  # the thread that would have resumed it is not in the child
