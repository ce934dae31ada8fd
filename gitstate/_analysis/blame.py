"""Which step last wrote a path, and which steps made each decision."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from gitstate._analysis.appends import appended
from gitstate._analysis.contributions import Contributors
from gitstate._analysis.origins import Origins
from gitstate._analysis.results import Blame, Decision, StepRef
from gitstate._analysis.steps import Source, Step, last_snapshot
from gitstate._analysis.timeline import timeline
from gitstate._analysis.unchanged import skip_unchanged
from gitstate._errors import InvalidArgument, PathNotFound
from gitstate._format.commits import Commit
from gitstate._store.files import file_value
from gitstate._store.history import nearest
from gitstate._store.interface import commit_of, names_file
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._store.thread_messages import placed_messages
from gitstate._values.decisions import DECISIONS
from gitstate._values.delta_messages import earlier_form
from gitstate._values.paths import MISSING, Path, PathLike, brief, format_path, parse_path
from gitstate._values.plain import to_plain
from gitstate._values.tagged import fingerprint


def blame(run: Run | Snapshot, path: PathLike) -> Blame:
    """The step that last wrote `path`, or deleted it, with what that step had read and called.

    It looks through merges and adopted branches, and follows a list item whose index has moved.
    A file is named as files/PATH.
    """
    return blame_at(last_snapshot(run), format_path(parse_path(path)))


def decision_history(run: Run | Snapshot, name: str | None = None) -> list[Decision]:
    """Each time that `name` was decided, oldest first; with no name, every decision."""
    if not isinstance(name, str | None):
        raise InvalidArgument(f"{brief(name)} is not a decision's name.", "Give text.")
    return decisions_at(last_snapshot(run), name)


@functools.singledispatch
def blame_at(snapshot: Snapshot, path: str) -> Blame:
    """The client registers its own snapshots here."""
    source, commit, keys = Source(snapshot), commit_of(snapshot), parse_path(path)
    if names_file(snapshot, keys) and (of_file := _blame_file(source, commit, keys)):
        return of_file
    value = snapshot.get(path, MISSING)
    of_message = _message_writer(source, commit, keys) if value is not MISSING else None
    step, written_at, merges = of_message or _last_writer(source, commit, keys)
    if value is MISSING and not step.commit.parents:
        snapshot.get(path)  # it never existed: raises PathNotFound, with the nearest keys
    combined = Contributors(step.source).of(step, written_at) if len(step.commit.parents) > 1 else None
    return replace(
        _blamed(step, keys, value, written_at, merges),
        rule=Origins(step).rule(written_at),
        contributors=combined.newest(combined.size) if combined else [],
    )


def _blame_file(source: Source, commit: Commit, path: Path) -> Blame | None:
    """The step that last changed a file, or anything in a folder. None if the run never had it."""
    history, trees, inner, merges = source.history, source.files, "/".join(path[1:]), list[StepRef]()
    entry = trees.find(history.files_id(commit), inner)
    while True:
        parents = map(source.commit, commit.parents[-1:] if commit.kind == "adopt" else commit.parents)
        same = next((parent for parent in parents if trees.find(history.files_id(parent), inner) == entry), None)
        if same is None:
            break
        merges += [Step(source, commit).ref] if same.id != commit.parents[0] else []
        commit = same
    if entry is None and not commit.parents:
        return None
    return _blamed(Step(source, commit), path, file_value(trees, entry) if entry else MISSING, path, merges)


def _blamed(step: Step, path: Path, value: Any, written_at: Path, merges: list[StepRef]) -> Blame:
    """`merges` come newest first."""
    return Blame(
        path=format_path(path),
        value=None if value is MISSING else value,
        deleted=value is MISSING,
        step=step.ref,
        agent=step.record.agent,
        written_at=format_path(written_at),
        reads=step.record.reads,
        calls=step.record.calls,
        merges=merges[::-1],
    )


@functools.singledispatch
def decisions_at(snapshot: Snapshot, name: str | None) -> list[Decision]:
    """The client registers its own snapshots here."""
    made = [(step, entry) for step in timeline(snapshot) for entry in _decided(step)]
    names = {entry["name"] for _, entry in made}
    if name is not None and name not in names:
        raise PathNotFound(
            f"Run {snapshot.run.name!r} has no decision {brief(name)}.",
            nearest(name, names) + f"`gitstate show RUN {DECISIONS}` lists them.",
            path=DECISIONS,
        )
    standing = snapshot.get(DECISIONS, None)
    listed = standing if type(standing) is list else []
    current = {entry["name"]: fingerprint(entry) for entry in listed if _is_decision(entry)}
    last = {entry["name"]: entry for _, entry in made if current.get(entry["name"]) == fingerprint(entry)}
    return [
        Decision(
            name=entry["name"],
            value=entry.get("value"),
            why=str(entry.get("why", "")),
            step=step.ref,
            in_force=last.get(entry["name"]) is entry,
        )
        for step, entry in made
        if name in (None, entry["name"])
    ]


def _is_decision(entry: Any) -> bool:
    return type(entry) is dict and type(entry.get("name")) is str


def _decided(step: Step) -> list[dict[str, Any]]:
    tree = step.tree
    old, new = (tree.at(state, (DECISIONS,)) for state in (step.before, step.after))
    if len(step.commit.parents) > 1 or tree.same(old, new) or not tree.is_list(new):
        return []
    items = appended(tree, old, new)
    if items is None:
        known = set(map(fingerprint, tree.load(old))) if tree.is_list(old) else set()
        items = [entry for entry in tree.load(new) if fingerprint(entry) not in known]
    return [entry for item in items if _is_decision(entry := to_plain(tree.load(item)))]


def _message_writer(run: Source, commit: Commit, path: Path) -> tuple[Step, Path, list[StepRef]] | None:
    """As `_last_writer`, for a message of a DeltaChannel. It is followed through the channel's snapshots by its id."""
    tree, channel, within = run.tree, path[:1], path[2:]
    messages = placed_messages(tree, run.state(commit.id), path) if len(path) > 1 else None
    if not messages:
        return None
    placed, merges = messages[int(path[1])], list[StepRef]()
    while True:
        step, _, passed = _last_writer(run, commit, (*channel, *placed.path))
        merges += passed
        before = placed_messages(tree, step.before, channel) or []
        earlier = earlier_form(placed, messages, before)
        # A snapshot holds a message that was written as a dict or a pair with all its fields filled in.
        part = within if earlier and "$model" in earlier.message else ("content",)
        if earlier is None or tree.at(earlier.message, part) != tree.at(placed.message, part):
            return step, path, merges
        commit, placed, messages = run.commit(step.commit.parents[0]), earlier, before


def _last_writer(run: Source, commit: Commit, path: Path) -> tuple[Step, Path, list[StepRef]]:
    """The step, the path as it knew it, and the merges since, newest first."""
    merges = list[StepRef]()
    while True:
        step = Step(run, skip_unchanged(run.history, commit, path))
        if (origin := Origins(step).of(path)) is None:
            return step, path, merges
        commit, path = run.commit(step.commit.parents[origin.parent]), origin.path
        if origin.parent:
            merges.append(step.ref)
