"""Running a command against a run. Each function may be called from several threads at once, given `quiet`."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gitstate._commands.child import Child, CommandNotStarted, check_command
from gitstate._commands.executions import Execution, environ_of, open_fork, open_recording, open_replay
from gitstate._commands.options import Options, Outcome
from gitstate._commands.session import Session
from gitstate._commands.streams import has_input
from gitstate._errors import GitStateError, RunCancelled
from gitstate._recording.http.background import shared_client
from gitstate._store.history import MAIN
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._store.store import Store

_POLL_SECONDS = 0.2


def record(
    store: Store,
    name: str | None,
    command: Sequence[str],
    options: Options,
    *,
    labels: Mapping[str, str] | None = None,
    source: Snapshot | None = None,
) -> Outcome:
    """Run the command as a new run. With a `source`, which may be in another store, it runs as a fork of that does."""
    check_command(command, environ_of(options))
    execution = open_recording(store, name, command, options, labels, source)
    try:
        return _run(execution, command)
    except CommandNotStarted:
        store.remove(execution.session.run.name, force=True)
        raise


def replay(store: Store, run: Run, command: Sequence[str], options: Options, *, branch: str = MAIN) -> Outcome:
    """Answer every call from the branch's records. The outcome has an error unless all was as recorded."""
    check_command(command, environ_of(options))
    return _run(open_replay(store, run, branch, command, options), command)


def fork(
    store: Store, run: Run, command: Sequence[str], options: Options, *, at: Snapshot | str, branch: str
) -> Outcome:
    """Answer the calls before step `at` from their records, and record the rest on `branch`."""
    check_command(command, environ_of(options))
    return _run(open_fork(store, run, at, branch, command, options), command)


def _run(execution: Execution, command: Sequence[str]) -> Outcome:
    session, options = execution.session, execution.session.options
    stdin = options.stdin
    if stdin is None and execution.recorded and execution.recorded.stdin and (options.quiet or not has_input()):
        stdin = execution.recorded.stdin
    if stdin is None and options.quiet:
        stdin = b""
    with execution:
        workspace = session.workspace
        child = Child(
            workspace.command(command),
            execution.environment(),
            workspace.folder,
            workspace.to_agent(stdin),
            options.quiet,
        )

        def stop() -> None:
            if not isinstance(session.error, RunCancelled):
                execution.let_tools_finish()
            child.stop()

        session.on_stop = stop
        with child, _stopped_if_cancelled(session):
            if session.steps and not execution.has_local_upstream:
                threading.Thread(target=_prepare_network, name="gitstate-prepare", daemon=True).start()
            outcome = execution.finish(child.wait())
        # A signal may come while the ending is written. If that one were lost, a series of runs would go on.
        return replace(outcome, interrupted=child.interrupted)


@contextlib.contextmanager
def _stopped_if_cancelled(session: Session) -> Iterator[None]:
    ended = threading.Event()

    def watch() -> None:
        while session.steps and not ended.wait(_POLL_SECONDS):
            if error := session.steps.cancellation():
                session.stop(error)
                return

    threading.Thread(target=watch, name="gitstate-cancel", daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def _prepare_network() -> None:
    """Loading the HTTP client and its certificates takes about as long as an agent needs to start."""
    with contextlib.suppress(GitStateError):
        shared_client()
