"""`gitstate bisect`."""

from __future__ import annotations

import click

from gitstate._analysis import bisect as bisecting
from gitstate._cli.checks import load_check
from gitstate._cli.command import SNAPSHOT, command
from gitstate._cli.environment import Environment
from gitstate._cli.explanations import path_list, step_line
from gitstate._cli.terminal import colour, count, dim


@command("gitstate bisect r1 checks.py:within_budget", "gitstate bisect r1 --monotonic -- jq -e '.cost < 100'")
@click.argument("run", metavar="RUN[@REV]", type=SNAPSHOT)
@click.argument("check", nargs=-1, required=True)
@click.option("--monotonic", is_flag=True, help="Assume that a fault stays once it is there, and halve the search.")
def bisect(env: Environment, run: str, check: tuple[str, ...], monotonic: bool) -> int:
    """Find the first step whose snapshot fails CHECK. Exits with 1 if there is one.

    CHECK is file.py:function, which takes a snapshot and returns whether it is good. Or it is a program, after --,
    which gets the state as JSON on stdin and its RUN@REV in $GITSTATE_SNAPSHOT, and exits with 0 for good, 1 to 124
    for bad, or 125 to skip. Every snapshot is checked in order, unless --monotonic is given.

    The program runs in this folder. To test a snapshot's files, it can `gitstate checkout "$GITSTATE_SNAPSHOT" DIR`.
    """
    snapshot = env.snapshot(run)
    with load_check(env, check) as is_good:
        found = bisecting.bisect(snapshot, is_good, monotonic=monotonic)
    tally = f"{count(found.checked, 'snapshot')} checked" + f", {found.skipped:,} skipped" * bool(found.skipped)
    if env.json:
        env.print_json(found)
    elif found.step is None:
        env.print(f"{colour('✓', 'green')} No step fails the check: {tally}.")
    elif found.step.kind == "start":
        env.print(f"The check fails from the start, at {step_line(found.step)}: {tally}.")
        env.print(dim("If the state is only incomplete there, let the check pass it or skip it."))
    else:
        env.print(f"First failing step: {step_line(found.step)} {dim(f'({tally})')}")
        env.print(f"{dim('It wrote:')} {path_list(found.writes) or 'nothing'}")
        env.print(f"{dim('See it:  ')} {env.command_line('show', f'{snapshot.run.name}@{found.step.snapshot[:8]}')}")
    return int(found.step is not None)
