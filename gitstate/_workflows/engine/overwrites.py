"""Noticing that a step has overwritten what a fork set, before that had any bearing."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import Any

from gitstate._format.draft import Draft
from gitstate._values.paths import MISSING, Path, PathLike, describe_path, is_within, overlap, parse_path
from gitstate._values.records import StepRecord
from gitstate._values.tagged import fingerprint


class SetValues:
    """The paths that a fork set and that nothing has read yet. A `Driver` has one."""

    def __init__(self, paths: Iterable[PathLike] = ()) -> None:
        self._unread = list(map(parse_path, paths))
        self._lock = threading.Lock()

    def note_read(self, path: Path) -> None:
        with self._lock:
            self._unread = [unread for unread in self._unread if not overlap(path, unread)]

    def notices(self, step: StepRecord, before: Callable[[], Draft], after: Draft) -> list[str]:
        """For a step that has just run. One that reads a value and then replaces it has made use of it."""
        if not self._unread:
            return []
        reads = list(map(parse_path, step.reads))
        replaced = list(map(parse_path, step.writes))
        with self._lock:
            met = [path for path in self._unread if any(is_within(path, other) for other in replaced)]
            lost = [path for path in met if not any(is_within(read, path) for read in reads)]
            lost = [path for path in lost if not _survives(before().get(path), after.get(path))]
            self._unread = [p for p in self._unread if p not in lost and not any(overlap(p, read) for read in reads)]
        kinds = {call["kind"] for call in step.calls}
        option = "--answer" if "model" in kinds else "--result"
        fix = (
            f"Fork at the step after it, or replace its call with {option}." if kinds else "Fork at the step after it."
        )
        return [f"Step {step.name!r} overwrote {describe_path(path)}, which this fork had set. {fix}" for path in lost]


def _survives(given: Any, now: Any) -> bool:
    """A list that was added to still holds what it was given."""
    if given is MISSING or now is MISSING:
        return given is now
    return fingerprint(given) == fingerprint(now[: len(given)] if type(given) is type(now) is list else now)
