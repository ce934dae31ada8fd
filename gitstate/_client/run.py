"""A run that a daemon holds. `Run` documents each method."""

from __future__ import annotations

import pathlib
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeAlias

from gitstate._client import arguments
from gitstate._client.connection import Connection, escaped
from gitstate._client.snapshot import RemoteSnapshot
from gitstate._client.wire import conflict, error_from, record
from gitstate._errors import DaemonUnavailable, InvalidArgument, StaleSnapshot
from gitstate._store.history import MAIN, check_branch
from gitstate._store.marks import mark_name
from gitstate._store.request_ids import dated_request
from gitstate._store.schemas import check_schema
from gitstate._store.snapshot import Snapshot
from gitstate._store.summary import RunSummary
from gitstate._store.watch import Watch, check_cursor
from gitstate._values.file_diff import FileChange
from gitstate._values.paths import PathLike, brief
from gitstate._values.plain import answer_value, to_plain
from gitstate._values.policy import check_number
from gitstate._values.records import Call, Change, Delivery, MergePreview, Status, Wait
from gitstate._values.rules import normalise_rules

Revision: TypeAlias = RemoteSnapshot | Snapshot | str

_LOG_PAGE = 1000


class RemoteRun:
    """As `Run`, less what maintains the files: `verify`, `gc` and `du`."""

    def __init__(self, connection: Connection, document: dict[str, Any]) -> None:
        self._connection = connection.for_run(document["uuid"])
        self.name: str = document["name"]
        self.uuid: str = document["uuid"]
        self.path = pathlib.Path(document["path"])
        self._route = f"/runs/{escaped(self.name)}"

    def head(self, branch: str = MAIN) -> RemoteSnapshot:
        return RemoteSnapshot(self, self._get(f"/branches/{escaped(check_branch(branch))}"))

    def at(self, revision: Revision) -> RemoteSnapshot:
        if isinstance(revision, RemoteSnapshot) and revision.run is self:
            return revision
        document = self._get(f"/snapshots/{escaped(revision_text(revision))}")
        return RemoteSnapshot(self, document if isinstance(revision, str) else {**document, "branch": revision.branch})

    def branches(self) -> dict[str, str]:
        return dict(self._get("/branches"))

    def log(self, revision: Revision = MAIN, *, limit: int | None = None) -> list[RemoteSnapshot]:
        if limit is not None and (type(limit) is not int or not 0 <= limit < 2**63):
            raise InvalidArgument(f"limit= is {brief(limit)}.", "Give a whole number, zero or more.")
        snapshots: list[RemoteSnapshot] = []
        cursor = None
        while True:
            size = _LOG_PAGE if limit is None else min(_LOG_PAGE, max(limit - len(snapshots), 1))
            page = self._get("/log", revision=revision_text(revision), limit=size, cursor=cursor)
            snapshots += [RemoteSnapshot(self, document) for document in page["snapshots"]]
            if (cursor := page["cursor"]) is None or (limit is not None and len(snapshots) >= limit):
                return snapshots[:limit]

    def diff(self, old: Revision, new: Revision, *, ignore_ids: bool = False) -> list[Change]:
        found = self._get("/diff", old=revision_text(old), new=revision_text(new), ignore_ids=ignore_ids or None)
        return [record(Change, change) for change in found]

    def diff_files(self, old: Revision, new: Revision) -> list[FileChange]:
        changes = self._get("/diff/files", old=revision_text(old), new=revision_text(new))
        return [record(FileChange, change) for change in changes]

    def watch(
        self,
        *,
        after: Mapping[str, str] | None = None,
        branch: str | None = None,
        path: PathLike | None = None,
        timeout: float | None = None,
    ) -> Watch[RemoteSnapshot]:
        cursor = self.branches() if after is None else check_cursor(after)
        fields = {
            "after": cursor,  # the Watch moves it on, so each reconnection starts where the last one broke off
            "branch": None if branch is None else check_branch(branch),
            "path": None if path is None else arguments.pointer(path),
            "timeout": None if timeout is None else check_number(timeout, "timeout="),
        }
        return Watch(cursor, self._follow(fields))

    def commit(
        self,
        base: Revision,
        step: str,
        *,
        set: Mapping[Any, Any] | None = None,
        append: Mapping[Any, Any] | None = None,
        extend: Mapping[Any, Sequence[Any]] | None = None,
        delete: Sequence[PathLike] | None = None,
        patch: Sequence[Mapping[str, Any]] | None = None,
        state: Any = None,
        branch: str | None = None,
        agent: str | None = None,
        reads: Sequence[PathLike] = (),
        calls: Sequence[Call | Mapping[str, Any]] = (),
        creative: bool = False,
        request_id: str | None = None,
    ) -> RemoteSnapshot:
        # A name is pinned first: after a lost answer, this very commit could have changed what it means.
        base = base if isinstance(base, RemoteSnapshot | Snapshot) else self.at(base)
        return self._write(
            "/commit",
            dated_request(base.number) if request_id is None else request_id,
            base=base.id,
            step=step,
            set=arguments.by_path(set, "set"),
            append=arguments.by_path(append, "append"),
            extend=arguments.by_path(extend, "extend"),
            delete=None if delete is None else arguments.pointers(delete, "delete"),
            patch=arguments.patch(patch),
            state=to_plain(state),
            branch=base.branch if branch is None else branch,
            agent=agent,
            reads=arguments.pointers(reads, "reads"),
            calls=arguments.calls(calls),
            creative=bool(creative),
        )

    def branch(self, name: str, base: Revision = MAIN) -> RemoteSnapshot:
        return self._write("/branches", None, name=name, base=revision_text(base))

    def merge(
        self,
        branches: Sequence[Revision] | Revision,
        into: str = MAIN,
        *,
        base: Revision | None = None,
        resolutions: Mapping[Any, Any] | None = None,
        on_stale: Literal["record", "fail"] = "record",
        step: str = "merge",
        agent: str | None = None,
        request_id: str | None = None,
    ) -> RemoteSnapshot:
        return self._write(
            "/merge",
            request_id,
            branches=_sides(branches),
            into=into,
            base=self._pinned(base),
            resolutions=arguments.resolutions(resolutions),
            on_stale=on_stale,
            step=step,
            agent=agent,
        )

    def preview_merge(
        self,
        branches: Sequence[Revision] | Revision,
        into: str = MAIN,
        *,
        resolutions: Mapping[Any, Any] | None = None,
    ) -> MergePreview:
        preview = self._post(
            "/preview-merge", branches=_sides(branches), into=into, resolutions=arguments.resolutions(resolutions)
        )
        changes = [record(Change, change) for change in preview["changes"]]
        conflicts = [conflict(found) for found in preview["conflicts"]]
        return MergePreview(changes, conflicts, preview["rules"], preview["stale_reads"])

    def adopt(
        self,
        branch: Revision,
        into: str = MAIN,
        *,
        base: Revision | None = None,
        agent: str | None = None,
        request_id: str | None = None,
    ) -> RemoteSnapshot:
        return self._write("/adopt", request_id, branch=_side(branch), into=into, base=self._pinned(base), agent=agent)

    def set_rules(self, rules: Mapping[Any, str], *, branch: str = MAIN) -> RemoteSnapshot:
        return self._write("/rules", None, rules=normalise_rules(rules), branch=branch)

    def set_schema(
        self, schema: Any, *, migrate: Callable[[dict[str, Any]], Any] | None = None, branch: str = MAIN
    ) -> RemoteSnapshot:
        checked = check_schema(schema)
        if migrate is None:
            return self._write("/schema", None, schema=checked, branch=branch)
        while True:  # the daemon runs nobody's code, so the migration runs here
            head = self.head(branch)
            state = to_plain(migrate(head.state))
            if state is None:  # would read as no migration at all; this is refused like any other non-object
                state = []
            with suppress(StaleSnapshot):
                return self._write("/schema", None, schema=checked, branch=branch, base=head.id, state=state)

    def status(self, branch: str = MAIN) -> Status:
        status: Status = self._get("/status", branch=check_branch(branch))["status"]
        return status

    def set_status(
        self,
        status: Literal["waiting", "failed", "done"],
        *,
        name: str | None = None,
        ask: Any = None,
        error: str | None = None,
        branch: str = MAIN,
        agent: str | None = None,
        request_id: str | None = None,
    ) -> RemoteSnapshot:
        mark_name(status, name, ask, error)
        fields = {"status": status, "name": name, "ask": to_plain(ask), "error": error}
        return self._write("/status", request_id, **fields, branch=branch, agent=agent)

    def summary(self, branch: str = MAIN) -> RunSummary:
        return record(RunSummary, self._get("/summary", branch=check_branch(branch)))

    def waits(self, branch: str = MAIN) -> list[Wait]:
        return [record(Wait, wait) for wait in self._get("/status", branch=check_branch(branch))["waits"]]

    def send(
        self,
        name: str,
        value: Any,
        *,
        to: str | None = None,
        branch: str = MAIN,
        agent: str | None = None,
        request_id: str | None = None,
    ) -> Delivery:
        fields = {"name": name, "value": to_plain(answer_value(value)), "to": to, "branch": branch, "agent": agent}
        return record(Delivery, self._post("/send", **fields, request_id=arguments.request(request_id)))

    def cancel(self, reason: str = "", *, branch: str = MAIN, agent: str | None = None) -> None:
        self._post("/cancel", reason=reason, branch=branch, agent=agent)

    def __repr__(self) -> str:
        return f"<Run {self.name!r} at {self._connection.where}>"

    def _get(self, route: str, /, **query: str | int | None) -> Any:
        return self._connection.get(self._route + route, **query)

    def _post(self, route: str, /, **fields: Any) -> Any:
        return self._connection.post(self._route + route, **fields)

    def _write(self, route: str, request_id: str | None, /, **fields: Any) -> RemoteSnapshot:
        return RemoteSnapshot(self, self._post(route, **fields, request_id=arguments.request(request_id)))

    def _pinned(self, base: Revision | None) -> str | None:
        return None if base is None else self.at(base).id

    def _follow(self, fields: Mapping[str, Any]) -> Generator[RemoteSnapshot, None, None]:
        retries = self._connection.retries()
        while True:
            try:
                for name, data in self._connection.events(f"{self._route}/watch", fields):
                    retries.reset()
                    if name == "snapshot":
                        yield RemoteSnapshot(self, data)
                    elif name == "failure":
                        raise error_from(data)
                    elif name == "end":
                        return
            except DaemonUnavailable as error:
                retries.pause(error, {})


def revision_text(revision: Revision) -> str:
    if isinstance(revision, RemoteSnapshot | Snapshot):
        return revision.id
    if not isinstance(revision, str) or not revision:
        raise InvalidArgument(f"{brief(revision)} is not a revision.", "Give a snapshot, a branch or a hash.")
    return revision


def _side(side: Revision) -> str | dict[str, str]:
    if isinstance(side, RemoteSnapshot | Snapshot):
        return {"id": side.id, "branch": side.branch}
    return revision_text(side)


def _sides(branches: Sequence[Revision] | Revision) -> list[str | dict[str, str]]:
    several = isinstance(branches, Iterable) and not isinstance(branches, str)
    return [_side(side) for side in (branches if several else [branches])]  # type: ignore[union-attr, arg-type]
