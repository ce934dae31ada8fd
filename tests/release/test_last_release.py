"""The last release, built from this repository's history, and today's code each use what the other stored."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from langgraph.types import Command

import gitstate
from benchmarks import last_release
from support import graphs, released_agents, released_aliases
from support.daemon import Daemon
from support.git import assert_fsck_clean, try_git
from support.model import mock_model
from support.released_agents import order

TESTS = Path(__file__).parents[1]


@pytest.fixture
def released(tmp_path):
    """Runs Python with the last release in place of this one."""
    if not os.environ.get("CI") and try_git(TESTS, "cat-file", "-e", last_release.COMMIT).returncode:
        pytest.skip("this copy of the repository lacks the last release's history")
    path = os.pathsep.join([last_release.environment(tmp_path / "release")["PYTHONPATH"], str(TESTS)])

    def run(*arguments):
        env = {**os.environ, "PYTHONPATH": path}
        return subprocess.run([sys.executable, "-P", *arguments], cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


def test_its_store_opens_replays_and_resumes(released, tmp_path):
    with mock_model():
        wrote = released(released_agents.__file__, "runs")
    assert wrote.returncode == -signal.SIGKILL, wrote.stderr
    killed = tmp_path / "runs/killed.git"
    assert [file for file in killed.rglob("*journal*") if file.stat().st_size]
    (killed / "refs/heads/main").write_text("")  # as a power cut leaves a file that was not synced

    with mock_model() as model, gitstate.Store(tmp_path / "runs") as store:
        assert {summary.name: (summary.status, summary.ready) for summary in store.find()} == {
            "answered": ("waiting", True),
            "killed": ("done", False),
            "thread": ("waiting", False),
            "waiting": ("waiting", False),
        }
        head = store.open("killed").head()
        assert (head.get("counts"), head.calls()[0].response) == (list(range(20)), 19)
        for branch in ("main", "coffee"):
            assert order.replay(store, "waiting", branch=branch) == gitstate.Replay(steps=4, calls=7)
        paid = []
        order.fork(store, "waiting", at="use_sdks", branch="again", deps=paid)
        store.open("waiting").send("approval", True)
        assert [order.resume(store, name, deps=paid).status() for name in ("waiting", "answered")] == ["done"] * 2
        assert (paid, model.requests) == (["rest", "rest"], [])
        resumed = released_agents.approval(store).invoke(Command(resume="yes"), graphs.thread("thread"))
        assert resumed["log"] == ["draft", "yes", "sent"]
        assert all(store.verify(name).ok for name in store.list())
    for repository in store.path.glob("*.git"):
        assert_fsck_clean(repository)


def test_it_reads_a_version_1_run_and_refuses_a_version_2_run(released, store, model, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/a.txt").write_text("a")
    order.start(store, "one", {"goal": "Tea"}, deps=[])
    order.start(store, "two", {"goal": "Tea"}, deps=[], files=tmp_path / "work")
    heads = store.open("two").branches()

    def command(*words):
        return released("-m", "gitstate", "--store", str(store.path), *words)

    for words in (["verify", "one"], ["show", "one@use_sdks", "--calls"]):
        assert (result := command(*words)).returncode == 0, result.stderr
    for words in (["show", "two"], ["send", "two", "approval", "true"]):
        result = command(*words)
        assert result.returncode == 1 and "version 2" in result.stderr and "Traceback" not in result.stderr
    assert store.open("two").branches() == heads and not store.open("two").summary().ready


def test_a_run_that_acted_on_a_lost_alias_goes_on_as_it_began(released, store):
    assert (wrote := released(released_aliases.__file__, str(store.path))).returncode == 0, wrote.stderr
    released_aliases.start(store, "new", "early")
    flow = released_aliases.aliased
    for name, counts in {"early": [1, 1, 1], "late": [3, 3], "new": [3, 3, 3]}.items():
        store.open(name).send("go", True)
        for _ in range(2):
            assert flow.resume(store, name).head().get("outputs/counts") == counts
        assert flow.replay(store, name).steps == len(counts)
        assert flow.fork(store, name, at="note#2", branch="f").head("f").get("outputs/counts") == counts
    assert released_aliases.ends_with_secret.replay(store, "secret").steps == 1
    assert released_aliases.ends_with_secret.resume(store, "secret").status() == "done"


def test_its_answer_belongs_to_the_question_that_an_agent_had_asked(released, store):
    def send(value):
        assert (result := released("-m", "gitstate", "--store", str(store.path), "send", "r", "ok", value)).stdout
        assert result.returncode == 0, result.stderr

    def answers():
        return [wait.answer for wait in run.waits()]

    run = store.create("r", {})
    run.set_status("waiting", name="ok", ask="refund 10")
    send("10")
    assert answers() == [10]
    run.commit("main", "refund", set={"paid": 10})
    run.set_status("waiting", name="ok", ask="refund 9000")
    assert answers() == [None]
    run.branch("other", run.head())
    run.set_status("waiting", name="ok", ask="refund 1", branch="other")
    send("9000")
    assert answers() == [9000]
    run.adopt("other")
    assert answers() == [None]


def test_its_daemon_serves_todays_client_until_it_is_restarted(released, store, tmp_path):
    asking = gitstate.workflow(lambda flow: flow.wait("ok", ask="Go?"), name="asking")
    asking.start(store, "r")
    daemon = Daemon(store.path)
    paths = last_release.environment(tmp_path / "release")["PYTHONPATH"]
    daemon.command = ["env", f"PYTHONPATH={paths}", "PYTHONSAFEPATH=1", *daemon.command]
    with daemon, daemon.connect() as connected:
        waiting, run = connected.open("r"), connected.create("plain", {})
        with pytest.raises(gitstate.InvalidArgument, match="Not Found"):  # it is that release
            run.summary()
        assert waiting.waits() == [gitstate.Wait("ok", "Go?")]
        waiting.send("ok", True)
        [call] = run.commit("main", "look", set={"a": 1}, calls=[gitstate.Call(name="look", response=1)]).calls()
        assert (call.response, call.edit, call.protocol) == (1, False, None)
        assert gitstate.compare(run, run.at("v1")).first.step == "look"
    assert asking.resume(store, "r").status() == "done"
