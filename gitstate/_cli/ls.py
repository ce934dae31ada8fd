"""`gitstate ls`."""

from __future__ import annotations

import datetime
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import click

from gitstate._cli import terminal
from gitstate._cli.command import command
from gitstate._cli.environment import Environment, as_json_line
from gitstate._cli.selection import DAMAGED, query_from, selected, selecting
from gitstate._cli.terminal import colour, dim, line, pad, preview
from gitstate._cli.usage import cost_cell
from gitstate._errors import GitStateError
from gitstate._store.index import Query
from gitstate._store.index_rows import Row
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

_Listed = RunSummary | tuple[str, GitStateError]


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
    rows, unreadable = selected(env, query)
    runs = itertools.islice(_in_order(rows, unreadable, sort), limit)
    if env.json:
        lines = ((b",\n  " if place else b"\n  ") + as_json_line(_document(run)) for place, run in enumerate(runs))
        env.print_bytes(b"[")
        while batch := b"".join(itertools.islice(lines, _LINES_A_WRITE)):
            env.print_bytes(batch)
        env.print_bytes(b"\n]\n" if rows or unreadable else b"]\n")
    elif rows or unreadable:
        names = ["RUN", *(row.name for row in rows), *unreadable]
        width = min(max(terminal.width(line(name)) for name in names), _WIDEST_NAME)
        env.print(dim(f"{pad('RUN', width)}  STATUS     UPDATED                COST  HEAD      LAST STEP"))
        while texts := [_line(run, width) for run in itertools.islice(runs, _LINES_A_WRITE)]:
            env.print("\n".join(texts))
    elif query != Query(labels={}):
        env.note("No run matches.")
    else:
        env.note(f"There are no runs in {line(str(env.store.path))}. `gitstate run` or `gitstate init` makes one.")


def _in_order(rows: list[Row], unreadable: dict[str, GitStateError], sort: str) -> Iterator[_Listed]:
    """Summaries are made one at a time, since all of a large store's would take much more memory than its rows."""
    now, damaged = time.time(), sorted(unreadable.items())
    order: list[Row | tuple[str, GitStateError]]
    if key := _GREATEST_FIRST.get(sort):
        order = [*sorted(rows, key=lambda row: key(row.summary(now)), reverse=True), *damaged]
    elif sort == "status":
        order = [*damaged, *sorted(rows, key=lambda row: row.status)]
    else:
        order = sorted([*rows, *damaged], key=lambda run: run.name if isinstance(run, Row) else run[0])
    return (run.summary(now) if isinstance(run, Row) else run for run in order)


def _document(run: _Listed) -> dict[str, Any]:
    if not isinstance(run, RunSummary):
        return {"name": run[0], "status": DAMAGED, "error": {"code": run[1].code, "message": run[1].message}}
    return {"name": run.name, "status": run.status, **vars(run)}


def _line(run: _Listed, width: int) -> str:
    if not isinstance(run, RunSummary):
        return f"{pad(line(run[0]), width)}  {colour(DAMAGED, 'red')}    {line(run[1].message)}"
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
    words = [] if wait.name == last_step else [line(wait.name, 40)]
    if wait.answered:
        return " ".join([*words, f"(answer queued: {preview(wait.answer, 40)})"])
    words += [] if wait.ask is None else [f"asks {preview(wait.ask, 60)}"]
    return " ".join([*words, *([f"until {_local(wait.deadline)}"] if wait.deadline else [])])


def _local(moment: datetime.datetime) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment.timestamp()))
