"""`gitstate usage`."""

from __future__ import annotations

from typing import Any

import click

from gitstate._cli.command import RUN, command
from gitstate._cli.environment import Environment
from gitstate._cli.selection import note_unreadable, query_from, selected, selecting
from gitstate._cli.terminal import bold, count, line, table
from gitstate._errors import InvalidArgument
from gitstate._store.meter import Spend
from gitstate._store.spending import SpendingGroup, check_grouping, spending

_COLUMNS = ("RUNS", "CALLS", "INPUT", "CACHED", "OUTPUT", "REASONING", "COST")
_NAMELESS = {"step": "(unfinished)", "model": "(unnamed)"}


def _grouping(ctx: click.Context, param: click.Parameter, by: str) -> str:
    try:
        return check_grouping(by)
    except InvalidArgument as error:
        raise click.BadParameter(error.hint) from None


@command("gitstate usage", "gitstate usage refund-17 --by step", "gitstate usage --by label:customer --status done")
@click.argument("runs", metavar="[RUN]...", type=RUN, nargs=-1)
@click.option(
    "--by",
    metavar="KEY",
    default="model",
    callback=_grouping,
    help="Group by model (the default), step, workflow, run or label; label:KEY takes one label's values.",
)
@selecting
def usage(env: Environment, runs: tuple[str, ...], by: str, **conditions: Any) -> None:
    """Sum the tokens and the cost of model calls, over all runs or those named.

    Retried attempts and forks count, and a call that was answered from its record does not count again. CACHED is
    part of INPUT, and REASONING of OUTPUT. Costs are estimates in US dollars, from the list prices in the
    genai-prices package. A model that it does not list has no cost, and a sum that lacks one ends with +.
    """
    for name in runs:
        env.store.open(name)
    listing = selected(env, query_from(**conditions))
    note_unreadable(env, [name for name in listing.unreadable if not runs or name in runs])
    named = set(runs)
    found = spending((row for row in listing.rows if not named or row.name in named), by)
    if env.json:
        env.print_json(found)
    elif not found.groups:
        env.note("No model calls are recorded in these runs.")
    else:
        names = [_NAMELESS.get(by, "(none)") if group.name is None else line(group.name, 60) for group in found.groups]
        figures = [_COLUMNS, *map(_figures, [*found.groups, found.total])]
        widths = [max(map(len, column)) for column in zip(*figures, strict=True)]
        header, *rows = (list(map(str.rjust, cells, widths)) for cells in figures)
        labelled = ([name, *cells] for name, cells in zip([*names, bold("total")], rows, strict=True))
        env.print("\n".join(table(labelled, [line(by.removeprefix("label:").upper()), *header])))
        if unpriced := found.total.unpriced_calls:
            env.note(f"The cost leaves out {count(unpriced, 'call')} with no known price or no token count.")


def _figures(group: SpendingGroup) -> tuple[str, ...]:
    tokens = group.input_tokens, group.cached_tokens, group.output_tokens, group.reasoning_tokens
    return *(f"{number:,}" for number in (group.runs, group.calls, *tokens)), cost_cell(group)


def cost_cell(spend: Spend) -> str:
    if not spend.calls:
        return "-"
    if spend.cost is None:
        return "unknown"
    digits = 2 if spend.cost >= 1 or not spend.cost else 4 if spend.cost >= 0.001 else 6
    return f"${spend.cost:,.{digits}f}{'+' if spend.unpriced_calls else ''}"
