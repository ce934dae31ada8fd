import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gitstate

SAMPLE = Path(__file__).parents[2] / "sample_runs/three_agents"


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_three_processes_reach_the_recorded_state(store, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "GITSTATE_STORE": str(store.path), "PATH": path}
    result = subprocess.run([SAMPLE / "run.sh"], env=env, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    assert "300 EUR in all: 2 nights in Lyon; return by rail" in result.stdout
    live = store.open("three_agents")
    assert [live.at(parent).step.agent for parent in live.head().parents] == ["planner", "hotel", "train"]
    recorded = gitstate.import_run(store, SAMPLE / "run.bundle", name="recorded").run
    assert recorded.head().state_id == live.head().state_id
