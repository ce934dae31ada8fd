"""Commands that write to a run by hand: init, commit and branch."""

from __future__ import annotations

from typing import Any

import click

from gitstate._cli.command import BRANCH, RUN, command
from gitstate._cli.environment import Environment
from gitstate._cli.inputs import JSON_FILE, assignments, json_file, state_file
from gitstate._cli.labels import label_option
from gitstate._cli.snapshots import announce
from gitstate._cli.terminal import line, short, table
from gitstate._errors import InvalidState
from gitstate._store.history import MAIN
from gitstate._values.paths import brief


@command(
    """echo '{"goal": "Plan a trip", "cost": 0}' | gitstate init trip --state - --rule cost=sum""",
    "gitstate init trip --state state.json --schema schema.json",
)
@click.argument("run")
@click.option(
    "--state",
    "--input",
    metavar="FILE",
    type=JSON_FILE,
    help="The first state, a JSON object; - is stdin. Default: {}.",
)
@click.option("--rule", "rules", metavar="PATH=RULE", multiple=True, help="A merge rule for a path. Repeatable.")
@click.option("--schema", metavar="FILE", type=JSON_FILE, help="A JSON Schema that every state must fit.")
@label_option()
def init(
    env: Environment, run: str, state: str | None, rules: tuple[str, ...], schema: str | None, labels: dict[str, str]
) -> None:
    """Create a run from a JSON state.

    The rules are append, union, by_key:FIELD, sum, max, min, agree, first and last. In a PATH, * stands for one key.
    """
    created = env.store.create(
        run,
        None if state is None else state_file(state),
        rules=dict(map(_rule, rules)),
        schema=None if schema is None else json_file(schema),
        labels=labels,
    )
    announce(env, created.head())


def _rule(word: str) -> tuple[str, str]:
    path, equals, rule = word.rpartition("=")
    if not equals:
        raise click.UsageError(f"--rule takes PATH=RULE, such as cost=sum, not {brief(word)}.")
    return path, rule


@command(
    "gitstate commit trip --base v1 --step plan --patch patch.json",
    """gitstate commit trip --base main --step hotel --branch hotel --set cost=90 --set 'hotel="Inn"'""",
)
@click.argument("run", type=RUN)
@click.option("--base", metavar="REV", type=BRANCH, required=True, help="The snapshot that the step read.")
@click.option("--step", metavar="NAME", required=True, help="The step's name.")
@click.option("--patch", metavar="FILE", type=JSON_FILE, help="A JSON Patch (RFC 6902); - is stdin.")
@click.option("--state", metavar="FILE", type=JSON_FILE, help="A whole new state; - is stdin.")
@click.option("--set", "values", metavar="PATH=JSON", multiple=True, help="Set one path. Repeatable.")
@click.option("--branch", type=BRANCH, help="Where to commit; a new branch starts at the base. Default: the base's.")
@click.option("--agent", metavar="NAME", help="Who made the step.")
@click.option("--request-id", metavar="ID", help="A retry with the same ID gives the first commit.")
def commit(
    env: Environment, run: str, patch: str | None, state: str | None, values: tuple[str, ...], **options: Any
) -> None:
    """Add a step to a run, with one of --patch, --state and --set.

    If the branch has moved past the base, nothing is written and the command fails.
    """
    if (patch is not None) + (state is not None) + bool(values) != 1:
        raise click.UsageError("Give exactly one of --patch, --state and --set.")
    opened = env.store.open(run)
    if patch is not None:
        options["patch"] = _patch_file(patch)
    elif state is not None:
        options["state"] = state_file(state)
    else:
        options["set"] = assignments(values, "--set")
    announce(env, opened.commit(**options))


def _patch_file(file: str) -> list[Any]:
    patch = json_file(file)
    if not isinstance(patch, list):
        raise InvalidState(
            "A patch must be a JSON list of operations.",
            'For example [{"op": "add", "path": "/cost", "value": 90}]. For a whole state, use --state.',
        )
    return patch


@command("gitstate branch trip", "gitstate branch trip cheaper --base v2")
@click.argument("run", type=RUN)
@click.argument("name", required=False)
@click.option("--base", metavar="REV", type=BRANCH, help="Where the new branch starts. Default: main.")
def branch(env: Environment, run: str, name: str | None, base: str | None) -> None:
    """List a run's branches, or start the branch NAME."""
    if name is None and base is not None:
        raise click.UsageError("--base needs the NAME of a new branch.")
    opened = env.store.open(run)
    if name is not None:
        opened.branch(name, MAIN if base is None else base)
    heads = {each: opened.head(each) for each in (opened.branches() if name is None else [name])}
    if env.json:
        env.print_json({each: head.id for each, head in heads.items()})
    else:
        rows = ([line(each), short(head.id), f"v{head.number} {line(head.step.name)}"] for each, head in heads.items())
        env.print("\n".join(table(rows)))
