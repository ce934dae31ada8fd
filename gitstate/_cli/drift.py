"""`gitstate drift`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import click
from click.core import ParameterSource

from gitstate._analysis.results import Drift, StepDrift, Suspect
from gitstate._analysis.variation import variation
from gitstate._cli.agents import agent_parameters, refuse_unseparated_command, take_agent
from gitstate._cli.command import command, has_separator
from gitstate._cli.environment import Environment
from gitstate._cli.explanations import MOST_ROWS, cause_name, left_out
from gitstate._cli.running import initial_state, input_option
from gitstate._cli.terminal import bold, colour, count, dim, line, preview, table
from gitstate._errors import GitStateError, InvalidArgument
from gitstate._experiments.drift import MOST_RUNS, run_series
from gitstate._experiments.drift import drift as drift_workflow
from gitstate._values.paths import parse_path

_VERDICT_COLOURS = {"stable": "green", "source": "red", "downstream": "yellow"}


@command(
    'gitstate drift report.py -n 5 --goal "Why is the sky blue?"',
    "gitstate drift support.py --input ticket.json --outcome outputs/action",
    "gitstate drift -n 3 -- python agent.py",
    "gitstate drift monday tuesday wednesday --outcome outputs/action",
)
@click.option("--outcome", metavar="PATH", help="Group the runs by this value, and rank the steps that separate them.")
@click.option(
    "-n", "times", metavar="N", type=click.IntRange(2, MOST_RUNS), default=5, help="How many runs. Default: 5."
)
@click.option("--goal", metavar="TEXT", help="Start from this goal.")
@input_option
@click.option("--model", metavar="NAME", help="The model to use. Default for ctx.llm: $GITSTATE_MODEL.")
@click.option("--allow-effects", is_flag=True, help="Let calls with effect=True happen in every run.")
@agent_parameters
def drift(env: Environment, outcome: str | None, **options: Any) -> int:
    """Run FLOW or COMMAND several times on one input, and say which steps vary.

    Each step is stable, a source of variation, or only downstream of one. Every run calls the model. A call with
    effect=True happens in the first run; later runs reuse its record or stop. So does every tool of a COMMAND that
    --run-tools does not name. The runs stay in the store, for `gitstate compare`. Exits with 1 if a step varies or
    a run fails.

    In place of FLOW, give two or more stored runs, each as RUN or RUN@REV. They are only read.
    """
    if outcome is not None:
        parse_path(outcome)  # refused before anything is run
    if options["words"] and not has_separator():
        found = _judge(env, [options.pop("flow"), *options.pop("words")], outcome, options)
    else:
        _refuse_one_run(env, options["flow"])
        found = _run(env, outcome, **options)
    if env.json:
        env.print_json(found)
    else:
        env.print("\n".join(_drift_lines(env, found)))
    return int(bool(found.errors) or any(step.verdict != "stable" for step in found.steps))


def _refuse_one_run(env: Environment, word: str) -> None:
    from gitstate._cli.flows import split_flow

    if has_separator() or os.path.isfile(split_flow(word)[0]):
        return
    try:
        run = env.locate(word)[0]
    except GitStateError:
        return
    raise InvalidArgument(
        f"{word!r} is one stored run, and drift compares several.",
        f"Name two or more, or give a FLOW or `-- COMMAND` to run several times. To find where {run.name!r} went "
        f"wrong, use `{env.command_line('why', word)} FLOW`.",
    )


def _judge(env: Environment, runs: Sequence[str], outcome: str | None, options: dict[str, Any]) -> Drift:
    refuse_unseparated_command(env, runs[:1])
    context = click.get_current_context()
    for parameter in context.command.params:
        name = parameter.name or ""
        if name in options and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{parameter.opts[0]} is for running an agent. Stored runs are only read.")
    return variation([env.snapshot(run) for run in runs], outcome=outcome)


def _run(
    env: Environment, outcome: str | None, *, times: int, goal: str | None, input_file: str | None, **options: Any
) -> Drift:
    from gitstate._commands.streams import whole_input
    from gitstate._experiments.commands import CommandAgent

    agent = take_agent(options, goal=goal, input=input_file, allow_effects=options["allow_effects"])
    if agent.keep:
        raise click.UsageError("--keep is for a recorded run. With --files, every run starts from today's files.")
    if agent.options:
        env.note(dim(f"Running it {times} times…"))
        recorded = CommandAgent(agent.command, replace(agent.options, stdin=whole_input()))
        return run_series(recorded, env.store, times, outcome, lambda text: env.note(line(text)))
    state = None if goal is None and input_file is None else initial_state(goal, input_file)
    workflow, options["deps"] = env.workflow(agent.flow)
    env.note(dim(f"Running it {times} times…"))
    return drift_workflow(workflow, state, times, store=env.store, outcome=outcome, files=agent.files, **options)


def _outcome_lines(found: Drift) -> Iterator[str]:
    values = ["(nothing)" if group.missing else preview(group.value, 60) for group in found.outcomes]
    rows = (
        [value, str(len(group.runs)), line(", ".join(group.runs), 60)]
        for value, group in zip(values, found.outcomes, strict=True)
    )
    yield ""
    yield from table(rows, ["OUTCOME", "RUNS", ""])
    if len(found.outcomes) == len(found.runs) > 2:
        advice = "Choose a path whose value repeats, such as a label."
        yield f"{dim('Note:')} No two runs had the same outcome, so the scores say little. {advice}"
    if not found.suspects:
        yield "\nEvery run had the same outcome." if len(values) == 1 else "\nNo step separates the outcomes."
        return
    yield ""
    yield from table(map(_suspect_row, found.suspects[:MOST_ROWS]), ["SUSPECT", "SCORE", "WHAT", "BY OUTCOME"])
    yield from left_out(len(found.suspects[MOST_ROWS:]), "--json")


def _suspect_row(suspect: Suspect) -> list[str]:
    values = " | ".join(line(", ".join(preview(value, 30) for value in group), 50) for group in suspect.values)
    return [bold(line(suspect.label, 40)), f"{suspect.score:.2f}", line(suspect.fact, 50), values]


def _drift_lines(env: Environment, found: Drift) -> Iterator[str]:
    rows = (_drift_row(step, len(found.runs)) for step in found.steps)
    yield from table(rows, ["AT", "STEP", "VERDICT", "RESULTS", "TEMPERATURE", "WHY"])
    yield f"\n{count(len(found.runs), 'run')} ended in {count(found.final_states, 'distinct state')}."
    for name, status in found.runs.items():
        if status != "done":
            ending = f"failed: {line(found.errors[name], 400)}" if name in found.errors else f"is {status}."
            yield f"{line(name)} {ending}"
    yield from _outcome_lines(found) if found.outcomes else ()
    first, *others = [group.runs[0] for group in found.outcomes] if len(found.outcomes) > 1 else found.runs
    state = env.snapshot(first).state_id
    unlike = next((name for name in others if env.snapshot(name).state_id != state), None)
    if unlike and found.final_states > 1:
        yield f"{dim('See why:')} {env.command_line('compare', first, unlike)}"


def _drift_row(step: StepDrift, runs: int) -> list[str]:
    temperatures = ", ".join("unpinned" if value is None else preview(value) for value in step.temperatures)
    why = [
        *([cause_name(step.cause)] if step.cause else []),
        *([f"in {step.runs} of {runs} runs"] * (step.runs < runs)),
    ]
    why += ["wording only"] * step.wording_only
    verdict = colour(step.verdict, _VERDICT_COLOURS[step.verdict])
    return [dim(line(step.position)), line(step.name, 40), verdict, str(step.variants), temperatures, "; ".join(why)]
