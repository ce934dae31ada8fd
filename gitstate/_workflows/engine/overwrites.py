"""Noticing that a step has overwritten what a fork set, before that had any bearing."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence

from gitstate._format.draft import Draft
from gitstate._values.paths import MISSING, Path, PathLike, describe_path, is_within, overlap, parse_path
from gitstate._values.records import StepRecord
from gitstate._values.tagged import fingerprint
from gitstate._workflows.context import Edit


class SetValues:
    """The paths that a fork set and that nothing has read yet. A `Driver` has one."""

    def __init__(self, paths: Iterable[PathLike] = ()) -> None:
        self._unread = list(map(parse_path, paths))
        self._lock = threading.Lock()

    def note_read(self, path: Path) -> None:
        with self._lock:
            self._unread = [unread for unread in self._unread if not overlap(path, unread)]

    def notices(self, step: StepRecord, edits: Sequence[Edit], before: Callable[[], Draft], after: Draft) -> list[str]:
        """For a step that has just run. One that reads a value and then replaces it has made use of it."""
        if not self._unread:
            return []
        reads = list(map(parse_path, step.reads))
        replaced = [path for verb, path, _ in edits if verb != "extend"]
        with self._lock:
            met = [path for path in self._unread if any(is_within(path, other) for other in replaced)]
            self._unread = [p for p in self._unread if p not in met and not any(overlap(p, read) for read in reads)]
        lost = [path for path in met if not any(is_within(read, path) for read in reads)]
        lost = [path for path in lost if _content(before(), path) != _content(after, path)]
        kinds = {call["kind"] for call in step.calls}
        instead = " with --answer" if "model" in kinds else " with --result" if kinds else ""
        fix = f"Fork at the step after it{f', or replace its call{instead}' if instead else ''}."
        return [f"Step {step.name!r} overwrote {describe_path(path)}, which this fork had set. {fix}" for path in lost]


def _content(draft: Draft, path: Path) -> str | None:
    value = draft.get(path)
    return None if value is MISSING else fingerprint(value)
