"""A pytest plugin: a temporary store, and an assertion that a recorded run still replays.

pytest loads it by itself, in every project of the environment, so it imports nothing heavy until it is used.
"""

from __future__ import annotations

import itertools
import os
import pathlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from gitstate._workflows.workflow import replay_run

if TYPE_CHECKING:
    from gitstate._store.run import Run
    from gitstate._store.store import Store
    from gitstate._workflows.events import Replay
    from gitstate._workflows.workflow import Workflow

__all__ = ["assert_replays", "gitstate_store"]


@pytest.fixture
def gitstate_store(tmp_path: pathlib.Path) -> Iterator[Store]:
    """An empty gitstate store in a temporary folder."""
    from gitstate._store.store import Store

    with Store(tmp_path / "gitstate") as store:
        yield store


@pytest.fixture
def assert_replays(tmp_path: pathlib.Path) -> Callable[..., Replay]:
    """`assert_replays(workflow, recording)` fails the test, with the divergence, unless the recording replays.

    The recording is a `Run` or the path of a bundle. `branch=` and `deps=` go to `Workflow.replay`, and
    `functions=` and `redact=` to the store that a bundle is imported into.
    """
    from gitstate._errors import ReplayDivergence
    from gitstate._sharing.bundles import import_run
    from gitstate._store.run import Run
    from gitstate._store.store import Store

    numbers = itertools.count()

    def check(
        workflow: Workflow[...],
        recording: Run | str | os.PathLike[str],
        *,
        branch: str = "main",
        deps: Any = None,
        **store_options: Any,
    ) -> Replay:
        __tracebackhide__ = True
        if not isinstance(recording, Run):
            with Store(tmp_path / f"replay-{next(numbers)}", **store_options) as store:
                recording = import_run(store, recording).run
        try:
            return replay_run(workflow, recording, branch, deps, None)
        except ReplayDivergence as divergence:
            report = f"Run {recording.name!r} no longer replays.\n{divergence.message.strip()}\n{divergence.hint}"
        pytest.fail(report, pytrace=False)

    return check
