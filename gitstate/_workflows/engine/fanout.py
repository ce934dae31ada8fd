"""`flow.parallel`: one branch an item, all from one snapshot, merged in the order given."""

from __future__ import annotations

import copy
import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from gitstate._errors import BranchExists, InvalidArgument, InvalidState, MergeConflict, ReplayDivergence, StaleRead
from gitstate._format.commits import Commit
from gitstate._format.draft import Draft
from gitstate._recording.exceptions import rebuild
from gitstate._store.file_merge import FILE_CONFLICT
from gitstate._store.history import History
from gitstate._store.lanes import AdoptedHistory, lane_commits
from gitstate._store.merge import Merge
from gitstate._values.positions import is_within
from gitstate._values.records import StepRecord
from gitstate._workflows.engine.arguments import private
from gitstate._workflows.engine.bridge import Outcome, attempt, in_thread
from gitstate._workflows.engine.cursor import BranchCursor
from gitstate._workflows.engine.divergence import divergence
from gitstate._workflows.engine.executors import Executor
from gitstate._workflows.engine.interrupts import Halt, Suspend, halting
from gitstate._workflows.engine.replaying import check_same_state
from gitstate._workflows.engine.run_step import arguments_of
from gitstate._workflows.step import Bound, Step

DEFAULT_LIMIT = 64

_NAMES_IN_SUBJECT = 3


def _merge_lanes(history: History, sides: Iterable[tuple[str, Commit]]) -> Merge:
    history = AdoptedHistory(history)
    return Merge(history, [(name, history.commit(commit.id)) for name, commit in sides])


def _unshared(item: Bound) -> Bound:
    """Workflows that run side by side must not share an argument. A step gets its own copy for each attempt."""
    return item if isinstance(item.target, Step) else Bound(item.target, *private((item.args, item.kwargs)))


class FanOut:
    """One call of `flow.parallel`: it opens a lane for each item, runs them all, and merges them."""

    def __init__(
        self,
        cursor: BranchCursor,
        items: list[Bound],
        run_item: Callable[[BranchCursor, Bound], Any],
        *,
        limit: int,
        collect: bool,
        on_stale: str,
        executor: Executor | None,
    ) -> None:
        self._cursor, self._history = cursor, cursor.history
        self._items, self._run_item = items, run_item
        self._limit, self._collect, self._on_stale, self._executor = limit, collect, on_stale, executor

    def run(self) -> list[Any]:
        cursor, items = self._cursor, self._items
        with cursor.operation() as position:
            if not items:
                return []
            names = list(dict.fromkeys(item.target.name for item in items))
            subject = f"merge {', '.join(names[:_NAMES_IN_SUBJECT])}"[:200]
            record = cursor.describe(subject, position, [[i.target.name, arguments_of(i)] for i in items], "merge")
            if found := cursor.recorded(record):
                return self._pass_over(*found)
            return self._run_live(record)

    def _pass_over(self, commit: Commit, record: StepRecord) -> list[Any]:
        """Run the branches against their records, which gives their return values and failures back."""
        cursor, history = self._cursor, self._history
        with halting():
            heads = [history.commit(bytes.fromhex(id)) for id in record.meta.get("branches", ())]
        branches = [self._branch(record, index, head, is_closed=True) for index, head in enumerate(heads)]
        outcomes = self._run_all(branches, self._limit if cursor.driver.options.replaying else 1)
        if cursor.driver.options.replaying and record.kind == "merge":
            try:
                merge = self._merge(branches, outcomes)
            except InvalidArgument as error:
                raise Halt(error) from None
            except Exception as error:
                raise Halt(divergence(record, f"now raises {error!r}", "rule")) from error
            check_same_state(cursor, Draft(merge.tree, merge.state), commit, record, "rule")
        cursor.pass_over(record)
        if record.kind == "failure":
            raise self._first_error(outcomes) or rebuild(record.error or {})
        return self._results(branches, outcomes)

    def _run_live(self, record: StepRecord) -> list[Any]:
        cursor = self._cursor
        if not (cursor.position or cursor.driver.options.writes_nothing):
            self._check_lanes(record)
        cursor.bring_up_to_date()
        with halting():
            branches = [self._open_branch(record, index) for index in range(len(self._items))]
        outcomes = self._run_all(branches, self._limit)
        error = self._first_error(outcomes)
        if error is None:
            cursor.go_live(record)
            try:
                commit = self._commit(record, branches, outcomes)
            except MergeConflict as conflict:
                example = {conflict.details["conflicts"][0].path: "append"}
                hint = f"Give the workflow a rule for each path, as in @workflow(rules={example}), and resume."
                if conflict.details["conflicts"][0].reason == FILE_CONFLICT:
                    hint = "Let only one parallel branch change each file, and fork the run at one of their steps."
                error = MergeConflict(conflict.message, hint, **conflict.details)
            except (StaleRead, InvalidState) as refusal:
                error = refusal
            except Exception as trouble:
                raise Halt(trouble) from None
            else:
                cursor.bring_up_to_date(goes_on=False)
                cursor.notify("merged", record, commit.id.hex())
                return self._results(branches, outcomes)
        # Unless the workflow catches this, the branch stays as it was and a resume reruns only the failures.
        cursor.if_caught = lambda: cursor.commit_failure(self._close(record, branches), error)
        raise error

    def _check_lanes(self, record: StepRecord) -> None:
        """No lane acts until all match their records: if the items have moved, it might repeat a sibling's effect."""
        driver = self._cursor.driver
        begun = {place.split(".")[1] for place in driver.open_lanes if is_within(place, record.position)}
        dry = copy.copy(self._cursor)
        dry.driver = driver.dry_twin()
        for index, item in enumerate(self._items):
            if str(index + 1) in begun:
                with halting():
                    lane = self._branch(record, index, driver.lane_head(self._name(record, index)), parent=dry)
                try:
                    self._run_item(lane, _unshared(item))
                except Halt as halt:
                    if isinstance(halt.error, ReplayDivergence):
                        raise
                except (Exception, Suspend):  # the real pass meets it again
                    continue

    def _close(self, record: StepRecord, branches: list[BranchCursor]) -> StepRecord:
        """The fan-out has ended, which makes its branches' failures final."""
        for branch in branches:
            branch.note_caught()
        return replace(record, meta={**record.meta, "branches": [branch.at.id.hex() for branch in branches]})

    def _commit(self, record: StepRecord, branches: list[BranchCursor], outcomes: list[Outcome]) -> Commit:
        merge = self._merge(branches, outcomes)
        merge.check(self._on_stale)
        self._cursor.driver.state_schema.check(lambda: Draft(merge.tree, merge.state).get(()))
        self._cursor.check_running()
        record = self._close(record, branches)
        return self._cursor.committed(merge.commit(record, self._on_stale), record)

    def _merge(self, branches: list[BranchCursor], outcomes: list[Outcome]) -> Merge:
        succeeded = (branch for branch, outcome in zip(branches, outcomes, strict=True) if outcome.error is None)
        return _merge_lanes(self._history, [(side.branch, side.at) for side in (self._cursor, *succeeded)])

    def _first_error(self, outcomes: list[Outcome]) -> Exception | None:
        errors = (outcome.error for outcome in outcomes if isinstance(outcome.error, Exception))
        return None if self._collect else next(errors, None)

    def _results(self, branches: list[BranchCursor], outcomes: list[Outcome]) -> list[Any]:
        for branch, outcome in zip(branches, outcomes, strict=True):
            if outcome.error is None:
                self._cursor.creative.absorb(branch.creative)
            self._cursor.stale.changed = self._cursor.stale.changed or branch.stale.changed
        return [outcome.value if outcome.error is None else outcome.error for outcome in outcomes]

    def _name(self, record: StepRecord, index: int) -> str:
        return f"{self._cursor.driver.prefix}.{record.position}.{index + 1}"

    def _branch(
        self,
        record: StepRecord,
        index: int,
        head: Commit | None,
        *,
        is_closed: bool = False,
        parent: BranchCursor | None = None,
    ) -> BranchCursor:
        cursor, position = parent or self._cursor, f"{record.position}.{index + 1}"
        commits = lane_commits(self._history, head, position)
        start = self._history.commit(commits[0].parents[0]) if commits else cursor.at
        name = self._name(record, index)
        branch = BranchCursor(
            cursor.driver, name, commits, start, parent=cursor, position=position, is_closed=is_closed
        )
        branch.executor = self._executor or cursor.executor
        return branch

    def _open_branch(self, record: StepRecord, index: int) -> BranchCursor:
        """A branch that is to be tried again first gets whatever was corrected on its parent meanwhile."""
        cursor, history, name = self._cursor, self._history, self._name(record, index)
        head = cursor.driver.lane_head(name)
        branch = self._branch(record, index, head)
        if head and not lane_commits(history, head, branch.position):
            raise BranchExists(
                f"The fan-out at position {record.position} needs the branch name {name!r}, which another branch has.",
                "Rename that branch with `git branch -m`, or fork the run at an earlier step.",
                branch=name,
            )
        is_behind = head and not cursor.driver.options.writes_nothing and not history.is_ancestor(cursor.at, head)
        if head and is_behind and (branch.to_retry or self._fails_within(branch, head)):
            update = StepRecord(name=f"update from {cursor.branch}"[:200], branch=name, position=branch.position)
            merge = _merge_lanes(history, [(name, head), (cursor.branch, cursor.at)])
            if not merge.conflicts:
                return self._branch(record, index, merge.commit(update, "record", history.settings(cursor.at)))
        return branch

    def _fails_within(self, branch: BranchCursor, head: Commit) -> bool:
        """Whether the branch has stopped at a failure in a fan-out of its own."""
        inner = [place for place in self._failed_lanes if place.startswith(f"{branch.position}.")]
        commits = lane_commits(self._history, head, branch.position) if inner else []
        passed = {commit.trailer("Position") for commit in commits} - {branch.position}
        return any(not any(is_within(place, operation) for operation in passed) for place in inner)

    @functools.cached_property
    def _failed_lanes(self) -> list[str]:
        heads = self._cursor.driver.lanes()
        return [place for place, id in heads.items() if self._history.commit(id).kind == "failure"]

    def _run_all(self, branches: list[BranchCursor], limit: int) -> list[Outcome]:
        """Every branch runs to its end, whatever its siblings do."""
        outcomes = [Outcome()] * len(branches)
        waiting = deque(enumerate(zip(branches, self._items, strict=True)))

        def work() -> None:
            while True:
                try:
                    index, (branch, item) = waiting.popleft()
                except IndexError:
                    return
                outcomes[index] = outcome = attempt(functools.partial(self._run_item, branch, _unshared(item)))
                if branch.folder:
                    branch.folder.close()
                if isinstance(outcome.error, KeyboardInterrupt):
                    waiting.clear()

        if limit == 1:
            work()
        else:
            for worker in [in_thread(work) for _ in range(min(limit, len(branches)))]:
                worker.result().unwrap()
        self._raise_interruptions([outcome.error for outcome in outcomes if outcome.error is not None])
        return outcomes

    def _raise_interruptions(self, errors: list[BaseException]) -> None:
        for error in sorted(errors, key=lambda error: isinstance(error, Halt)):  # Ctrl-C comes first
            if not isinstance(error, Exception | Suspend):
                raise error
        suspended = [error.waits for error in errors if isinstance(error, Suspend)]
        if suspended:
            raise Suspend(list(itertools.chain(*suspended)))
