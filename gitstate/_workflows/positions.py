"""Positions, and the parallel branches that are named for them.

"2" is a workflow's second operation, "2.3" the third branch of that fan-out, and "2.3.1" that branch's first
operation. So an operation has an odd number of parts, and a lane an even one; the workflow's own lane is "".
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from gitstate._format.commits import Commit
from gitstate._store.history import History

_LANE = re.compile(r"(\.[0-9]+\.[0-9]+)+")


def lane_of(position: str) -> str:
    return position if position.count(".") % 2 else position.rpartition(".")[0]


def is_within(position: str, outer: str) -> bool:
    return f"{position}.".startswith(f"{outer}.")


def is_lane(branch: str, prefix: str) -> bool:
    return branch.startswith(prefix) and bool(_LANE.fullmatch(branch, len(prefix)))


def lane_heads(history: History, prefix: str) -> dict[str, bytes]:
    """The parallel branches of a series, by position."""
    return {name[len(prefix) + 1 :]: id for name, id in history.heads().items() if is_lane(name, prefix)}


def open_lanes(history: History, prefix: str, lineage: list[Commit]) -> dict[str, bytes]:
    """Those of them that belong to a fan-out which has not ended."""
    ended = {commit.trailer("Position") for commit in lineage if ends_fan_out(history, commit)}
    return {place: id for place, id in lane_heads(history, prefix).items() if place.partition(".")[0] not in ended}


def ends_fan_out(history: History, commit: Commit) -> bool:
    return commit.kind == "merge" or (commit.kind == "failure" and "branches" in history.step(commit).meta)


def whole_story(history: History, heads: Iterable[bytes]) -> list[Commit]:
    """All that an execution did, each lane oldest first: also the lanes that failed, which no merge has as parents."""
    told: dict[bytes, Commit] = {}
    # A fork may be shared without the branches that it came from.
    while heads := [id for id in heads if id not in told and history.repository.find(id.hex())]:
        new = [commit for commit in history.story(heads, follow_adopted=True) if commit.id not in told]
        told |= {commit.id: commit for commit in new}
        ends = (history.step(commit) for commit in new if commit.kind in ("merge", "failure"))
        heads = [bytes.fromhex(id) for end in ends for id in end.meta.get("branches", ())]
    return list(told.values())


def lane_commits(history: History, head: Commit | None, position: str) -> list[Commit]:
    """The commits of the parallel branch at `position`, oldest first."""
    commits, own = [], 0
    for commit in history.lineage(head, follow_adopted=True):
        found = commit.trailer("Position")
        if found and not is_within(found, position):
            break
        commits.append(commit)
        own = len(commits) if found else own
    return commits[:own][::-1]
