"""A run stored by the first release opens, whole, and goes on working. Never record the bundle again."""

from pathlib import Path

import pytest

import gitstate
from support import version_1
from support.git import assert_fsck_clean, git
from support.values import assert_same

BUNDLE = Path(__file__).with_name("version-1.bundle")
HEADS = {
    "main": ("7f1d17b2a2f8ec06a6e0bc1092af32d2f2453147", 22),
    "Bold: a/b": ("7f1d17b2a2f8ec06a6e0bc1092af32d2f2453147", 17),
    "inner": ("aa17a59e03a5cbc16e64439210141ac9d7087577", 17),
    "left": ("b83184c4b36bb76f599a14a94c8c8893434d3ff9", 7),
    "right": ("6771ae5ab9d911fb353499ad60a5a041bc3e58af", 3),
    "fix/goal": ("626833870f9c29d1859ce335d5ec5957796eac46", 5),
}


@pytest.fixture(params=["import", "git clone"])
def store(request, tmp_path):
    with gitstate.Store(tmp_path / "runs", functions=version_1.FUNCTIONS) as store:
        if request.param == "import":
            gitstate.import_run(store, BUNDLE)
        else:
            git(tmp_path, "clone", "--quiet", "--bare", BUNDLE, "runs/version-1.git")
        yield store
    assert_fsck_clean(store.path / "version-1.git")


def test_it_reads_whole(store):
    run = store.open("version-1")
    assert run.verify().ok
    assert {name: (run.head(name).state_id, len(run.log(name))) for name in HEADS} == HEADS
    assert_same(run.head().get("outputs/values"), version_1.VALUES)
    assert run.head("fix/goal").get("goal") == "by hand"
    snapshots = {snapshot for name in run.branches() for snapshot in run.log(name)}
    kinds = {"start", "step", "merge", "adopt", "failure", "wait", "answer", "fork", "settings", "manual"}
    assert {snapshot.step.kind for snapshot in snapshots} == kinds
    calls = {call.name for snapshot in snapshots for call in snapshot.calls()}
    assert calls == {"llm", "now", "random", "uuid", "divide", "pay", "search"}
    assert run.commit("left", "retried", request_id="r1").step.name == "outside\0step"


def test_it_replays_and_resumes(store):
    for branch in ("main", "Bold: a/b", "inner"):
        assert version_1.everything.replay(store, "version-1", branch=branch) == gitstate.Replay(steps=9, calls=8)
    assert store.open("version-1").waits() == [gitstate.Wait("more", None)]
    run = version_1.everything.resume(store, "version-1")
    assert (run.status(), run.head().step.returned) == ("done", "queued")
