"""What the live page may ask of a store. Nothing here writes. static/embedded.js answers the same from a report."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from gitstate._analysis.steps import Step
from gitstate._errors import InvalidArgument, PathNotFound
from gitstate._store.files import find_file
from gitstate._store.interface import commit_of, history_of
from gitstate._store.snapshot import Snapshot
from gitstate._store.store import Store
from gitstate._values.paths import MISSING, brief, describe_path, parse_path
from gitstate_daemon.viewer import explanations, file_view, finding, runs, threads
from gitstate_daemon.viewer.listing import Order, RunList
from gitstate_daemon.viewer.outlines import Document, Outliner, outline, turns_outline
from gitstate_daemon.viewer.steps import StepReader

Count = Annotated[int, Field(ge=0, le=2**53)]

_MOST_ROWS_KEPT = 50_000


class Questions:
    """Each public method is a question, and its arguments are the question's."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # As it would be typed where the viewer was started: commands are copied from the page to there.
        folder = store.path.relative_to(Path.cwd()) if store.path.is_relative_to(Path.cwd()) else store.path
        self._folder, self._list = str(folder), RunList(store)
        self._summaries: dict[str, Document] = {}
        self._stops: dict[tuple[str, str], finding.Stops] = {}
        self._rows: dict[bytes, Document] = {}

    def names(self) -> Document:
        return {"names": self._store.list()}

    def runs(
        self, words: str = "", status: str = "", label: str = "", order: Order = "updated", limit: Count = 100
    ) -> Document:
        return {**self._list.select(words, status, label, order, limit), "store": self._folder}

    def summary(self, run: str) -> Document:
        opened, known = self._store.open(run), self._summaries.get(run)
        # The version is read first, so that a change during the summary shows at the next asking.
        watched = [standing["branch"] for standing in known["standings"]] if known else []
        version = runs.version(opened, watched)
        if known is None or known["version"] != version:
            places = {"store": self._folder, "repository": opened.path.name}
            known = {**runs.summary(opened), **places, "version": version}
            threads.add_stop(self._reader(run), known)
            self._summaries[run] = known
        return known

    def totals(self, run: str) -> Document:
        return runs.totals(self._store.open(run).summary())

    def stops(self, run: str) -> Document:
        key = run, self._store.open(run).uuid
        found = self._stops[key] = finding.stops(self._reader(run), self._stops.get(key))
        return {"rows": found.rows}

    def search(self, run: str, text: str, limit: Count) -> Document:
        return finding.matches(self._reader(run), text, limit)

    def graph(self, run: str, limit: Count, reaching: str | None = None) -> Document:
        """The newest steps of every branch: `limit` of them, or that many beyond the step `reaching`."""
        reader = self._reader(run)
        history, shown = reader.source.history, []
        heads = history.heads()
        commits, depth = history.walk(heads.values()), commit_of(self._at(run, reaching)).depth if reaching else None
        for commit in commits if depth else ():
            shown.append(commit)
            if depth and commit.depth < depth:
                break
        shown += itertools.islice(commits, limit)
        rows = self._rows = self._rows if len(self._rows) < _MOST_ROWS_KEPT else {}
        # Oldest first, since a DeltaChannel's messages are worked out from those of the step before.
        rows |= {commit.id: reader.row(reader.step(commit.id)) for commit in shown[::-1] if commit.id not in rows}
        return {
            "rows": [rows[commit.id] for commit in shown],
            "more": next(commits, None) is not None,
            "branches": runs.named_branches(history, heads),
        }

    def step(self, run: str, at: str) -> Document:
        reader, step = self._step(run, at)
        return reader.details(step)

    def call(self, run: str, at: str, id: str) -> Document:
        reader, step = self._step(run, at)
        return reader.call_document(step, id)

    def file(self, run: str, at: str, path: list[str]) -> Document:
        """A folder's `names`, or a file's `text` or `note`. Each key of `path` is a name as a folder lists it."""
        reader, step = self._step(run, at)
        entry = find_file(reader.source.history, step.commit, "".join(path).removesuffix("/"))
        if entry.is_folder:
            return {"names": list(file_view.listing(reader.files, entry.id))}
        shown = file_view.shown_file(reader.files, entry)
        return {name: outline(step.tree, text) for name, text in shown.items()}

    def value(self, run: str, at: str, part: str, path: list[str], start: Count = 0) -> Document:
        """More of a value in one `part` of a step: its state, record, decisions, turns, files or a call."""
        reader, step = self._step(run, at)
        tree = step.tree
        node: Any = MISSING
        if part == "turns" and path:  # of a call by its id, or of a list in the state by its path
            is_call = _names_call(reader, step, path[0])
            found = reader.call(path[0]).conversation if is_call else reader.messages(step, parse_path(path[0]))
            if len(path) == 1:
                return turns_outline(tree, found, start)
            if path[1].isdecimal():
                node = tree.at(next(found.turns(tree, int(path[1])), MISSING), tuple(path[2:]))
        elif part == "files":
            entry = find_file(reader.source.history, step.commit, "".join(path))
            node = MISSING if entry.is_folder else file_view.shown_file(reader.files, entry).get("text", MISSING)
        else:
            node = tree.at(_part(reader, step, part), tuple(path))
        if node is MISSING:
            raise PathNotFound(f"There is nothing at {describe_path(tuple(path))}.", "Reload the page.")
        return outline(tree, node, start)

    def author(self, run: str, at: str, path: list[str]) -> Document:
        return explanations.author(self._reader(run), self._at(run, at), tuple(path))

    def decisions(self, run: str, at: str) -> Document:
        return explanations.decisions(self._reader(run), self._head(run, at))

    def diagnosis(self, run: str, at: str) -> Document:
        return explanations.diagnosis(self._reader(run), at)

    def branches(self, run: str) -> Document:
        return {"branches": runs.named_branches(history_of(self._store.open(run)))}

    def compare(self, run: str, at: str, other: str, other_at: str) -> Document:
        return explanations.comparison(self._reader(run), self._head(run, at), self._head(other, other_at))

    def _reader(self, run: str) -> StepReader:
        return StepReader(self._store.open(run).head(), Outliner())

    def _step(self, run: str, revision: str) -> tuple[StepReader, Step]:
        reader = StepReader(snapshot := self._at(run, revision), Outliner())
        return reader, reader.step(commit_of(snapshot).id)

    def _at(self, run: str, revision: str) -> Snapshot:
        return self._store.open(run).at(revision)

    def _head(self, run: str, revision: str) -> Snapshot:
        """A branch, even where a step has the same name; else any revision."""
        opened = self._store.open(run)
        return opened.head(revision) if revision in opened.branches() else opened.at(revision)


def _names_call(reader: StepReader, step: Step, id: str) -> bool:
    """The calls of a thread's unfinished nodes are in the log, though no step lists them."""
    return any(call["id"] == id for call in step.record.calls) or bool(reader.source.is_thread and reader.find(id))


def _part(reader: StepReader, step: Step, part: str) -> Any:
    if part == "state":
        return reader.source.history.state(step.commit)
    if part == "listed":
        return reader.listed(step.after)
    if part == "record":
        return reader.record_values(step)
    if part == "decisions":
        return explanations.decision_values(step.snapshot)
    if _names_call(reader, step, part):
        return reader.call(part).values
    raise InvalidArgument(f"The step has no part {brief(part)}.", "Reload the page.")
