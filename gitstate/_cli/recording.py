"""`gitstate record`, and what `replay` and `fork` do with `-- COMMAND`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

import click

from gitstate._cli.agents import Agent, upstream_option
from gitstate._cli.command import command
from gitstate._cli.environment import Environment
from gitstate._cli.failures import report
from gitstate._cli.labels import label_option
from gitstate._cli.snapshots import branch_name
from gitstate._cli.terminal import colour, count, dim, line, preview, quoted, warning
from gitstate._commands import running
from gitstate._commands.child import CommandNotStarted
from gitstate._commands.options import Options, Outcome
from gitstate._store.files import trees_of
from gitstate._store.interface import commit_of, history_of
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot

_INTERRUPTED = 130
_NO_CALLS = (
    "The command made no call through gitstate, so there is nothing to replay. It must take its base URL from "
    "OPENAI_BASE_URL, OPENAI_API_BASE, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL; name any other variable with "
    "--upstream."
)


@command(
    "gitstate record --id refund-17 -- python agent.py",
    "gitstate record --id fix-bug --files -- python agent.py",
    "gitstate record --label customer=acme --upstream OPENROUTER_BASE_URL -- node agent.mjs",
)
@click.option("--id", "name", metavar="RUN", help="The name of the new run. Default: the date and time.")
@label_option()
@click.option("--files", is_flag=True, help="Make the current folder part of every snapshot.")
@upstream_option
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
def record(
    env: Environment,
    name: str | None,
    labels: dict[str, str],
    files: bool,
    upstreams: tuple[str, ...],
    words: tuple[str, ...],
) -> int:
    """Run any agent unchanged, and keep each of its model calls and tool calls as a step of a new run.

    COMMAND keeps its terminal and its signals, and its exit status becomes gitstate's. Its model calls pass through
    a proxy on 127.0.0.1, which stores no key. `replay`, `fork` and `drift` then take the same `-- COMMAND`.
    With --json, what COMMAND prints goes to stderr.

    With --files they run it in a scratch copy of the folder, which is no sandbox. What .gitignore lists is not
    recorded; nor are .git, the store, .env files and files over 16 MB.
    """
    if files and os.path.isdir(words[0]) and words[1:2] == ("--",):
        raise click.UsageError("Here --files takes no DIR. It records the current folder, in which COMMAND runs.")
    env.divert_prints()
    try:
        outcome = running.record(env.store, name, words, Options(upstreams=upstreams, files=files), labels=labels)
    except CommandNotStarted as error:
        report(error, as_json=False)
        if env.json:
            env.print_json({"error": {"code": error.code, "message": error.message, "hint": error.hint, "details": {}}})
        return int(error.exit_code)
    _warn(env, outcome, *([] if outcome.calls("made") else [_NO_CALLS]))
    if outcome.error:
        raise outcome.error
    if env.json:
        env.print_json(_document(outcome))
    else:
        env.note("\n".join(_recorded_lines(env, outcome, words)))
    return outcome.exit_code


record.allow_interspersed_args = False  # so that the command's own options are never read as gitstate's


def replay_command(env: Environment, run: Run, branch: str, agent: Agent) -> int:
    assert agent.options
    env.divert_prints()
    outcome = running.replay(env.store, run, agent.command, agent.options, branch=branch)
    if _has_stopped(env, outcome):
        return outcome.exit_code or _INTERRUPTED
    if env.json:
        calls = outcome.calls("kept")
        env.print_json({"run": run.name, "branch": branch, "steps": calls + 1, "calls": calls} | _notes(outcome))
    else:
        ran = f" These really ran: {_names(outcome.uncovered)}." if outcome.uncovered else ""
        files = "the same files, " if _has_files(outcome) else ""
        fact = f"{_calls(outcome, 'kept')}, {files}and exit status {outcome.exit_code}"
        env.note(f"{colour('✓', 'green')} {line(_named(outcome))} replays exactly: {fact}.{ran}")
    return 0


def fork_command(env: Environment, run: Run, at: str, branch: str, agent: Agent) -> int:
    assert agent.options
    env.divert_prints()
    outcome = running.fork(env.store, run, agent.command, agent.options, at=at, branch=branch)
    if outcome.error and outcome.head:
        outcome.error.add_note(f"Branch {branch!r} keeps the steps so far. The same fork again goes on from there.")
    if _has_stopped(env, outcome):
        return outcome.exit_code or _INTERRUPTED
    if env.json:
        env.print_json(_document(outcome))
    else:
        env.note("\n".join(_forked_lines(env, outcome)))
    return outcome.exit_code


def _has_stopped(env: Environment, outcome: Outcome) -> bool:
    _warn(env, outcome)
    if outcome.error:
        raise outcome.error
    if outcome.interrupted:
        env.note("Interrupted.")
    return outcome.interrupted


def _warn(env: Environment, outcome: Outcome, *more: str) -> None:
    incomplete = [f"The recording is incomplete. {outcome.incomplete}"] if outcome.incomplete else []
    for notice in (*outcome.notices, *incomplete, *more):
        env.note(warning(notice))


def _notes(outcome: Outcome) -> dict[str, Any]:
    return {"exit_code": outcome.exit_code, "uncovered_tools": outcome.uncovered, "warnings": outcome.notices}


def _document(outcome: Outcome) -> dict[str, Any]:
    head = outcome.head
    return {
        "run": outcome.run.name,
        "branch": outcome.branch,
        "status": outcome.run.status(outcome.branch) if head else "failed",
        "head": head and head.id,
        "state_id": head and head.state_id,
        "steps_run": outcome.counts["steps"],
        "steps_skipped": outcome.calls("kept"),
        "calls_made": outcome.calls("made"),
        "calls_reused": outcome.calls("reused"),
        "calls_edited": outcome.calls("edited"),
        "incomplete": outcome.incomplete is not None,
        **_notes(outcome),
    }


def _recorded_lines(env: Environment, outcome: Outcome, words: Sequence[str]) -> Iterator[str]:
    name = outcome.run.name
    temperatures = ", ".join("unpinned" if value is None else preview(value) for value in outcome.temperatures)
    at = f" (temperature {temperatures})" if temperatures else ""
    ending = "was interrupted" if outcome.interrupted and outcome.exit_code else f"exited with {outcome.exit_code}"
    failed = f" The command {ending}, so the run is {colour('failed', 'red')}." if outcome.exit_code else ""
    yield f"Recorded {'part of ' * bool(outcome.incomplete)}{line(name)}: {_calls(outcome, 'made')}{at}.{failed}"
    if outcome.head and _has_files(outcome):
        yield _files_line(outcome.head)
    if outcome.uncovered:
        allowed = quoted(line(",".join(outcome.uncovered), 300))
        yield f"Some tools are not covered, so a replay stops unless you let them really run: --run-tools {allowed}"
    yield f"{dim('Look at:')} {env.command_line('log', name)}"
    if outcome.calls("made") and not outcome.incomplete:
        # The arguments may hold a key, and this line may reach a log.
        shown = " ".join(map(quoted, words)) if len(words) <= 2 and len(words[-1]) < 60 else "COMMAND"
        yield f"{dim('Replay: ')} {env.command_line('replay', name)} -- {shown}"


def _forked_lines(env: Environment, outcome: Outcome) -> Iterator[str]:
    named, status = _named(outcome), colour("failed", "red") if outcome.exit_code else colour("done", "green")
    kept = f"{count(outcome.calls('kept'), 'step')} kept from before"
    calls = f"{_calls(outcome, 'made')} made, {outcome.calls('reused'):,} reused"
    calls += f", {outcome.calls('edited'):,} edited" if outcome.calls("edited") else ""
    yield f"{line(named)} is {status}: {kept}; {calls}."
    if _has_files(outcome):
        yield f"{dim('Files:  ')} {env.command_line('checkout', named, 'DIR')}"
    yield f"{dim('Compare:')} {env.command_line('compare', outcome.run.name, named)}"


def _has_files(outcome: Outcome) -> bool:
    return bool(outcome.head and history_of(outcome.head).files_id(commit_of(outcome.head)))


def _files_line(head: Snapshot) -> str:
    history = history_of(head)
    *_, first = history.lineage(commit_of(head))
    changed = sum(1 for _ in trees_of(history).differences(history.files_id(first), history.files_id(commit_of(head))))
    return f"It holds {count(len(head.files()), 'file')} and changed {changed:,}. Ignored files and .git are left out."


def _calls(outcome: Outcome, how: str) -> str:
    models, tools = (outcome.counts[f"{kind}_{how}"] for kind in ("models", "tools"))
    return f"{count(models, 'model call')} and {count(tools, 'tool call')}"


def _names(names: list[str]) -> str:
    return line(", ".join(names), 300)


def _named(outcome: Outcome) -> str:
    return branch_name(outcome.run.name, outcome.branch)
