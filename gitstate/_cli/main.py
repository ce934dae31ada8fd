"""The `gitstate` command. Only click is imported until a command is chosen, so that help is instant."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# By job: each command's name, where it is defined within this package, and its line in `gitstate --help`.
JOBS: dict[str, dict[str, tuple[str, str]]] = {
    "Start here": {
        "record": ("recording:record", "Record any COMMAND as a new run."),
        "log": ("log:log", "Show a run's history as a graph."),
        "replay": ("running:replay", "Check an AGENT against a recorded run, with no model."),
        "why": ("why:why", "Find the step at which a failed run was lost."),
        "fork": ("running:fork", "Run an AGENT again from a step, on a new branch."),
        "ui": ("view:ui", "Look at the runs in a browser."),
    },
    "Run workflows": {
        "run": ("running:run", "Run a workflow as a new run."),
        "resume": ("running:resume", "Go on with a run that is waiting or has failed."),
        "send": ("operating:send", "Answer a run that is waiting."),
        "worker": ("worker:worker", "Resume runs as they become ready."),
        "cancel": ("operating:cancel", "End a run for good, and stop its runner."),
        "effects": ("operating:effects", "List effects of unknown outcome, or settle one."),
    },
    "Write": {
        "init": ("write:init", "Create a run from a JSON state."),
        "commit": ("write:commit", "Add a step to a run."),
        "branch": ("write:branch", "List a run's branches, or start one."),
        "merge": ("merge:merge", "Merge branches by the run's rules."),
        "adopt": ("merge:adopt", "Make a branch's state the main one."),
    },
    "Look": {
        "ls": ("ls:ls", "List the runs, or those with a status or a label."),
        "show": ("show:show", "Show a snapshot, a value, or what the model saw and said."),
        "diff": ("diff:diff", "Show what changed between two snapshots."),
        "checkout": ("files:checkout", "Write a snapshot's files to a folder."),
        "blame": ("blame:blame", "Name the step that wrote a value or made a decision."),
        "grep": ("grep:grep", "Find text in runs' states, prompts and answers."),
        "usage": ("usage:usage", "Sum tokens and cost, by model, step or label."),
        "du": ("maintenance:du", "Show the disk that runs take, by state path."),
    },
    "Explain": {
        "compare": ("compare:compare", "Name the step where two runs part, and why."),
        "drift": ("drift:drift", "Run one input several times, and say which steps vary."),
        "eval": ("evaluation:eval_", "Try today's AGENT on recorded runs."),
        "bisect": ("bisect:bisect", "Find the first step that fails a check."),
    },
    "Share": {
        "push": ("share:push", "Send a run to a Git remote."),
        "pull": ("share:pull", "Bring runs from a Git remote."),
        "export": ("share:export", "Write a run to one file."),
        "import": ("share:import_", "Add a run from such a file."),
        "import-langgraph": ("langgraph:import_langgraph", "Add the threads of a SqliteSaver file."),
        "hooks": ("share:hooks", "Guard the history on a shared remote."),
    },
    "Maintain": {
        "verify": ("maintenance:verify", "Check runs for damage, and repair it."),
        "gc": ("maintenance:gc", "Repack runs, and drop what no branch reaches."),
        "rm": ("retention:rm", "Remove a run."),
        "expire": ("retention:expire", "Remove old runs."),
        "pin": ("retention:pin", "Keep a run from expiring."),
        "drop-calls": ("retention:drop_calls", "Erase a run's prompts and answers."),
        "clean": ("retention:clean", "Copy a run without a leaked value, or without its history."),
    },
    "Serve": {
        "serve": ("serve:serve", "Share the store with local agents, over HTTP."),
        "watch": ("serve:watch", "Print a run's snapshots as they are committed."),
        "mcp": ("serve:mcp", "Offer the store to an agent as MCP tools."),
        "wrap-mcp": ("wrap_mcp:wrap_mcp", "Run an MCP server so that its tools are recorded."),
        "report": ("view:report", "Write a run as one HTML file."),
    },
}
COMMANDS = {name: entry for job in JOBS.values() for name, entry in job.items()}
# What people type who know the Python methods, or git.
_MEANT = {"start": "run", "create": "init", "list": "ls", "status": "ls", "remove": "rm", "clone": "pull"}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, attribute = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(importlib.import_module(f"gitstate._cli.{module}"), attribute)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            import difflib

            meant = [_MEANT[args[0]]] if args[0] in _MEANT else difflib.get_close_matches(args[0], COMMANDS, n=2)
            close = " or ".join(map(repr, meant))
            ctx.fail(f"There is no command {args[0]!r}." + (f" Did you mean {close}?" if close else ""))
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for job, commands in JOBS.items():
            if commands:
                with formatter.section(job):
                    formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in commands.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        names = [CompletionItem(name, help=line) for name, (_, line) in COMMANDS.items() if name.startswith(incomplete)]
        return names + click.Command.shell_complete(self, ctx, incomplete)


@click.group(
    "gitstate",
    cls=_LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="`gitstate COMMAND --help` has examples. Exit status: 0 for success, 1 for a failure or a difference "
    "found, 2 for wrong usage.",
)
@click.option(
    "--store",
    metavar="DIR",
    type=click.Path(file_okay=False, readable=False),
    help="The folder of runs. Default: $GITSTATE_STORE, else ./.gitstate.",
)
@click.version_option(package_name="gitstate-store", message="gitstate %(version)s")
def cli(store: str | None) -> None:
    """Record an LLM agent's runs in Git, replay them, and find the step that went wrong.

    A run is the history of one task, with a snapshot for each step. An AGENT is what makes it: any program, given
    last as `-- COMMAND`, or a gitstate workflow, given as a FLOW (file.py or file.py:name).

    \b
      gitstate record --id fix -- python agent.py
      gitstate replay fix -- python agent.py

    RUN@REV names a snapshot. REV is a branch, a hash or its prefix, a step's name (model#2 for the second of that
    name), or a number along a branch (v2, alt:v2).
    """


def execute(arguments: Sequence[str]) -> int:
    """Run one command line and give its exit status."""
    try:
        status = cli.main(arguments, prog_name="gitstate", standalone_mode=False)
    except Exception as error:
        from gitstate._cli.failures import report

        return report(error, as_json=_wants_json(arguments))
    return status or 0


def _wants_json(arguments: Sequence[str]) -> bool:
    """What follows `--` is another program's."""
    return "--json" in arguments[: arguments.index("--") if "--" in arguments else None]


def main() -> NoReturn:
    from gitstate._errors import GitStateError, require_posix

    try:
        require_posix()
    except GitStateError as error:  # the modules that render errors cannot be imported there
        sys.exit(f"error: {error.message}\nhint: {error.hint}")
    if "_GITSTATE_COMPLETE" in os.environ:
        importlib.import_module("gitstate._cli.bash")
    status = execute(sys.argv[1:])
    if _wants_json(sys.argv):
        os.dup2(2, 1)  # a step that timed out may still be printing
    sys.exit(status)
