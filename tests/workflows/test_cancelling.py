"""Cancelling a run stops its runner, wherever that is, and for good."""

import asyncio
import concurrent.futures
import subprocess
import sys
import threading

import pytest

import gitstate
from gitstate import step, workflow
from support.cli import cli, command_line
from support.commands import clean_environment
from support.git import git


@step
def first(ctx):
    ctx.set("outputs/first", 1)


def test_a_cancelled_run_refuses_to_go_on_but_replays_and_forks(store):
    asking = workflow(name="w")(lambda flow: [flow.run(first), flow.wait("go")])
    run = asking.start(store, "r")
    run.send("go", 1)
    for _ in range(2):
        cli(store, "cancel", "r", "--reason", "withdrawn", "--agent", "desk")
    assert [snapshot.step.kind for snapshot in run.log()] == ["cancel", "wait", "step", "start"]
    assert "cancelled: withdrawn" in cli(store, "log", "r").out
    assert '"format": 2' in git(run.path, "show", "main:run.json")
    gitstate.drop_calls(run)
    assert (run.status(), run.waits(), run.summary().ready) == ("cancelled", [], False)
    for refused in (lambda: asking.resume(store, "r"), lambda: run.send("go", 2)):
        with pytest.raises(gitstate.RunCancelled, match="by desk: withdrawn"):
            refused()
    assert asking.replay(store, "r").steps == 1
    assert asking.fork(store, "r", at="first", branch="f").status("f") == "waiting"
    run.adopt("f")
    run.send("go", 3)
    assert asking.resume(store, "r").status() == "done"
    with pytest.raises(gitstate.InvalidArgument, match="has finished"):
        run.cancel()


@pytest.mark.parametrize("where", ["step", "timed step", "async step", "lane", "retry pause", "async workflow"])
def test_a_running_step_commits_nothing_and_begins_no_effect(store, where):
    began, cancelled, made = threading.Event(), threading.Event(), []

    def work(ctx):
        began.set()
        assert cancelled.wait(60)
        if where == "retry pause":
            raise ConnectionError
        ctx.call("pay", made.append, 1, effect=True)

    async def hang(ctx):
        began.set()
        await asyncio.sleep(600)

    options = {"timed step": {"timeout": 60}, "retry pause": {"retries": 1000}}.get(where, {})
    slow = step(name="slow", **options)(hang if "async" in where else work)

    def body(flow):
        flow.run(first)
        try:
            flow.parallel([first, slow]) if where == "lane" else flow.run(slow)
        except Exception:
            made.append("caught")

    async def async_body(flow):
        await flow.run(first)
        await flow.run(slow)

    flow = workflow(name="w")(async_body if where == "async workflow" else body)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        running = pool.submit(flow.start, store, "r")
        assert began.wait(60)
        run = gitstate.Store(store.path).open("r")
        run.cancel("enough")
        assert run.status() == "cancelled"
        cancelled.set()
        with pytest.raises(gitstate.RunCancelled):
            running.result(60)
    assert (run.status(), run.head().step.kind, made) == ("cancelled", "cancel", [])
    assert flow.replay(store, "r").steps >= 1


def test_a_step_that_ends_after_the_cancellation_is_not_committed(store):
    cancelling = step(name="cancelling")(lambda ctx: [store.open("r").cancel(), ctx.set("outputs/late", 1)])
    flow = workflow(name="w")(lambda flow: flow.parallel([first, cancelling], limit=1))
    with pytest.raises(gitstate.RunCancelled):
        flow.start(store, "r")
    run = store.open("r")
    assert list(run.branches()) == ["main", "main.1.1"]
    mended = workflow(name="w")(lambda flow: flow.parallel([first, step(name="cancelling")(lambda ctx: None)]))
    assert mended.fork(store, "r", at=run.head("main.1.1"), branch="f").status("f") == "done"
    with pytest.raises(gitstate.InvalidArgument, match="parallel branch"):
        run.cancel(branch="main.1.1")


def test_a_recorded_command_is_stopped_from_another_process(store, model):
    agent = [sys.executable, "-SI", "-c", "import time; print('began', flush=True); time.sleep(600)"]
    line = command_line(store, "record", "--id", "r", "--", *agent)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(line, env=clean_environment(model), text=True, **pipes) as recording:
        try:
            assert recording.stdout.readline() == "began\n"
            store.open("r").cancel("too slow")
            said = recording.communicate(timeout=60)[1]
        finally:
            recording.kill()
    assert (recording.returncode, "too slow" in said, "Traceback" in said) == (1, True, False)
    assert (store.open("r").status(), store.open("r").head().step.kind) == ("cancelled", "cancel")


def test_an_agent_that_makes_its_own_commits_is_stopped_too(store):
    run = store.create("r")
    before = run.commit("main", "one", set={"n": 1}, request_id="one")
    run.commit(before, "aside", branch="side", set={"m": 1})
    run.cancel("withdrawn")
    head = run.head()
    for refused in (
        lambda: run.commit(before, "two", calls=[{"name": "tool"}]),
        lambda: run.commit("main", "two"),
        lambda: run.merge("side"),
        lambda: run.set_rules({}),
        lambda: run.set_schema(None),
    ):
        with pytest.raises(gitstate.RunCancelled, match="withdrawn"):
            refused()
    assert (run.head(), run.status()) == (head, "cancelled")
    assert run.commit("v1", "one", request_id="one") == before
    assert run.commit("side", "more").branch == "side"
    run.adopt(before)
    assert (run.commit("main", "two").number, run.status()) == (5, "done")
    run.set_status("failed")
    assert run.status() == "failed"


def test_the_address_of_whoever_cancels_is_redacted(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_AUTHOR_NAME", "Kim")
    monkeypatch.setenv("GIT_AUTHOR_EMAIL", "kim@example.com")
    with gitstate.Store(tmp_path, redact=["kim@example.com"]) as store:
        (run := store.create("r")).cancel()
        shown = git(run.path, "show", "main")
    assert "Kim" in shown and "example.com" not in shown
