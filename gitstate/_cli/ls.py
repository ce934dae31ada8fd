"""`gitstate ls`."""

from __future__ import annotations

import contextlib
import datetime
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import click

from gitstate._cli import terminal
from gitstate._cli.command import command
from gitstate._cli.environment import Environment, as_json_line
from gitstate._cli.selection import (
    DAMAGED,
    EVERY_RUN,
    note_long_read,
    note_unreadable,
    query_from,
    selecting,
    wants_damaged,
)
from gitstate._cli.terminal import colour, dim, line, pad, preview
from gitstate._cli.usage import cost_cell
from gitstate._store.index import Unreadable
from gitstate._store.index_rows import Row
from gitstate._store.interface import scan_runs
from gitstate._store.summary import RunSummary
from gitstate._values.records import Wait

_WIDEST_NAME = 40
_LINES_A_WRITE = 500
_MOST_WAITS_SHOWN = 3
_COLOURS = {"running": "cyan", "waiting": "yellow", "failed": "red", "done": "green", "cancelled": "magenta"}
_GREATEST_FIRST: dict[str, Callable[[RunSummary], Any]] = {
    "updated": lambda run: run.updated,
    "created": lambda run: run.created,
    "steps": lambda run: run.steps,
    "tokens": lambda run: run.input_tokens + run.output_tokens,
    "cost": lambda run: -1 if run.cost is None else run.cost,
}

_Listed = RunSummary | Unreadable


@command(
    "gitstate ls",
    "gitstate ls --status waiting --label customer=acme",
    "gitstate ls --sort cost --limit 10",
    "gitstate ls --ready --json",
)
@selecting
@click.option(
    "--sort",
    metavar="KEY",
    type=click.Choice(["name", "status", *_GREATEST_FIRST]),
    default="name",
    help="By name (the default) or status; or by updated, created, steps, tokens or cost, the greatest first.",
)
@click.option("-n", "--limit", metavar="N", type=click.IntRange(0, 2**31), help="Only the first N.")
def ls(env: Environment, sort: str, limit: int | None, **conditions: Any) -> None:
    """List the runs, each with its status, its cost and the last step on main.

    A waiting run shows its question, or the answer that is queued for it, and a failed one its error. A run that
    cannot be read is listed as damaged.
    """
    query = query_from(**conditions)
    scan = scan_runs(env.store, query)
    if sort != "name" or query != EVERY_RUN:  # or else the rows show the progress
        note_long_read(env, scan)
    left_out: list[str] = []

    def matches() -> Iterator[Row | Unreadable]:
        for run in scan.by_name():
            if isinstance(run, Row) or wants_damaged(query):
                yield run
            else:
                left_out.append(run.name)

    with contextlib.closing(scan.reading):
        runs = _in_order(matches(), sort)
        first = list(itertools.islice(runs, 1))
        # The more runs there are to read, the sooner each line is written.
        size = min(len(scan.known) // (len(scan.unread) + 1) + 1, _LINES_A_WRITE)
        shown = itertools.islice(itertools.chain(first, runs), limit)
        batches = iter(lambda: list(itertools.islice(shown, size)), [])
        if env.json:
            _print_json(env, batches)
        elif first:
            _print_table(env, batches, [*(row.name for row in scan.known), *scan.unread])
        elif query != EVERY_RUN:
            env.note("No run matches.")
        else:
            ways = "`gitstate record`, `gitstate run` or `gitstate init`"
            env.note(f"There are no runs in {line(str(env.store.path))}. {ways} makes one.")
    note_unreadable(env, left_out)


def _print_json(env: Environment, batches: Iterable[list[_Listed]]) -> None:
    start = b"[\n  "
    for batch in batches:
        env.print_bytes(start + b",\n  ".join([as_json_line(_document(run)) for run in batch]))
        start = b",\n  "
    env.print_bytes(b"[]\n" if start.startswith(b"[") else b"\n]\n")


def _print_table(env: Environment, batches: Iterable[list[_Listed]], names: list[str]) -> None:
    """`names` are those that may be listed, which are known before their runs are read."""
    width = min(max(terminal.width(line(name)) for name in ["RUN", *names]), _WIDEST_NAME)
    env.print(dim(f"{pad('RUN', width)}  STATUS     UPDATED                COST  HEAD      LAST STEP"))
    for batch in batches:
        env.print("\n".join([_line(run, width) for run in batch]))


def _in_order(runs: Iterable[Row | Unreadable], sort: str) -> Iterator[_Listed]:
    """Summaries are made one at a time, since all of a large store's would take much more memory than its rows."""
    if key := _GREATEST_FIRST.get(sort):
        now = time.time()
        runs = sorted(runs, key=lambda run: (1, key(run.summary(now))) if isinstance(run, Row) else (0,), reverse=True)
    elif sort == "status":
        runs = sorted(runs, key=lambda run: run.status if isinstance(run, Row) else "")
    return (run.summary(time.time()) if isinstance(run, Row) else run for run in runs)


def _document(run: _Listed) -> dict[str, Any]:
    if not isinstance(run, RunSummary):
        return {"name": run.name, "status": DAMAGED, "error": {"code": run.error.code, "message": run.error.message}}
    return {"name": run.name, "status": run.status, **vars(run)}


def _line(run: _Listed, width: int) -> str:
    if not isinstance(run, RunSummary):
        return f"{pad(line(run.name), width)}  {colour(DAMAGED, 'red')}    {line(run.error.message)}"
    cells = [
        pad(line(run.name), width),
        colour(run.status, _COLOURS[run.status]) + " " * (9 - len(run.status)),
        _local(run.updated),
        cost_cell(run).rjust(9),
        terminal.short(run.head),
        f"v{run.number} {line(run.step, 60)}",
        _remark(run),
        dim(line(" ".join(f"{name}={value}" for name, value in run.labels.items()), 100)),
    ]
    return "  ".join(filter(None, cells))


def _remark(run: RunSummary) -> str:
    if run.status == "failed":
        return line(f"{run.error['type']}: {run.error['message']}", 80) if run.error else "its runner was stopped"
    waits = [_wait(wait, run.step) for wait in run.waits[:_MOST_WAITS_SHOWN]]
    more = [f"{len(run.waits) - len(waits):,} more"] if len(run.waits) > len(waits) else []
    return " ".join(
        filter(None, [colour("ready", "green") if run.ready else "", "; ".join(filter(None, waits + more))])
    )


def _wait(wait: Wait, last_step: str) -> str:
    if not (wait.id or wait.deadline) and wait.ask is None:  # a LangGraph node that has yet to run
        return f"next is {line(wait.name, 40)} (no question is open)"
    words = [] if wait.name == last_step else [line(wait.name, 40)]
    if wait.answered:
        return " ".join([*words, f"(answer queued: {preview(wait.answer, 40)})"])
    words += [] if wait.ask is None else [f"asks {preview(wait.ask, 60)}"]
    return " ".join([*words, *([f"until {_local(wait.deadline)}"] if wait.deadline else [])])


def _local(moment: datetime.datetime) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment.timestamp()))
