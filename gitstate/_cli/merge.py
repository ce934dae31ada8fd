"""Commands that bring branches together: merge and adopt."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from gitstate._cli.changes import change_lines, conflict_lines, path_name, stale_read_lines
from gitstate._cli.command import BRANCH, RUN, command
from gitstate._cli.environment import Environment
from gitstate._cli.inputs import assignments
from gitstate._cli.snapshots import announce
from gitstate._cli.terminal import colour, count, dim, line
from gitstate._store.history import MAIN, stale
from gitstate._store.interface import commit_of
from gitstate._values.records import MergePreview

_into = click.option("--into", type=BRANCH, default=MAIN, help="The branch that moves. Default: main.")
_base = click.option("--base", metavar="REV", type=BRANCH, help="Fail unless that branch is still at this snapshot.")
_agent = click.option("--agent", metavar="NAME", help="Who made the commit.")
_request_id = click.option("--request-id", metavar="ID", help="A retry with the same ID gives the first commit.")


@command(
    "gitstate merge trip hotel train",
    "gitstate merge trip hotel train --preview",
    """gitstate merge trip hotel train --resolve 'city="Porto"'""",
)
@click.argument("run", type=RUN)
@click.argument("branches", metavar="BRANCH...", type=BRANCH, nargs=-1, required=True)
@_into
@click.option("--preview", "--dry-run", is_flag=True, help="Show the changes and conflicts, and write nothing.")
@click.option("--resolve", metavar="PATH=JSON", multiple=True, help="Settle a conflict with this value. Repeatable.")
@click.option(
    "--on-stale",
    type=click.Choice(["record", "fail"]),
    default="record",
    help="What to do when one side read a path that another changed. Default: record.",
)
@_base
@_agent
@_request_id
def merge(
    env: Environment,
    run: str,
    branches: tuple[str, ...],
    into: str,
    preview: bool,
    resolve: tuple[str, ...],
    **options: Any,
) -> int:
    """Merge branches by the run's rules, in one commit.

    Two branches that changed the same path need a rule or a resolution, even if they wrote the same value. Without
    one, nothing moves. A preview exits with 1 if the merge would fail.
    """
    opened, resolutions = env.store.open(run), assignments(resolve, "--resolve")
    if preview:
        head = opened.head(into)
        if options["base"] is not None and (base := opened.at(options["base"])) != head:
            raise stale(into, commit_of(base).id, commit_of(head).id)
        foreseen = opened.preview_merge(branches, into, resolutions=resolutions)
        if env.json:
            env.print_json(foreseen)
        else:
            env.print("\n".join(_preview_lines(foreseen)))
        return int(bool(foreseen.conflicts or (options["on_stale"] == "fail" and foreseen.stale_reads)))
    merged = opened.merge(branches, into, resolutions=resolutions, **options)
    announce(env, merged)
    if not env.json:
        record = merged.step.merge or {}
        for row in _record_lines(record.get("rules", {}), record.get("stale_reads", ())):
            env.print(f"  {row}")
    return 0


def _preview_lines(preview: MergePreview) -> Iterator[str]:
    yield from change_lines(preview.changes)
    yield from conflict_lines(preview.conflicts)
    yield from _record_lines(preview.rules, preview.stale_reads)
    yield f"{count(len(preview.changes), 'change')}, {count(len(preview.conflicts), 'conflict')}. Nothing was written."


def _record_lines(rules: Mapping[str, str], stale_reads: Sequence[Mapping[str, str]]) -> Iterator[str]:
    yield from (f"{dim('rule:')} {path_name(path)} by {line(rule)}" for path, rule in rules.items())
    yield from (f"{colour('stale read:', 'yellow')} {row}" for row in stale_read_lines(stale_reads))


@command("gitstate adopt trip cheaper")
@click.argument("run", type=RUN)
@click.argument("branch", type=BRANCH)
@_into
@_base
@_agent
@_request_id
def adopt(env: Environment, run: str, branch: str, into: str, **options: Any) -> None:
    """Give main exactly the state of BRANCH, with no rules applied.

    Both histories are kept. Resume and blame follow BRANCH from then on.
    """
    announce(env, env.store.open(run).adopt(branch, into, **options))
