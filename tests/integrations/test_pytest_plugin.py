"""The manual's example, under a real pytest that finds the plugin by itself."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import gitstate
from gitstate._commands.options import Options
from gitstate._commands.running import record
from support.commands import AGENT, clean_environment, shop

PAGE = (Path(__file__).parents[2] / "docs/replay.md").read_text().partition("## In pytest")[2]


def block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def test_a_recorded_run_is_a_regression_test(store, model, tmp_path):
    example = {}
    exec(block("python"), example)
    (tmp_path / "tests").mkdir()
    run = example["support"].start(store, "ticket-41", {"goal": "My parcel is late"})
    gitstate.export_run(run, tmp_path / "tests/ticket-41.bundle")
    (tmp_path / "tests/test_same.py").write_text(block("python"))
    (tmp_path / "tests/test_changed.py").write_text(block("python").replace("Which queue", "Which team"))

    output = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 3 passed" in output
    assert "test_changed.py::test_ticket_41_is_handled_as_before" in output
    assert block("text") in output


def test_a_recorded_command_is_a_regression_test(store, model, tmp_path, assert_replays):
    model.respond, env = shop, clean_environment(model, TASK="", COVERED="send")
    options = Options(environ=env, folder=str(tmp_path), stdin=b"Tell Ann.", quiet=True)
    gitstate.export_run(record(store, "r", AGENT, options).run, bundle := tmp_path / "r.bundle")

    assert assert_replays(AGENT, bundle, run_tools="lookup", env=env, cwd=tmp_path).calls == 5
    with pytest.raises(pytest.fail.Exception, match="asks for 'lookup'"):
        assert_replays(AGENT, bundle, env=env, cwd=tmp_path)
    with pytest.raises(pytest.fail.Exception, match=r'(?s)no longer replays.*\+messages/0/content: "Be kind."'):
        assert_replays(AGENT, bundle, run_tools="all", env={**env, "SYSTEM": "Be kind."}, cwd=tmp_path)
    assert len(model.requests) == 3


def test_loading_the_plugin_does_not_load_the_store():
    code = "import sys, gitstate.integrations.pytest_plugin; sys.exit('gitstate._store' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
