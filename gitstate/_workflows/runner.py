"""Running a workflow's function on a branch: taking the lease, and reporting how it ended."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gitstate._errors import GitStateError, ReplayDivergence, RunBusy, RunCancelled
from gitstate._format.entries import TRACEBACK
from gitstate._recording.exceptions import describe, traceback_text
from gitstate._store.call_log import slot_for
from gitstate._store.history import MAIN, check_branch
from gitstate._store.interface import history_of
from gitstate._store.progress import last_report, record_status
from gitstate._store.run import Run
from gitstate._workflows.engine.bridge import Bridge
from gitstate._workflows.engine.cursor import BranchCursor
from gitstate._workflows.engine.driver import Declared, Driver, Options
from gitstate._workflows.engine.folders import check_file_options
from gitstate._workflows.engine.interrupts import Halt, Suspend
from gitstate._workflows.events import WorkflowWarning
from gitstate._workflows.flow import run_to_end
from gitstate._workflows.step import as_bound

if TYPE_CHECKING:
    from gitstate._workflows.workflow import Workflow


def drive(
    workflow: Workflow[...],
    run: Run,
    branch: str,
    options: Options,
    bridge: Bridge,
    prepare: Callable[[], None] | None = None,
) -> Run:
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(history_of(run).repository.claim(check_branch(branch)))
        except RunBusy:
            raise RunBusy(
                f"Branch {branch!r} of run {run.name!r} already has a runner.",
                "Wait until it stops. Answers can be sent meanwhile.",
                run=run.name,
                branch=branch,
            ) from None
        check_file_options(history_of(run), history_of(run).head(MAIN), options.files)
        if prepare:
            prepare()
        driver = Driver(run, branch, options, bridge, _declared(workflow))
        _declared(workflow).state_schema.check_upgrade(run.head(branch))
        _execute_and_report(workflow, driver)
    return run


def _cursor(driver: Driver) -> BranchCursor:
    commits = driver.lineage[::-1]
    return BranchCursor(driver, driver.branch, commits, commits[0])


def execute(workflow: Workflow[...], driver: Driver, cursor: BranchCursor | None = None) -> list[str] | None:
    """The commits at which the workflow waits, or None if it finished."""
    driver.passes = functools.partial(_passes, workflow)
    try:
        run_to_end(cursor or _cursor(driver), as_bound(workflow))
    except Suspend as suspended:
        return suspended.waits
    finally:
        driver.bridge.stop()  # after Ctrl-C, threads of a fan-out must not commit without the lease
        driver.bridge.close()
        if driver.folders:
            driver.folders.close()
    return None


def _execute_and_report(workflow: Workflow[...], driver: Driver) -> None:
    history, log, branch = driver.history, driver.log, driver.branch
    failure: BaseException | None = None
    cursor = _cursor(driver)
    try:
        waits = execute(workflow, driver, cursor)
        report: dict[str, Any] = {"status": "done"} if waits is None else {"status": "waiting", "waits": waits}
        report |= {"ready": True} if driver.is_paused else {}
    except (Halt, Exception) as raised:
        failure = raised.error if isinstance(raised, Halt) else raised
        report = {"status": "failed", "error": describe(failure, history.redact)}
        if isinstance(raised, Halt) and isinstance(failure, RunBusy) and driver.options.draining is not None:
            report = {"status": "waiting", "ready": True}  # its folder is in use, so a worker tries again
    # Code that does not match the run, and did nothing to it, leaves a waiting run waiting.
    # A worker judges so whatever is raised, or one bad deploy would fail every run that became ready.
    is_stranded = failure and driver.options.draining is not None and cursor.has_record_ahead
    if driver.is_live or not (is_stranded or isinstance(failure, ReplayDivergence | WorkflowWarning)):
        try:
            with history.locked():  # so that the run either ends so, or is cancelled
                driver.cancels.check()
                report["head"] = history.head(branch).id.hex()
                if driver.is_live or report != _without_traceback(last_report(history, log, branch)):
                    _record(driver, report, failure if report["status"] == "failed" else None)
        except GitStateError as error:
            if failure is None or isinstance(error, RunCancelled):
                raise
    if failure:
        raise failure


def _without_traceback(report: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in report.items() if name != "traceback"}


def _record(driver: Driver, report: dict[str, Any], failure: BaseException | None) -> None:
    """An error of the workflow function itself makes no commit, so only its status can lead to its traceback."""
    history, log = driver.history, driver.log
    with history.batch():
        if failure and not isinstance(failure, GitStateError):
            body = {"traceback": traceback_text(failure, history.redact)}
            report["traceback"] = log.append(TRACEBACK, f"traceback {driver.branch}", slot_for("traceback"), {}, body)
        record_status(log, driver.branch, **report)


def pass_over(workflow: Workflow[...], driver: Driver, *, may_raise: bool = True) -> None:
    """Raise what would stop this code before it has passed all that the branch has recorded.

    With `may_raise`, an exception of the workflow's own that comes after that is no concern.
    """
    cursor = _cursor(driver)
    try:
        execute(workflow, driver, cursor)
    except Halt as halt:
        raise halt.error from halt.error.__cause__
    except Exception:
        if cursor.has_record_ahead or not may_raise:
            raise


def _passes(workflow: Workflow[...], driver: Driver) -> bool:
    """A run that has finished also got through whatever follows its last step."""
    try:
        pass_over(workflow, driver, may_raise=not driver.has_finished())
    except Exception:
        return False
    return True


def check_resumable(workflow: Workflow[...], run: Run, *, has_failed: bool) -> None:
    _declared(workflow).state_schema.check_upgrade(run.head())
    pass_over(workflow, Driver(run, MAIN, Options(dry_run=True), Bridge(), _declared(workflow)), may_raise=has_failed)


def _declared(workflow: Workflow[...]) -> Declared:
    return workflow._declared  # noqa: SLF001
