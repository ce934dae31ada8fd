"""`gitstate worker`."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from typing import Any

import click

from gitstate._cli.command import FLOW, command
from gitstate._cli.environment import Environment, as_json_line
from gitstate._cli.labels import label_option
from gitstate._cli.terminal import colour, count, dim, line, warning
from gitstate._errors import GitStateError
from gitstate._values.redaction import scrub
from gitstate._workflows.worker import DEFAULT_CONCURRENCY, Outcome, Worker, check_unfinished
from gitstate._workflows.workflow import Workflow


@command(
    "gitstate worker support.py",
    "gitstate worker support.py --once --label region=eu",
    "gitstate worker support.py --dry-run",
)
@click.argument("flow", type=FLOW)
@click.option("--once", is_flag=True, help="Resume the runs that need it now, and exit.")
@click.option("--dry-run", is_flag=True, help="Resume nothing. Name the unfinished runs that this code would strand.")
@click.option(
    "-j",
    "--jobs",
    "concurrency",
    metavar="N",
    type=click.IntRange(1, 1000),
    default=DEFAULT_CONCURRENCY,
    help=f"How many runs to work on at once. Default: {DEFAULT_CONCURRENCY}.",
)
@label_option("Only the runs with this label. Repeatable.")
def worker(env: Environment, flow: str, once: bool, dry_run: bool, concurrency: int, labels: dict[str, str]) -> int:
    """Resume FLOW's runs when an answer or a timer lets them go on, and when their runner has died.

    Several workers may share a store. A run that raised is left for `gitstate resume`. On SIGTERM or Ctrl-C the
    steps that are running finish first; a second signal ends it at once. With --json, it prints an object a line,
    or one list with --once. --once exits with 1 if it leaves a run failed or stranded, and --dry-run if it names one.
    """
    workflow, deps = env.workflow(flow)
    if dry_run:
        return _dry_run(env, workflow, labels)
    outcomes: list[Outcome] = []

    def report(outcome: Outcome) -> None:
        if once:
            outcomes.append(outcome)
        with contextlib.suppress(OSError):  # a reader that went away must not end the steps that are running
            if not env.json:
                env.print(f"{dim(time.strftime('%H:%M:%S'))} {_line(outcome)}")
            elif not once:
                env.print_bytes(as_json_line(_document(outcome)) + b"\n")

    working = Worker(workflow, env.store, report, deps=deps, labels=labels, concurrency=concurrency)
    with _draining_on_signal(working), warnings.catch_warnings():
        warnings.showwarning = lambda message, *where: env.note(warning(message))
        if not once:
            env.note(f"Resuming the runs of {line(workflow.name)} in {line(str(env.store.path))}. Ctrl-C stops.")
        working.work(once=once)
    if once and env.json:
        env.print_json(list(map(_document, outcomes)))
    elif once and not outcomes:
        env.note(f"No run of {line(workflow.name)} needs a runner now.")
    left = {outcome.run: outcome for outcome in outcomes}
    return 1 if any(outcome.error for outcome in left.values()) else 0


@contextlib.contextmanager
def _draining_on_signal(working: Worker) -> Iterator[None]:
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()

    def drain(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        working.drain()
        with contextlib.suppress(OSError):  # unbuffered, since the signal may have come in the middle of a print
            os.write(2, b"Stopping once the running steps have finished. A second signal stops at once.\n")

    before = {number: signal.signal(number, drain) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _dry_run(env: Environment, workflow: Workflow[...], labels: dict[str, str]) -> int:
    outcomes = list(check_unfinished(workflow, env.store, labels))
    stranded = [outcome for outcome in outcomes if outcome.error]
    unfinished = f"{count(len(outcomes), 'unfinished run')} of {line(workflow.name)}"
    if env.json:
        env.print_json({"checked": len(outcomes), "stranded": list(map(_document, stranded))})
    elif stranded:
        env.print("\n".join(map(_line, stranded)))
        env.note(f"This code would strand {len(stranded):,} of the {unfinished}.")
        env.note("Put new steps under `if flow.patched(NAME):`, or let the old code finish those runs.")
    else:
        env.print(f"{colour('✓', 'green')} This code strands none of the {unfinished}.")
    return 1 if stranded else 0


def _message(error: BaseException) -> str:
    return scrub(error.message if isinstance(error, GitStateError) else str(error))


def _line(outcome: Outcome) -> str:
    said, error = f"{line(outcome.run)} is {outcome.status}", outcome.error
    if error is None:
        return said
    first_line = _message(error).partition("\n")[0]
    return f"{said}: {colour(line(f'{type(error).__name__}: {first_line}', 400), 'red')}"


def _document(outcome: Outcome) -> dict[str, Any]:
    error = outcome.error and {"type": type(outcome.error).__name__, "message": _message(outcome.error)}
    return {"run": outcome.run, "status": outcome.status, "error": error}
