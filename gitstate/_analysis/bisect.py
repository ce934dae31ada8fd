"""The first step at which a check fails. Only public calls are used, so a connected run works too."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from gitstate._analysis.results import Bisection
from gitstate._analysis.steps import last_snapshot, own_writes, step_ref
from gitstate._errors import CorruptRun, InvalidArgument, PathNotFound
from gitstate._store.history import is_malformed_edit
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._values.paths import brief
from gitstate._values.walks import oldest_first


def bisect(run: Run | Snapshot, check: Callable[[Snapshot], object], *, monotonic: bool = False) -> Bisection:
    """The first step whose snapshot fails `check`, which returns whether a snapshot is good.

    Every snapshot is checked in order, parallel branches before their merge, so a fault that comes and goes is
    found too. `monotonic=True` promises that a fault stays once it is there, and halves the search instead.
    A snapshot is skipped if the check raises `PathNotFound` on it, or if it is a malformed edit.
    """
    if not callable(check):
        raise InvalidArgument(f"The check {brief(check)} is not a function.", "Give a function of one snapshot.")
    search = _Search(last_snapshot(run), check)
    found = search.halve() if monotonic else search.scan()
    verdicts = list(search.verdicts.values())
    if search.unreadable and verdicts.count(None) == len(verdicts):
        raise search.unreadable
    return Bisection(
        step=step_ref(found) if found else None,
        writes=own_writes(found.step) if found else [],
        checked=len(verdicts),
        skipped=verdicts.count(None),
    )


class _Search:
    def __init__(self, last: Snapshot, check: Callable[[Snapshot], object]) -> None:
        self._last = last
        self._check = check
        self._snapshots = {snapshot.id: snapshot for snapshot in last.run.log(last)}
        self.verdicts: dict[str, bool | None] = {}
        self.unreadable: PathNotFound | CorruptRun | None = None

    def scan(self) -> Snapshot | None:
        snapshots = oldest_first([self._last], self._parents)
        return next((snapshot for snapshot in snapshots if self._is_good(snapshot) is False), None)

    def halve(self) -> Snapshot | None:
        found, tips = None, [self._last]
        while bad := next((tip for tip in tips if self._is_good(tip) is False), None):
            found = self._first_along(bad)
            tips = self._parents(found)[1:]
        return found

    def _first_along(self, bad: Snapshot) -> Snapshot:
        line = [bad]
        while parents := self._parents(line[-1]):
            line.append(parents[0])
        while len(line) > 1:  # newest first, and line[0] is known to fail
            middle = len(line) // 2
            good = self._is_good(line[middle])
            line = line[:middle] + line[middle + 1 :] if good is None else line[:middle] if good else line[middle:]
        return line[0]

    def _parents(self, snapshot: Snapshot) -> list[Snapshot]:
        ids = snapshot.parents
        return [self._snapshots[id] for id in (ids[-1:] if len(ids) > 1 and snapshot.step.kind == "adopt" else ids)]

    def _is_good(self, snapshot: Snapshot) -> bool | None:
        if snapshot.id not in self.verdicts:
            self.verdicts[snapshot.id] = self._judge(snapshot)
        return self.verdicts[snapshot.id]

    def _judge(self, snapshot: Snapshot) -> bool | None:
        try:
            verdict = self._check(snapshot)
        except (PathNotFound, CorruptRun) as error:
            if isinstance(error, CorruptRun) and not is_malformed_edit(error):
                raise
            self.unreadable = error
            return None
        return verdict_of(verdict)


def verdict_of(returned: object) -> bool:
    """What a user's check says by the value that it returned."""
    if inspect.iscoroutine(returned):
        returned.close()
        raise InvalidArgument("The check is an async function.", "Give a plain one.")
    if returned is None:
        # A function that only asserts gives None for good, and re.search gives it for bad.
        raise InvalidArgument("The check returned None.", "Return True for a good snapshot, False for a bad one.")
    return bool(returned)
