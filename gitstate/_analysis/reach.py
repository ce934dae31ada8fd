"""Which steps can have had a bearing on given paths, judged by what each step read and wrote."""

from __future__ import annotations

from collections.abc import Sequence

from gitstate._analysis.steps import Step
from gitstate._values.paths import Path, is_within, overlap


def reaching(steps: Sequence[Step], paths: Sequence[Path], *, as_run: bool = False) -> list[Step]:
    """The steps of a timeline whose results can reach `paths` at its end, oldest first.

    Whatever the workflow function saw may have decided what ran, or did not. `as_run` leaves out what it saw only
    after the last step that bears on the paths. A command keeps its own memory, so all of its steps count.
    """
    if steps and steps[0].in_command:
        return list(steps)
    wanted, through_flow, found = set(paths), not as_run, []
    for step in reversed(steps):
        record = step.record
        met = [path for path in step.writes if any(overlap(path, other) for other in wanted)]
        told_flow = record.returned is not None or record.error is not None
        if met or (through_flow and told_flow):
            found.append(step)
            through_flow |= bool(record.position)
            if not (step.lane or step.is_merge):
                replaced = [path for path in met if step.wrote(path).items is None]
                wanted = {path for path in wanted if not any(is_within(path, other) for other in replaced)}
                # An item's index says nothing of which earlier step appended it.
                wanted.update(path for path in met if path not in replaced)
            is_traced = record.position or record.reads or step.is_merge or step.is_given
            wanted.update(step.reads if is_traced else [()])
        if through_flow:
            wanted.update(step.flow_reads)
    return found[::-1]
