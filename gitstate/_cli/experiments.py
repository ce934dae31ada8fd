"""What `why` and `eval` share on the command line: the agent, the check, and how calls and costs are shown."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gitstate._cli.agents import NO_AGENT, agent_options, command_options, is_like_a_flow, take_agent
from gitstate._cli.command import after_separator, has_separator
from gitstate._cli.environment import Environment
from gitstate._cli.terminal import colour, count, dim, line, preview, text, warning

if TYPE_CHECKING:
    from gitstate._experiments.agents import Agent
    from gitstate._experiments.budget import Budget
    from gitstate._experiments.checks import Check
    from gitstate._store.run import Run

_Command = TypeVar("_Command", bound=Callable[..., Any])
_MOST_LINES = 8
_OPTIONS = (
    click.option("--check", metavar="FILE.py:FUNCTION", help="Passes if this function of the last snapshot is true."),
    click.option(
        "--check-command",
        metavar="CMD",
        help="Passes if this shell command exits with 0, in a copy of the run's files, with the state on stdin.",
    ),
    click.option("--judge", metavar="TEXT", help="Passes if a model finds that the last state meets these words."),
    click.option("--judge-model", metavar="NAME", help="That model. Default: $GITSTATE_MODEL, else the run's."),
    click.option("--budget", metavar="N", type=click.IntRange(min=0), help="Make at most this many model calls."),
    click.option(
        "-j", "--jobs", metavar="N", type=click.IntRange(1, 256), default=4, help="How many tries at once. Default: 4."
    ),
    click.option("--model", metavar="NAME", help="The model that gets the agent's requests. Default: the run's own."),
)


def experiment_options(function: _Command) -> _Command:
    for option in reversed(_OPTIONS):
        function = option(function)
    return agent_options(function)


def split_agent(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Runs, and the agent: all that follows `--`, or else the word that names a Python file."""
    if has_separator():
        agent = after_separator()
        return list(words[: len(words) - len(agent)]), agent
    flow = next((word for word in reversed(words) if is_like_a_flow(word)), None)
    return [word for word in words if word is not flow], [flow] if flow else []


def load_agent(env: Environment, words: Sequence[str] | None, options: dict[str, Any], run: Run | None = None) -> Agent:
    """Takes the agent's options out of `options`. This may open the store again, with the workflow's merge rules.

    With None for `words`, it is a command whose words are yet to come.
    """
    from gitstate._experiments.commands import CommandAgent
    from gitstate._experiments.workflows import WorkflowAgent

    if words is None:
        return CommandAgent((), command_options(options), env.store)
    if not words:
        raise click.UsageError(NO_AGENT)
    options |= {"flow": words[0], "words": words[1:]}
    agent = take_agent(options, run, stubs_for_flows=True)
    if agent.options:
        return CommandAgent(agent.command, agent.options, env.store)
    workflow, deps = env.workflow(agent.flow)
    return WorkflowAgent(
        workflow=workflow, deps=deps, model=options["model"], stubs=agent.stubs, files=agent.files, keep=agent.keep
    )


@contextlib.contextmanager
def load_judging(
    env: Environment, options: dict[str, Any], budget: Budget, folder: str | None
) -> Iterator[Check | None]:
    from gitstate._cli.checks import load_function
    from gitstate._experiments.checks import check_of

    given = options["check"], options["check_command"], options["judge"]
    if sum(each is not None for each in given) > 1:
        raise click.UsageError("Give one of --check, --check-command and --judge.")
    with contextlib.nullcontext() if given[0] is None else load_function(env, given[0]) as function:
        yield check_of(function, *given[1:], budget, judge_model=options["judge_model"], folder=folder)


@contextlib.contextmanager
def working(env: Environment, doing: Callable[[], str]) -> Iterator[Callable[[str], None]]:
    """Gives a function that adds a line of progress. On a terminal, a last line says what is going on."""
    with contextlib.ExitStack() as closing:
        say, warned = env.note, set[str]()
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            from rich.console import Console
            from rich.live import Live
            from rich.spinner import Spinner
            from rich.text import Text

            console, spinner = Console(file=sys.stderr), Spinner("dots", style="cyan")

            def now() -> Spinner:
                spinner.update(text=Text(doing(), "dim"))
                return spinner

            closing.enter_context(
                Live(console=console, get_renderable=now, transient=True, redirect_stdout=sys.stdout.isatty())
            )

            def say(text: str = "") -> None:
                console.print(Text.from_ansi(text), soft_wrap=True)

        def warn(message: Warning | str, *where: Any, **more: Any) -> None:
            if str(message) not in warned:
                warned.add(str(message))
                say(warning(message))

        closing.enter_context(warnings.catch_warnings())
        warnings.showwarning = warn
        yield say


def spent(calls: int, cost: float | None) -> str:
    return count(calls, "model call") + (
        f", ${cost:,.2f}" if cost and cost >= 0.1 else f", ${cost:.4f}" if cost else ""
    )


def said_lines(title: str, value: Any, tint: str) -> Iterator[str]:
    """An answer or a result beside a title of up to ten characters, wrapped and cut short."""
    width = max(40, min(shutil.get_terminal_size().columns, 120) - 14)
    rows = [part for row in _rows(value) for part in textwrap.wrap(row[:2000], width, drop_whitespace=True) or [""]]
    for number, row in enumerate(rows[:_MOST_LINES] or [""]):
        yield f"  {dim(f'{title if number == 0 else str():<10}')}{colour(row, tint)}".rstrip()
    if rows[_MOST_LINES:]:
        yield f"{'':12}{dim('…')}"


def _asks_for_tools(value: Any) -> bool:
    """A tool's result may have the same two keys, and anything under them."""
    calls = value["tool_calls"] if type(value) is dict and value.keys() == {"text", "tool_calls"} else None
    if not calls or type(calls) is not list:
        return False
    return all(type(call) is dict and type(call.get("name")) is str and "arguments" in call for call in calls)


def _rows(value: Any) -> Iterator[str]:
    if type(value) is str and value.strip():
        yield from text(value[:20_000].strip("\n")).split("\n")
    elif _asks_for_tools(value):
        yield from _rows(value["text"]) if value["text"] else ()
        for call in value["tool_calls"]:
            given = call["arguments"]
            named = [f"{line(key)}={preview(item, 200)}" for key, item in given.items()] if type(given) is dict else []
            yield f"→ {line(call['name'])}({', '.join(named) if type(given) is dict else preview(given, 200)})"
    else:
        yield preview(value, 1000)
