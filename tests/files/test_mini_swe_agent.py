"""A coding agent that we did not write. Install mini-swe-agent apart, and set GITSTATE_MINI to its `mini`."""

import os

import pytest

from support.cli import cli_process
from support.commands import clean_environment
from support.folders import contents, make_repository, untouched, write
from support.git import git
from support.model import Answer

MINI = os.environ.get("GITSTATE_MINI")
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_TELEMETRY": "False",
    "HF_HUB_OFFLINE": "1",
    "DO_NOT_TRACK": "1",
    "MSWEA_CONFIGURED": "1",
    "MSWEA_COST_TRACKING": "ignore_errors",
}


@pytest.mark.skipif(not MINI, reason="GITSTATE_MINI does not name mini-swe-agent's program")
def test_it_is_recorded_replayed_and_forked(model, project, tmp_path):
    commands = [
        "pwd; ls; git status --short; cat price.py",
        "python3 check.py 2>&1 | tail -1",
        f"sed -i 's/sum(prices)/round(sum(prices), 2)/' '{project}/price.py'",
        "python3 check.py; git diff; echo fixed >> NOTES",
        "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT",
    ]

    def respond(body):
        turn = sum(message["role"] == "assistant" for message in body["messages"])
        return Answer("Next.", tool_calls=[("bash", {"command": commands[turn]})])

    model.respond = respond
    check = "from price import total\nassert total([0.1, 0.2]) == 0.3\nprint('ok')\n"
    write(project, {"price.py": "def total(prices):\n    return sum(prices)\n", "check.py": check})
    make_repository(project)
    place = {"cwd": project, "env": clean_environment(model, HOME=str(tmp_path / "home"), **OFFLINE)}
    agent = ["--", MINI, "-m", "openai/mock", "-y", "--exit-immediately", "-t", "Make check.py pass."]
    cli_process(None, "record", "--id", "fix", "--files", *agent, **place)
    assert "round(" in contents(project)["price.py"] and len(model.requests) == 5
    before = untouched(project)
    assert "the same files" in cli_process(None, "replay", "fix", "--run-tools", "bash", *agent, **place).err
    assert len(model.requests) == 5
    commands[2] = f"sed -i 's/sum(prices)/sum(p * 100 for p in prices) \\/ 100/' '{project}/price.py'"
    fork = ["fork", "fix", "--at", "model#3", "--branch", "cents", "--fresh", "--run-tools", "bash"]
    cli_process(None, *fork, *agent, **place)
    diff = git(project / ".gitstate/fix.git", "diff", "main", "cents", "--", "files/")
    assert "-    return round(sum(prices), 2)\n+    return sum(p * 100 for p in prices) / 100" in diff
    assert (diff.count("diff --git"), len(model.requests), untouched(project)) == (1, 8, before)
