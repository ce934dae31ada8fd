"""`gitstate grep`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import click

from gitstate._analysis.search import GrepMatch, search, search_pattern
from gitstate._cli.command import RUN, command
from gitstate._cli.environment import Environment
from gitstate._cli.selection import named_or_selected, selecting
from gitstate._cli.terminal import bold, colour, dim, line
from gitstate._errors import GitStateError, RunNotFound


@command("gitstate grep 'order 4711'", "gitstate grep -i refund ticket-17", "gitstate grep -l timeout --status failed")
@click.argument("text")
@click.argument("runs", metavar="[RUN]...", type=RUN, nargs=-1)
@click.option("-i", "--ignore-case", is_flag=True, help="Take upper and lower case as equal.")
@click.option("-l", "--names-only", is_flag=True, help="Print only the names of the runs that hold it.")
@click.option("-n", "--limit", metavar="N", type=click.IntRange(1, 2**31), help="Stop after N matches.")
@selecting
def grep(
    env: Environment,
    text: str,
    runs: tuple[str, ...],
    ignore_case: bool,
    names_only: bool,
    limit: int | None,
    **conditions: Any,
) -> int:
    """Find TEXT in the states, files, steps, prompts and answers of all runs, or of those named.

    TEXT is taken as it is, not as a pattern. Each line names the snapshot, its step and the place. Every branch is
    searched, and text that a conversation repeats is shown where it first appears. Exits with 1 if there is no match.
    """
    search_pattern(text)

    def matches(names: Iterable[str]) -> Iterator[GrepMatch]:
        for name in names:
            try:
                found = search(env.store.open(name), text, ignore_case=ignore_case)
                yield from itertools.islice(found, 1 if names_only else None)
            except GitStateError as error:
                if runs:
                    raise
                if not isinstance(error, RunNotFound):
                    env.note(f"Could not search all of {line(name)}: {line(error.message)}")

    found: Iterator[GrepMatch] = itertools.islice(matches(named_or_selected(env, runs, **conditions)), limit)
    first = list(itertools.islice(found, 1))
    found = itertools.chain(first, found)
    if env.json:
        env.print_json([match.run if names_only else match for match in found])
    else:
        for match in found:
            env.print(line(match.run) if names_only else _line(match))
    return 0 if first else 1


def _line(match: GrepMatch) -> str:
    where = line(match.run) + (colour(f"@{match.snapshot[:8]}", "yellow") if match.snapshot else "")
    step = bold(line(match.step, 60)) if match.step else ""
    excerpt = line(match.before) + colour(line(match.text), "red") + line(match.after)
    return "  ".join(filter(None, [where, step, dim(f"{match.part} {line(match.path, 120)}:"), excerpt]))
