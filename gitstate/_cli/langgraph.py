"""`gitstate import-langgraph`."""

from __future__ import annotations

import click

from gitstate._cli.command import command
from gitstate._cli.environment import Environment
from gitstate._cli.terminal import count, line
from gitstate._errors import GitStateError


@command("gitstate import-langgraph checkpoints.sqlite", name="import-langgraph")
@click.argument("file", type=click.Path())
def import_langgraph(env: Environment, file: str) -> None:
    """Copy the threads of a LangGraph SqliteSaver file into the store, one run a thread.

    FILE is only read. Checkpoints that the store has already are skipped, so the command can be repeated.
    """
    try:
        from gitstate.integrations.langgraph import import_sqlite
    except ModuleNotFoundError as error:
        if error.name != "langgraph":
            raise
        raise GitStateError(str(error)) from None
    added = import_sqlite(env.store, file)
    if env.json:
        env.print_json([{"name": name, "checkpoints": number} for name, number in added.items()])
    elif not added:
        env.note(f"There are no threads in {line(file)}.")
    else:
        for name, number in added.items():
            env.print(f"{line(name)}: {count(number, 'checkpoint') + ' imported' if number else 'up to date'}")
