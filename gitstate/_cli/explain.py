"""Commands that say why: compare, drift, blame and bisect."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import click

from gitstate._analysis import bisect as bisecting
from gitstate._analysis import blame as blaming
from gitstate._analysis import compare as comparing
from gitstate._analysis.results import Blame, Comparison, Decision, Difference, Drift, StepDrift, StepRef
from gitstate._cli.agents import Agent, agent_parameters, take_agent
from gitstate._cli.changes import path_name, unified_lines
from gitstate._cli.checks import load_check
from gitstate._cli.command import SNAPSHOT, command
from gitstate._cli.environment import Environment
from gitstate._cli.inputs import JSON_FILE
from gitstate._cli.running import initial_state
from gitstate._cli.terminal import bold, colour, count, dim, indent, line, preview, short, table
from gitstate._store.history import MAIN
from gitstate._values.records import CallSummary

_MOST_ROWS = 20
_CAUSES = {
    "code": "step code",
    "model_answer": "the model's answer",
    "tool_request": "a tool's arguments",
    "tool_result": "a tool's result",
    "merge": "a merge",
    "edit": "an edit",
    "failure": "a failure",
    "answer": "the answer to a wait",
}
_GROUPS = {
    "first": "Follow from it",
    "independent": "Independent of it",
    "unknown": "Cannot be traced: no reads were recorded",
}
_VERDICT_COLOURS = {"stable": "green", "source": "red", "downstream": "yellow"}

_snapshot = click.argument("run", metavar="RUN[@REV]", type=SNAPSHOT)


@command("gitstate compare monday tuesday", "gitstate compare r1 r1@short --all")
@click.argument("a", type=SNAPSHOT)
@click.argument("b", type=SNAPSHOT)
@click.option(
    "--all", "everything", is_flag=True, help="List every difference, with the diff of each that has a cause."
)
def compare(env: Environment, a: str, b: str, everything: bool) -> int:
    """Name the step where two runs or branches part, and why.

    A and B are each RUN or RUN@REV. Their steps are aligned even where one has extra steps. Later differences are
    sorted into those that follow from an earlier one and those that are independent. Exits with 1 if they differ.
    """
    comparison = comparing.compare(env.snapshot(a), env.snapshot(b))
    if env.json:
        env.print_json(comparison)
    else:
        env.print("\n".join(_comparison_lines(comparison, a, b, everything)))
    return int(bool(comparison.differences) or not comparison.same_state)


def _comparison_lines(found: Comparison, a: str, b: str, everything: bool) -> Iterator[str]:
    states = "the same state" if found.same_state else "different states"
    if first := found.first:
        yield dim(f"a is {line(a)}, b is {line(b)}")
        yield f"First difference: {_named(first)} {dim(_where(first))}"
        yield f"Cause: {colour(_cause(first.cause), 'red')}. {line(first.detail)}"
        yield from _evidence(first, "  ")
        if first.paths and first.cause not in ("input", "edit"):
            yield f"{dim('Changed:')} {_paths(first.paths)}"
        for title, group in _groups(found.differences).items():
            yield f"\n{bold(title)} ({len(group):,})"
            yield from _later_lines(group, everything)
        yield f"\n{len(found.differences):,} of {count(found.steps, 'step')} differ; the runs end in {states}."
    else:
        tick = colour("✓ ", "green") if found.same_state else ""
        yield f"{tick}No step differs: {count(found.steps, 'step')}, ending in {states}."
    notes = found.notes if everything else found.notes[:_MOST_ROWS]
    yield from (f"{dim('Note:')} {line(note)}" for note in notes)
    yield from _left_out(len(found.notes) - len(notes), "--all")


def _groups(differences: Sequence[Difference]) -> dict[str, list[Difference]]:
    """Each later difference goes with the earliest one that it stems from."""
    groups: dict[str, list[Difference]] = {title: [] for title in _GROUPS.values()}
    for found in differences[1:]:
        origin = found
        while origin.relation == "follows":
            origin = differences[origin.follows[0]]
        groups[_GROUPS[origin.relation]].append(found)
    return {title: group for title, group in groups.items() if group}


def _later_lines(differences: Sequence[Difference], everything: bool) -> Iterator[str]:
    shown = differences if everything else differences[:_MOST_ROWS]
    rows = table([_named(found), dim(_place(found)), _why(found)] for found in shown)
    for found, row in zip(shown, rows, strict=True):
        yield f"  {row}"
        yield from _evidence(found, "      ") if everything else ()
    yield from _left_out(len(differences) - len(shown), "--all")


def _named(found: Difference) -> str:
    step = found.a or found.b
    assert step
    return _title(step)


def _title(step: StepRef) -> str:
    """Its arguments tell a step from its parallel siblings."""
    given = step.args if type(step.args) is dict and step.kind != "merge" else {}
    arguments = ", ".join(f"{name}={preview(value, 30)}" for name, value in given.items())
    return bold(line(step.name, 60)) + (f"({line(arguments, 40)})" if arguments else "")


def _why(found: Difference) -> str:
    return line(found.detail) if found.cause == "upstream" else f"{_cause(found.cause)}: {line(found.detail)}"


def _evidence(found: Difference, margin: str) -> Iterator[str]:
    return (indent(row, margin) for row in (unified_lines(found.diff) if found.diff else ()))


def _where(found: Difference) -> str:
    sides = {"a": found.a, "b": found.b}
    return "(" + ", ".join(f"{side}: v{ref.number} {ref.snapshot[:8]}" for side, ref in sides.items() if ref) + ")"


def _place(found: Difference) -> str:
    return " ".join(ref.snapshot[:8] if ref else "-" * 8 for ref in (found.a, found.b))


def _cause(cause: str) -> str:
    return _CAUSES.get(cause, cause.replace("_", " "))


def _paths(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _MOST_ROWS:,} more" if len(paths) > _MOST_ROWS else ""
    return ", ".join(map(path_name, paths[:_MOST_ROWS])) + more


def _left_out(number: int, option: str) -> Iterator[str]:
    if number:
        yield dim(f"  … {number:,} more; {option} lists them.")


@command(
    'gitstate drift report.py -n 5 --goal "Why is the sky blue?"',
    "gitstate drift support.py --input ticket.json",
    "gitstate drift -n 3 -- python agent.py",
)
@click.option("-n", "times", metavar="N", type=click.IntRange(min=2), default=5, help="How many runs. Default: 5.")
@click.option("--goal", metavar="TEXT", help="Start from this goal.")
@click.option("--input", "input_file", metavar="FILE", type=JSON_FILE, help="Start from this JSON state; - is stdin.")
@click.option("--model", metavar="NAME", help="The model to use. Default for ctx.llm: $GITSTATE_MODEL.")
@click.option("--allow-effects", is_flag=True, help="Let calls with effect=True happen in every run.")
@agent_parameters
def drift(env: Environment, times: int, goal: str | None, input_file: str | None, **options: Any) -> int:
    """Run FLOW or COMMAND several times on one input, and say which steps vary.

    Each step is stable, a source of variation, or only downstream of one. Every run calls the model. A call with
    effect=True happens in the first run; later runs reuse its record or stop. So does every tool of a COMMAND that
    --run-tools does not name. The runs stay in the store, for `gitstate compare`. Exits with 1 if a step varies or
    a run fails.
    """
    from gitstate._workflows import drift as drifting

    agent = take_agent(options, goal=goal, input=input_file, allow_effects=options["allow_effects"])
    if agent.command:
        found = _drift_command(env, agent, times)
    else:
        state = None if goal is None and input_file is None else initial_state(goal, input_file)
        workflow, options["deps"] = env.workflow(agent.flow)
        env.note(dim(f"Running it {times} times…"))
        found = drifting.drift(workflow, state, times, store=env.store, **options)
    if env.json:
        env.print_json(found)
    else:
        env.print("\n".join(_drift_lines(env, found)))
    return int(bool(found.errors) or any(step.verdict != "stable" for step in found.steps))


def _drift_command(env: Environment, agent: Agent, times: int) -> Drift:
    from gitstate._commands.drift import drift as drift_command

    assert agent.options
    env.note(dim(f"Running it {times} times…"))
    return drift_command(env.store, agent.command, times, agent.options, lambda text: env.note(line(text)))


def _drift_lines(env: Environment, found: Drift) -> Iterator[str]:
    rows = (_drift_row(step, len(found.runs)) for step in found.steps)
    yield from table(rows, ["AT", "STEP", "VERDICT", "RESULTS", "TEMPERATURE", "WHY"])
    yield f"\n{count(len(found.runs), 'run')} ended in {count(found.final_states, 'distinct state')}."
    for name, status in found.runs.items():
        if status != "done":
            yield f"{name} {f'failed: {line(found.errors[name], 400)}' if name in found.errors else f'is {status}.'}"
    first, *others = found.runs
    state = env.store.open(first).head().state_id
    if unlike := next((name for name in others if env.store.open(name).head().state_id != state), None):
        yield f"{dim('See why:')} {env.command_line('compare', first, unlike)}"


def _drift_row(step: StepDrift, runs: int) -> list[str]:
    temperatures = ", ".join("unpinned" if value is None else preview(value) for value in step.temperatures)
    why = [*([_cause(step.cause)] if step.cause else []), *([f"in {step.runs} of {runs} runs"] * (step.runs < runs))]
    verdict = colour(step.verdict, _VERDICT_COLOURS[step.verdict])
    return [dim(line(step.position)), line(step.name, 40), verdict, str(step.variants), temperatures, "; ".join(why)]


@command("gitstate blame r1 outputs/notes/2", "gitstate blame r1@v4 cost", "gitstate blame r1 --decision scope")
@_snapshot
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
        verb: _step(found.step),
        "as": path_name(found.written_at) if found.written_at != found.path else "",
        "agent": line(found.agent) if found.agent != "gitstate" else "",
        "rule": line(found.rule or ""),
        "had read": _paths(found.reads),
        "called": "; ".join(map(_call, found.calls)),
        "came through": "; ".join(map(_step, found.merges)),
    }
    yield from table([dim(f"  {label}"), fact] for label, fact in facts.items() if fact)
    if found.contributors:
        shown = found.contributors[-_MOST_ROWS:]
        yield dim("  made of")
        yield from _left_out(len(found.contributors) - len(shown), "--json")
        yield from table([f"    {_step(part.step)}", _added(part.added)] for part in shown)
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


def _step(step: StepRef) -> str:
    branch = f" on {line(step.branch)}" if step.branch not in ("", MAIN) else ""
    return f"{short(step.snapshot)} v{step.number} {_title(step)}{branch}"


def _decision_lines(decisions: Sequence[Decision]) -> Iterator[str]:
    for decision in decisions:
        standing = colour("in force", "green") if decision.in_force else dim("superseded")
        yield f"{bold(line(decision.name))} = {preview(decision.value, 200)}  {standing}"
        yield f"  {dim('by ')} {_step(decision.step)}"
        if decision.why:
            yield f"  {dim('why')} {line(decision.why)}"


@command("gitstate bisect r1 checks.py:within_budget", "gitstate bisect r1 --monotonic -- jq -e '.cost < 100'")
@_snapshot
@click.argument("check", nargs=-1, required=True)
@click.option("--monotonic", is_flag=True, help="Assume that a fault stays once it is there, and halve the search.")
def bisect(env: Environment, run: str, check: tuple[str, ...], monotonic: bool) -> int:
    """Find the first step whose snapshot fails CHECK. Exits with 1 if there is one.

    CHECK is file.py:function, which takes a snapshot and returns whether it is good. Or it is a program, after --,
    which gets the state as JSON on stdin and its RUN@REV in $GITSTATE_SNAPSHOT, and exits with 0 for good, 1 to 124
    for bad, or 125 to skip. Every snapshot is checked in order, unless --monotonic is given.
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
        env.print(f"The check fails from the start, at {_step(found.step)}: {tally}.")
        env.print(dim("If the state is only incomplete there, let the check pass it or skip it."))
    else:
        env.print(f"First failing step: {_step(found.step)} {dim(f'({tally})')}")
        env.print(f"{dim('It wrote:')} {_paths(found.writes) or 'nothing'}")
        env.print(f"{dim('See it:  ')} {env.command_line('show', f'{snapshot.run.name}@{found.step.snapshot[:8]}')}")
    return int(found.step is not None)
