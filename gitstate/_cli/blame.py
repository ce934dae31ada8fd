"""`gitstate blame`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import click

from gitstate._analysis import blame as blaming
from gitstate._analysis.results import Blame, Decision
from gitstate._cli.changes import path_name
from gitstate._cli.command import SNAPSHOT, command
from gitstate._cli.environment import Environment
from gitstate._cli.explanations import MOST_ROWS, left_out, path_list, step_line
from gitstate._cli.terminal import bold, colour, dim, line, preview, table
from gitstate._values.records import CallSummary


@command("gitstate blame r1 outputs/notes/2", "gitstate blame r1@v4 cost", "gitstate blame r1 --decision scope")
@click.argument("run", metavar="RUN[@REV]", type=SNAPSHOT)
@click.argument("path", required=False)
@click.option("--decision", metavar="NAME", help="Show the history of this decision instead.")
def blame(env: Environment, run: str, path: str | None, decision: str | None) -> None:
    """Name the step that last wrote PATH, with what it had read and which calls it made.

    It looks through merges and adopted branches. For a value that a merge combined, it lists the steps that
    contributed.
    """
    if (path is None) == (decision is None):
        raise click.UsageError("Give exactly one of PATH and --decision.")
    snapshot = env.snapshot(run)
    found: Blame | list[Decision]
    if path is None:
        lines = _decision_lines(found := blaming.decision_history(snapshot, decision))
    else:
        lines = _blame_lines(env, snapshot.run.name, found := blaming.blame(snapshot, path))
    if env.json:
        env.print_json(found)
    else:
        env.print("\n".join(lines))


def _blame_lines(env: Environment, run: str, found: Blame) -> Iterator[str]:
    yield f"{bold(path_name(found.path))}: {'(deleted)' if found.deleted else preview(found.value, 200)}"
    verb = "deleted by" if found.deleted else "merged by" if found.step.kind == "merge" else "written by"
    facts = {
        verb: step_line(found.step),
        "as": path_name(found.written_at) if found.written_at != found.path else "",
        "agent": line(found.agent) if found.agent != "gitstate" else "",
        "rule": line(found.rule or ""),
        "had read": path_list(found.reads),
        "called": "; ".join(map(_call, found.calls)),
        "came through": "; ".join(map(step_line, found.merges)),
    }
    yield from table([dim(f"  {label}"), fact] for label, fact in facts.items() if fact)
    if found.contributors:
        shown = found.contributors[-MOST_ROWS:]
        yield dim("  made of")
        yield from left_out(len(found.contributors) - len(shown), "--json")
        yield from table([f"    {step_line(part.step)}", _added(part.added)] for part in shown)
    if found.calls:
        yield f"{dim('See its calls:')} {env.command_line('show', f'{run}@{found.step.snapshot[:8]}')} --calls"


def _added(added: Any) -> str:
    if added is None or type(added) is list:
        return "" if added is None else f"+ {preview(added, 70)}"
    return f"{added:+.12g}" if type(added) is float else "+" * (added > 0) + preview(added)


def _call(call: CallSummary) -> str:
    if call["kind"] != "model":
        return line(call["name"]) + " (effect)" * bool(call.get("effect"))
    temperature = f"temperature {preview(call['temperature'])}" if "temperature" in call else "unpinned"
    return f"{line(str(call.get('model', call['name'])))} ({temperature})"


def _decision_lines(decisions: Sequence[Decision]) -> Iterator[str]:
    for decision in decisions:
        standing = colour("in force", "green") if decision.in_force else dim("superseded")
        yield f"{bold(line(decision.name))} = {preview(decision.value, 200)}  {standing}"
        yield f"  {dim('by ')} {step_line(decision.step)}"
        if decision.why:
            yield f"  {dim('why')} {line(decision.why)}"
