"""Running one input several times, to see which steps vary."""

from __future__ import annotations

import contextlib
import os
import secrets
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

from gitstate._analysis.results import Drift
from gitstate._analysis.variation import variation
from gitstate._errors import InvalidArgument
from gitstate._experiments.agents import Agent
from gitstate._experiments.workflows import WorkflowAgent
from gitstate._store.run import Run
from gitstate._store.snapshot import Snapshot
from gitstate._store.store import Store
from gitstate._values.paths import PathLike, brief, parse_path
from gitstate._workflows.workflow import Workflow

MOST_RUNS = 1000


def drift(
    workflow: Workflow[...] | Sequence[Run | Snapshot],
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
) -> Drift:
    """Run a workflow `n` times on one input, and report which steps are stable, sources of variation or downstream.

    The first run is live. Later ones ask models and tools afresh, but reuse the first's `effect=True` calls, and
    stop at one that it did not make, unless `allow_effects`. The runs are kept only if a `store` is given.
    A run that fails is part of the report; if all fail, the last error is raised.
    With `files`, each run works in a scratch copy of that folder.

    Given a list of stored runs in place of a workflow, it only reads them. `outcome` is a path: the runs are grouped
    by their last value there, and `suspects` ranks the steps that separate the groups.
    """
    if isinstance(workflow, list | tuple):
        if (state, n, store, deps, on_event, model, allow_effects, files) != (None, 5, *[None] * 4, False, None):
            raise InvalidArgument("Stored runs are only read, so nothing is run.", "Give only the runs and outcome=.")
        return variation(workflow, outcome=outcome)
    outcome = None if outcome is None else parse_path(outcome)
    if not isinstance(workflow, Workflow):
        raise InvalidArgument(f"{brief(workflow)} is not a workflow.", "Mark the function with @gitstate.workflow.")
    if type(n) is not int or not 2 <= n <= MOST_RUNS:
        raise InvalidArgument(f"n is {brief(n)}.", f"Give a number of runs from 2 to {MOST_RUNS:,}.")
    agent = WorkflowAgent(
        workflow=workflow,
        state=state,
        deps=deps,
        on_event=on_event,
        model=model,
        allow_effects=allow_effects,
        files=files,
    )
    with contextlib.ExitStack() as closing:
        if store is None:
            store = closing.enter_context(Store(closing.enter_context(tempfile.TemporaryDirectory())))
        return run_series(agent, store, n, outcome)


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
