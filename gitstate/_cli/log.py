"""`gitstate log`."""

from __future__ import annotations

import itertools
import sys
from collections import Counter
from collections.abc import Iterator, Sequence

import click

from gitstate._cli import terminal
from gitstate._cli.changes import path_name
from gitstate._cli.command import SNAPSHOT, command
from gitstate._cli.environment import Environment
from gitstate._cli.graph import Graph
from gitstate._cli.snapshots import error_line, local_time, note_failure, note_queued, revision_of
from gitstate._cli.terminal import bold, colour, count, dim, line, pad, preview, short
from gitstate._client.wire import snapshot_document
from gitstate._format.commits import Commit
from gitstate._format.nodes import FILES
from gitstate._store.files import trees_of
from gitstate._store.history import MAIN, History
from gitstate._store.interface import commit_of, history_of
from gitstate._store.lanes import lanes_of
from gitstate._store.questions import deadline_of
from gitstate._store.snapshot import Snapshot
from gitstate._values.paths import MISSING, Path, parse_path
from gitstate._values.records import CURRENT_STEP, StepRecord, own_arguments

_MARKS = {
    "cancel": ("■", "magenta"),
    "failure": ("✗", "red"),
    "wait": ("○", "yellow"),
    "merge": ("◆", "magenta"),
    "adopt": ("◆", "magenta"),
}
_MOST_NAMED = 3


@command("gitstate log trip", "gitstate log trip --all -n 20", "gitstate log trip@cheaper --path outputs/plan")
@click.argument("run", metavar="RUN[@REV]", type=SNAPSHOT)
@click.option("--all", "everything", is_flag=True, help="Show every branch.")
@click.option("-n", "--limit", metavar="N", type=click.IntRange(0, sys.maxsize), help="Show only the newest N.")
@click.option("--path", metavar="PATH", help="Show only the steps that changed this path, or files/PATH.")
def log(env: Environment, run: str, everything: bool, limit: int | None, path: str | None) -> None:
    """Show a run's history as a graph, newest first.

    Each row has the snapshot's hash, a revision that names it, its step, and what the step wrote. Parallel steps
    that were never merged, such as those that failed, are shown with the branch that started them.
    """
    opened, revision = env.locate(run)
    history, tip = history_of(opened), opened.at(revision or MAIN)
    heads = history.heads()
    others = list((heads if everything else lanes_of(history, tip.branch, commit_of(tip))).values())
    commits = history.walk([commit_of(tip).id, *_unmerged(history, commit_of(tip), others)])
    if path is not None:
        keys = parse_path(path)
        commits = (commit for commit in commits if _changed(history, commit, keys))
    snapshots = [Snapshot(opened, commit) for commit in itertools.islice(commits, limit)]
    if env.json:
        env.print_json([snapshot_document(snapshot) for snapshot in snapshots])
    elif snapshots:
        linked = path is None
        env.print("\n".join(_lines(_branch_by_branch(snapshots, tip) if linked else snapshots, heads, linked=linked)))
        if linked and not any(snapshot.step.error for snapshot in snapshots):
            note_failure(env, tip)
        if linked:
            note_queued(env, tip)
    elif path is not None:
        env.note(f"No step changed {path_name(path)}.")


def _unmerged(history: History, tip: Commit, ids: Sequence[bytes]) -> list[bytes]:
    depths = {id: history.commit(id).depth for id in ids}
    lowest = min(depths.values(), default=tip.depth)
    for commit in itertools.takewhile(lambda commit: commit.depth >= lowest, history.walk([tip.id])):
        depths.pop(commit.id, None)
    return list(depths)


def _changed(history: History, commit: Commit, path: Path) -> bool:
    """As in git, a merge counts only if it differs from every parent."""
    tree, parents = history.tree(), [history.commit(id) for id in commit.parents]
    now = tree.at(history.readable_state(commit), path)
    before = [tree.at(history.readable_state(parent), path) for parent in parents] or [MISSING]
    if not any(tree.same(now, value) for value in before):
        return True
    if path[:1] != (FILES,):
        return False
    file, *earlier = (trees_of(history).find(history.files_id(each), "/".join(path[1:])) for each in (commit, *parents))
    return file not in (earlier or [None])


def _branch_by_branch(snapshots: Sequence[Snapshot], tip: Snapshot) -> list[Snapshot]:
    """Children still come before parents, but each branch is listed whole, which keeps lanes few and short."""
    by_id = {snapshot.id: snapshot for snapshot in snapshots}
    children = Counter(parent for snapshot in snapshots for parent in snapshot.parents)
    ready = sorted((each for each in reversed(snapshots) if not children[each.id]), key=lambda each: each == tip)
    ordered = []
    while ready:
        ordered.append(ready.pop())
        for parent in ordered[-1].parents:
            children[parent] -= 1
            if not children[parent] and parent in by_id:
                ready.append(by_id[parent])
    return ordered


def _lines(snapshots: Sequence[Snapshot], heads: dict[str, bytes], *, linked: bool) -> Iterator[str]:
    branches_at: dict[str, list[str]] = {}
    for name, id in heads.items():
        branches_at.setdefault(id.hex(), []).append(name)
    graph = Graph()
    drawings = [graph.draw(each.id, each.parents if linked else [], _mark(each.step)) for each in snapshots]
    revisions = [line(revision_of(snapshot), 40) for snapshot in snapshots]
    graph_width = max(terminal.width(drawing.row) for drawing in drawings)
    revision_width = max(map(terminal.width, revisions))
    for snapshot, drawing, revision in zip(snapshots, drawings, revisions, strict=True):
        step = snapshot.step
        # A side branch is named in the revision already.
        tips = [name for name in branches_at.get(snapshot.id, ()) if name == MAIN or name != step.branch]
        cells = [
            pad(drawing.row, graph_width),
            short(snapshot.id),
            pad(revision, revision_width),
            bold(line(step.name, 80)) + _arguments(step),
            colour(f"[{_some([line(name, 40) for name in tips])}]", "green") if tips else "",
            _outcome(step),
            dim(_effort(step)),
        ]
        yield from filter(None, [drawing.above, "  ".join(filter(None, cells)), drawing.below])


def _mark(step: StepRecord) -> str:
    return colour(*_MARKS[step.kind]) if step.kind in _MARKS else "●"


def _arguments(step: StepRecord) -> str:
    """Recorded by name, and shown by value alone: enough to tell a fan-out's steps apart."""
    args = own_arguments(step)
    values = args.values() if isinstance(args, dict) else [] if args is None else [args]
    return f"({line(', '.join(preview(value, 40) for value in values), 40)})" if values else ""


def _outcome(step: StepRecord) -> str:
    if step.error:
        return f"failed: {error_line(step.error, 160)}"
    if step.kind == "wait":
        ask = step.meta.get("ask")
        said = "slept" if step.meta.get("sleep") else "asked" + ("" if ask is None else f": {preview(ask)}")
        return colour(said + (f" until {local_time(end)}" if (end := deadline_of(step)) else ""), "yellow")
    if step.kind == "cancel":
        return f"cancelled: {line(str(step.meta.get('reason', '')), 160)}".removesuffix(": ")
    parts = []
    if step.kind == "answer":
        ending = "timed out" if step.meta.get("timed_out") else "answered"
        parts.append("woke" if step.meta.get("sleep") else f"{ending}: {preview(step.returned, 40)}")
    if step.kind == "manual":
        parts.append("made with git")
    if step.merge:
        parts.append("of " + _some([line(str(name), 40) for name in step.merge.get("branches", ())]))
    if writes := [line(path_name(path), 40) for path in step.writes if path != CURRENT_STEP]:
        parts.append("→ " + _some(writes))
    if stale_reads := (step.merge or {}).get("stale_reads"):
        parts.append(colour(f"({count(len(stale_reads), 'stale read')})", "yellow"))
    return " ".join(parts)


def _effort(step: StepRecord) -> str:
    parts = [count(len(step.calls), "call")] if step.calls else []
    if any(call.get("edit") for call in step.calls):
        parts.append("edited")
    if reused := sum(bool(call.get("reused")) and not call.get("edit") for call in step.calls):
        parts.append("reused" if reused == len(step.calls) else f"{reused:,} reused")
    if stale := [line(call["name"], 40) for call in step.calls if "after" in call]:
        parts.append(f"{_some(stale)} may be stale")
    if step.creative:
        parts.append("creative")
    if step.agent not in ("gitstate", step.name):
        parts.append(f"by {line(step.agent, 40)}")
    return ", ".join(parts)


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
