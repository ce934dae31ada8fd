"""Letting go of runs by age, and of a run's recorded calls."""

from __future__ import annotations

import contextlib
import datetime
import time

from gitstate._errors import CorruptRun, InvalidArgument, RunBusy, RunNotFound, StorageError, UnsupportedFormat
from gitstate._format.commits import Commit, parse_commit
from gitstate._format.entries import EFFECT, FILES, STATUS, entry_kind
from gitstate._format.file_trees import files_in
from gitstate._format.objects import GitObject
from gitstate._sharing.local import require_local
from gitstate._sharing.recommit import recommit, subject_of
from gitstate._sharing.unfinished import unfinished_slots
from gitstate._storage import collection, disk, sizes
from gitstate._store import progress, removal
from gitstate._store.call_log import LogEntry, slot_for
from gitstate._store.history import CALLS_BRANCH, MAIN, History
from gitstate._store.index import forget
from gitstate._store.interface import call_log_of, folder_of, history_of, standing_of
from gitstate._store.run import Run
from gitstate._store.store import Store
from gitstate._values.paths import brief


def pin(run: Run, *, pinned: bool = True) -> None:
    """Keep this copy of the run from expiring and from being removed; or, with `pinned=False`, no longer."""
    require_local(run, Run)
    root = str(run.path)
    with history_of(run).repository.exclusive(), disk.explained("write to", root):
        if pinned:
            disk.replace_durably(root, removal.PIN, b"")
        else:
            disk.remove(f"{root}/{removal.PIN}")
            disk.sync_path(root)


def expire(
    store: Store, older_than: datetime.timedelta, *, dry_run: bool = False, include_waiting: bool = False
) -> list[str]:
    """Remove the runs that nothing has been written to for that long, and give their names.

    Runs that are pinned, running or unreadable stay, and so do waiting ones unless `include_waiting` is set.
    """
    require_local(store, Store)
    if not isinstance(older_than, datetime.timedelta) or older_than < datetime.timedelta(0):
        raise InvalidArgument(f"older_than= is {brief(older_than)}.", "Give an age, such as timedelta(days=30).")
    cutoff = time.time() - older_than.total_seconds()
    expired = []
    try:
        for name in store.list():
            with contextlib.suppress(RunNotFound, CorruptRun, UnsupportedFormat):
                run = store.open(name)
                if _has_expired(run, cutoff, include_waiting) and (dry_run or _remove(run, cutoff, include_waiting)):
                    expired.append(name)
    finally:
        forget([] if dry_run else [folder_of(store, name) for name in expired])
    return expired


def _remove(run: Run, cutoff: float, include_waiting: bool) -> bool:
    """Looks again with the writers locked out, so that a step which has just been acknowledged is never lost."""
    repository = history_of(run).repository
    with repository.locked():
        if still := _has_expired(run, cutoff, include_waiting):
            repository.destroy()
    return still


def _has_expired(run: Run, cutoff: float, include_waiting: bool) -> bool:
    history, root = history_of(run), str(run.path)
    if removal.is_pinned(root) or any(history.commit(id).time > cutoff for id in history.repository.heads().values()):
        return False
    with disk.explained("read", root):
        return not removal.is_running(root) and (include_waiting or not _is_waiting(run))


def _is_waiting(run: Run) -> bool:
    """A parallel branch stays at its wait for good if the fan-out was given up, so only reports count for it."""
    reported = {branch for branch in run.branches() if call_log_of(run).in_slot(slot_for("status", branch))}
    standings = (standing_of(run, branch) for branch in {MAIN, *reported})
    return any(standing.status == "waiting" or standing.waits for standing in standings)


def drop_calls(run: Run) -> int:
    """Erase the run's prompts, answers and tracebacks, and give the bytes freed. No snapshot's hash changes.

    The run can no longer be replayed. What it needs in order to go on safely stays: answers that were sent to
    it, its status, and the effects of steps that have not finished.
    """
    require_local(run, Run)
    history, root = history_of(run), str(run.path)
    made_room = 0
    with history.repository.exclusive():
        if removal.is_running(root):
            raise RunBusy(f"Run {run.name!r} is running, and its steps need their calls.", "Wait for it to stop.")
        tip = history.repository.head(CALLS_BRANCH)
        entries = list(history.walk([tip] if tip else []))[::-1]
        needed = _still_needed(run, entries)
        try:
            _keep_only(history, needed, entries)
        except StorageError as error:
            if not disk.is_full(error):
                raise
            # The bodies give their room. All that decides what is needed stays, so this can be done again.
            whole = {entry.tree for entry in needed}
            folders = {entry.tree: history.tree().objects.folder(entry.tree) for entry in entries}
            cut = {id: [folder["entry"].id] for id, folder in folders.items() if id not in whole and "entry" in folder}
            before = sizes.folder_bytes(root)
            collection.make_room(history.repository, cut)
            made_room = max(0, before - sizes.folder_bytes(root))
            _keep_only(history, needed, entries)
    forget([run.path])
    return made_room + run.gc()


def _keep_only(history: History, needed: list[Commit], entries: list[Commit]) -> None:
    if needed and len(needed) < len(entries):
        commits = _chain(needed)
        with history.repository.update(CALLS_BRANCH) as update:
            update.commit(commits[-1].id, commits)
    elif entries and not needed:
        history.repository.delete_branch(CALLS_BRANCH)


def open_effects(run: Run) -> set[str]:
    """The ids of the entries that keep a step which has not finished from paying or sending twice."""
    history, log = history_of(run), call_log_of(run)
    entries = (entry for slot in unfinished_slots(history, log, history.heads()) for entry in log.in_slot(slot))
    return {entry.id for entry in entries if entry.kind == EFFECT.name or log.fields(entry).get("effect")}


def _still_needed(run: Run, entries: list[Commit]) -> list[Commit]:
    effects = open_effects(run)
    keep = {entry.id for entry in entries if entry.trailer("Id") in effects}
    keep |= _files_of(run, [entry for entry in entries if entry.id in keep], entries)
    statuses = {entry.trailer("Slot"): entry for entry in entries if entry.kind == STATUS.name}
    if not _heads_tell_the_status(run, set(statuses)):
        keep |= {entry.id for entry in statuses.values()}
    return [entry for entry in entries if entry.id in keep or not entry_kind(entry.kind).erasable]


def _files_of(run: Run, calls: list[Commit], entries: list[Commit]) -> set[bytes]:
    """The entries that hold what these calls found and left in the folder."""
    read, log = history_of(run).repository.read, call_log_of(run)
    records = (log.fields(LogEntry(call.kind, "", call.tree)).get("files") for call in calls)
    named = [files.get(side) for files in records if type(files) is dict for side in ("before", "after")]
    holders = (entry for entry in entries if named and entry.kind == FILES.name)
    return {entry.id for entry in holders if (files_in(read, entry.tree) or b"").hex() in named}


def _heads_tell_the_status(run: Run, slots: set[str]) -> bool:
    history = history_of(run)
    return all(
        progress.last_report(history, call_log_of(run), branch).get("status") == "done"
        and history.commit(id).kind not in ("wait", "failure", "start", "fork")
        for branch, id in history.heads().items()
        if slot_for("status", branch) in slots
    )


def _chain(entries: list[Commit]) -> list[GitObject]:
    commits: list[GitObject] = []
    for entry in entries:
        parents = [parse_commit(last.id, last.data) for last in commits[-1:]]
        trailers = [(name, entry.trailer(name)) for name in ("Kind", "Slot", "Id")]
        commits.append(recommit(entry, entry.tree, parents, subject_of(entry), trailers))
    return commits
