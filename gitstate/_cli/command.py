"""What all commands share: examples in their help, --json, an environment, and arguments that complete."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Sequence

import click
from click.shell_completion import CompletionItem

from gitstate._cli.environment import Environment
from gitstate._cli.failures import report
from gitstate._cli.terminal import line, quoted
from gitstate._cli.tracebacks import users_traceback
from gitstate._errors import GitStateError, RunNotFound

_SEPARATED = "gitstate.separated"


class Command(click.Command):
    examples: Sequence[str] = ()

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        # Never wrapped, so that they can be pasted.
        with formatter.section("Examples" if len(self.examples) > 1 else "Example"):
            formatter.write("".join(f"  {example}\n" for example in self.examples))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_SEPARATED] = args[args.index("--") :] if "--" in args else []
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> int:
        assert self.callback
        parameters = dict(ctx.params)
        as_json = parameters.pop("json", False)
        try:
            with Environment(ctx.find_root().params.get("store"), json=as_json) as env:
                try:
                    return ctx.invoke(self.callback, env, **parameters) or 0
                except RunNotFound as error:
                    _explain_revision(ctx, env, error)
                    raise
        except (EOFError, BrokenPipeError) as error:
            # click would take these for the end of its own input or output, and say nothing.
            if not users_traceback(error):
                raise
            return report(error, as_json=as_json)


def _explain_revision(ctx: click.Context, env: Environment, error: RunNotFound) -> None:
    """For RUN@REV, given to a command that takes a whole run."""
    with contextlib.suppress(GitStateError):
        run, revision = env.locate(str(error.details.get("run", "")))
        flags = {flag for parameter in ctx.command.params for flag in parameter.opts}
        if revision:
            option = next((flag for flag in ("--at", "--branch") if flag in flags), None)
            error.hint = f"This command takes a run without @REV: {quoted(run.name)}"
            error.hint += f" {option} {quoted(revision)}" if option else ""


def has_separator() -> bool:
    """Whether the command line that is running holds `--`, which click does not pass on."""
    return bool(click.get_current_context().meta.get(_SEPARATED))


def after_separator() -> list[str]:
    """The words of the running command line that follow `--`."""
    return list(click.get_current_context().meta.get(_SEPARATED, [])[1:])


def command(
    *examples: str, name: str | None = None, json: bool = True
) -> Callable[[Callable[..., int | None]], Command]:
    """Make a command of a function that takes an `Environment` first, and may return an exit status."""

    def decorate(function: Callable[..., int | None]) -> Command:
        made = click.command(name or function.__name__, cls=Command, help=inspect.getdoc(function))(function)
        made.examples = examples
        if json:
            made.params.append(click.Option(["--json"], is_flag=True, help="Print JSON."))
        return made

    return decorate


class _Name(click.types.StringParamType):
    """Text that the shell completes from the store."""

    def __init__(self, name: str, choices: Callable[[Environment, str, str], Sequence[str]]) -> None:
        self.name = name
        self._choices = choices

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        with contextlib.suppress(GitStateError), Environment(ctx.find_root().params.get("store")) as env:
            # While an option lacks its value, click leaves the arguments unparsed.
            choices = self._choices(env, ctx.params.get("run") or next(iter(ctx.args), ""), incomplete)
            return [CompletionItem(name) for name in choices if name.startswith(incomplete) and line(name) == name]
        return []


def _runs(env: Environment, run: str, incomplete: str) -> list[str]:
    return env.store.list()


def _branches(env: Environment, run: str, incomplete: str) -> list[str]:
    return list(env.store.open(run).branches())


def _snapshots(env: Environment, run: str, incomplete: str) -> list[str]:
    name, at, _ = incomplete.rpartition("@")
    branches = env.store.open(name).branches() if at and name and name in env.store else ()
    return [*env.store.list(), *(f"{name}@{branch}" for branch in branches)]


RUN = _Name("run", _runs)
SNAPSHOT = _Name("run[@rev]", _snapshots)
BRANCH = _Name("branch", _branches)
"""Completes from the run in the command's parameter called `run`."""
FLOW = click.Path(readable=False)
