"""`gitstate wrap-mcp`."""

from __future__ import annotations

import click

from gitstate._cli.command import command
from gitstate._cli.environment import Environment
from gitstate._commands.mcp_wrapper import wrap
from gitstate._errors import InvalidArgument


@command(
    "gitstate wrap-mcp -- python mail_server.py",
    "gitstate wrap-mcp --prefix mcp__mail__ -- node mail_server.js",
    name="wrap-mcp",
    json=False,
)
@click.option("--prefix", default="", metavar="TEXT", help="What the client puts before each tool's name.")
@click.argument("server", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
def wrap_mcp(env: Environment, prefix: str, server: tuple[str, ...]) -> int:
    """Run an MCP server over stdio so that its tools are recorded, and answered from the record in a replay or fork.

    Put it before the server's command in the agent's configuration. It needs $GITSTATE_RECORDER and $GITSTATE_MODE,
    which `gitstate record` sets. Without them it only runs the server.
    """
    try:
        return wrap(server, prefix)
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        raise InvalidArgument(
            f"The MCP server {server[0]!r} could not be started: {error.strerror}.",
            "Give the command that starts the server after `--`.",
        ) from None
