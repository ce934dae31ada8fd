"""The journal of a killed writer, recovered by the other of this release and the last."""

import os
import shutil
import subprocess
import sys

import pytest

import gitstate
from benchmarks import last_release
from gitstate._storage.failpoints import Point
from support.crashes import KILLED, Child, assert_recovers, die_at, step
from support.git import assert_fsck_clean, try_git

KILLED_WRITER = """
import os, sys, gitstate
from gitstate._storage import failpoints
for point in sys.argv[2:]:
    if os.fork() == 0:
        run = gitstate.Store(f"{sys.argv[1]}/{point}").create("r", {"log": []})
        run.commit("main", "kept", append={"log": "kept"}, calls=[{"name": "tool"}])
        failpoints.hook = lambda reached: reached == point and os.kill(os.getpid(), 9)
        run.commit("main", "last", append={"log": "last"})
        run.gc()
        os._exit(0)
    assert os.wait()[1] == 9
"""
READER = """
import sys, gitstate
for path in sys.argv[1:]:
    with gitstate.Store(path) as store:
        run = store.open("r")
        assert run.head().calls()[0].request == "why"
        print(*run.commit("main", "after", append={"log": "after"}).get("log"), run.verify().ok)
"""


@pytest.fixture(scope="module")
def as_last_release(tmp_path_factory):
    if (
        not os.environ.get("CI")
        and try_git(os.path.dirname(__file__), "cat-file", "-e", last_release.COMMIT).returncode
    ):
        pytest.skip("this checkout lacks the last release's commit")
    folder = tmp_path_factory.mktemp("release")
    environment = last_release.environment(folder)
    return lambda *args: subprocess.check_output([sys.executable, "-c", *args], cwd=folder, env=environment, text=True)


def test_the_last_releases_journal_is_recovered(as_last_release, tmp_path):
    points = ["record_synced", "objects_half_published", "ref_published", "pack_half_renamed", "live_packs_dropped"]
    as_last_release(KILLED_WRITER, tmp_path / "killed", *points)
    shutil.copytree(tmp_path / "killed", tmp_path / "rebooted")  # a copy is recovered as after a power cut
    for point in points:
        (tmp_path / "rebooted" / point / "r.git/refs/heads/main").write_bytes(b"")
        for folder in (tmp_path / "killed" / point, tmp_path / "rebooted" / point):
            assert gitstate.Store(folder).open("r").head().get("log") == ["kept", "last"]
            assert_recovers(folder, [])


def test_the_last_release_recovers_a_step_that_shared_its_sync(as_last_release, run, store_path, tmp_path):
    def work(report):
        die_at(Point.RECORD_SYNCED)
        step(run, "one", calls=[{"name": "tool", "request": "why"}])

    Child(work).wait(KILLED)
    copy = shutil.copytree(store_path, tmp_path / "copy")
    assert as_last_release(READER, store_path, copy) == "one after True\n" * 2
    assert_fsck_clean(run.path)
