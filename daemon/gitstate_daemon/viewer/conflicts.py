"""The values over which a fan-out's merge failed. Only their paths are kept, so it is worked out again."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from typing import Any

from gitstate._analysis.steps import Step
from gitstate._errors import GitStateError, MergeConflict
from gitstate._format.commits import Commit
from gitstate._store.history import History
from gitstate._store.lanes import AdoptedHistory, lane_prefix, open_lanes
from gitstate._store.merge import Merge
from gitstate._values.file_diff import file_text
from gitstate._values.line_diff import value_lines
from gitstate._values.paths import MISSING
from gitstate._values.positions import position_numbers
from gitstate_daemon.viewer.outlines import Document

_MOST_CONFLICTS, _MOST_SIDES, _LONGEST_VALUE = 20, 12, 2000


def is_conflict(error: Any) -> bool:
    return bool(error) and error.get("type") == MergeConflict.__name__


def of_failure(step: Step) -> list[Document]:
    """For a conflict that the workflow caught."""
    if not (is_conflict(step.record.error) and step.fanned_out):
        return []
    history = step.source.history
    with contextlib.suppress(GitStateError):  # the run may have been shared without those branches
        return _conflicts(history, [history.commit(id) for id in (step.commit.parents[0], *step.fanned_out)])
    return []


def of_branch(history: History, branch: str) -> list[Document]:
    """For one that stopped the workflow, whose branches are still open. The innermost fan-out is tried first."""
    lineage = list(history.lineage(history.head(branch), follow_adopted=True))
    lanes = open_lanes(history, lane_prefix(branch, lineage), lineage)
    fan_outs = defaultdict[str, list[Commit]](list)
    for place in sorted(lanes, key=position_numbers):
        fan_outs[place.rpartition(".")[0]].append(history.commit(lanes[place]))
    for position in sorted(fan_outs, key=lambda position: -position.count(".")):
        outer = lanes.get(position.rpartition(".")[0])
        with contextlib.suppress(GitStateError):  # a rule may be a function that only the workflow has
            if found := _conflicts(history, [history.commit(outer) if outer else lineage[0], *fan_outs[position]]):
                return found
    return []


def _conflicts(history: History, heads: list[Commit]) -> list[Document]:
    history = AdoptedHistory(history)
    heads = [heads[0], *(head for head in heads[1:] if head.kind != "failure")]
    sides = [(history.step(head).branch or head.id.hex()[:8], history.commit(head.id)) for head in heads]
    tips = {name: head.id.hex() for name, head in sides}
    return [
        {
            "path": conflict.path,
            "reason": conflict.reason,
            "base": _shown(conflict.base),
            "sides": [[name, tips.get(name), _shown(value)] for name, value in conflict.values.items()][:_MOST_SIDES],
            "more_sides": max(len(conflict.values) - _MOST_SIDES, 0),
        }
        for conflict in Merge(history, sides).conflicts[:_MOST_CONFLICTS]
    ]


def _shown(value: Any) -> str | None:
    if value is MISSING:
        return None
    text = "\n".join(value_lines((file_text(value) or value) if type(value) is bytes else value))
    return text[:_LONGEST_VALUE] + "…" * (len(text) > _LONGEST_VALUE)
