"""Which step last wrote a path, and which steps made each decision."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import Any, TypeAlias

from gitstate._analysis.appends import appended, appended_lines
from gitstate._analysis.results import Blame, Contribution, Decision, StepRef
from gitstate._analysis.steps import Source, Step, last_snapshot
from gitstate._analysis.timeline import timeline
from gitstate._analysis.unchanged import skip_unchanged
from gitstate._errors import InvalidArgument, PathNotFound
from gitstate._format.commits import Commit
from gitstate._format.diff import common_prefix, differences
from gitstate._format.nodes import Node
from gitstate._format.tree import Tree
from gitstate._store.ancestry import Ancestry
from gitstate._store.history import nearest
from gitstate._store.interface import commit_of, history_of
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._values.decisions import DECISIONS
from gitstate._values.paths import MISSING, Path, PathLike, brief, format_path, is_within, list_index, parse_path
from gitstate._values.plain import to_plain
from gitstate._values.rules import CHOOSING_RULES
from gitstate._values.tagged import fingerprint

_PICKING_RULES = (*CHOOSING_RULES, "max", "min")

_Writer: TypeAlias = tuple[Step, Path, list[StepRef]]
"""A step, the path as it knew it, and the merges since, newest first."""


def blame(run: Run | Snapshot, path: PathLike) -> Blame:
    """The step that last wrote `path`, or deleted it, with what that step had read and called.

    It looks through merges and adopted branches, and follows a list item whose index has moved.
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
    return _blame(snapshot, path, _last_writer(Source(snapshot), commit_of(snapshot), parse_path(path), {}))


class Blamer:
    """Blames paths at many snapshots of one run. Asked oldest first, it passes over each commit once for a path."""

    def __init__(self, last: Snapshot) -> None:
        self._source = Source(last)
        self._known: dict[tuple[bytes, Path], _Writer] = {}

    def blame(self, snapshot: Snapshot, path: PathLike) -> Blame:
        commit, at = commit_of(snapshot), parse_path(path)
        self._known[commit.id, at] = writer = _last_writer(self._source, commit, at, self._known)
        return _blame(snapshot, format_path(at), writer)


def _blame(snapshot: Snapshot, path: str, writer: _Writer) -> Blame:
    value = snapshot.get(path, MISSING)
    step, written_at, merges = writer
    if value is MISSING and not step.commit.parents:
        snapshot.get(path)  # it never existed: raises PathNotFound, with the nearest keys
    combined = len(step.commit.parents) > 1
    return Blame(
        path=path,
        value=None if value is MISSING else value,
        deleted=value is MISSING,
        step=step.ref,
        agent=step.record.agent,
        written_at=format_path(written_at),
        reads=step.record.reads,
        calls=step.record.calls,
        merges=merges[::-1],
        rule=_rule(step, written_at),
        contributors=_contributors(step, written_at) if combined else [],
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


def _last_writer(run: Source, commit: Commit, path: Path, known: dict[tuple[bytes, Path], _Writer]) -> _Writer:
    history, merges = run.history, list[StepRef]()
    while True:
        commit = skip_unchanged(history, commit, path, known)
        if found := known.get((commit.id, path)):
            return found[0], found[1], merges + found[2]
        step = Step(run, commit)
        if commit.kind == "adopt":
            source: tuple[Commit, Path] | None = history.commit(commit.parents[-1]), path
        elif len(commit.parents) > 1:
            source = _merged_from(step, path)
        else:
            parent = history.parent(commit)
            earlier = _unwritten(step, path) if parent else None
            source = (parent, earlier) if parent and earlier is not None else None
        if source is None:
            return step, path, merges
        commit, path = source
        if commit.id != step.commit.parents[0]:
            merges.append(step.ref)


def _unwritten(step: Step, path: Path) -> Path | None:
    """Where the value stood before the step; None if the step wrote it, even with what it held already."""
    if any(is_within(written, path) for written in step.writes):
        return None
    return _carried(step.tree, step.before, step.after, path)


def _carried(tree: Tree, old: Node, new: Node, path: Path) -> Path | None:
    """The path in `old` of what `new` has at `path`; None if it is not there unchanged."""
    earlier: list[str] = []
    for depth, key in enumerate(path):
        if tree.same(old, new):
            return (*earlier, *path[depth:])
        if (index := list_index(key)) is not None and (added := appended_lines(tree, old, new)):
            length = tree.length(new)
            return None if length - len(added) <= index < length else (*earlier, *path[depth:])
        old, new = tree.opened(old), tree.opened(new)
        was = key
        if index is not None and tree.is_list(old) and tree.is_list(new) and index < tree.length(new):
            if (moved := _index_before(tree, old, new, index)) is None:
                return None
            was = str(moved)
        earlier.append(was)
        old, new = tree.child(old, was), tree.child(new, key)
    return tuple(earlier) if tree.same(old, new) else None


def _index_before(tree: Tree, old: Node, new: Node, index: int) -> int | None:
    if index < common_prefix(tree, old, new):
        return index
    whole = [(int(found.path[0]), found) for found in differences(tree, old, new) if len(found.path) == 1]
    added = [place for place, found in whole if found.old is MISSING]
    removed = [place for place, found in whole if found.new is MISSING]
    if index in added:
        return None
    return index - sum(place < index for place in added) + (len(removed) if removed and removed[0] <= index else 0)


def _rule(step: Step, path: Path) -> str | None:
    rules = (step.record.merge or {}).get("rules", {})
    return next((rule for pattern, rule in rules.items() if is_within(path, parse_path(pattern))), None)


def _merged_from(merge: Step, path: Path) -> tuple[Commit, Path] | None:
    """The parent that the value came from; None if the merge made it."""
    tree, history = merge.tree, history_of(merge.run)
    parents = [history.commit(id) for id in merge.commit.parents]
    if any(is_within(path, parse_path(found)) for found in (merge.record.merge or {}).get("resolved", ())):
        return None
    rule, value = _rule(merge, path), tree.at(merge.after, path)
    depth = _depth_of_list(tree, merge.after, path)
    if depth is None and rule is None and tree.same(tree.at(merge.before, path), value):
        return parents[0], path
    if depth is not None:
        return _item_from(merge, parents, path, depth)
    states, bases = [history.state(parent) for parent in parents], _bases(merge, parents)
    changed = [n for n, state in enumerate(states) if not tree.same(tree.at(state, path), tree.at(bases[n], path))]
    holders = [n for n in changed or range(len(states)) if tree.same(tree.at(states[n], path), value)]
    if not holders or (len(changed) > 1 and rule not in (None, *_PICKING_RULES)):
        return None
    return parents[holders[-1 if rule == "last" else 0]], path


def _bases(merge: Step, parents: list[Commit]) -> list[Node]:
    """For each parent, the state that it shares with those before it; for the first, with the second."""
    history = history_of(merge.run)
    ancestry = Ancestry(history, parents)
    shared = [ancestry.bases(number) for number in range(1, len(parents))]
    states: list[Node] = [history.state(bases[0]) if bases else {} for bases in shared]
    return [states[0], *states]


def _depth_of_list(tree: Tree, node: Node, path: Path) -> int | None:
    """How many keys lead to the first list of which `path` names an item."""
    for depth, key in enumerate(path):
        child = tree.child(node, key)
        if child is not MISSING and list_index(key) is not None and tree.is_list(node):
            return depth
        node = child
    return None


def _item_from(merge: Step, parents: list[Commit], path: Path, depth: int) -> tuple[Commit, Path] | None:
    """Equal items are told apart by counting: the target's come first, then what each branch added, in order."""
    tree, history = merge.tree, history_of(merge.run)
    home, index, rest = path[:depth], int(path[depth]), path[depth + 1 :]

    def list_in(state: Node) -> Node:
        return node if tree.is_list(node := tree.opened(tree.at(state, home))) else []

    merged, rule = list_in(merge.after), _rule(merge, home)
    if rule is None or rule in _PICKING_RULES:
        whole = _merged_from(merge, home)
        return whole and (whole[0], path)
    if index < common_prefix(tree, list_in(merge.before), merged):
        return parents[0], path
    lists = [list_in(history.state(parent)) for parent in parents]
    bases = [list_in(base) for base in _bases(merge, parents)]
    start = min(common_prefix(tree, merged, other) for other in lists + bases)
    item = tree.child(merged, str(index))

    def places(items: Node) -> Iterator[int]:
        return (place for place, other in enumerate(tree.items(items, start), start) if tree.same(other, item))

    origins = [(parents[0], place) for place in places(lists[0])]
    for parent, items, base in list(zip(parents, lists, bases, strict=True))[1:]:
        origins += [(parent, place) for place in itertools.islice(places(items), len(list(places(base))), None)]
    repeat = sum(place < index for place in places(merged))
    if repeat >= len(origins):
        return None
    return origins[repeat][0], (*home, str(origins[repeat][1]), *rest)


def _contributors(merge: Step, path: Path) -> list[Contribution]:
    found: list[Contribution] = []
    for step in timeline(merge.snapshot):
        tree = step.tree
        old, new = tree.at(step.before, path), tree.at(step.after, path)
        if len(step.commit.parents) > 1 or tree.same(old, new):
            continue
        added = _added(tree, old, new)
        if added is None and not step.lane and not tree.is_object(new):
            found.clear()  # the value was replaced, so nothing earlier is part of it
        if added not in (0, []) and tree.opened(new) not in ([], {}):
            found.append(Contribution(step=step.ref, added=added))
    return found


def _added(tree: Tree, old: Node, new: Node) -> Any:
    if (items := appended(tree, old, new)) is not None:
        return to_plain([tree.load(item) for item in items])
    terms = 0 if old is MISSING else tree.opened(old), tree.opened(new)
    try:
        return terms[1] - terms[0] if all(type(term) in (int, float) for term in terms) else None
    except OverflowError:
        return None
