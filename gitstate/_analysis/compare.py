"""Where two runs part, why, and which later differences follow from that."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from gitstate._analysis.causes import describe_error
from gitstate._analysis.files import end_with_same_files, values_at
from gitstate._analysis.likeness import Likeness, MeaningfulIds, pruned
from gitstate._analysis.reach import reaching
from gitstate._analysis.results import Comparison
from gitstate._analysis.selection import selected
from gitstate._analysis.steps import Step, last_snapshot
from gitstate._analysis.timeline import Paired, attempts, branch_order, labels, paired, without_retries
from gitstate._analysis.tracing import Tracer
from gitstate._errors import InvalidArgument
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._values.paths import MISSING, Path, PathLike, brief, parse_path, parse_paths
from gitstate._values.tagged import fingerprint


def compare(
    a: Run | Snapshot, b: Run | Snapshot, *, ignore: Sequence[PathLike] = (), path: PathLike | None = None
) -> Comparison:
    """Align two runs, or two snapshots of any runs, step by step, and explain each difference.

    For two branches of one run: `compare(run, run.head("alt"))`. Generated ids are no difference. Nor is anything at
    the paths in `ignore`, where `*` stands for one key. With `path`, only differences that can have reached it count.
    """
    only = None if path is None else parse_path(path)
    return compare_at(last_snapshot(a), last_snapshot(b), parse_paths(ignore, "ignore"), only)


@functools.singledispatch
def compare_at(a: Snapshot, b: Snapshot, ignore: Sequence[Path], path: Path | None) -> Comparison:
    """The client registers its own snapshots here."""
    if not isinstance(b, Snapshot):
        raise InvalidArgument("A local run cannot be compared with a connected one.", "Open both in the same way.")
    return aligned_comparison(a, b, ignore, path).comparison


class AlignedComparison(NamedTuple):
    comparison: Comparison
    rows: list[Paired]


def aligned_comparison(
    a: Snapshot, b: Snapshot, ignore: Sequence[Path] = (), path: Path | None = None
) -> AlignedComparison:
    if path is not None:
        values_at([a, b], path)  # refuses a path that neither has
    left, retried_a = without_retries(attempts(a))
    right, retried_b = without_retries(attempts(b, branch_order(left)))
    rows = paired(left, right)
    likeness = Likeness(MeaningfulIds([left, right]), ignore)
    tracer = Tracer(likeness, labels(left) | labels(right))
    for one, other in rows:
        tracer.take(one, other)
    wanted = tracer.wanted
    if path is not None:
        bearing = {step.ref.snapshot for steps in (left, right) for step in reaching(steps, [path], as_run=True)}
        refs = ([ref.snapshot for ref in (found.a, found.b) if ref] for found in tracer.differences)
        wanted = [is_wanted and not bearing.isdisjoint(ids) for is_wanted, ids in zip(wanted, refs, strict=True)]
    differences = selected(tracer.differences, wanted)
    same_state, note = _compare_states(a, b, likeness, path)
    if not (same_state or tracer.differences) and any(step.conversation for step in left):
        same_state, note = True, "Concurrent conversations finished in another order."
    same_state = same_state and end_with_same_files(a, b, likeness.ignored, path)
    notes = [*tracer.notes, *([note] if note and not differences else []), *_retries(retried_a, retried_b)]
    comparison = Comparison(
        a=a.id,
        b=b.id,
        same_state=same_state,
        steps=len(rows),
        first=next(iter(differences), None),
        decisive=next((found for found in differences if not found.wording_only), None),
        differences=differences,
        notes=list(dict.fromkeys(notes)),
    )
    return AlignedComparison(comparison, rows)


def _compare_states(a: Snapshot, b: Snapshot, likeness: Likeness, path: Path | None) -> tuple[bool, str]:
    if a.state_id == b.state_id:
        return True, ""
    at = path or ()
    values: list[Any] = [pruned(side.get(at, MISSING), at, likeness.ignored) for side in (a, b)]
    is_whole = not (at or likeness.ignored)
    if not likeness.same(*values) or (is_whole and fingerprint(values[0]) == fingerprint(values[1])):
        return False, "The states differ in what no step wrote, such as the order of their keys."
    return True, "The states differ only in generated ids." if is_whole else ""


def _retries(a: list[Step], b: list[Step]) -> list[str]:
    shared = {step.commit.id for step in a} & {step.commit.id for step in b}
    return [
        f"Step {brief(step.record.name)} failed in {side} with {describe_error(step)}, and was run again."
        for side, steps in (("a", a), ("b", b))
        for step in steps
        if step.commit.id not in shared
    ]
