"""What a worker does for each request. Each function takes the store and a run's name, and plain data after them."""

from __future__ import annotations

import contextlib
import itertools
import re
from typing import Any, TypeAlias

from gitstate._analysis import blame as blaming
from gitstate._analysis import compare as comparing
from gitstate._analysis.search import GrepMatch, search, search_pattern
from gitstate._analysis.variation import variation
from gitstate._client.wire import conflict_document, document, snapshot_document
from gitstate._errors import BranchExists, CorruptRun, InvalidArgument, RunExists, RunNotFound
from gitstate._format.entries import BRANCH
from gitstate._format.names import check_name
from gitstate._store import watch
from gitstate._store.call_log import slot_for
from gitstate._store.history import check_branch
from gitstate._store.index import check_query
from gitstate._store.index_rows import Row
from gitstate._store.interface import (
    call_log_of,
    commit_of,
    create_run,
    history_of,
    replace_rules,
    replace_schema,
    select_runs,
)
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._store.spending import spending
from gitstate._store.store import Store
from gitstate._values.paths import MISSING, brief, parse_path
from gitstate._values.tagged import dumps

Side: TypeAlias = str | dict[str, str]

_LOG_CURSOR = re.compile(r"([0-9a-f]{40})\.([0-9]{1,15})")


def list_runs(store: Store, _: str) -> bytes:
    return dumps(store.list())


def create(store: Store, name: str, request_id: str | None, fields: dict[str, Any]) -> bytes:
    origin = {} if request_id is None else {"request_id": check_name(request_id, "a request")}
    try:
        create_run(store, name, origin=origin, **fields)
    except RunExists:
        history = history_of(store.open(name))
        if request_id is None or history.settings(history.head("main")).origin.get("request_id") != request_id:
            raise
    return describe(store, name)


def describe(store: Store, name: str) -> bytes:
    run = store.open(name)
    return dumps({"name": run.name, "uuid": run.uuid, "path": str(run.path)})


def branches(store: Store, name: str) -> bytes:
    return dumps(store.open(name).branches())


def head(store: Store, name: str, branch: str) -> bytes:
    return _json(store.open(name).head(branch))


def read(store: Store, name: str, revision: str, part: str, path: str, held: list[str]) -> tuple[str, bytes | None]:
    """The snapshot's hash, and one part of it unless the caller holds that snapshot's already."""
    snapshot = store.open(name).at(revision)
    if snapshot.id in held:
        return snapshot.id, None
    if part == "state":
        return snapshot.id, dumps(snapshot.get(path))
    return snapshot.id, _json({"rules": snapshot.rules, "schema": snapshot.schema}.get(part, snapshot))


def calls(store: Store, name: str, revision: str) -> bytes:
    return _json(store.open(name).at(revision).calls())


def log(store: Store, name: str, revision: str, limit: int, cursor: str | None) -> bytes:
    return _json(log_page(store.open(name), revision, limit, cursor))


def log_page(run: Run, revision: str, limit: int, cursor: str | None) -> dict[str, Any]:
    """A cursor is the last commit from which all the rest descends, and how far past it the next page starts."""
    passed = 0
    if cursor is not None:
        if not (match := _LOG_CURSOR.fullmatch(cursor)):
            raise InvalidArgument(f"{brief(cursor)} is not a log's cursor.", "Give the one from the page before.")
        revision, passed = match[1], int(match[2])
    anchor = commit_of(run.at(revision)).id
    pending, offset, snapshots = {anchor}, 0, list[Snapshot]()
    for index, commit in enumerate(history_of(run).walk([anchor])):
        if len(pending) == 1:
            anchor, offset = commit.id, 0
        if len(snapshots) == limit:
            return {"snapshots": snapshots, "cursor": f"{anchor.hex()}.{offset}"}
        if index >= passed:
            snapshots.append(Snapshot(run, commit))
        pending.remove(commit.id)
        pending.update(commit.parents)
        offset += 1
    return {"snapshots": snapshots, "cursor": None}


def diff(store: Store, name: str, old: str, new: str, ignore_ids: bool) -> bytes:
    return _json(store.open(name).diff(old, new, ignore_ids=ignore_ids))


def list_files(store: Store, name: str, revision: str) -> bytes:
    return dumps(store.open(name).at(revision).files())


def read_file(store: Store, name: str, revision: str, path: str) -> bytes:
    return store.open(name).at(revision).read_file(path)


def changed_files(store: Store, name: str, old: str, new: str) -> bytes:
    return dumps(document(store.open(name).diff_files(old, new)))


def blame(store: Store, name: str, revision: str, path: str) -> bytes:
    return _json(blaming.blame(store.open(name).at(revision), path))


def decisions(store: Store, name: str, revision: str, decision: str | None) -> bytes:
    return _json(blaming.decision_history(store.open(name).at(revision), decision))


def compare(store: Store, name: str, a: str, other: str, b: str, ignore: list[str], path: str | None) -> bytes:
    return _json(comparing.compare(store.open(name).at(a), store.open(other).at(b), ignore=ignore, path=path))


def drift(store: Store, name: str, revision: str, others: list[str], outcome: str | None) -> bytes:
    def snapshot(other: str) -> Snapshot:
        run, at, revision = other.rpartition("@")
        return store.open(run).at(revision) if at and other not in store else store.open(other).head()

    return _json(variation([store.open(name).at(revision), *map(snapshot, others)], outcome=outcome))


def status(store: Store, name: str, branch: str) -> bytes:
    run = store.open(name)
    return _json({"status": run.status(branch), "waits": run.waits(branch)})


def summary(store: Store, name: str, branch: str) -> bytes:
    return _json(store.open(name).summary(branch))


def find(store: Store, _: str, conditions: dict[str, Any]) -> bytes:
    return _json(store.find(**conditions))


def usage(store: Store, _: str, name: str | None, conditions: dict[str, Any], by: str) -> bytes:
    return _json(spending(_rows(store, name, conditions), by))


def grep(
    store: Store, _: str, name: str | None, conditions: dict[str, Any], text: str, ignore_case: bool, limit: int
) -> bytes:
    search_pattern(text)
    found: list[GrepMatch] = []
    for row in _rows(store, name, conditions):
        if len(found) < limit:
            with contextlib.suppress(*((RunNotFound, CorruptRun) if name is None else ())):
                matches = search(store.open(row.name), text, ignore_case=ignore_case)
                found += itertools.islice(matches, limit - len(found))
    return _json(found)


def _rows(store: Store, name: str | None, conditions: dict[str, Any]) -> list[Row]:
    if name is not None:
        store.open(name)
    rows, unreadable = select_runs(store, check_query(**conditions))
    if name in unreadable:
        raise unreadable[name]
    return [row for row in rows if name in (None, row.name)]


def set_status(store: Store, name: str, fields: dict[str, Any]) -> bytes:
    return _json(store.open(name).set_status(**fields))


def commit(store: Store, name: str, fields: dict[str, Any]) -> bytes:
    return _json(store.open(name).commit(**fields))


def branch(store: Store, name: str, new: str, base: str, request_id: str | None) -> bytes:
    """A branch starts without a commit that could hold a request's id, so the call log is told first."""
    run = store.open(name)
    history, log = history_of(run), call_log_of(run)
    if request_id is None:
        return _json(run.branch(new, base))
    check_name(request_id, "a request")
    slot = slot_for("branch", check_branch(new))
    if (existing := history.find_head(new)) is None:
        start = run.at(base)
        log.append(BRANCH, f"branch {new}", slot, {"branch": new, "base": start.id, "request_id": request_id})
        return _json(run.branch(new, start))
    with contextlib.suppress(LookupError):
        intent = log.fields(log.in_slot(slot)[-1])
        if intent["request_id"] == request_id and history.is_ancestor(commit_of(run.at(intent["base"])), existing):
            return _json(Snapshot(run, commit_of(run.at(intent["base"])), new))
    raise BranchExists(f"Run {name!r} already has a branch {new!r}.", "Choose another name.", branch=new)


def merge(store: Store, name: str, fields: dict[str, Any]) -> bytes:
    run = store.open(name)
    return _json(run.merge(**_merge_arguments(run, fields)))


def preview_merge(store: Store, name: str, fields: dict[str, Any]) -> bytes:
    run = store.open(name)
    preview = run.preview_merge(**_merge_arguments(run, fields))
    return dumps({**document(preview), "conflicts": [conflict_document(found) for found in preview.conflicts]})


def adopt(store: Store, name: str, fields: dict[str, Any]) -> bytes:
    run = store.open(name)
    return _json(run.adopt(**{**fields, "branch": _side(run, fields["branch"])}))


def set_rules(store: Store, name: str, fields: dict[str, Any]) -> bytes:
    return _json(replace_rules(store.open(name), **fields))


def set_schema(store: Store, name: str, state: Any, fields: dict[str, Any]) -> bytes:
    if state is not None and fields["base"] is None:
        raise InvalidArgument("A migrated state needs the base that it was made from.", "Give base as well.")
    return _json(replace_schema(store.open(name), migrate=None if state is None else lambda old: state, **fields))


def send(store: Store, name: str, fields: dict[str, Any]) -> bytes:
    return _json(store.open(name).send(**fields))


def cancel(store: Store, name: str, fields: dict[str, Any]) -> bytes:
    store.open(name).cancel(**fields)
    return b"{}"


def start_watching(store: Store, name: str, after: Any, branch: str | None) -> tuple[str, list[str], list[str]]:
    """The run's folder, what the listener has seen, and a short cursor for it."""
    run = store.open(name)
    cursor = run.branches() if after is None else watch.check_cursor(after)
    seen = watch.seen_at(cursor, None if branch is None else check_branch(branch))
    return str(run.path), seen, watch.newest(history_of(run), seen) if len(seen) > 16 else seen


def arrivals(
    store: Store, name: str, seen: list[str], branch: str | None, path: str | None
) -> tuple[list[tuple[str, list[str], str | None]], list[str]]:
    """Each new snapshot's hash and parents, with its branch if the listener wants it; and what is then seen."""
    found, seen = watch.arrivals(history_of(store.open(name)), seen, branch, None if path is None else parse_path(path))
    return [(c.id.hex(), [id.hex() for id in c.parents], on if wanted else None) for c, on, wanted in found], seen


def snapshots(store: Store, name: str, ids: list[tuple[str, str]]) -> list[bytes]:
    run = store.open(name)
    return [dumps({**snapshot_document(run.at(id)), "branch": branch}) for id, branch in ids]


def _merge_arguments(run: Run, fields: dict[str, Any]) -> dict[str, Any]:
    return {
        **fields,
        "branches": [_side(run, side) for side in fields["branches"]],
        "resolutions": {settled["path"]: settled.get("value", MISSING) for settled in fields["resolutions"]},
    }


def _side(run: Run, side: Side) -> Snapshot | str:
    if isinstance(side, str):
        return side
    return Snapshot(run, commit_of(run.at(side["id"])), check_name(side["branch"], "a branch"))


def _json(value: Any) -> bytes:
    return dumps(document(value))
