"""A deep agent whose saver records its calls, on LangChain's real model clients."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import gitstate
import gitstate_hooks
from support.cli import cli
from support.environments import environment

pytestmark = pytest.mark.timeout(900)
ANSWER = "Go to the Louvre."
BEFORE_APPROVAL = [
    [("weather", {"city": "Paris"}), ("write_file", {"file_path": "/plan.md", "content": "Louvre"})],
    [("task", {"description": "What is the Louvre?", "subagent_type": "expert"})],
    [("lookup", {"term": "Louvre"})],
    "It is a museum.",
    [("send_email", {"to": "ann@example.com"})],
]


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_langgraph_thread_goes_back_in_time_with_no_call_made_again(bench, api):
    paths = os.pathsep.join([*(str(Path(p.__file__).parents[1]) for p in (gitstate, gitstate_hooks)), *sys.path])
    log = Path(bench.env["TOOL_LOG"])

    def agent(action, *turns):
        bench.model.script(*turns)
        command = [environment("langgraph") / "bin/python", "langgraph_thread.py", bench.store, api, action]
        env = {**bench.env, "GITSTATE_PATHS": paths}
        done = subprocess.run(command, cwd=bench.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout, len(bench.model.requests), log.read_text().split()

    assert agent("start", *BEFORE_APPROVAL)[1:] == (5, ["weather", "lookup"])
    finished = agent("resume", ANSWER)
    assert finished == (f"{ANSWER} ['/plan.md']\n", 6, ["weather", "lookup", "send_email"])
    assert agent("go back") == finished

    with gitstate.Store(bench.store) as store:
        run = store.open("trip")
        calls = [call["name"] for snapshot in reversed(run.log()) for call in snapshot.step.calls]
        assert calls == ["llm", "weather", "llm", "llm", "lookup", "llm", "llm", "send_email", "llm"]
        assert (run.summary().calls, run.status()) == (6, "done")
        assert gitstate.blame(run, "messages/1/content").step.name == "model"
        assert ANSWER in cli(store, "show", "trip", "messages").out
        shown = cli(store, "show", f"trip@{gitstate.blame(run, 'messages/8').step.snapshot}", "--calls").out
        assert ANSWER in shown and "made-up-key" not in shown
