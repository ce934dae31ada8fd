"""Positions, and the parallel branches that are named for them.

"2" is a workflow's second operation, "2.3" the third branch of that fan-out, and "2.3.1" that branch's first
operation. So an operation has an odd number of parts, and a lane an even one; the workflow's own lane is "".
"""

from __future__ import annotations

import re

_POSITION = re.compile(r"[0-9]{1,18}(\.[0-9]{1,18})*")
_LANE = re.compile(r"(\.[0-9]+\.[0-9]+)+\Z")


def lane_of(position: str) -> str:
    return position if position.count(".") % 2 else position.rpartition(".")[0]


def is_within(position: str, outer: str) -> bool:
    return f"{position}.".startswith(f"{outer}.")


def position_numbers(position: str) -> tuple[int, ...]:
    """Empty for text that is no position."""
    return tuple(map(int, position.split("."))) if _POSITION.fullmatch(position) else ()


def is_lane(branch: str, prefix: str | None = None) -> bool:
    """Whether a branch is named as a lane: of the series with this prefix, or of any."""
    if prefix is None:
        return bool(_LANE.search(branch))
    return branch.startswith(prefix) and bool(_LANE.match(branch, len(prefix)))
