import subprocess

import pytest

import gitstate
from support.git import git
from support.sharing import noise, step


@gitstate.workflow
def asks_twice(flow):
    flow.wait("first")
    flow.wait("second")


def test_a_push_without_calls_keeps_the_status_true(store, other, remote):
    run = asks_twice.start(store, "a")
    gitstate.push(run, remote)
    for name, waits in (("first", ["second"]), ("second", [])):
        run.send(name, f"the {name} answer")
        asks_twice.resume(store, "a")
        gitstate.push(run, remote, without_calls=True)
        gitstate.pull(other, remote)
        copy = other.open("a")
        assert (copy.status(), [wait.name for wait in copy.waits()]) == ("waiting" if waits else "done", waits)
    assert gitstate.push(run, remote, without_calls=True).moved == {}
    gitstate.push(run, remote)
    gitstate.pull(other, remote)
    assert other.open("a").status() == "done"


def test_a_download_past_the_limit_is_stopped(run, other, remote, monkeypatch):
    step(run, set={"bulk": noise(3 << 20)})
    gitstate.push(run, remote, allow_secrets=True)
    monkeypatch.setenv("GITSTATE_MAX_DOWNLOAD_MB", "1")
    with pytest.raises(gitstate.TransferFailed, match=r"passed 1 MiB.*GITSTATE_MAX_DOWNLOAD_MB"):
        gitstate.pull(other, remote)
    assert other.list() == []
    monkeypatch.setenv("GITSTATE_MAX_DOWNLOAD_MB", "8")
    gitstate.pull(other, remote)
    assert other.list() == ["trip"]


def test_a_tree_that_unfolds_without_bound_is_refused_when_read(run, capped_memory):
    def tree(*rows):
        return subprocess.check_output(["git", "-C", run.path, "mktree"], input="\n".join(rows), text=True).strip()

    settings = git(run.path, "rev-parse", "main:run.json").strip()
    bomb = tree(f"100644 blob {settings}\tleaf.json")
    for _ in range(30):
        bomb = tree(*(f"040000 tree {bomb}\t{name}" for name in "abcd"))
    root = tree(f"100644 blob {settings}\trun.json", f"040000 tree {bomb}\tstate")
    git(run.path, "update-ref", "refs/heads/main", git(run.path, "commit-tree", root, "-p", "main", "-m", "x").strip())
    with pytest.raises(gitstate.CorruptRun, match="unfolds far beyond"):
        run.head().get("a")
    assert [snapshot.step.name for snapshot in run.log()] == ["x", "start"]
    assert run.adopt("v1").get("cost") == 0
