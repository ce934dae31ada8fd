"""What the live page may ask of a store. Nothing here writes. static/embedded.js answers the same from a report."""

from __future__ import annotations

import itertools
import time
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from gitstate._errors import GitStateError, InvalidArgument, PathNotFound
from gitstate._store.interface import commit_of, history_of
from gitstate._store.snapshot import Snapshot
from gitstate._store.store import Store
from gitstate._values.paths import MISSING, brief, describe_path
from gitstate_daemon.viewer import call_view, explanations, runs, steps
from gitstate_daemon.viewer.outlines import Document, outline

Count = Annotated[int, Field(ge=0, le=2**53)]

_SECONDS_A_BATCH = 0.15


class Questions:
    """Each public method is a question, and its arguments are the question's."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # As it would be typed where the viewer was started: commands are copied from the page to there.
        self._folder = store.path.relative_to(Path.cwd()) if store.path.is_relative_to(Path.cwd()) else store.path
        self._summaries: dict[str, Document] = {}
        self._totals: dict[tuple[str, str], runs.Totals] = {}

    def names(self) -> Document:
        return {"names": self._store.list()}

    def runs(self, start: Count = 0) -> Document:
        """As many summaries as can be read at once, so that a large store fills in bit by bit."""
        names, found = self._store.list(), []
        deadline = time.monotonic() + _SECONDS_A_BATCH
        for name in names[start:]:
            try:
                found.append(self.summary(name))
            except GitStateError as error:
                found.append({"name": name, "status": "damaged", "goal": error.message, "time": None})
            if time.monotonic() > deadline:
                break
        end = start + len(found)
        return {"runs": found, "next": end if end < len(names) else None, "store": str(self._folder)}

    def summary(self, run: str) -> Document:
        opened = self._store.open(run)
        version, known = runs.version(opened), self._summaries.get(run)
        if known is None or known["version"] != version:
            known = self._summaries[run] = {**runs.summary(opened), "version": version}
        return known

    def totals(self, run: str) -> Document:
        opened = self._store.open(run)
        key = run, opened.uuid
        found = self._totals[key] = runs.totals(opened, self._totals.get(key))
        return {"steps": found.steps, "tokens": found.tokens}

    def graph(self, run: str, limit: Count, reaching: str | None = None) -> Document:
        """The newest steps of every branch: `limit` of them, or that many beyond the step `reaching`."""
        opened = self._store.open(run)
        version, heads = runs.version(opened), history_of(opened).heads()
        commits, depth = (
            history_of(opened).walk(heads.values()),
            commit_of(opened.at(reaching)).depth if reaching else None,
        )
        shown = []
        for commit in commits if depth else ():
            shown.append(commit)
            if depth and commit.depth < depth:
                break
        shown += itertools.islice(commits, limit)
        return {
            "rows": [steps.row(Snapshot(opened, commit)) for commit in shown],
            "more": next(commits, None) is not None,
            "branches": runs.named_branches(heads),
            "version": version,
            "store": str(self._folder),
            "repository": opened.path.name,
        }

    def step(self, run: str, at: str) -> Document:
        return steps.details(self._at(run, at), outline)

    def call(self, run: str, id: str) -> Document:
        opened = self._store.open(run)
        return call_view.call_document(opened, call_view.find_call(opened, id), outline)

    def value(self, run: str, at: str, part: str, path: list[str], start: Count = 0) -> Document:
        """More of a value in one `part` of a step: its state, its record, the decisions, or a call by its id."""
        snapshot = self._at(run, at)
        tree = history_of(snapshot).tree()
        node = tree.at(_part(snapshot, part), tuple(path))
        if node is MISSING:
            raise PathNotFound(f"There is nothing at {describe_path(tuple(path))}.", "Reload the page.")
        return outline(tree, node, start)

    def author(self, run: str, at: str, path: list[str]) -> Document:
        return explanations.author(self._at(run, at), tuple(path))

    def decisions(self, run: str, at: str) -> Document:
        return explanations.decisions(self._head(run, at), outline)

    def branches(self, run: str) -> Document:
        return {"branches": runs.named_branches(history_of(self._store.open(run)).heads())}

    def compare(self, run: str, at: str, other: str, other_at: str) -> Document:
        return explanations.comparison(self._head(run, at), self._head(other, other_at))

    def _at(self, run: str, revision: str) -> Snapshot:
        return self._store.open(run).at(revision)

    def _head(self, run: str, revision: str) -> Snapshot:
        """A branch, even where a step has the same name; else any revision."""
        opened = self._store.open(run)
        return opened.head(revision) if revision in opened.branches() else opened.at(revision)


def _part(snapshot: Snapshot, part: str) -> Any:
    if part == "state":
        return history_of(snapshot).state(commit_of(snapshot))
    if part == "record":
        return steps.record_values(snapshot)
    if part == "decisions":
        return explanations.decision_values(snapshot)
    if any(call["id"] == part for call in snapshot.step.calls):
        return call_view.call_values(call_view.find_call(snapshot.run, part))
    raise InvalidArgument(f"The step has no part {brief(part)}.", "Reload the page.")
