"""Running one input several times, to see which steps vary."""

from __future__ import annotations

import contextlib
import os
import secrets
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, cast

from gitstate._analysis.results import Drift
from gitstate._analysis.variation import variation
from gitstate._errors import InvalidArgument
from gitstate._experiments.agents import Agent
from gitstate._experiments.choosing import AgentOptions, Runnable, agent_of
from gitstate._experiments.workflows import WorkflowAgent
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._store.store import Store
from gitstate._values.paths import PathLike, brief, parse_path
from gitstate._workflows.workflow import Workflow

MOST_RUNS = 1000


def drift(
    workflow: Runnable | Sequence[Run | Snapshot],
    state: Any = None,
    n: int = 5,
    *,
    store: Store | None = None,
    deps: Any = None,
    on_event: Callable[[Any], None] | None = None,
    model: str | None = None,
    allow_effects: bool = False,
    outcome: PathLike | None = None,
    files: str | os.PathLike[str] | None = None,
    run_tools: Collection[str] | None = None,
    stub_tools: Collection[str] | Mapping[str, Any] | None = None,
    masks: Sequence[str] | None = None,
) -> Drift:
    """Run a workflow `n` times on one input, and report which steps are stable, sources of variation or downstream.

    The first run is live. Later ones ask models and tools afresh, but reuse the first's `effect=True` calls, and
    stop at one that it did not make, unless `allow_effects`. The runs are kept only if a `store` is given.
    A run that fails is part of the report; if all fail, the last error is raised.
    With `files`, each run works in a scratch copy of that folder.

    `workflow` may also be a command, as a list of words. After its first run, a tool runs only if `run_tools` names
    it. `stub_tools` and `masks` are as for `why`.

    Given a list of stored runs in place of a workflow, it only reads them. `outcome` is a path: the runs are grouped
    by their last value there, and `suspects` ranks the steps that separate the groups.
    """
    for_workflows = {"state": state, "deps": deps, "on_event": on_event, "allow_effects": allow_effects or None}
    for_commands = {"run_tools": run_tools, "stub_tools": stub_tools, "masks": masks}
    is_workflow = isinstance(workflow, Workflow)
    if isinstance(workflow, list | tuple) and not (workflow and isinstance(workflow[0], str)):
        if n != 5 or _first_given({**for_workflows, **for_commands, "store": store, "model": model, "files": files}):
            raise InvalidArgument("Stored runs are only read, so nothing is run.", "Give only the runs and outcome=.")
        return variation(workflow, outcome=outcome)
    outcome = None if outcome is None else parse_path(outcome)
    if not (is_workflow or isinstance(workflow, list | tuple)):
        raise InvalidArgument(f"{brief(workflow)} is not a workflow.", "Mark the function with @gitstate.workflow.")
    if type(n) is not int or not 2 <= n <= MOST_RUNS:
        raise InvalidArgument(f"n is {brief(n)}.", f"Give a number of runs from 2 to {MOST_RUNS:,}.")
    if other := _first_given(for_commands if is_workflow else for_workflows):
        raise InvalidArgument(f"{other}= is not for a {'workflow' if is_workflow else 'command'}.", "Leave it out.")
    agent: Agent
    if isinstance(workflow, Workflow):
        agent = WorkflowAgent(
            workflow=workflow,
            state=state,
            deps=deps,
            on_event=on_event,
            model=model,
            allow_effects=allow_effects,
            files=files,
        )
    else:
        agent = agent_of(
            cast(Sequence[str], workflow), cast(AgentOptions, for_commands | {"model": model, "files": files})
        )
    with contextlib.ExitStack() as closing:
        if store is None:
            store = closing.enter_context(Store(closing.enter_context(tempfile.TemporaryDirectory())))
        return run_series(agent, store, n, outcome)


def _first_given(arguments: dict[str, Any]) -> str | None:
    return next((name for name, value in arguments.items() if value is not None), None)


def run_series(
    agent: Agent, store: Store, n: int, outcome: PathLike | None, warn: Callable[[str], None] = lambda notice: None
) -> Drift:
    """The first run is an ordinary one. Later ones ask the model afresh, and repeat none of its effects."""
    series, runs, errors, told = secrets.token_hex(3), list[Run](), dict[str, str](), set[str]()
    for name in (f"drift-{series}-{number}" for number in range(1, n + 1)):
        ending = agent.start(store, name, runs[0] if runs else None)
        for notice in (notice for notice in ending.notices if notice not in told):
            told.add(notice)
            warn(notice)
        if ending.exception and len(errors) == n - 1:
            raise ending.exception
        if ending.error:
            errors[name] = ending.error
        runs.append(store.open(name))
    return variation(runs, errors, outcome)
