"""A pytest plugin: a temporary store, and an assertion that a recorded run still replays.

pytest loads it by itself, in every project of the environment, so it imports nothing heavy until it is used.
"""

from __future__ import annotations

import itertools
import os
import pathlib
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pytest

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
    """`assert_replays(agent, recording)` fails the test, with the divergence, unless the recording replays.

    The agent is a workflow, or a command as a list of words or as one line. The recording is a `Run` or the path of a
    bundle. `branch=` and `deps=` go to `Workflow.replay`, and `functions=` and `redact=` to the store that a bundle
    is imported into. A command also takes `run_tools=`, `stub_tools=`, `masks=`, `cwd=`, and more variables in `env=`.
    """
    from gitstate._errors import EffectBlocked, ReplayDivergence
    from gitstate._sharing.bundles import import_run
    from gitstate._store.run import Run
    from gitstate._store.store import Store
    from gitstate._values.paths import MISSING
    from gitstate._workflows.workflow import replay_run

    numbers = itertools.count()

    def check(
        workflow: Workflow[...] | str | Sequence[str | os.PathLike[str]],
        recording: Run | str | os.PathLike[str],
        *,
        branch: str = "main",
        deps: Any = None,
        run_tools: Collection[str] = (),
        stub_tools: Collection[str] | Mapping[str, Any] = (),
        masks: Collection[str] = (),
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        **store_options: Any,
    ) -> Replay:
        __tracebackhide__ = True
        if not isinstance(recording, Run):
            with Store(tmp_path / f"replay-{next(numbers)}", **store_options) as store:
                recording = import_run(store, recording).run
        try:
            if not isinstance(workflow, Sequence):
                return replay_run(workflow, recording, branch, deps, None)
            stubs = stub_tools if isinstance(stub_tools, Mapping) else dict.fromkeys(_several(stub_tools), MISSING)
            return _replay_command(
                shlex.split(workflow) if isinstance(workflow, str) else [os.fspath(word) for word in workflow],
                recording,
                branch,
                run_tools=_several(run_tools),
                stubs=stubs,
                masks=_several(masks),
                environ={**os.environ, **(env or {})},
                folder=cwd and os.fspath(cwd),
            )
        except (ReplayDivergence, EffectBlocked) as error:
            lines = [f"Run {recording.name!r} no longer replays.", error.message.strip(), error.hint]
            report = "\n".join([*lines, *getattr(error, "__notes__", ())])
        pytest.fail(report, pytrace=False)

    return check


def _several(given: Collection[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _replay_command(command: list[str], run: Run, branch: str, **options: Any) -> Replay:
    from gitstate._commands.options import Options
    from gitstate._commands.running import replay
    from gitstate._store.store import Store
    from gitstate._workflows.events import Replay

    with Store(run.path.parent) as store:
        outcome = replay(store, run, command, Options(quiet=True, **options), branch=branch)
    if outcome.interrupted:
        raise KeyboardInterrupt
    if error := outcome.error:
        for name, printed in (("stdout", outcome.stdout), ("stderr", outcome.stderr)):
            if printed:
                error.add_note(f"The command's {name} ends:\n{printed}")
        raise error
    return Replay(outcome.calls("kept") + 1, outcome.calls("kept"))
