"""Lanes, the parallel branches of a workflow's fan-outs: their names, heads and commits."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from gitstate._errors import InvalidArgument
from gitstate._format.commits import Commit
from gitstate._format.names import MAX_NAME_LENGTH
from gitstate._store.history import History
from gitstate._values.plain import utf8
from gitstate._values.positions import is_lane, is_within, lane_of

_ROOM_FOR_POSITION = 60


def lane_prefix(branch: str, lineage: list[Commit]) -> str:
    """What the names of a branch's parallel branches begin with, given its lineage, newest first.

    An adoption starts a new series, since the steps that it set aside have used the same positions.
    """
    if len(branch) > MAX_NAME_LENGTH - _ROOM_FOR_POSITION:
        branch = f"{branch[:100]}-{hashlib.sha256(utf8(branch)).hexdigest()[:8]}"
    adoption = next((commit for commit in lineage if commit.kind == "adopt"), None)
    return f"{branch}-{adoption.id.hex()[:7]}" if adoption else branch


def lane_heads(history: History, prefix: str) -> dict[str, bytes]:
    """The parallel branches of a series, by position."""
    return {name[len(prefix) + 1 :]: id for name, id in history.heads().items() if is_lane(name, prefix)}


def open_lanes(history: History, prefix: str, lineage: list[Commit]) -> dict[str, bytes]:
    """Those of them that belong to a fan-out which has not ended."""
    ended = {commit.trailer("Position") for commit in lineage if ends_fan_out(history, commit)}
    return {place: id for place, id in lane_heads(history, prefix).items() if place.partition(".")[0] not in ended}


def take_over_lanes(history: History, branch: str, lineage: list[Commit]) -> str | None:
    """Give `branch` the unfinished fan-out of the one that it last adopted, if that has not moved; and its prefix."""
    at = next(index for index, commit in enumerate(lineage) if commit.kind == "adopt")
    source, adopted = next(iter((history.step(lineage[at]).merge or {}).get("branches", ())), ""), lineage[at + 1 :]
    if source == branch or history.heads().get(source) != adopted[0].id:
        return None
    theirs, ours = lane_prefix(source, adopted), lane_prefix(branch, lineage)
    for place, id in open_lanes(history, theirs, lineage).items():
        history.on_write(history.repository)
        with history.repository.update(history.ref(f"{ours}.{place}")) as update:
            if not update.head:
                update.commit(id, [])
    return theirs


def ends_fan_out(history: History, commit: Commit) -> bool:
    return commit.kind == "merge" or (commit.kind == "failure" and "branches" in history.step(commit).meta)


def execution_commits(history: History, heads: Iterable[bytes]) -> list[Commit]:
    """All that an execution did, each lane oldest first: also the lanes that failed, which no merge has as parents."""
    found: dict[bytes, Commit] = {}
    # A fork may be shared without the branches that it came from.
    while heads := [id for id in heads if id not in found and history.repository.find(id.hex())]:
        new = [commit for commit in history.oldest_first(heads, follow_adopted=True) if commit.id not in found]
        found |= {commit.id: commit for commit in new}
        ends = (history.step(commit) for commit in new if commit.kind in ("merge", "failure"))
        heads = [bytes.fromhex(id) for end in ends for id in end.meta.get("branches", ())]
    return list(found.values())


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


def lanes_of(history: History, branch: str, head: Commit) -> dict[str, bytes]:
    """The lanes of a branch, by position; none unless `head` is its newest commit."""
    heads = history.heads()
    if heads.get(branch) != head.id or not any(map(is_lane, heads)):
        return {}
    return lane_heads(history, lane_prefix(branch, list(history.lineage(head, follow_adopted=True))))


def refuse_lane(history: History, branch: str, because: str, instead: str) -> None:
    head = history.step(history.head(branch))
    if head.branch == branch and "." in head.position and branch.endswith("." + lane_of(head.position)):
        raise InvalidArgument(
            f"{branch!r} is a parallel branch, and {because}.",
            f"{instead} the branch that the workflow runs on, which is main unless it is a fork.",
        )


class AdoptedHistory(History):
    """A history without what its adoptions set aside.

    A fork keeps sibling branches that the original has merged. Once the fork is adopted, that old merge is an
    ancestor, and plain ancestry would take the siblings' changes for merged already and lose them.
    """

    def __init__(self, of: History) -> None:
        super().__init__(of.repository, of.name, functions=of.functions, redact=of.redact, on_write=of.on_write)

    def commit(self, id: bytes) -> Commit:
        commit = super().commit(id)
        return commit._replace(parents=commit.parents[-1:]) if commit.kind == "adopt" else commit
