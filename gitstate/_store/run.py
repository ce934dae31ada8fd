"""A run: one bare Git repository of snapshots."""

from __future__ import annotations

import contextlib
import itertools
import pathlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from gitstate._errors import BranchExists, InvalidArgument, StaleSnapshot
from gitstate._format.commits import Commit
from gitstate._format.draft import Draft
from gitstate._format.names import check_name
from gitstate._store import answers, progress
from gitstate._store.adoption import adopt
from gitstate._store.authors import author
from gitstate._store.call_entries import reported_call, summarise, write_call
from gitstate._store.call_log import CallLog, slot_for
from gitstate._store.cancelling import cancel
from gitstate._store.edits import apply_edits
from gitstate._store.files import file_changes, trees_of
from gitstate._store.history import MAIN, History, check_branch, stale
from gitstate._store.id_changes import without_id_changes
from gitstate._store.lanes import take_over_lanes
from gitstate._store.marks import mark, mark_name
from gitstate._store.merge import Merge
from gitstate._store.meter import Meter
from gitstate._store.questions import refuse_commit_on
from gitstate._store.revisions import resolve
from gitstate._store.settings import replace_rules, replace_schema
from gitstate._store.snapshot import Snapshot, changes_between
from gitstate._store.summary import RunSummary, summarise_run
from gitstate._store.thread_messages import ListedMessages, in_thread
from gitstate._store.usage import Usage, collect, usage
from gitstate._store.verify import Verification, verify
from gitstate._store.watch import Watch, check_cursor, follow, seen_at
from gitstate._values.file_diff import FileChange
from gitstate._values.paths import PathLike, brief, format_path, parse_path, parse_paths
from gitstate._values.policy import check_number, check_temperature
from gitstate._values.positions import is_lane
from gitstate._values.records import (
    Call,
    CallSummary,
    Change,
    Delivery,
    MergePreview,
    Status,
    StepRecord,
    Wait,
)


class Run:
    """The history of one workflow or conversation. Get one from `Store.create` or `Store.open`.

    Wherever a snapshot is wanted, a revision will do: a branch, a hash, a step's name or a number.
    """

    def __init__(self, history: History, log: CallLog | None = None) -> None:
        self._history = history
        self._log = log or CallLog(history)
        self._meter = Meter(history, self._log)

    @property
    def name(self) -> str:
        return self._history.name

    @property
    def path(self) -> pathlib.Path:
        """The bare repository."""
        return self._history.repository.path

    @property
    def uuid(self) -> str:
        """The same in every copy of this run, and in no other run."""
        return self._history.settings(self._history.head(MAIN)).uuid

    def head(self, branch: str = MAIN) -> Snapshot:
        """The branch's newest snapshot."""
        return Snapshot(self, self._history.head(branch), branch)

    def at(self, revision: Snapshot | str) -> Snapshot:
        """The snapshot with this hash, or prefix of one; or `alt`, `critique#2`, `v2`, `alt:v2`."""
        if not isinstance(revision, Snapshot):
            return Snapshot(self, *resolve(self._history, revision))
        if revision._history is self._history:
            return revision
        return Snapshot(self, resolve(self._history, revision.id)[0], revision._branch)

    def branches(self) -> dict[str, str]:
        """Each branch with the hash of its head, main first."""
        return {name: id.hex() for name, id in self._history.heads().items()}

    def log(self, revision: Snapshot | str = MAIN, *, limit: int | None = None) -> list[Snapshot]:
        """A snapshot and all that led to it, merged branches included, newest first."""
        if limit is not None and (type(limit) is not int or not 0 <= limit < 2**63):
            raise InvalidArgument(f"limit= is {brief(limit)}.", "Give a whole number, zero or more.")
        commits = self._history.walk([self.at(revision)._commit.id])
        return [Snapshot(self, commit) for commit in itertools.islice(commits, limit)]

    def diff(self, old: Snapshot | str, new: Snapshot | str, *, ignore_ids: bool = False) -> list[Change]:
        """The deepest paths at which two states differ. `ignore_ids` leaves out changes of generated ids."""
        commits, tree = [self.at(revision)._commit for revision in (old, new)], self._history.tree()
        states = list(map(self._history.state, commits))
        if any(in_thread(self._history, commit) for commit in commits):
            states = list(map(ListedMessages(tree).state, states))
        changes = changes_between(tree, *states)
        return without_id_changes(changes, *map(tree.load, states)) if ignore_ids else changes

    def diff_files(self, old: Snapshot | str, new: Snapshot | str) -> list[FileChange]:
        """The files in which two snapshots differ."""
        roots = [self._history.files_id(self.at(revision)._commit) for revision in (old, new)]
        return list(file_changes(trees_of(self._history), *roots))

    def watch(
        self,
        *,
        after: Mapping[str, str] | None = None,
        branch: str | None = None,
        path: PathLike | None = None,
        timeout: float | None = None,
    ) -> Watch[Snapshot]:
        """Snapshots as any program commits them: from now, or past the cursor `after` ({} is the beginning).

        `branch` keeps to one branch and `path` to changes of that path. It ends after `timeout` quiet seconds.
        """
        cursor = self.branches() if after is None else check_cursor(after)
        seen = seen_at(cursor, None if branch is None else check_branch(branch))
        timeout = None if timeout is None else check_number(timeout, "timeout=")
        arrivals = follow(self._history, seen, branch, None if path is None else parse_path(path), timeout)
        return Watch(cursor, (Snapshot(self, arrival.commit, arrival.branch) for arrival in arrivals))

    def commit(
        self,
        base: Snapshot | str,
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
    ) -> Snapshot:
        """Make a new snapshot from `base`, durably. Raises `StaleSnapshot` if the branch has moved past it.

        Give `set`, `append`, `extend` and `delete`, which apply in that order; or a JSON `patch`; or a whole
        `state`. A retry with the same `request_id` on the same branch returns the first commit.
        """
        history, base = self._history, self.at(base)
        record = self._record(step, base.branch if branch is None else branch, agent, request_id)
        if earlier := self._answered(record):
            return earlier
        refuse_commit_on(history, record.branch, base._commit)
        draft = Draft(history.tree(), history.state(base._commit), history.redact)
        writes = apply_edits(draft, set=set, append=append, extend=extend, delete=delete, patch=patch, state=state)
        read = history.plain([format_path(path) for path in parse_paths(reads, "reads")]) if reads != () else []
        with history.batch() if calls else contextlib.nullcontext():
            summaries = self._record_calls(base._commit, record, calls, creative) if calls != () else []
            # Nobody else has seen the record yet, and `replace` is slow.
            vars(record).update(reads=read, writes=writes, calls=summaries, creative=bool(creative))
            try:
                return Snapshot(self, history.write(draft.tree, [base._commit], draft.root, record), record.branch)
            except StaleSnapshot:  # which tells the agent to try again
                refuse_commit_on(history, record.branch, history.head(record.branch))
                raise

    def branch(self, name: str, base: Snapshot | str = MAIN) -> Snapshot:
        """Start a branch at `base`. Raises `BranchExists` if the name is taken."""
        history, commit = self._history, self.at(base)._commit
        history.on_write(history.repository)
        with history.repository.update(history.ref(check_branch(name))) as update:
            if update.head:
                raise BranchExists(
                    f"Run {self.name!r} already has a branch {name!r}.", "Choose another name.", branch=name
                )
            update.commit(commit.id, [])
        return Snapshot(self, commit, name)

    def merge(
        self,
        branches: Sequence[Snapshot | str] | Snapshot | str,
        into: str = MAIN,
        *,
        base: Snapshot | str | None = None,
        resolutions: Mapping[Any, Any] | None = None,
        on_stale: Literal["record", "fail"] = "record",
        step: str = "merge",
        agent: str | None = None,
        request_id: str | None = None,
    ) -> Snapshot:
        """Merge branches into one, by its rules. Raises `MergeConflict` where no rule or resolution applies.

        `base` is the head that `into` must still have. A resolution of `MISSING` deletes the path.
        """
        if on_stale not in ("record", "fail"):
            raise InvalidArgument(f"on_stale= is {brief(on_stale)}.", "Give 'record' or 'fail'.")
        record, sides = self._record(step, into, agent, request_id), self._sides(branches)
        return self._on_head(
            record,
            base,
            lambda head: Merge(self._history, [(into, head), *sides], resolutions).commit(record, on_stale),
        )

    def preview_merge(
        self,
        branches: Sequence[Snapshot | str] | Snapshot | str,
        into: str = MAIN,
        *,
        resolutions: Mapping[Any, Any] | None = None,
    ) -> MergePreview:
        """What `merge` would change and where it would conflict. Writes nothing."""
        head = self._history.head(into)
        merge = Merge(self._history, [(into, head), *self._sides(branches)], resolutions)
        changes = changes_between(merge.tree, self._history.state(head), merge.state)
        return MergePreview(changes, merge.conflicts, merge.rules, merge.stale_reads)

    def adopt(
        self,
        branch: Snapshot | str,
        into: str = MAIN,
        *,
        base: Snapshot | str | None = None,
        agent: str | None = None,
        request_id: str | None = None,
    ) -> Snapshot:
        """Give `into` exactly the state of `branch`, with no rules applied. Resume and blame then follow it."""
        history, [(name, chosen)] = self._history, self._sides([branch])
        who = author(agent)
        record = replace(self._record("adopt", into, who.name, request_id), kind="adopt", meta=who.meta)
        adoption = self._on_head(record, base, lambda head: adopt(history, self._log, head, record, name, chosen))
        if adoption._commit.kind == "adopt" and any(map(is_lane, history.heads())):
            # At once, or the questions that those lanes have asked could not be answered here until a resume.
            take_over_lanes(history, into, list(history.lineage(adoption._commit, follow_adopted=True)))
        return adoption

    def set_rules(self, rules: Mapping[Any, str], *, branch: str = MAIN) -> Snapshot:
        """Replace the branch's merge rules, in a commit."""
        return replace_rules(self, rules, branch)

    def set_schema(
        self, schema: Any, *, migrate: Callable[[dict[str, Any]], Any] | None = None, branch: str = MAIN
    ) -> Snapshot:
        """Replace the schema (a pydantic model, a JSON Schema or None), in a commit.

        `migrate` takes the old state and returns one that fits.
        """
        return replace_schema(self, schema, migrate, branch)

    def status(self, branch: str = MAIN) -> Status:
        """`running` while a runner holds the branch, else `waiting`, `failed`, `cancelled` or `done`."""
        return progress.status(self._history, self._log, check_branch(branch))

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
    ) -> Snapshot:
        """For an agent that makes its own commits: say, in a snapshot, that it waits or has failed.

        `waiting` puts the question `ask` under `name` (default "answer"), for `send` to answer and `waits` to show.
        `failed` takes the `error`'s text. The branch's next commit ends either, and so does `done`.
        """
        record = self._record(mark_name(status, name, ask, error), branch, agent, request_id)
        return self._on_head(
            record, None, lambda head: mark(self._history, self._log, head, record, status, ask, error)
        )

    def summary(self, branch: str = MAIN) -> RunSummary:
        """The branch's status, questions and error, with the run's labels, tokens and cost."""
        return summarise_run(self._history, self._log, self._meter, check_branch(branch)).summary

    def waits(self, branch: str = MAIN) -> list[Wait]:
        """What the workflow stopped to wait for."""
        return progress.waits(self._history, self._log, branch)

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
        """Answer the open `flow.wait(name)`, durably; or, if none lacks an answer, the next. A resume goes on with it.

        `to` is the `id` of one of `waits()`: only that question is answered, or `QuestionClosed` is raised.
        `agent` says who answers, in place of your Git identity.
        """
        who = author(agent)
        return answers.send(self._history, self._log, branch, name, value, to=to, author=who, request_id=request_id)

    def cancel(self, reason: str = "", *, branch: str = MAIN, agent: str | None = None) -> None:
        """End the run. Its runner or agent, in any process, commits no further step and gets `RunCancelled`."""
        cancel(self._history, self._log, branch, reason, author(agent))

    def verify(self, *, repair: bool = False) -> Verification:
        """Check the run's files, format and history. `repair` mends what it can, and deletes no data."""
        return verify(str(self.path), self.name, repair=repair)

    def gc(self) -> int:
        """Repack the run, dropping what no branch reaches, and give the bytes freed. Never required."""
        return collect(self._history)

    def du(self, *, depth: int = 2) -> Usage:
        """The run's size on disk, and that of each state path of at most `depth` keys."""
        return usage(self._history, depth)

    def __repr__(self) -> str:
        return f"<Run {self.name!r}>"

    def _record(self, step: str, branch: str, agent: str | None, request_id: str | None) -> StepRecord:
        return StepRecord(
            name=check_name(step, "a step"),
            branch=check_branch(branch),
            agent="gitstate" if agent is None else check_name(agent, "an agent"),
            request_id="" if request_id is None else check_name(request_id, "a request"),
        )

    def _answered(self, record: StepRecord) -> Snapshot | None:
        if not record.request_id:
            return None
        head = self._history.repository.head(self._history.ref(record.branch))
        earlier = self._history.earlier_request(record.branch, head, record.request_id)
        return earlier and Snapshot(self, earlier, record.branch)

    def _record_calls(
        self, base: Commit, record: StepRecord, calls: Sequence[Call | Mapping[str, Any]], creative: bool
    ) -> list[CallSummary]:
        if not isinstance(calls, list | tuple):
            raise InvalidArgument("calls= takes a list of calls.", "Put the call in a list.")
        checked = [reported_call(self._history, call) for call in calls]
        for call in checked:
            limit = self._history.settings(base).max_temperature
            check_temperature(call.temperature, step=record.name, creative=creative, limit=limit)
        return [summarise(write_call(self._log, call, slot_for("reported", record.branch))) for call in checked]

    def _sides(self, branches: Sequence[Snapshot | str] | Snapshot | str) -> list[tuple[str, Commit]]:
        given = list(branches) if isinstance(branches, Iterable) and not isinstance(branches, str) else [branches]
        if not given:
            raise InvalidArgument("There is nothing to merge.", "Name at least one branch.")
        sides = [self.at(side) if isinstance(side, Snapshot) else self._branch_or_revision(side) for side in given]
        return [(side.branch, side._commit) for side in sides]

    def _branch_or_revision(self, name: str) -> Snapshot:
        head = self._history.find_head(name)
        return Snapshot(self, head, name) if head else self.at(name)

    def _on_head(self, record: StepRecord, base: Snapshot | str | None, write: Callable[[Commit], Commit]) -> Snapshot:
        """Commit on `base`; or, with none given, on whatever head the branch has when the write lands."""
        expected = None if base is None else self.at(base)._commit
        while True:
            head = self._history.head(record.branch)
            if earlier := self._answered(record):
                return earlier
            if record.kind != "adopt":
                refuse_commit_on(self._history, record.branch, head)
            if expected and expected.id != head.id:
                raise stale(record.branch, expected.id, head.id)
            try:
                return Snapshot(self, write(head), record.branch)
            except StaleSnapshot:
                continue
