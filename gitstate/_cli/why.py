"""`gitstate why`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from gitstate._cli.command import BRANCH, SNAPSHOT, command
from gitstate._cli.environment import Environment
from gitstate._cli.experiments import (
    experiment_options,
    load_agent,
    load_judging,
    said_lines,
    spent,
    split_agent,
    working,
)
from gitstate._cli.snapshots import branch_name
from gitstate._cli.terminal import bold, colour, count, dim, line, pad, short

if TYPE_CHECKING:
    from gitstate._experiments.diagnoses import Diagnosis, Probe

_OUTCOMES = {"pass": ("✓", "green", "passes"), "fail": ("✗", "red", "fails"), "stopped": ("■", "yellow", "stopped")}
_HEADLINES = {
    "not_reproduced": "{} does not fail again, so no step is to blame.",
    "always_fails": "{} fails whatever is tried, so no step is to blame.",
    "undecided": "The search for where {} was lost is undecided.",
}


@command(
    "gitstate why refund-17 support.py --check checks.py:is_refunded",
    'gitstate why fix-bug --check-command "pytest -q" --run-tools all -- python agent.py',
    'gitstate why r1 report.py --judge "the report names its sources" --like r2 r3 --budget 100',
)
@click.argument("run", metavar="RUN[@BRANCH]", type=SNAPSHOT)
@click.argument("words", nargs=-1, metavar="FLOW | -- COMMAND...", type=click.Path(readable=False))
@click.option("--branch", type=BRANCH, help="The branch to examine, as in RUN@BRANCH. Default: main.")
@click.option("--like", metavar="RUN...", multiple=True, type=SNAPSHOT, help="Runs that passed, to start from.")
@experiment_options
def why(
    env: Environment, run: str, words: tuple[str, ...], branch: str | None, like: tuple[str, ...], **options: Any
) -> int:
    """Find the step at which a failed run was lost.

    The agent is run again, with fresh answers and tool results from chosen steps on, until one step is to blame with
    95% confidence. A try passes by --check, --check-command or --judge; with none of them, if the agent succeeds.
    One try that passed is kept as the branch `rescued`, and no other.

    No try makes an effect, and a COMMAND's tools run only if --run-tools names them. The default budget is 40 times
    the run's own model calls, and at least 200. Exits with 1 if the search ends undecided.
    """
    from gitstate._experiments.budget import Budget
    from gitstate._experiments.why import diagnose

    more, agent_words = split_agent(words)
    if more and not like:
        raise click.UsageError(f"Got an extra argument ({line(more[0])}). Give one FLOW, or a command after --.")
    if branch is not None:
        run = "@".join(env.run_and_branch(run, branch))
    folder, budget, probes = options["files"], Budget(options["budget"]), list["Probe"]()
    agent = load_agent(env, agent_words, options, env.locate(run)[0])
    head, passing = env.snapshot(run), [env.snapshot(name) for name in (*like, *more)]
    env.divert_prints()

    def doing() -> str:
        return f"{count(len(probes), 'probe')}, {spent(budget.used, sum(p.cost or 0 for p in probes))} so far"

    with load_judging(env, options, budget, folder) as check, working(env, doing) as say:

        def show(probe: Probe) -> None:
            if not probes:
                say(dim(f"Running {line(run)} again, with fresh calls from chosen steps on:"))
            probes.append(probe)
            say(_probe_line(probe))

        found = diagnose(agent, head, check, budget, like=passing, jobs=options["jobs"], on_probe=show)
    if env.json:
        env.print_json(found)
    else:
        if probes:
            env.note()
        env.print("\n".join(_diagnosis_lines(env, found)))
    return int(found.verdict == "undecided")


def _probe_line(probe: Probe) -> str:
    mark, tint, word = _OUTCOMES[probe.outcome]
    place = f"from {line(probe.step, 40)}" if probe.snapshot else probe.step
    effort = dim(spent(probe.calls, probe.cost) if probe.calls else "")
    return f"  {colour(mark, tint)} {pad(place, 22)} {word:<8}{effort}".rstrip()


def _diagnosis_lines(env: Environment, found: Diagnosis) -> Iterator[str]:
    name = branch_name(found.run, found.branch)
    sure = f"{min(int(found.confidence * 100), 99)}% confidence"
    if found.snapshot and found.step:
        yield f"{line(name)} was lost at {bold(line(found.step, 80))} ({short(found.snapshot)}), with {sure}.\n"
        if found.recorded:
            yield from said_lines("recorded", found.recorded.value, "red")
            yield from said_lines("rescuing", found.rescuing.value, "green") if found.rescuing else ()
            yield ""
    else:
        yield bold(_HEADLINES[found.verdict].format(line(name)))
        yield line(found.reason)
    yield from (f"{dim('Note:')} {line(note)}" for note in found.notes)
    if found.probes:
        kept = f" A try that passed is on the branch {line(found.rescued)}." if found.rescued else ""
        yield f"{count(found.probes, 'probe')}, {spent(found.calls, found.cost)}.{kept}"
    if found.rescued:
        yield f"{dim('Compare:')} {env.command_line('compare', name, f'{found.run}@{found.rescued}')}"
