"""Opening a recording, a replay, a fork or a further run, and closing it with its outcome.

An execution needs no command of gitstate's own: the daemon hands its base URLs to a service that is running already.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Self

from gitstate._commands.adapters.environment import child_environment
from gitstate._commands.answers import Answers
from gitstate._commands.child import Ended
from gitstate._commands.consent import check_has_calls, misspellings
from gitstate._commands.dotenv import NO_DOTENV, read_dotenv
from gitstate._commands.folders import KEEP, Folders, from_the_top
from gitstate._commands.forking import plan_fork
from gitstate._commands.keys import Keys, stand_in_keys, vendor_keys
from gitstate._commands.masks import read_masks
from gitstate._commands.options import Options, Outcome
from gitstate._commands.proxy import Proxy
from gitstate._commands.records import COMMAND_SLOT, INPUT_SLOT, Launch, read_launch, read_recording
from gitstate._commands.session import Session
from gitstate._commands.steps import FIRST_STATE, Steps
from gitstate._commands.upstreams import Upstream, added_variables, find_upstreams
from gitstate._commands.verdicts import failure_of, fork_verdict, replay_verdict, why_unfinished
from gitstate._errors import GitStateError, RunBusy, RunExists
from gitstate._format.entries import COMMAND, INPUT
from gitstate._recording.shapes import Tolerance
from gitstate._store.history import MAIN, check_branch
from gitstate._store.interface import commit_of, history_of, redactor_of
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._store.store import Store
from gitstate._values.ids import supplied_ids
from gitstate._values.policy import DEFAULT_MAX_TEMPERATURE
from gitstate._values.records import CURRENT_STEP, StepRecord
from gitstate._values.redaction import scrub


class Execution:
    """A session with its proxy listening, and the lease on its branch."""

    def __init__(
        self,
        session: Session,
        upstreams: Mapping[str, Upstream],
        held: contextlib.ExitStack,
        recorded: Launch | None = None,
        recorded_exit: Snapshot | None = None,
    ) -> None:
        self.session, self._held, self._recorded_exit = session, held, recorded_exit
        self.recorded = recorded
        """How the command was started that this one repeats."""
        self._proxy = Proxy(session, upstreams)
        self._close_proxy = held.enter_context(contextlib.ExitStack())
        self._close_proxy.callback(self._proxy.close)
        self.recorder_url, self.base_urls = self._proxy.url, self._proxy.base_urls
        self.has_local_upstream = any(upstream.is_local for upstream in upstreams.values())
        self.is_new_run = False
        for notice in misspellings(session.answers.records if session.answers else (), session.options):
            (session.options.warn or session.notice)(notice)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    def idle_seconds(self) -> float:
        return self._proxy.server.idle_seconds()

    def let_tools_finish(self) -> None:
        self._proxy.let_tools_finish()

    def environment(self) -> dict[str, str]:
        environ = self.session.workspace.environment(environ_of(self.session.options))
        added = child_environment(environ, self.recorder_url, rerun=self.session.answers is not None)
        if self.recorded and self.session.steps is None:
            added |= stand_in_keys(self.recorded.keys, environ)
        if any(name.lower() in ("http_proxy", "all_proxy") for name in environ):
            hosts = environ.get("no_proxy") or environ.get("NO_PROXY")
            added["no_proxy"] = added["NO_PROXY"] = hosts if hosts == "*" else f"{hosts or ''},127.0.0.1".lstrip(",")
        return {**environ, **self.base_urls, **added}

    def finish(self, ended: Ended) -> Outcome:
        self._close_proxy.close()
        session, steps, answers = self.session, self.session.steps, self.session.answers
        error, stdout = session.error, scrub(session.keys.redact(session.workspace.to_record(ended.stdout)))
        if answers and not (error or ended.interrupted):
            check = replay_verdict if answers.replaying else fork_verdict
            error = check(session, ended, self._recorded_exit)
        if steps:
            if self.is_new_run and ended.stdin is not None:
                steps.note(INPUT, INPUT_SLOT, {}, {"stdin": _stored(ended.stdin, session.keys)})
            # A fork without an exit step can be taken up again under its name.
            if not error and not (ended.interrupted and not self.is_new_run):
                steps.end(ended.exit_code, stdout, failure_of(ended, None))
            steps.report(failure_of(ended, error))
            error = steps.cancellation() or error
            session.counts["steps"] = steps.count
        head = session.run.head(session.branch) if not steps or steps.has_begun else None
        self._held.close()
        return Outcome(
            run=session.run,
            branch=session.branch,
            head=head,
            exit_code=ended.exit_code,
            error=error,
            incomplete=steps.incomplete if steps else None,
            interrupted=ended.interrupted,
            counts=session.counts,
            temperatures=list(session.temperatures),
            uncovered=list(session.uncovered),
            notices=[*session.workspace.notices, *session.notices],
            stdout=stdout,
            stderr=scrub(session.keys.redact(ended.stderr)),
        )


def open_recording(
    store: Store,
    name: str | None,
    command: Sequence[str],
    options: Options,
    labels: Mapping[str, str] | None = None,
    source: Snapshot | None = None,
) -> Execution:
    """A new run. With a `source`, that recording's calls are reused as those past a fork point are."""
    launch, answers = read_launch(source.run) if source else None, None
    options = from_the_top(options, source.run) if source else options
    upstreams = _upstreams(options, command, launch)
    if source and launch:
        records = read_recording(source.run, commit_of(source)).records
        check_has_calls(source.run.name, records, command, options)
        later = [replace(record, kept=False) for record in records]
        answers = Answers(later, options, _tolerance(store, options, command, launch))
    keys = Keys(environ_of(options), redactor_of(store))
    words = [scrub(keys.redact(word)) for word in command]
    with contextlib.ExitStack() as held:
        folders = Folders(options, command, held)
        run = _create(folders.run_maker(store, source), store, name, _title(words), labels)
        history = history_of(run)
        held.enter_context(history.repository.claim(MAIN))
        try:
            workspace = folders.for_new_run(run, source, answers.records if answers else ())
        except GitStateError:
            store.remove(run.name, force=True)
            raise
        opening = StepRecord(name=KEEP, branch=MAIN) if options.keep else None
        steps = Steps(run, MAIN, history.head(MAIN), workspace, opening)
        steps.begin()
        steps.note(
            COMMAND,
            COMMAND_SLOT,
            {"command": words, "variables": added_variables(upstreams), "keys": vendor_keys(environ_of(options))},
            {},
        )
        execution = Execution(
            Session(run, MAIN, options, keys, steps, answers, workspace), upstreams, held.pop_all(), launch
        )
    execution.is_new_run = True
    return execution


def open_replay(store: Store, run: Run, branch: str, command: Sequence[str], options: Options) -> Execution:
    history, launch, options = history_of(run), read_launch(run), from_the_top(options, run)
    records, ending = read_recording(run, history.head(branch))
    check_has_calls(run.name, records, command, options)
    tolerance = _tolerance(store, options, command, launch)
    answers = Answers(records, options, tolerance, replaying=True, unfinished=why_unfinished(ending))
    upstreams = _upstreams(options, command, launch)
    with contextlib.ExitStack() as held:
        workspace = Folders(options, command, held).for_rerun(run, history.head(branch), records, writes=False)
        session = Session(run, branch, options, Keys(environ_of(options), history.redact), None, answers, workspace)
        return Execution(session, upstreams, held.pop_all(), launch, ending)


def open_fork(
    store: Store, run: Run, at: Snapshot | str, branch: str, command: Sequence[str], options: Options
) -> Execution:
    history, launch, options = history_of(run), read_launch(run), from_the_top(options, run)
    upstreams, tolerance = _upstreams(options, command, launch), _tolerance(store, options, command, launch)
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(history.repository.claim(check_branch(branch)))
        except RunBusy:
            message = f"Branch {branch!r} of run {run.name!r} already has a runner."
            raise RunBusy(message, "Choose another name.", run=run.name, branch=branch) from None
        fork = plan_fork(run, at, branch, fresh=options.fresh, agent=options.agent)
        check_has_calls(run.name, fork.records, command, options)
        answers = Answers(fork.records, options, tolerance, fork_point=fork.point)
        workspace = Folders(options, command, held).for_rerun(run, fork.base, fork.records, writes=True)
        steps = Steps(run, branch, fork.base, workspace, fork.opening)
        session = Session(run, branch, options, Keys(environ_of(options), history.redact), steps, answers, workspace)
        return Execution(session, upstreams, held.pop_all(), launch)


def environ_of(options: Options) -> Mapping[str, str]:
    return os.environ if options.environ is None else options.environ


def _create(
    make: Callable[..., Run], store: Store, name: str | None, title: str, labels: Mapping[str, str] | None
) -> Run:
    chosen = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}" if name is None else name
    try:
        return make(
            store,
            chosen,
            FIRST_STATE,
            rules={CURRENT_STEP: "last"},
            schema=None,
            max_temperature=DEFAULT_MAX_TEMPERATURE,
            origin={"command": title},
            labels=labels,
        )
    except RunExists as error:
        if name is None:
            return _create(make, store, None, title, labels)
        error.hint = "Choose another name, or remove that run."
        raise


def _title(command: Sequence[str]) -> str:
    """The program and its script. Arguments may be private, so they are kept only where calls are."""
    script = [word for word in command[1:3] if os.path.splitext(word)[1] in (".py", ".js", ".mjs", ".ts", ".sh")][:1]
    return " ".join(os.path.basename(word)[:100] for word in (*command[:1], *script)) or "service"


def _upstreams(options: Options, command: Sequence[str], launch: Launch | None) -> dict[str, Upstream]:
    dotenv = read_dotenv(options.folder or ".", command) if command else NO_DOTENV
    return find_upstreams(environ_of(options), options.upstreams, launch.variables if launch else (), dotenv)


def _tolerance(store: Store, options: Options, command: Sequence[str], launch: Launch) -> Tolerance:
    inputs = [(stdin or b"").decode(errors="replace") for stdin in (launch.stdin, options.stdin)]
    return Tolerance(read_masks(store.path, options.masks), supplied_ids([*command, *launch.command, *inputs]))


def _stored(stdin: bytes, keys: Keys) -> str | bytes:
    try:
        return keys.redact(stdin.decode())
    except UnicodeDecodeError:
        return stdin
