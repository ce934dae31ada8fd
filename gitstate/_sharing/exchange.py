"""Push and pull. A remote holds any number of runs, each as the branches `<run>/<branch>`."""

from __future__ import annotations

import os
from collections.abc import Collection

from gitstate._errors import BranchDiverged, GitStateError, InvalidArgument, RunExists, RunNotFound
from gitstate._format.metadata import Settings
from gitstate._format.names import branch_ref, check_name
from gitstate._sharing.git import Progress
from gitstate._sharing.install import admit
from gitstate._sharing.local import require_local
from gitstate._sharing.reconcile import Plan, Transfer, hashes
from gitstate._sharing.refs import Shelf, run_prefix
from gitstate._sharing.remote import Remote
from gitstate._sharing.scan import stop_at_secrets
from gitstate._sharing.unfinished import tell_unfinished, without_text
from gitstate._sharing.validate import check_history, refusing
from gitstate._sharing.workspace import (
    Heads,
    Workspace,
    heads_of,
    settings_at,
    staged_workspace,
    stop_at_malformed_heads,
    temporary_workspace,
)
from gitstate._store.history import CALLS_BRANCH, MAIN, nearest
from gitstate._store.interface import history_of
from gitstate._store.run import Run
from gitstate._store.store import Store


def push(
    run: Run,
    remote: str | os.PathLike[str],
    *,
    name: str | None = None,
    without_calls: bool = False,
    allow_secrets: bool = False,
    on_progress: Progress | None = None,
) -> Transfer:
    """Send a Git remote what it lacks of the run, under the run's name or `name`. The run itself never changes.

    Nothing is forced: if a branch has new steps on both sides, `BranchDiverged` is raised and nothing is sent.
    So is `SecretFound`, if the outgoing history holds a likely credential.
    """
    require_local(run, Run)
    target = Remote(remote, on_progress)
    with temporary_workspace() as workspace:
        held = workspace.borrow_run(history_of(run))
        ours = {branch: id for branch, id in held.items() if not (without_calls and branch == CALLS_BRANCH)}
        stop_at_malformed_heads(history_of(run), ours)
        shelf = _shelf_for(run, run.name if name is None else check_name(name, "a run"), target, workspace)
        with refusing(f"the copy of {run.name!r} at {target.label}"):
            spellings = shelf.spellings()
            theirs = _fetch_counterparts(run, target, workspace, shelf, {*ours, CALLS_BRANCH}, held)
        copy = workspace.history(run.name, theirs)
        plan = Plan(copy, theirs, ours)
        if plan.diverged:
            raise _diverged(run, target, list(plan.diverged))
        moved = plan.moves
        # The remote's log holds each branch's status, which must follow the branch even where no call is sent.
        keeps_old_log = CALLS_BRANCH in theirs and CALLS_BRANCH not in ours
        if keeps_old_log or plan.joins_calls or (plan.kept and CALLS_BRANCH in moved):
            statuses = plan.statuses(copy, history_of(run))
            plan.apply(copy, {b: without_text(s) for b, s in statuses.items()} if without_calls else statuses)
        else:
            copy = workspace.history(run.name, {**theirs, **moved})
        if without_calls:
            tell_unfinished(history_of(run), ours, copy)
        if (log := heads_of(copy).get(CALLS_BRANCH)) and log != theirs.get(CALLS_BRANCH):
            moved = {**moved, CALLS_BRANCH: log}
        if not allow_secrets:
            stop_at_secrets(copy, {**ours, **moved}, theirs.values())
        if moved:
            refs = {shelf.prefix + spellings.get(branch, branch_ref(branch)): id for branch, id in moved.items()}
            target.send(workspace, refs)
    return Transfer(run=run, created=not shelf.refs, moved=hashes(moved), kept=plan.kept)


def _shelf_for(run: Run, name: str, remote: Remote, workspace: Workspace) -> Shelf:
    found, prefix = remote.shelves(workspace), run_prefix(name)
    if prefix in found:
        return found[prefix]
    alone = found.get("", Shelf("", {}))
    if MAIN in alone.refs:
        main = alone.refs[MAIN]
        settings = _peek(remote, alone) if workspace.lacking([main]) else settings_at(history_of(run), main)
        if settings and settings.uuid == run.uuid:
            return alone
    if remote.is_a_run:
        raise RunExists(
            f"{remote.label} is the folder of a different run.",
            "Push to a repository of its own, made with `git init --bare`.",
            run=name,
        )
    if prefix[:-1] in alone.refs:
        raise RunExists(
            f"{remote.label} has a branch {name!r}, so Git cannot keep a run of that name there.",
            "Push it under another name with --as.",
            run=name,
        )
    return Shelf(prefix, {})


def _fetch_counterparts(
    run: Run, remote: Remote, workspace: Workspace, shelf: Shelf, ours: Collection[str], held: Heads
) -> Heads:
    """The remote's heads of the branches `ours`, checked."""
    refs = {ref: shelf.refs[ref] for branch, ref in shelf.spellings().items() if branch in ours}
    if not refs:
        return {}
    shared = Shelf(shelf.prefix, refs)
    remote.fetch(workspace, shared)
    theirs = shared.heads()
    settings = settings_at(workspace.history(run.name), theirs[MAIN])
    if settings is None or settings.uuid != run.uuid:
        other = f"its UUID is {settings.uuid[:36]!r}, and this one's is {run.uuid}" if settings else "it is no run"
        raise RunExists(
            f"{shelf.name!r} at {remote.label} is a different run: {other}.",
            "Push this one under another name with --as.",
            run=shelf.name,
        )
    check_history(workspace, run.name, theirs, held)
    return theirs


def _diverged(run: Run, remote: Remote, branches: list[str]) -> BranchDiverged:
    named = ", ".join(map(repr, branches[:5])) + (", …" if len(branches) > 5 else "")
    return BranchDiverged(
        f"Run {run.name!r} has diverged from {remote.label}: both sides have new steps on {named}.",
        "Nothing was pushed. Pull, merge or adopt the branch that arrives, and push again.",
        branches=branches,
    )


def pull(
    store: Store,
    remote: str | os.PathLike[str],
    run: str | None = None,
    *,
    name: str | None = None,
    on_progress: Progress | None = None,
) -> list[Transfer]:
    """Bring one of a Git remote's runs into the store, or all of them. `name` is another name for it here.

    A branch with new steps on both sides arrives under a new name. What fails a check leaves nothing behind,
    and keeps no other run from arriving: its error is raised at the end.
    """
    require_local(store, Store)
    source = Remote(remote, on_progress)
    for given in (run, name):
        if given is not None:
            check_name(given, "a run")
    wanted = _wanted(store, source, run)
    if name is not None and len(wanted) > 1:
        raise InvalidArgument(f"{source.label} holds {len(wanted)} runs, and --as names one.", "Say which to pull.")
    pulled: list[Transfer] = []
    failures: list[GitStateError] = []
    for own_name, shelf in wanted:
        try:
            pulled.append(_pull_one(store, source, shelf, name or own_name))
        except GitStateError as error:
            failures.append(error)
    if len(wanted) == 1 and failures:
        raise failures[0]
    if failures:
        message = " ".join(error.message for error in failures[:5])
        count = f"{len(pulled)} of the {len(wanted)} runs arrived."
        raise type(failures[0])(f"{message} {count}", failures[0].hint, **failures[0].details)
    return pulled


def _wanted(store: Store, remote: Remote, run: str | None) -> list[tuple[str, Shelf]]:
    with staged_workspace(str(store.path)) as workspace:
        found = remote.shelves(workspace)
    runs = [(shelf.name, shelf) for prefix, shelf in found.items() if prefix]
    if run is not None and run_prefix(run) in found:
        return [(run, found[run_prefix(run)])]
    if MAIN in (alone := found.get("", Shelf("", {}))).refs and (settings := _peek(remote, alone)):
        is_copy = run is not None and run in store and store.open(run).uuid == settings.uuid
        runs.append((str(run if is_copy else settings.origin.get("name", "")), alone))
    wanted = [(name, shelf) for name, shelf in runs if run in (None, name)]
    if wanted:
        return wanted
    if run is None or not runs:
        raise RunNotFound(f"{remote.label} holds no runs.", "`gitstate push` puts one there.", run=run)
    names = [name for name, _ in runs]
    listing = ", ".join(map(repr, names[:10])) + (", …" if len(names) > 10 else "")
    raise RunNotFound(f"There is no run {run!r} at {remote.label}.", f"{nearest(run, names)}It has {listing}.", run=run)


def _pull_one(store: Store, remote: Remote, shelf: Shelf, name: str) -> Transfer:
    existing = store.open(name) if name in store else None
    with staged_workspace(str(store.path)) as workspace, refusing(f"run {name!r} from {remote.label}"):
        heads = shelf.heads()
        if existing:
            workspace.borrow_run(history_of(existing))
        remote.fetch(workspace, shelf)
        return admit(store, name, workspace, heads)


def _peek(remote: Remote, shelf: Shelf) -> Settings | None:
    """The run.json of a main branch that may as well be some project's, without fetching its history."""
    with temporary_workspace() as workspace:
        remote.fetch(workspace, Shelf(shelf.prefix, {MAIN: shelf.refs[MAIN]}), tip_only=True)
        return settings_at(workspace.history(""), shelf.refs[MAIN])
