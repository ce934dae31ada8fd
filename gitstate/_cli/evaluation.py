"""`gitstate eval`."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import pathlib
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from gitstate._cli.agents import refuse_unseparated_command
from gitstate._cli.command import command, has_separator
from gitstate._cli.environment import Environment
from gitstate._cli.experiments import experiment_options, load_agent, load_judging, spent, split_agent, working
from gitstate._cli.explanations import MOST_ROWS
from gitstate._cli.labels import label_option
from gitstate._cli.terminal import bold, colour, count, dim, line, pad, quoted
from gitstate._commands.records import is_command
from gitstate._errors import InvalidArgument
from gitstate._storage.disk import explained
from gitstate._store.interface import functions_of, redactor_of
from gitstate._store.store import Store
from gitstate._values.records import Status

if TYPE_CHECKING:
    from gitstate._experiments.agents import Agent
    from gitstate._experiments.evaluation import EvalCase, Evaluation
    from gitstate._store.snapshot import Snapshot

_FINISHED: tuple[Status, ...] = ("done", "failed")
_OUTCOMES = {
    "broken": ("✗", "red", "broken", "broken"),
    "fixed": ("✓", "green", "fixed", "fixed"),
    "error": ("■", "yellow", "not tried", "not tried to the end"),
    "passes": ("·", "green", "still passes", "still passing"),
    "fails": ("·", "red", "still fails", "still failing"),
}


@command(
    "gitstate eval support.py --check checks.py:is_refunded",
    "gitstate eval cases/*.bundle support.py --junit eval.xml",
    'gitstate eval --label suite=refunds --judge "the customer is told the amount" -- python agent.py',
    name="eval",
)
@click.argument("words", nargs=-1, metavar="[RUN | BUNDLE]... FLOW | -- COMMAND...", type=click.Path(readable=False))
@label_option("Without RUN, try only the runs with this label. Repeatable.")
@click.option("--junit", metavar="FILE", type=click.Path(readable=False), help="Write the results as JUnit XML too.")
@click.option(
    "--recorded-command", is_flag=True, help="Run each run's own command line, in place of COMMAND. It is printed."
)
@experiment_options
def eval_(env: Environment, words: tuple[str, ...], labels: dict[str, str], junit: str | None, **options: Any) -> int:
    """Try today's agent on recorded runs, and say which outcomes flipped.

    A request that has changed goes to the model. Other answers, tools' results and people's answers are reused, and
    no effect is made. A COMMAND gets each run's recorded input. A run passes by --check, --check-command or --judge;
    with none of them, if the agent succeeds. No recording is changed.

    Name runs, bundles or folders of bundles; by default, every finished run of this agent's kind is tried. Exits with
    1 if a run that passed now fails, or if one could not be tried to its end.
    """
    from gitstate._experiments.budget import Budget
    from gitstate._experiments.evaluation import evaluate_cases

    names, agent_words = split_agent(words)
    as_recorded, folder, budget = options["recorded_command"], options["files"], Budget(options["budget"])
    if as_recorded and agent_words:
        raise click.UsageError("--recorded-command takes the place of FLOW or COMMAND. Give one or the other.")
    if names and labels:
        raise click.UsageError("--label chooses among the store's runs. Give it, or name the runs.")
    if junit and (os.path.isdir(junit) or not os.path.isdir(os.path.dirname(junit) or ".")):
        raise InvalidArgument(f"{junit!r} cannot be written.", "Give --junit a file in a folder that exists.")
    if agent_words and not has_separator():
        _check_flow_is_meant(env, names)
    agent = load_agent(env, None if as_recorded else agent_words, options)
    env.divert_prints()
    with contextlib.ExitStack() as closing:
        heads = _named(env, names, closing) if names else _stored(env, agent, labels)
        check, done = closing.enter_context(load_judging(env, options, budget, folder)), list["EvalCase"]()
        say = closing.enter_context(
            working(env, lambda: f"{len(done):,} of {count(len(heads), 'run')}, {spent(budget.used, None)} so far")
        )

        def opened(name: str) -> tuple[Agent, Snapshot]:
            head = heads[name]()
            return _as_recorded(agent, name, head, say) if as_recorded else agent, head

        def show(case: EvalCase) -> None:
            done.append(case)
            mark, tint, word, _ = _OUTCOMES[case.outcome]
            calls = dim(spent(case.calls, case.cost) if case.calls else "")
            say(f"  {colour(mark, tint)} {pad(line(case.run, 60), width)}  {word:<14}{calls}".rstrip())

        width, cases = min(60, max(map(len, heads))), [(name, functools.partial(opened, name)) for name in heads]
        found = evaluate_cases(cases, check, budget, jobs=options["jobs"], on_case=show)
    if junit:
        with explained("write to", junit):
            pathlib.Path(junit).write_text(found.junit(), "utf-8")
    if env.json:
        env.print_json(found)
    else:
        env.note()
        env.print("\n".join(_evaluation_lines(found)))
    return int(not found.passed)


def _check_flow_is_meant(env: Environment, names: Sequence[str]) -> None:
    """Loading a recorded command's file as a FLOW would run it, tools and all."""
    refuse_unseparated_command(env, [name for name in names if not _bundles(env, name)])
    if any(_bundles(env, name) for name in names):
        return
    runs = (env.locate(name)[0] for name in names or [each.name for each in env.store.find(status=_FINISHED)])
    if (first := next(runs, None)) and all(map(is_command, itertools.chain([first], runs))):
        raise click.UsageError("These runs recorded a command. Put that after --, as in `-- python agent.py`.")


def _stored(env: Environment, agent: Agent, labels: dict[str, str]) -> dict[str, Callable[[], Snapshot]]:
    names = (summary.name for summary in env.store.find(status=_FINISHED, labels=labels or None))
    heads = {name: functools.partial(env.snapshot, name) for name in names if agent.made(env.store.open(name))}
    if not heads:
        which = " with those labels" if labels else ""
        hint = "Name runs or bundles. `gitstate ls` lists the runs."
        raise InvalidArgument(f"{env.store.path} holds no finished run of this agent{which}.", hint)
    return dict(heads)


def _named(env: Environment, names: Sequence[str], closing: contextlib.ExitStack) -> dict[str, Callable[[], Snapshot]]:
    """A bundle is opened in a store of its own, so the user's gains no run."""
    from gitstate._sharing.bundles import import_run

    scratch = closing.enter_context(tempfile.TemporaryDirectory(prefix="gitstate-"))

    def imported(file: str) -> Snapshot:
        store = Store(tempfile.mkdtemp(dir=scratch), functions=functions_of(env.store), redact=redact)
        return import_run(store, file).run.head()

    heads: dict[str, Callable[[], Snapshot]] = {}
    redact = list(filter(None, [redactor_of(env.store)]))
    for name in names:
        if files := _bundles(env, name):
            heads |= {file: functools.partial(imported, file) for file in files}
        else:
            env.snapshot(name)  # a misspelt name is refused before anything is paid for
            heads[name] = functools.partial(env.snapshot, name)
    return heads


def _bundles(env: Environment, name: str) -> list[str]:
    """Empty for the name of a run, even if a file or a folder here has that name too."""
    if env.has_run(name):
        return []
    if os.path.isdir(name):
        return sorted(map(str, pathlib.Path(name).rglob("*.bundle")))
    return [name] if name.endswith(".bundle") or os.path.isfile(name) else []


def _as_recorded(agent: Agent, name: str, head: Snapshot, say: Callable[[str], None]) -> Agent:
    from gitstate._commands.records import read_launch
    from gitstate._experiments.commands import CommandAgent

    assert isinstance(agent, CommandAgent)
    if not (words := read_launch(head.run).command):
        raise InvalidArgument(f"{name!r} holds no command line.", "Give the agent as FLOW or `-- COMMAND`.")
    say(f"  {dim(f'{line(name)} runs:')} {' '.join(map(quoted, words))}")
    return replace(agent, command=words)


def _evaluation_lines(found: Evaluation) -> Iterator[str]:
    for outcome in ("broken", "fixed", "error"):
        mark, tint, _, title = _OUTCOMES[outcome]
        for case in (case for case in found.cases if case.outcome == outcome):
            parting = f", and first does otherwise at {bold(line(case.step, 60))}" if case.step else ""
            fact = f"was {title}" if outcome == "error" else f"is {title}{parting}"
            yield f"{colour(mark, tint)} {line(case.run)} {fact}. {line(case.reason, 600)}".rstrip()
    notes = Counter(note for case in found.cases for note in case.notes)
    for note, runs in notes.most_common(MOST_ROWS):
        yield f"{dim('Note:')} {line(note)} " + dim(f"({count(runs, 'run')})")
    counts = Counter[str](case.outcome for case in found.cases)
    tally = ", ".join(f"{counts[outcome]:,} {words[3]}" for outcome, words in _OUTCOMES.items() if counts[outcome])
    yield f"{count(len(found.cases), 'run')}: {tally}. {spent(found.calls, found.cost)}."
