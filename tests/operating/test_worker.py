"""`gitstate worker` and `gitstate effects`."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time

import pytest

import gitstate
from gitstate import step, workflow
from gitstate._format.entries import EFFECT
from gitstate._storage.failpoints import Point
from gitstate._store.call_log import CallLog
from gitstate._workflows.engine.folders import hold
from gitstate._workflows.worker import Outcome, Worker
from support.cli import cli, command_line
from support.crashes import KILLED, Child, die_at

FLOW = """
import pathlib, sys, time
import gitstate

@gitstate.step
def work(ctx, turn):
    if ctx.get("goal") == "slow" and turn == 0:
        print("began", flush=True)
        sys.stdin.readline()
    if ctx.get("goal") == "exit":
        sys.exit(0)
    ctx.append("outputs/turns", turn / (ctx.get("goal") != "fail"))

@gitstate.workflow
def job(flow):
    pass  # deploy
    flow.wait("go", returns=int)
    for turn in range(2):
        flow.run(work, turn)
"""


class Crash(BaseException):
    pass


@pytest.fixture
def flow(tmp_path):
    (tmp_path / "job.py").write_text(textwrap.dedent(FLOW))
    return tmp_path / "job.py"


def start(store, flow, name, *answers, goal=""):
    cli(store, "run", flow, "--id", name, "--goal", goal, "--label", f"name={name}")
    for answer in answers:
        store.open(name).send("go", answer)


def once(flow, store, **options):
    Worker(flow, store, (outcomes := []).append, **options).work(once=True)
    return outcomes


def test_once_resumes_the_runs_of_its_workflow_that_are_ready(store, flow):
    for name, answers in {"ready": [1], "unanswered": [], "misfit": ["x"], "second try": ["x", 1]}.items():
        start(store, flow, name, *answers)
    for goal in ("fail", "exit"):
        start(store, flow, goal, 1, goal=goal)
    workflow(name="other")(lambda flow: flow.wait("go")).start(store, "other").send("go", 1)
    assert "ready is done" in cli(store, "worker", flow, "--once", "--label", "name=ready").out
    said = cli(store, "worker", flow, "--once", "--json", status=1).json
    assert {each["run"]: each["error"]["type"] for each in said if each["error"]} == {
        "misfit": "InvalidState",
        "second try": "InvalidState",
        "fail": "ZeroDivisionError",
        "exit": "SystemExit",
    }
    assert [found.name for found in store.find(status="done")] == ["ready", "second try"]
    assert [found.name for found in store.find(status="waiting")] == ["misfit", "other", "unanswered"]
    assert "fail" not in [each["run"] for each in cli(store, "worker", flow, "--once", "--json", status=1).json]


def test_dry_run_names_the_runs_that_new_code_would_strand(store, flow):
    start(store, flow, "done", 1)
    cli(store, "worker", flow, "--once")
    start(store, flow, "waiting", 1)
    before = store.open("waiting").branches(), store.open("waiting").summary()
    assert "strands none of the 1 unfinished run" in cli(store, "worker", flow, "--dry-run").out
    for change, error in [("flow.run(work, 9)", "ReplayDivergence"), ("flow.get('new')", "PathNotFound")]:
        flow.write_text(FLOW.replace("pass  # deploy", change))
        [stranded] = cli(store, "worker", flow, "--dry-run", "--json", status=1).json["stranded"]
        assert (stranded["run"], stranded["error"]["type"]) == ("waiting", error)
        assert f"waiting is waiting: {error}" in cli(store, "worker", flow, "--once", status=1).out
    flow.write_text(FLOW.replace("pass  # deploy", "flow.patched('x') and flow.run(work, 9)"))
    cli(store, "worker", flow, "--dry-run")
    assert (store.open("waiting").branches(), store.open("waiting").summary()) == before


def test_sigterm_lets_the_running_step_finish_and_leaves_the_run_ready(store, flow):
    start(store, flow, "r", 1, goal="slow")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        command_line(store, "worker", flow), text=True, env={"PATH": os.environ["PATH"]}, **pipes
    ) as worker:
        try:
            assert worker.stdout.readline() == "began\n"
            worker.send_signal(signal.SIGTERM)
            assert any("Stopping" in line for line in worker.stderr)
            worker.communicate("\n", timeout=60)
        finally:
            worker.kill()
    run = store.open("r")
    assert (worker.returncode, run.status(), run.summary().ready) == (0, "waiting", True)
    assert run.head().get("outputs/turns") == [0]
    cli(store, "worker", flow, "--once")
    assert run.head().get("outputs/turns") == [0, 1]


def test_a_run_that_keeps_killing_its_runner_is_tried_less_and_less_often(store, monkeypatch):
    tries, now = [], [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])

    @step
    def fatal(ctx):
        tries.append(now[0])
        raise Crash

    dying = workflow(name="w")(lambda flow: flow.run(fatal))
    with pytest.raises(Crash):
        dying.start(store, "r")
    for _ in range(60):
        once(dying, store)  # each is a new worker, as after a death
        now[0] += 1
    assert 5 <= len(tries) <= 8
    assert tries[-1] - tries[-2] >= 7


@pytest.mark.parametrize("commits_before", range(4))
def test_a_commit_that_a_killed_runner_never_published_counts(store, commits_before):
    ran = []
    flow = workflow(name="w")(lambda flow: [flow.wait("go"), flow.run(step(name="work")(lambda ctx: ran.append(1)))])
    run = flow.start(store, "r")
    run.send("go", 1)

    def work(report):
        die_at(Point.RECORD_SYNCED, skip=commits_before)
        flow.resume(gitstate.Store(store.path), "r")

    Child(work).wait(KILLED)
    assert flow.resume(store, "r").status() == "done"
    assert len(ran) == (commits_before < 2)


def test_a_worker_runs_a_step_again_when_somebody_commits_during_it(store):
    @step
    def work(ctx):
        if not ctx.get("outputs/edited", False):
            store.open("r").commit("main", "edit", set={"outputs/edited": True})

    flow = workflow(name="w")(lambda flow: [flow.wait("go"), flow.run(work)])
    flow.start(store, "r").send("go", 1)
    assert once(flow, store) == [Outcome("r", "done")]


def test_a_run_whose_folder_is_in_use_stays_ready(store, tmp_path):
    flow = workflow(name="w")(lambda flow: [flow.wait("go"), flow.run(step(name="work")(lambda ctx: None))])
    (folder := tmp_path / "folder").mkdir()
    flow.start(store, "r", files=folder).send("go", 1)
    with hold(str(folder)):
        [outcome] = once(flow, store)
    assert (outcome.status, type(outcome.error)) == ("waiting", gitstate.RunBusy)
    assert once(flow, store) == [Outcome("r", "done")]


def test_a_worker_bounds_its_concurrency_and_backs_off_from_a_stranded_run(store):
    running, most, two = [], [], threading.Barrier(2)

    @step
    def work(ctx):
        running.append(1)
        most.append(len(running))
        two.wait(60)
        running.pop()

    flow = workflow(name="w")(lambda flow: [flow.wait("go"), flow.run(work)])
    workflow(name="w")(lambda flow: flow.wait("old")).start(store, "a stranded one").send("old", 1)
    for number in range(6):
        flow.start(store, str(number)).send("go", 1)
    outcomes = []

    def report(outcome):
        outcomes.append(outcome)
        if outcome.error:
            times.append(time.monotonic())
        if len(times) >= 2 and len(outcomes) - len(times) == 6:
            worker.drain()

    times, worker = [], Worker(flow, store, report, concurrency=2)
    worker.work()
    assert max(most) == 2 and times[1] - times[0] >= 1
    assert sorted(outcome for outcome in outcomes if not outcome.error) == [Outcome(str(n), "done") for n in range(6)]


@pytest.mark.parametrize("interruption", [Crash, TimeoutError])
@pytest.mark.parametrize("verdict", ["done", "not done", "done, begun by release 1"])
def test_an_effect_of_unknown_outcome_can_be_settled(store, monkeypatch, interruption, verdict):
    paid, append = [], CallLog.append

    def pay(amount):
        paid.append(amount)
        if len(paid) == 1:
            raise interruption
        return "second receipt"

    def without_request(log, kind, subject, slot, fields, *bodies, **more):
        return append(log, kind, subject, slot, fields, *([] if kind is EFFECT else bodies), **more)

    paying = step(name="paying")(lambda ctx: ctx.call("pay", pay, 30, effect=True))
    flow = workflow(name="w")(lambda flow: flow.run(paying))
    with monkeypatch.context() as patch, contextlib.suppress(interruption):
        if "release" in verdict:
            patch.setattr(CallLog, "append", without_request)
        flow.start(store, "r")
    with pytest.raises(gitstate.EffectBlocked, match="gitstate effects"):
        flow.resume(store, "r")
    gitstate.drop_calls(store.open("r"))
    assert ("not recorded" if "release" in verdict else "[30]") in cli(store, "effects", "r").out
    [effect] = cli(store, "effects", "r", "--json").json
    cli(store, "effects", "r", "--done", effect["id"], status=2)
    cli(store, "effects", "r", "--not-done", "nothing", status=1)
    words = (
        ["--not-done", effect["id"]] if verdict == "not done" else ["--done", effect["id"][:8], "--result", '"receipt"']
    )
    cli(store, "effects", "r", *words)
    cli(store, "effects", "r", *words, status=1)
    assert cli(store, "effects", "r", "--json").json == []
    expected = ("second receipt", [30, 30]) if verdict == "not done" else ("receipt", [30])
    run = flow.resume(store, "r")
    assert flow.replay(store, "r").calls == 1
    assert flow.fork(store, "r", at=run.head(), branch="f").head("f").step.returned == expected[0]
    assert (run.head().step.returned, paid) == expected


def test_an_effect_that_is_under_way_cannot_be_settled(store):
    def pay():
        [effect] = cli(store, "effects", "r", "--json").json
        return cli(store, "effects", "r", "--not-done", effect["id"], status=1).err

    paying = step(name="paying")(lambda ctx: ctx.call("pay", pay, effect=True))
    assert "is running" in workflow(name="w")(lambda flow: flow.run(paying)).start(store, "r").head().step.returned


def work_until(flow, store, is_enough):
    outcomes = []

    def report(outcome):
        outcomes.append(outcome)
        if is_enough(outcomes):
            worker.drain()

    worker = Worker(flow, store, report)
    (patience := threading.Timer(60, worker.drain)).start()
    worker.work()
    patience.cancel()
    return outcomes


def test_an_answer_or_a_timer_prompts_a_worker_that_seldom_looks(store, monkeypatch):
    monkeypatch.setattr("gitstate._workflows.worker._POLL_SHARE", 1e-12)
    flow = workflow(name="w")(lambda flow: [flow.wait("go"), flow.get("goal") and flow.sleep(1)])
    flow.start(store, "sleeper", {"goal": "sleep"}).send("go", 1)
    later = flow.start(store, "later")

    def is_enough(outcomes):
        if outcomes[-1] == Outcome("sleeper", "done"):
            later.send("go", 1)
        return outcomes[-1].run == "later"

    assert work_until(flow, store, is_enough)[-2:] == [Outcome("sleeper", "done"), Outcome("later", "done")]


def test_the_pause_grows_for_a_slow_step_that_keeps_exiting(store, monkeypatch):
    tries = []
    monkeypatch.setattr("gitstate._workflows.worker._pause", lambda count: tries.append(count) or 0)
    leave = step(name="leave")(lambda ctx: [time.sleep(0.5), sys.exit(3)])
    flow = workflow(name="w")(lambda flow: [flow.wait("go"), flow.run(leave)])
    flow.start(store, "r").send("go", 1)
    work_until(flow, store, lambda outcomes: len(outcomes) == 2)
    assert tries == [0, 1]
