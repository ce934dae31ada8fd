"""Finding one's way in a long run: the places that hold a text, and the steps that failed or waited."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from gitstate._analysis.search import search
from gitstate._format.commits import Commit
from gitstate._store.watch import arrivals
from gitstate_daemon.viewer.outlines import Document
from gitstate_daemon.viewer.steps import StepReader


def matches(reader: StepReader, text: str, limit: int) -> Document:
    """Oldest first. static/finder.js gives the same for a report."""
    found = list(itertools.islice(search(reader.source.run, text, ignore_case=True), limit + 1))
    listed = [
        {
            "step": match.snapshot and reader.mention(reader.step(bytes.fromhex(match.snapshot)).ref),
            **{name: getattr(match, name) for name in ("part", "path", "before", "text", "after")},
        }
        for match in found[:limit]
    ]
    return {"matches": listed, "more": len(found) > limit}


class Stops(NamedTuple):
    """The rows of a run's failures and waits, oldest first, as far as `heads`."""

    heads: dict[str, str]
    rows: list[Document]


def stops(reader: StepReader, earlier: Stops | None) -> Stops:
    """Only what is new since `earlier` is read."""
    history = reader.source.history
    names = list(history.heads())
    if earlier is None or not earlier.heads.keys() <= set(names):  # a branch was dropped
        earlier = Stops({}, [])
    found, seen = arrivals(history, list(earlier.heads.values()), None, None)
    if len(seen) != len(names):  # a branch was made meanwhile
        return stops(reader, earlier)
    rows = (reader.row(reader.step(commit.id)) for commit, *_ in found if _may_be_stop(reader, commit))
    new = [row for row in rows if row.get("failed") or row["kind"] == "wait"]
    return Stops(dict(zip(names, seen, strict=True)), earlier.rows + new)


def _may_be_stop(reader: StepReader, commit: Commit) -> bool:
    return commit.kind in ("failure", "wait") or (reader.is_command and not commit.trailer("Model"))
