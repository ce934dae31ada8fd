"""`gitstate show`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import click

from gitstate._cli.changes import path_name, stale_read_lines, whole
from gitstate._cli.command import SNAPSHOT, command
from gitstate._cli.environment import Environment
from gitstate._cli.snapshots import error_line, headline, note_failure
from gitstate._cli.terminal import dim, line, preview, quoted, short, table, text
from gitstate._cli.transcript import call_lines
from gitstate._errors import GitStateError, PathNotFound
from gitstate._store.files import file_value, find_file, step_differences, trees_of
from gitstate._store.interface import call_log_of, commit_of, history_of, names_file
from gitstate._store.snapshot import Snapshot
from gitstate._values.paths import parse_path
from gitstate._values.records import StepRecord, own_arguments


@command("gitstate show trip", "gitstate show trip@v2 outputs/plan --json", "gitstate show trip@plan --calls")
@click.argument("run", metavar="RUN[@REV]", type=SNAPSHOT)
@click.argument("path", required=False)
@click.option("--calls", is_flag=True, help="Show the step's model and tool calls: all that was asked and answered.")
def show(env: Environment, run: str, path: str | None, calls: bool) -> None:
    """Show a snapshot's step and state, or the value at PATH. A file's PATH begins with files/.

    A step that failed is shown with its traceback. With --json, only the value is printed: the whole state if
    there is no PATH. Text is printed with its control characters escaped; --json is exact.
    """
    if calls and path is not None:
        raise click.UsageError("Give PATH or --calls, not both.")
    snapshot = env.snapshot(run)
    if env.json:
        env.print_json(snapshot.calls() if calls else _value(snapshot, path or ""))
    elif path is not None:
        env.print(whole(_value(snapshot, path)).removesuffix("\n"))
    else:
        env.print("\n".join(_calls(snapshot) if calls else _snapshot(snapshot)))
        if not snapshot.step.error:
            note_failure(env, snapshot)


def _value(snapshot: Snapshot, path: str) -> Any:
    if not names_file(snapshot, keys := parse_path(path)):
        try:
            return snapshot.get(path)
        except PathNotFound as error:
            with contextlib.suppress(GitStateError):
                snapshot.run.at(path)
                error.hint = f"For that snapshot, write {quoted(f'{snapshot.run.name}@{path}')}."
            raise
    history = history_of(snapshot)
    return file_value(trees_of(history), find_file(history, commit_of(snapshot), "/".join(keys[1:])))


def _changed_files(snapshot: Snapshot) -> str:
    changed = step_differences(history_of(snapshot), commit_of(snapshot)) if snapshot.parents else ()
    return line(", ".join(found.path for found in changed), 400)


def _calls(snapshot: Snapshot) -> Iterator[str]:
    calls = snapshot.calls()
    yield headline(snapshot)
    for number, (call, summary) in enumerate(zip(calls, snapshot.step.calls, strict=True), 1):
        yield ""
        yield from call_lines(call, f"call {number} of {len(calls)}", reused=bool(summary.get("reused")))
    if not calls:
        yield "This step made no calls. `gitstate log` shows which steps did; name one as RUN@STEP."


def _snapshot(snapshot: Snapshot) -> Iterator[str]:
    step = snapshot.step
    facts = [
        ("time", f"{snapshot.time.astimezone():%Y-%m-%d %H:%M:%S %Z}"),
        ("parents", " ".join(map(short, snapshot.parents))),
        ("state id", snapshot.state_id[:8]),
        *_facts(step),
        ("files", _changed_files(snapshot)),
    ]
    yield headline(snapshot)
    yield from table([dim(name), fact] for name, fact in facts if fact)
    entry = call_log_of(snapshot.run).find(str(step.meta["traceback"])) if "traceback" in step.meta else None
    if entry:
        yield "\n" + text(str(call_log_of(snapshot.run).body(entry, "traceback"))).rstrip()
    yield "\n" + whole(snapshot.state)


def _facts(step: StepRecord) -> Iterator[tuple[str, str]]:
    yield "kind", line(("" if step.kind == "step" else step.kind) or ("creative step" if step.creative else ""))
    yield "agent", "" if step.agent == "gitstate" else line(step.agent)
    yield "position", line(step.position)
    yield "arguments", "" if own_arguments(step) is None else preview(step.args, 200)
    yield "read", ", ".join(map(path_name, step.reads))
    yield "wrote", ", ".join(map(path_name, step.writes))
    yield "returned", "" if step.returned is None else preview(step.returned, 200)
    if step.calls:
        yield "calls", line(", ".join(call["name"] for call in step.calls), 200) + dim("  (--calls shows them)")
    if step.meta.get("ask") is not None:
        yield "asked", preview(step.meta["ask"], None)
    if merge := step.merge:
        yield "branches", line(", ".join(merge.get("branches", ())), 200)
        yield from (("rule", f"{path_name(path)} by {line(rule)}") for path, rule in merge.get("rules", {}).items())
        yield "resolved", ", ".join(map(path_name, merge.get("resolved", ())))
        yield from (("stale read", row) for row in stale_read_lines(merge.get("stale_reads", ())))
    if step.error:
        yield "error", error_line(step.error)
