"""The options by which `ls`, `grep` and `usage` select runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import click

from gitstate._cli.environment import Environment
from gitstate._cli.labels import label_option
from gitstate._cli.terminal import line
from gitstate._store.index import STATUSES, Listing, Query, Scan, check_query
from gitstate._store.interface import scan_runs

DAMAGED = "damaged"
EVERY_RUN = check_query()
_SLOW_TO_INDEX = 1000

_Command = TypeVar("_Command", bound=Callable[..., Any])


def selecting(function: _Command) -> _Command:
    """The command gets the keywords that `query_from` takes."""
    options = [
        click.option(
            "--status",
            "statuses",
            metavar="STATUS",
            type=click.Choice([*STATUSES, DAMAGED]),
            multiple=True,
            help=f"Only runs that are {', '.join(STATUSES)} or {DAMAGED}. Repeat it to allow several.",
        ),
        click.option("--ready", is_flag=True, help="Only waiting runs that an answer or a timer lets go on."),
        label_option("Only runs with this label. Repeat it to require several."),
        click.option("--workflow", metavar="NAME", help="Only runs that this workflow started."),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def query_from(statuses: Sequence[str], ready: bool, labels: dict[str, str], workflow: str | None) -> Query:
    query = check_query(None, ready or None, labels, workflow)
    return replace(query, status=frozenset(statuses) or None)


def selected(env: Environment, query: Query) -> Listing:
    """A run that cannot be read is given if it was asked for. If it only might have matched, the user is told."""
    scan = scan_runs(env.store, query)
    note_long_read(env, scan)
    listing = scan.listing()
    if wants_damaged(query):
        return listing
    note_unreadable(env, listing.unreadable)
    return Listing(listing.rows, {})


def wants_damaged(query: Query) -> bool:
    return query == EVERY_RUN or DAMAGED in (query.status or ())


def note_long_read(env: Environment, scan: Scan) -> None:
    if len(scan.unread) >= _SLOW_TO_INDEX:
        env.note(f"Reading {len(scan.unread):,} runs for the store's index.")


def note_unreadable(env: Environment, unreadable: Iterable[str]) -> None:
    if names := sorted(unreadable):
        which = line(names[0], 60) + (f" and {len(names) - 1:,} more" if names[1:] else "")
        env.note(f"Left out {which}, which cannot be read. See: {env.command_line('ls', '--status', DAMAGED)}")


def named_or_selected(env: Environment, runs: Sequence[str], **conditions: Any) -> list[str]:
    """With no condition, no run's summary is needed."""
    for name in runs:
        env.store.open(name)
    query = query_from(**conditions)
    if query == EVERY_RUN:
        return list(dict.fromkeys(runs)) or env.store.list()
    return [row.name for row in selected(env, query).rows if not runs or row.name in runs]
