"""The adapters load in a child that has no gitstate, and change nothing else about it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gitstate._commands.adapters.environment import child_environment
from support.tool_routes import ToolRoutes

# Just enough of a framework for its adapter.
SMOLAGENTS = """
class Tool:
    name, inputs, output_type = "double", {"n": {}}, "any"
    def __call__(self, n, sanitize_inputs_outputs=False):
        print("ran")
        return (n * 2,)
class FinalAnswerTool(Tool):
    def forward(self): pass
class MultiStepAgent: pass
import sys
sys.modules["smolagents.agent_types"] = type("Types", (), {"handle_agent_output_types": None})
"""
USE = "import smolagents; print(smolagents.Tool()(2))"


def other_pythons():
    found = [shutil.which(f"python3.{minor}") for minor in range(7, 16) if minor != sys.version_info.minor]
    found += Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob("versions/*/bin/python")
    return [str(python) for python in found if python and "shims" not in str(python)]


def test_start_up_imports_nothing_and_leaves_the_path_as_it_was(child, tmp_path):
    source = "import sys; print(sorted(set(sys.modules) - {'sitecustomize'}), sys.path)"
    env = {"PYTHONPATH": "mine"}
    alone = subprocess.run([sys.executable, "-c", source], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert child(source, **env).stdout == alone.stdout


def test_the_users_own_sitecustomize_runs_and_its_failure_is_shown(child, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine'); owner = 'user'")
    assert child("import sitecustomize; print(sitecustomize.owner)", PYTHONPATH=".").stdout == "mine\nuser\n"
    (tmp_path / "sitecustomize.py").write_text("import no_such_module")
    assert "no_such_module" in child("pass", PYTHONPATH=".").stderr


def test_a_grandchild_is_covered(child, routes, tmp_path):
    (tmp_path / "smolagents.py").write_text(SMOLAGENTS)
    source = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {USE!r}])"
    assert child(source).stdout == "ran\n(4,)\n"
    routes.rewind()
    assert child(source, rerun=True).stdout == "(4,)\n"


@pytest.mark.parametrize("python", other_pythons())
def test_other_pythons_are_covered_or_left_alone(child, routes, tmp_path, python):
    (tmp_path / "smolagents.py").write_text(SMOLAGENTS)
    covered = child("import sys; print(sys.version_info >= (3, 7))", python=python).stdout == "True\n"
    recorded = child(USE, python=python)
    assert (recorded.stdout, recorded.stderr, len(routes.ended)) == ("ran\n(4,)\n", "", covered)
    if covered:
        routes.rewind()
        assert child(USE, python=python, rerun=True).stdout == "(4,)\n"
        every = "adk crewai langchain openai_agents pydantic_ai".replace(" ", ", ")
        child(f"import smolagents; from _gitstate_adapters.frameworks import {every}", python=python)


def test_a_version_that_does_not_fit_is_reported_and_runs_as_it_did(child, routes, tmp_path):
    (tmp_path / "smolagents.py").write_text(SMOLAGENTS.replace("sanitize_inputs_outputs", "raw") + "__version__ = '9'")
    assert child(USE).stdout == "ran\n(4,)\n"
    [unfit] = routes.reported("unfit")
    assert (unfit["framework"], unfit["version"]) == ("smolagents", "9") and "no parameter" in unfit["reason"]
    assert routes.begun == routes.reported("tools") == []


def test_a_package_of_the_users_that_is_called_agents_is_left_alone(child, routes, tmp_path):
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents/tool.py").write_text("mine = 1")
    done = child(
        "import agents.tool as t; print(t.mine, type(t.__loader__).__name__, type(t.__spec__.loader).__name__)"
    )
    assert done.stdout == "1 SourceFileLoader SourceFileLoader\n" and routes.reports == []


def test_traces_are_exported_only_by_the_first_run():
    environ = {"LANGSMITH_TRACING": "true"}
    first = environ | child_environment(environ, "http://127.0.0.1:1/a", rerun=False)
    later = first | child_environment(first, "http://127.0.0.1:1/b", rerun=True)
    assert (first["LANGSMITH_TRACING"], later["LANGSMITH_TRACING"]) == ("true", "false")
    assert "OPENAI_AGENTS_DISABLE_TRACING" in later.keys() - first.keys() and later["PYTHONPATH"] == first["PYTHONPATH"]


POSTS = {
    "urllib": "import urllib.request; post = lambda url: urllib.request.urlopen(url, b'{}').close()",
    "httpx": "import httpx; post = lambda url: httpx.post(url, json={})",
    "async httpx": "import asyncio, httpx; post = lambda url: asyncio.run(httpx.AsyncClient().post(url, json={}))",
}


@pytest.mark.parametrize("library", POSTS)
def test_a_model_request_past_the_proxy_is_reported_and_can_be_forbidden(child, routes, library):
    elsewhere = ToolRoutes()
    source = f"""
        {POSTS[library]}
        import gitstate
        post({routes.url + "/v1/chat/completions"!r})
        @gitstate.tool
        def ask():
            post({routes.url + "/v1/messages"!r})
            post({elsewhere.url + "/v1/messages"!r})
        ask()
        post({elsewhere.url + "/orders"!r})
        post({elsewhere.url + "/v1beta/models/m:generateContent?key=hunter2"!r})
    """
    try:
        child(source)
        assert routes.reported("bypass") == [f"{elsewhere.url}/v1beta/models/m:generateContent"]
        assert (routes.parents, elsewhere.parents) == ([None, "0"], [None] * 3)
        routes.report_reply = {"action": "stop"}
        child(source, rerun=True, status=1)
        assert len(elsewhere.parents) == 5 and "hunter2" not in json.dumps(routes.reports)
    finally:
        elsewhere.stop()
