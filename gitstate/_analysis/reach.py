"""Which steps can have had a bearing on given paths, judged by what each step read and wrote."""

from __future__ import annotations

from collections.abc import Sequence

from gitstate._analysis.files import file_path
from gitstate._analysis.steps import Step
from gitstate._format.nodes import FILES
from gitstate._values.paths import Path, is_within, overlap


def reaching(steps: Sequence[Step], paths: Sequence[Path], *, as_run: bool = False) -> list[Step]:
    """The steps of a timeline whose results can reach `paths` at its end, oldest first.

    Whatever the workflow function saw may have decided what ran, or did not. `as_run` leaves out what it saw only
    after the last step that bears on the paths. A command keeps its own memory, so all of its steps up to that one
    count. Reads of files are not recorded, so a step may have read any file.
    """
    if steps and steps[0].in_command:
        changing = (n for n in range(len(steps), 0, -1) if _changes(steps[n - 1], paths))
        return list(steps[: next(changing, 0)] if as_run else steps)
    wanted, through_flow, files, found = set(paths), not as_run, [path for path in paths if path[:1] == (FILES,)], []
    for step in reversed(steps):
        record = step.record
        met = [path for path in step.writes if any(overlap(path, other) for other in wanted)]
        told_flow = record.returned is not None or record.error is not None
        if met or (through_flow and told_flow) or _changes_files(step, files):
            files = files if step.is_merge or step.is_given else [(FILES,)]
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


def _changes(step: Step, paths: Sequence[Path]) -> bool:
    return any(overlap(written, path) for written in step.writes for path in paths) or _changes_files(step, paths)


def _changes_files(step: Step, paths: Sequence[Path]) -> bool:
    if not (paths and step.files_after):
        return False
    changed = map(file_path, step.file_changes) if step.commit.parents else [(FILES,)]
    return any(overlap(file, path) for file in changed for path in paths)
