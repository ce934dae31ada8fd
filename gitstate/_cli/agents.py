"""AGENT on the command line: a FLOW, or `-- COMMAND` with the options that say what may run again."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from gitstate._cli.command import FLOW, has_separator
from gitstate._cli.inputs import assignments
from gitstate._values.paths import MISSING

if TYPE_CHECKING:
    from gitstate._commands.options import Options
    from gitstate._store.run import Run

_Command = TypeVar("_Command", bound=Callable[..., Any])
_LIKE_A_FLOW = re.compile(r"\.py(:\w+)?\Z")
_FOR_COMMANDS = {"run_tools": "--run-tools", "stubs": "--stub-tool", "masks": "--mask", "upstreams": "--upstream"}


class _Flow(click.Argument):
    def get_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["FLOW", "|"]


upstream_option = click.option(
    "--upstream",
    "upstreams",
    metavar="VARIABLE[=URL]",
    multiple=True,
    help="Another variable from which COMMAND reads a model's base URL. Repeatable.",
)
keep_option = click.option(
    "--keep",
    metavar="PATH",
    multiple=True,
    help="Take this path as it is today, not as recorded. Repeatable.",
)


def files_option(help: str) -> Callable[[_Command], _Command]:
    return click.option("--files", metavar="[DIR]", is_flag=False, flag_value=".", type=FLOW, help=help)


_PARAMETERS = (
    click.argument("flow", cls=_Flow, type=FLOW),
    click.argument("words", nargs=-1, metavar="-- COMMAND..."),
    click.option(
        "--run-tools", metavar="NAME,...", multiple=True, help="Let these tools of COMMAND really run; or `all`."
    ),
    click.option(
        "--stub-tool",
        "stubs",
        metavar="NAME[=JSON]",
        multiple=True,
        help="Answer a tool with its recorded result, or this one, whatever its arguments. Repeatable.",
    ),
    click.option(
        "--mask", "masks", metavar="REGEX", multiple=True, help="Text to disregard when matching calls. Repeatable."
    ),
    upstream_option,
    files_option("The agent's folder; by default, this one. It is copied, and never changed."),
    keep_option,
)


class Agent(NamedTuple):
    """Either `flow` is set, or `command` and `options`."""

    flow: str
    command: Sequence[str] = ()
    options: Options | None = None
    files: str | None = None
    keep: Sequence[str] = ()


def agent_parameters(function: _Command) -> _Command:
    """The function passes the keyword arguments that it does not name to `take_agent`."""
    for parameter in reversed(_PARAMETERS):
        function = parameter(function)
    return function


def take_agent(given: dict[str, Any], run: Run | None = None, **only_for_flows: object) -> Agent:
    """Remove the agent's parameters from `given`. With a `run`, the agent must be of the kind that made it.

    `only_for_flows` are the values of options that mean nothing for a command.
    """
    words = [given.pop("flow"), *given.pop("words")]
    chosen = {name: given.pop(name) for name in _FOR_COMMANDS}
    files, keep = given.pop("files"), given.pop("keep")
    if not _is_command(words, run):
        if used := next((option for name, option in _FOR_COMMANDS.items() if chosen[name]), None):
            raise click.UsageError(f"{used} is for `-- COMMAND`. A workflow's effects need --allow-effects.")
        return Agent(words[0], files=files, keep=keep)
    if used := next((name for name, value in only_for_flows.items() if value), None):
        raise click.UsageError(f"--{used.replace('_', '-')} is for a FLOW, not for `-- COMMAND`.")
    from gitstate._commands.options import Options

    options = Options(
        run_tools={name.strip() for names in chosen["run_tools"] for name in names.split(",")} - {""},
        stubs={name: result for stub in chosen["stubs"] for name, result in _stub(stub).items()},
        masks=chosen["masks"],
        upstreams=chosen["upstreams"],
        model=given.get("model"),
        fresh=given.get("fresh", False),
        folder=files,
        files=files is not None,
        keep=keep,
        agent=given.get("agent"),
    )
    return Agent("", words, options, files, keep)


def _is_command(words: list[str], run: Run | None) -> bool:
    """`--` alone does not decide, since it may also shield a name that begins with a hyphen."""
    from gitstate._commands.records import is_command

    recorded = run is not None and is_command(run)
    if not has_separator():
        if recorded and run:
            raise click.UsageError(
                f"Run {run.name!r} recorded a command. Put that after --, as in `-- python agent.py`."
            )
        if words[1:]:
            raise click.UsageError(f"Got an extra argument ({words[1]}). Give one FLOW, or a command after --.")
        return False
    is_flow = _LIKE_A_FLOW.search(words[0]) and (run is not None or not os.access(words[0], os.X_OK))
    return recorded or bool(words[1:]) or not is_flow


def _stub(given: str) -> dict[str, Any]:
    return assignments([given], "--stub-tool") if "=" in given else {given: MISSING}
