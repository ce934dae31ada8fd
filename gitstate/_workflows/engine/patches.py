"""`flow.patched`: telling runs that began under older code from those that take the new path."""

from __future__ import annotations

from gitstate._format.names import check_name
from gitstate._values.positions import is_within
from gitstate._values.records import StepRecord
from gitstate._workflows.engine.cursor import BranchCursor
from gitstate._workflows.engine.interrupts import Suspend, halting


def patched(cursor: BranchCursor, name: str) -> bool:
    """The first true is a commit that takes no position, so the `if` can be removed once no old run is left."""
    name, driver = cursor.history.plain(check_name(name, "a patch")), cursor.driver
    with cursor.between_operations():
        if name in cursor.patches:
            return True
        with halting():
            if driver.options.replaying or cursor.has_record_ahead or _was_passed_without(cursor):
                return False
        if driver.options.writes_nothing:
            raise Suspend([])
        step = StepRecord(
            name=f"patched {name}"[:200],
            kind="settings",
            branch=cursor.branch,
            position=cursor.position,
            meta={"patch": name},
        )
        cursor.go_live(step)
        cursor.commit(cursor.draft(), step)
        cursor.patches.add(name)
        return True


def _was_passed_without(cursor: BranchCursor) -> bool:
    """Whether the run got beyond this point with no commit to show it: to its end, into a fan-out, or to an effect."""
    driver, position = cursor.driver, cursor.next_position
    has_lanes = any(is_within(lane, position) for lane in driver.lanes())
    return has_lanes or driver.has_finished() or driver.begun.any_within(position)
