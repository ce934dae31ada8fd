"""AGENT on the command line: a FLOW, or `-- COMMAND` with the options that say what may run again."""

from __future__ import annotations

import functools
import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from gitstate._cli.command import FLOW, has_separator
from gitstate._cli.environment import Environment, note
from gitstate._cli.inputs import assignments
from gitstate._cli.terminal import warning
from gitstate._values.paths import MISSING

if TYPE_CHECKING:
    from gitstate._commands.options import Options
    from gitstate._store.run import Run

_Command = TypeVar("_Command", bound=Callable[..., Any])
NO_AGENT = "Give the agent: a FLOW such as flow.py, or a command after --."
_LIKE_A_FLOW = re.compile(r"\.py(:\w+)?\Z")
_FOR_COMMANDS = {"run_tools": "--run-tools", "stubs": "--stub-tool", "masks": "--mask", "upstreams": "--upstream"}


class _Flow(click.Argument):
    def get_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["FLOW", "|"]

    def process_value(self, ctx: click.Context, value: Any) -> Any:
        try:
            return super().process_value(ctx, value)
        except click.MissingParameter:
            raise click.UsageError(NO_AGENT, ctx) from None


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


def files_option(help: str, *, may_be_new: bool = False) -> Callable[[_Command], _Command]:
    """Its DIR is optional, so it takes whatever word follows, which may have been meant as the RUN or the FLOW."""

    def check(ctx: click.Context, param: click.Parameter, given: str | None) -> str | None:
        path = os.path.expanduser(given or ".")
        if ctx.resilient_parsing or os.path.isdir(path) or (may_be_new and not os.path.exists(path)):
            return given
        raise click.UsageError(f"--files took {given!r} as its DIR, but it is no folder. Write `--files .` for here.")

    return click.option("--files", metavar="[DIR]", is_flag=False, flag_value=".", type=FLOW, callback=check, help=help)


_ARGUMENTS = (
    click.argument("flow", cls=_Flow, type=FLOW),
    click.argument("words", nargs=-1, metavar="-- COMMAND..."),
)
_OPTIONS = (
    click.option(
        "--run-tools", metavar="NAME,...", multiple=True, help="Let these tools really run, in no sandbox; or `all`."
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
    stubs: Mapping[str, Any] = {}


def agent_parameters(function: _Command) -> _Command:
    """The function passes the keyword arguments that it does not name to `take_agent`."""
    function = agent_options(function)
    for argument in reversed(_ARGUMENTS):
        function = argument(function)
    return function


def agent_options(function: _Command) -> _Command:
    """For a command that reads its arguments itself."""
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def take_agent(
    given: dict[str, Any], run: Run | None = None, *, stubs_for_flows: bool = False, **only_for_flows: object
) -> Agent:
    """Remove the agent's parameters from `given`. With a `run`, the agent must be of the kind that made it.

    `only_for_flows` are the values of options that mean nothing for a command.
    """
    words = [given.pop("flow"), *given.pop("words")]
    if _is_command(words, run):
        if used := next((name for name, value in only_for_flows.items() if value), None):
            raise click.UsageError(f"--{used.replace('_', '-')} is for a FLOW, not for `-- COMMAND`.")
        files, keep = given["files"], given["keep"]
        return Agent("", words, command_options(given), files, keep)
    chosen = {name: given.pop(name) for name in _FOR_COMMANDS}
    stubs = _stubs(chosen.pop("stubs")) if stubs_for_flows else {}
    if used := next((option for name, option in _FOR_COMMANDS.items() if chosen.get(name)), None):
        may_allow = "allow_effects" in only_for_flows
        effects = "A workflow's effects need --allow-effects." if may_allow else "No effect of a workflow is made here."
        raise click.UsageError(f"{used} is for `-- COMMAND`." + f" {effects}" * (used == "--run-tools"))
    return Agent(words[0], files=given.pop("files"), keep=given.pop("keep"), stubs=stubs)


def command_options(given: dict[str, Any]) -> Options:
    """Removes from `given` the options that `agent_options` adds."""
    from gitstate._commands.options import Options

    files = given.pop("files")
    return Options(
        run_tools={name.strip() for names in given.pop("run_tools") for name in names.split(",")} - {""},
        stubs=_stubs(given.pop("stubs")),
        masks=given.pop("masks"),
        upstreams=given.pop("upstreams"),
        model=given.get("model"),
        fresh=given.get("fresh", False),
        folder=files,
        files=files is not None,
        keep=given.pop("keep"),
        agent=given.get("agent"),
        # Experiments make many scratch copies, and each would say the same.
        warn=functools.cache(lambda notice: note(warning(notice))),
    )


def is_like_a_flow(word: str) -> bool:
    return bool(_LIKE_A_FLOW.search(word))


def refuse_unseparated_command(env: Environment, runs: Sequence[str]) -> None:
    """`python agent.py` without `--` reads as a run and a FLOW, and loading that file would run the agent."""
    if not has_separator() and (word := next((w for w in runs if shutil.which(w) and not env.has_run(w)), None)):
        raise click.UsageError(f"{word!r} is a program, and no run. Put a command after --, as in `-- {word} …`.")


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


def _stubs(words: Sequence[str]) -> dict[str, Any]:
    each = (assignments([word], "--stub-tool") if "=" in word else {word: MISSING} for word in words)
    return {name: result for stub in each for name, result in stub.items()}
