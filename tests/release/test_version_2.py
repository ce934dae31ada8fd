"""A run with files, as the release that added them stored it. Never record the bundle again."""

import subprocess
import sys
from pathlib import Path

import pytest

import gitstate
from benchmarks import last_release
from support.folders import contents
from support.git import git, try_git
from support.version_2 import coding

BUNDLE = Path(__file__).with_name("version-2.bundle")
FILES = {"src/app.py": "start\nmain\n", "run.sh": "", "link": ("link", "src/app.py"), "a": "a", "b": "b"}


@pytest.fixture
def run(store):
    gitstate.import_run(store, BUNDLE)
    return store.open("version-2")


def test_it_reads_replays_and_resumes(run, store, tmp_path):
    assert (
        run.verify().ok
        and git(run.path, "rev-parse", "main:files").strip() == "a4ff9a8fc784b01b751e24400a02d1dbc4da2300"
    )
    assert contents(gitstate.checkout(run.head(), tmp_path / "out")) == FILES
    assert [change.new for change in run.diff_files("main", "alt")] == [b"start\nalt\n"]
    for branch in ("main", "alt"):
        assert coding.replay(store, "version-2", branch=branch) == gitstate.Replay(steps=3, calls=1)
    run.send("review", True)
    coding.resume(store, "version-2", files=tmp_path / "out")
    assert contents(tmp_path / "out") == {**FILES, "c": "c"}


@pytest.mark.skipif(
    try_git(Path(__file__).parent, "cat-file", "-e", last_release.COMMIT).returncode, reason="it needs Git's history"
)
def test_the_first_release_refuses_it_and_reads_a_run_that_uses_nothing_new(run, store, tmp_path):
    store.create("plain", {"a": 1}).commit("main", "step", set={"a": 2})
    store.close()
    program = "import gitstate; s = gitstate.Store('runs'); print(s.open('plain').head().state); s.open('version-2')"
    environment = last_release.environment(tmp_path / "release")
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout == "{'a': 2}\n" and "UnsupportedFormat: This run has format version 2" in done.stderr
