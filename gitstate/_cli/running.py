"""Commands that execute a workflow: run, resume, fork and replay."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from gitstate._cli.agents import agent_parameters, files_option, keep_option, take_agent
from gitstate._cli.command import BRANCH, FLOW, RUN, command
from gitstate._cli.environment import Environment
from gitstate._cli.inputs import JSON_FILE, assignments, file_bytes, json_argument, state_file
from gitstate._cli.labels import label_option
from gitstate._cli.operating import agent_option
from gitstate._cli.progress import Progress
from gitstate._cli.snapshots import branch_name, local_time
from gitstate._cli.terminal import colour, count, dim, line, preview, table
from gitstate._commands.records import is_command
from gitstate._errors import GitStateError, ReplayDivergence, RunExists, StepFailed
from gitstate._store.history import MAIN
from gitstate._store.interface import history_of
from gitstate._store.run import Run
from gitstate._values.documents import read_text
from gitstate._values.paths import MISSING

if TYPE_CHECKING:
    from gitstate._recording.edits import Edit
    from gitstate._store.snapshot import Snapshot

_MOST_OUTPUTS_SHOWN = 10

_run = click.argument("run", type=RUN)
_flow = click.argument("flow", type=FLOW)
_model = click.option(
    "--model",
    metavar="NAME",
    help="The model to use from here on. Default for ctx.llm: the branch's own, else $GITSTATE_MODEL.",
)
input_option = click.option(
    "--input", "--state", "input_file", metavar="FILE", type=JSON_FILE, help="Start from this JSON state; - is stdin."
)
_fresh = click.option("--fresh", is_flag=True, help="Make calls again instead of reusing their records.")
_allow_effects = click.option(
    "--allow-effects", is_flag=True, help="Let a call with effect=True run although it may have happened before."
)


def initial_state(goal: str | None, input_file: str | None) -> dict[str, Any]:
    """The state that --goal or --input gives."""
    if (goal is None) == (input_file is None):
        raise click.UsageError("Give exactly one of --goal and --input.")
    return {"goal": goal} if input_file is None else state_file(input_file)


@command(
    'gitstate run report.py --id r1 --goal "Why is the sky blue?"',
    "gitstate run flows.py:support --id refund-17 --input ticket.json --json",
)
@_flow
@click.option("--id", "name", metavar="RUN", required=True, help="The name of the new run.")
@click.option("--goal", metavar="TEXT", help="Start from this goal.")
@input_option
@_model
@label_option()
@files_option("Make this folder, by default the current one, part of every snapshot. Steps get it as ctx.files.")
def run(env: Environment, flow: str, name: str, goal: str | None, input_file: str | None, **options: Any) -> None:
    """Run the workflow FLOW as a new run, until it is done or waits for an answer.

    FLOW is file.py or file.py:name. Without a name, it is the one workflow in the file that no other one uses.
    The file may define gitstate_deps(), which gives ctx.deps, and gitstate_functions, a dict of merge functions.
    Progress goes to stderr. A run that stops to wait exits with 0.
    """
    state = initial_state(goal, input_file)
    workflow, options["deps"] = env.workflow(flow)
    try:
        _execute(env, name, flow, MAIN, lambda seen: workflow.start(env.store, name, state, on_event=seen, **options))
    except RunExists as error:
        if error.details.get("run") == name:
            error.hint = f"Choose another --id, or go on with: {env.command_line('resume', name, flow)}"
        raise


@command("gitstate resume r1 report.py", "gitstate resume refund-17 support.py --branch retry --allow-effects")
@_run
@_flow
@click.option("--branch", type=BRANCH, help="The branch to go on with, as in RUN@BRANCH. Default: main.")
@_model
@_fresh
@_allow_effects
@files_option("The run's folder, if the run was started elsewhere.", may_be_new=True)
@keep_option
def resume(env: Environment, run: str, flow: str, branch: str | None, **options: Any) -> None:
    """Go on with a run that is waiting, has failed or was killed.

    Steps that finished and calls that were answered are not made again.
    """
    run, branch = env.run_and_branch(run, branch)
    if is_command(env.store.open(run)):  # loading the agent's file as a FLOW would run it, tools and all
        way = env.command_line("fork", run, "--at", "STEP", "--branch", "NAME")
        raise click.UsageError(f"Run {run!r} recorded a command, which goes on only in a fork: {way} -- COMMAND")
    if extra := click.get_current_context().args:
        raise click.UsageError(f"Got an extra argument ({extra[0]}). Give one FLOW.")
    workflow, options["deps"] = env.workflow(flow)
    _execute(
        env, run, flow, branch, lambda seen: workflow.resume(env.store, run, branch=branch, on_event=seen, **options)
    )


resume.allow_extra_args = True  # so that `resume RUN -- COMMAND` is told of fork


@command(
    """gitstate fork r1 report.py --at write --branch short --set 'variables/tone="brief"'""",
    "gitstate fork r1 report.py --at classify --branch refund --answer refund",
    "gitstate fork r1 report.py --at plan --branch larger --model gpt-4.1",
    "gitstate fork refund-17 --at model#2 --branch again --fresh --run-tools lookup -- python agent.py",
)
@_run
@click.option("--at", metavar="STEP", required=True, help="The step to run again, named as any revision is.")
@click.option("--branch", metavar="NAME", help="The new branch. Default: retry- and the start of STEP's hash.")
@click.option("--set", "values", metavar="PATH=JSON", multiple=True, help="Change the state first. Repeatable.")
@click.option(
    "--answer", metavar="TEXT", help='Replace what the model said: text, {"tool_calls": [...]} as JSON, or @FILE.'
)
@click.option("--result", metavar="JSON", help="Replace what a tool returned: JSON, @FILE, or - for stdin.")
@click.option("--call", metavar="N", type=click.IntRange(min=1), help="Which call of STEP that is, if not its first.")
@_model
@_fresh
@_allow_effects
@agent_option
@agent_parameters
def fork(env: Environment, run: str, branch: str | None, values: tuple[str, ...], **options: Any) -> int:
    """Run again from STEP's parent on a new branch, with changed state, code or model, or another answer.

    The original is untouched. A call whose request is unchanged reuses its record, so a fork pays only for what
    changed. `gitstate compare` shows where the two part, and `gitstate adopt` keeps the fork.

    A recorded COMMAND starts from the top, and gets its recorded answers up to STEP. From there on --model gets its
    requests, and --fresh asks the model again. A tool with no matching record stops it, unless --run-tools names it.
    """
    from gitstate._recording.edits import edit_of

    opened = env.store.open(run)
    agent = take_agent(options, opened, set=values, allow_effects=options["allow_effects"])
    branch = _free_name(opened, options["at"]) if branch is None else branch
    options["answer"], result = _answer(options["answer"]), options["result"]
    options["result"] = MISSING if result is None else json_argument(result, "The value of --result")
    if edit := edit_of(options["answer"], options["result"], options["call"]):
        env.note("\n".join(_edit_lines(opened.at(options["at"]), options["at"], edit)))
    if agent.options:
        from gitstate._cli.recording import fork_command

        agent = agent._replace(options=replace(agent.options, edit=edit))
        return fork_command(env, opened, options["at"], branch, agent)
    options["set"], flow = assignments(values, "--set") or None, agent.flow
    options |= {"files": agent.files, "keep": agent.keep}
    workflow, options["deps"] = env.workflow(flow)
    _execute(
        env, run, flow, branch, lambda seen: workflow.fork(env.store, run, branch=branch, on_event=seen, **options)
    )
    return 0


def _free_name(run: Run, step: str) -> str:
    stem, taken = f"retry-{run.at(step).id[:6]}", set(run.branches())
    names = (stem if number == 1 else f"{stem}-{number}" for number in range(1, len(taken) + 2))
    return next(name for name in names if name not in taken)


def _edit_lines(at: Snapshot, revision: str, edit: Edit) -> Iterator[str]:
    from gitstate._cli.experiments import said_lines
    from gitstate._experiments.diagnoses import said_by

    index = edit.index_in(at.step)
    recorded = at.calls()[index]
    given = edit.applied_to(recorded, history_of(at).plain)
    what = "the model's answer" if edit.kind == "model" else f"the result of {line(recorded.name, 60)}"
    which = f" (call {index + 1} of {len(at.step.calls)})" if at.step.calls[1:] else ""
    step = revision if at.step.name in revision else at.step.name  # model#2 says more than model, a hash less
    yield f"Replacing {what} at {line(step, 60)}{which}:"
    yield from said_lines("recorded", said_by(recorded).value, "red")
    yield from said_lines("given", said_by(given).value, "green")


def _answer(given: str | None) -> str | None:
    if given is None or not given.startswith("@") or given.startswith("@@"):
        return given and given.removeprefix("@")
    data = file_bytes(given[1:], "Give @FILE, or @- for stdin. For text that begins with @, write @@.")
    return read_text(data, given[1:]).replace("\r\n", "\n").removesuffix("\n")


@command(
    "gitstate replay r1 report.py",
    "gitstate replay r1 report.py --branch short",
    "gitstate replay refund-17 -- python agent.py",
)
@_run
@click.option("--branch", type=BRANCH, help="The branch to check, as in RUN@BRANCH. Default: main.")
@agent_parameters
def replay(env: Environment, run: str, branch: str | None, **options: Any) -> int:
    """Run the agent again on a run's recorded calls, and check that every step does the same.

    No model or tool is called, and the run is not changed. At the first step that differs, it shows the difference
    and its likely cause, and exits with 1.

    A recorded COMMAND must make the same calls and exit with the same status. It is stopped before any tool that
    gitstate cannot answer for, unless --run-tools names it.
    """
    run, branch = env.run_and_branch(run, branch)
    opened = env.store.open(run)
    if (agent := take_agent(options, opened)).command:
        from gitstate._cli.recording import replay_command

        return replay_command(env, opened, branch, agent)
    workflow, deps = env.workflow(agent.flow)
    with Progress(branch, quiet=True) as progress:
        replayed = workflow.replay(
            env.store, run, branch=branch, deps=deps, on_event=progress, files=agent.files, keep=agent.keep
        )
    if env.json:
        env.print_json({"run": run, "branch": branch, "steps": replayed.steps, "calls": replayed.calls})
    else:
        checked = f"{count(replayed.steps, 'step')} and {count(replayed.calls, 'recorded call')}"
        env.print(f"{colour('✓', 'green')} {line(branch_name(run, branch))} replays exactly: {checked}.")
    return 0


def _execute(env: Environment, name: str, flow: str, branch: str, work: Callable[[Progress], Run]) -> None:
    resume_line = env.command_line("resume", name, flow, branch=branch)
    progress = Progress(branch)
    try:
        with progress:
            run = work(progress)
    except KeyboardInterrupt:
        if progress.counts:
            env.note(f"\nInterrupted. The steps that finished are kept. Go on with: {resume_line}")
        raise click.Abort from None
    except SystemExit as leaving:  # left alone, a step's sys.exit(0) would pass for success
        hint = f"The steps that finished are kept. Go on with: {resume_line}"
        raise StepFailed(f"The workflow called sys.exit({leaving.code!r}).", hint, type="SystemExit") from None
    except Exception as error:
        began = progress.counts or not isinstance(error, GitStateError)
        if began and not isinstance(error, ReplayDivergence) and _has_failed(env, name, branch):
            error.add_note(f"The steps that finished are kept. Go on with: {resume_line}")
        raise
    if env.json:
        env.print_json(_outcome(run, branch, progress))
    else:
        env.print("\n".join(_outcome_lines(env, run, branch, progress, resume_line)))


def _has_failed(env: Environment, name: str, branch: str) -> bool:
    with contextlib.suppress(GitStateError):
        return env.store.open(name).status(branch) == "failed"
    return False


def _outcome(run: Run, branch: str, progress: Progress) -> dict[str, Any]:
    head, counts = run.head(branch), progress.counts
    return {
        "run": run.name,
        "branch": branch,
        "status": run.status(branch),
        "head": head.id,
        "state_id": head.state_id,
        "waits": run.waits(branch),
        "steps_run": counts["finished"],
        "steps_skipped": counts["skipped"],
        "calls_made": counts["made"],
        "calls_reused": counts["reused"],
        "calls_edited": counts["edited"],
    }


def _outcome_lines(env: Environment, run: Run, branch: str, progress: Progress, resume_line: str) -> Iterator[str]:
    counts, status, named = progress.counts, run.status(branch), branch_name(run.name, branch)
    steps = f"{count(counts['finished'], 'step')} run"
    steps += f", {counts['skipped']:,} kept from before" if counts["skipped"] else ""
    steps += f", {counts['failed']:,} failed" if counts["failed"] else ""
    calls = f"{count(counts['made'], 'call')} made, {counts['reused']:,} reused"
    calls += f", {counts['edited']:,} edited" if counts["edited"] else ""
    yield f"{line(named)} is {colour(status, 'green' if status == 'done' else 'yellow')}: {steps}; {calls}."
    if status == "waiting":
        waits = run.waits(branch)
        yield from (f"  {line(wait.name)} asks: {preview(wait.ask, 500)}" for wait in waits if wait.ask is not None)
        yield from (f"  {line(wait.name)} lasts until {local_time(wait.deadline)}" for wait in waits if wait.deadline)
        for wait in (wait for wait in waits if wait.id):
            words = ("send", run.name, wait.name, "JSON", "--to", wait.id[:8])
            yield f"{dim('Answer:')} {env.command_line(*words, branch=branch)}"
        yield f"{dim('Go on: ')} {resume_line}"
        return
    outputs = run.head(branch).get("outputs", None)
    if isinstance(outputs, dict):
        shown = itertools.islice(outputs.items(), _MOST_OUTPUTS_SHOWN)
        yield from table([f"  outputs/{line(key, 30)}", preview(value, 70)] for key, value in shown)
    yield f"{dim('Look at:')} {env.command_line('show', named)}"
    if branch != MAIN:
        yield f"{dim('Compare:')} {env.command_line('compare', run.name, named)}"
