"""Commands that tell an unfinished run something from outside: send, cancel and effects."""

from __future__ import annotations

from typing import Any

import click

from gitstate._cli.command import BRANCH, RUN, command
from gitstate._cli.environment import Environment
from gitstate._cli.inputs import json_argument
from gitstate._cli.snapshots import branch_name
from gitstate._cli.terminal import line, preview, quoted, short, table
from gitstate._recording.settling import OpenEffect, open_effects, settle
from gitstate._store.authors import author
from gitstate._store.history import MAIN, nearest
from gitstate._store.interface import history_of
from gitstate._store.removal import is_running
from gitstate._store.run import Run
from gitstate._store.thread_status import is_thread
from gitstate._values.paths import MISSING

agent_option = click.option("--agent", metavar="NAME", help="Who does this. Default: your Git identity.")


@command(
    "gitstate send refund-17 approval true",
    """gitstate send refund-17 approval '{"ok": false, "why": "no receipt"}' --to 3f9a61c2""",
)
@click.argument("run", type=RUN)
@click.argument("name")
@click.argument("answer", metavar="JSON")
@click.option("--to", metavar="ID", help="Answer only this question, or fail. Its ID is its hash in `gitstate log`.")
@click.option("--branch", type=BRANCH, help="The branch that waits, as in RUN@BRANCH. Default: main.")
@agent_option
@click.option("--request-id", metavar="ID", help="A retry with the same ID is not queued twice.")
def send(env: Environment, run: str, name: str, answer: str, branch: str | None, **options: Any) -> None:
    """Queue an answer for the workflow's flow.wait(NAME). `gitstate resume` or a worker goes on with it.

    JSON may be @FILE, or - for stdin. Without --to, an answer may be sent before the workflow asks for it, and one to a
    question that has an answer already is kept for the next question of that name.
    """
    run, branch = env.run_and_branch(run, branch)
    opened = env.store.open(run)
    delivery = opened.send(name, json_argument(answer, "The answer"), branch=branch, **options)
    is_awaited = bool(delivery.to) or delivery.already_answered
    if env.json:
        env.print_json({"run": run, "branch": branch, "name": name, "awaited": is_awaited, **vars(delivery)})
        return
    env.print(f"Queued the answer {line(name)} for {line(run)}.")
    if delivery.already_answered:
        env.note(line(f"The open question already has an answer, so this one will go to the next {quoted(name)}."))
    if is_awaited:
        env.note(f"Go on with: {env.command_line('resume', run, 'FLOW', branch=branch)}")
    else:
        awaited = [wait.name for wait in opened.waits(branch) if wait.id and wait.name != name]
        env.note(line(f"The run is not waiting for {quoted(name)} now. {nearest(name, awaited)}".rstrip()))


send.ignore_unknown_options = True  # so that -5 is a number


@command("gitstate cancel refund-17", 'gitstate cancel refund-17 --reason "The customer withdrew."')
@click.argument("run", type=RUN)
@click.option("--reason", metavar="TEXT", default="", help="Why. It is kept in the run.")
@click.option("--branch", type=BRANCH, help="The branch to cancel, as in RUN@BRANCH. Default: main.")
@agent_option
def cancel(env: Environment, run: str, reason: str, branch: str | None, agent: str | None) -> None:
    """End a run for good, and stop its runner in whatever process that is.

    The steps that finished are kept. It can still be replayed and forked, but not resumed.
    """
    run, branch = env.run_and_branch(run, branch)
    opened = env.store.open(run)
    opened.cancel(reason, branch=branch, agent=agent)
    if env.json:
        env.print_json({"run": run, "branch": branch, "status": opened.status(branch), "head": opened.head(branch).id})
        return
    env.print(f"{line(branch_name(run, branch))} is cancelled.")
    if open_effects(opened):
        env.note(f"It has begun an effect whose outcome is not known yet. See: {env.command_line('effects', run)}")


@command(
    "gitstate effects refund-17",
    """gitstate effects refund-17 --done 5be1c0de --result '{"receipt": "re_1"}'""",
    "gitstate effects refund-17 --not-done 5be1c0de",
)
@click.argument("run", type=RUN)
@click.option("--done", metavar="ID", help="Settle this effect as done: a resume gets --result, and makes no call.")
@click.option("--result", metavar="JSON", help="With --done: what the call returned. JSON, @FILE, or - for stdin.")
@click.option("--not-done", metavar="ID", help="Settle this effect as not done: a resume makes the call.")
@agent_option
def effects(
    env: Environment, run: str, done: str | None, result: str | None, not_done: str | None, agent: str | None
) -> None:
    """List the calls with effect=True whose outcome is unknown, or settle one.

    After a crash or a timeout in such a call, the run stops so as not to pay or send twice. Ask the service what
    happened, say so here, and resume.
    """
    if done is not None and not_done is not None:
        raise click.UsageError("Give only one of --done and --not-done.")
    if (done is None) != (result is None):
        raise click.UsageError("--done and --result go together. For a call that returns nothing, give --result null.")
    opened = env.store.open(run)
    if done is None and not_done is None:
        _list_effects(env, opened)
        return
    effect = settle(
        opened, done or not_done or "", author(agent), MISSING if result is None else json_argument(result, "--result")
    )
    if env.json:
        env.print_json({**vars(effect), "done": done is not None})
        return
    env.print(f"Settled {line(effect.name)} of step {line(effect.step)} as {'not done' if done is None else 'done'}.")
    branch = effect.series if effect.series in opened.branches() else MAIN
    if is_thread(history := history_of(opened), history.head(MAIN)):
        env.note("Go on by invoking the graph again, with None as its input.")
    elif opened.status(branch) == "failed":
        env.note(f"Go on with: {env.command_line('resume', run, 'FLOW', branch=branch)}")


def _list_effects(env: Environment, run: Run) -> None:
    found = open_effects(run)
    if env.json:
        env.print_json(found)
    elif not found:
        env.note(f"{line(run.name)} has no effect of unknown outcome.")
    else:
        env.print("\n".join(table(map(_row, found), ["ID", "CALL", "STEP", "BRANCH", "ARGUMENTS"])))
        if is_running(str(run.path)):
            env.note("The run is running, so these may still be under way.")
            return
        id = found[0].id[:8] if len(found) == 1 else "ID"
        env.note(f"If it happened:  {env.command_line('effects', run.name, '--done', id, '--result', 'JSON')}")
        env.note(f"If it did not:   {env.command_line('effects', run.name, '--not-done', id)}")


def _row(effect: OpenEffect) -> list[str]:
    request = effect.request
    given = [part for part in request.values() if part] if isinstance(request, dict) else []
    arguments = "not recorded" if request is None else " ".join(preview(part, 200) for part in given)
    return [
        short(effect.id),
        line(effect.name),
        line(f"{effect.step} at {effect.position}" if effect.position else effect.step),
        line(effect.series),
        arguments,
    ]
