"""How a workflow's parallel branches are named."""

from __future__ import annotations

import hashlib

from gitstate._format.commits import Commit
from gitstate._format.names import MAX_NAME_LENGTH
from gitstate._values.plain import utf8

_ROOM_FOR_POSITION = 60


def lane_prefix(branch: str, lineage: list[Commit]) -> str:
    """What the names of a branch's parallel branches begin with, given its lineage, newest first.

    An adoption starts a new series, since the steps that it set aside have used the same positions.
    """
    if len(branch) > MAX_NAME_LENGTH - _ROOM_FOR_POSITION:
        branch = f"{branch[:100]}-{hashlib.sha256(utf8(branch)).hexdigest()[:8]}"
    adoption = next((commit for commit in lineage if commit.kind == "adopt"), None)
    return f"{branch}-{adoption.id.hex()[:7]}" if adoption else branch
