"""Taking a run from a workspace into the store: checked first, and then visible whole."""

from __future__ import annotations

import os

from gitstate._errors import InvalidArgument, RunBusy, RunExists
from gitstate._format.names import check_name
from gitstate._sharing.reconcile import Plan, Transfer, hashes
from gitstate._sharing.validate import check_history
from gitstate._sharing.workspace import Heads, Workspace, branch_refs, heads_of, make_repository
from gitstate._storage import disk, layout
from gitstate._storage.locks import OWNER, OWNER_TEXT
from gitstate._storage.packs import Packs
from gitstate._store.history import MAIN, History
from gitstate._store.interface import files_for_run, folder_of, history_of, prepare_store
from gitstate._store.run import Run
from gitstate._store.store import Store


def original_name(history: History, main: bytes) -> str:
    """The name that the run was created with."""
    try:
        return check_name(history.settings(history.commit(main)).origin.get("name"), "a run")
    except InvalidArgument:
        raise InvalidArgument("The run's run.json gives it no usable name.", "Name it with --as.") from None


def admit(store: Store, name: str, workspace: Workspace, heads: Heads) -> Transfer:
    """Create the run, or bring it up to date. Raises CorruptRun, and changes nothing, if a check fails."""
    if name in store:
        return _update(store.open(name), workspace, heads)
    check_history(workspace, name, heads, {})
    try:
        run = install(store, name, workspace, heads, is_received=True)
        return Transfer(run=run, created=True, moved=hashes(heads))
    except RunExists:
        if name not in store:
            raise
        return _update(store.open(name), workspace, heads)


def install(store: Store, name: str, workspace: Workspace, heads: Heads, *, is_received: bool = False) -> Run:
    """Only what the heads reach is copied: no stray object, and no file of the sender's."""
    prepare_store(store)
    with layout.staging(str(store.path)) as staged:
        make_repository(staged, branch_refs(heads))
        workspace.pack(heads.values(), (), f"{staged}/objects/pack")
        for path, data in {OWNER: OWNER_TEXT, **files_for_run(store, name)}.items():
            os.makedirs(os.path.dirname(f"{staged}/{path}"), exist_ok=True)
            disk.write(f"{staged}/{path}", data, mode=0o777 if path.startswith("hooks/") else 0o666)
        if is_received:
            disk.write(f"{staged}/{layout.RECEIVED}", b"")
        disk.stamp(f"{staged}/{OWNER}")
        layout.install(staged, str(folder_of(store, name)))
    return store.open(name)


def _update(run: Run, workspace: Workspace, heads: Heads) -> Transfer:
    ours = history_of(run)
    held = workspace.borrow_run(ours)
    theirs = workspace.history(run.name, heads)
    if (uuid := theirs.settings(theirs.commit(heads[MAIN])).uuid) != run.uuid:
        raise RunExists(
            f"The run {run.name!r} here is a different run: its UUID is {run.uuid}, and the other's is {uuid[:36]!r}.",
            "Give the arriving one another name with --as.",
            run=run.name,
        )
    check_history(workspace, run.name, heads, held)
    if all(held.get(branch) == id for branch, id in heads.items()):
        return Transfer(run=run)
    packed = f"{workspace.root}/checked"
    os.mkdir(packed)
    workspace.pack(heads.values(), held.values(), packed)
    with ours.repository.exclusive():
        now = heads_of(ours)
        if not _still_holds(theirs, now, held):
            raise RunBusy(f"Run {run.name!r} lost a branch or its calls during the transfer.", "Try again.")
        plan = Plan(theirs, now, heads)
        statuses = plan.statuses(ours, theirs)
        disk.write(f"{run.path}/{layout.RECEIVED}", b"")
        _move_packs(packed, Packs(str(run.path)))
        plan.apply(ours, statuses)
        moved = {branch: id for branch, id in heads_of(ours).items() if now.get(branch) != id}
    return Transfer(run=run, moved=hashes(moved), diverged=plan.diverged, kept=plan.kept)


def _still_holds(history: History, now: Heads, before: Heads) -> bool:
    return all(
        branch in now and history.is_ancestor(history.commit(id), history.commit(now[branch]))
        for branch, id in before.items()
    )


def _move_packs(folder: str, packs: Packs) -> None:
    os.makedirs(packs.folder, exist_ok=True)
    packs.tidy()
    for file in sorted(os.listdir(folder)):  # the index first: alone, it is ignored and reclaimed
        disk.sync_path(f"{folder}/{file}")
        os.rename(f"{folder}/{file}", f"{packs.folder}/{file}")
        disk.sync_path(packs.folder)
