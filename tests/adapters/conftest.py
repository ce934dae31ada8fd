import os
import subprocess
import sys
import textwrap

import pytest

from gitstate._commands.adapters.environment import child_environment
from support.tool_routes import ToolRoutes


@pytest.fixture
def routes(monkeypatch):
    """Tool routes that this process records to."""
    routes = ToolRoutes()
    monkeypatch.setenv("GITSTATE_RECORDER", routes.url)
    monkeypatch.setenv("GITSTATE_MODE", "record")
    yield routes
    routes.stop()


@pytest.fixture
def child(routes, tmp_path):
    """Runs source in a Python of its own, with the environment of a recorded command."""

    def run(source, *, python=sys.executable, rerun=False, status=0, **env):
        env = {"PATH": os.environ["PATH"], **env}
        env |= child_environment(env, routes.url, rerun=rerun)
        command = [python, "-c", textwrap.dedent(source)]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stderr
        return done

    return run
