import datetime
import os
import threading
import time

import pytest

import gitstate
from support.cli import cli
from support.git import git
from support.sharing import (
    KEY,
    approval,
    bytes_in,
    edit_with_git,
    every_object,
    noise,
    refs,
    report,
    research_and_write,
    step,
)

DAY = datetime.timedelta(days=1)


@pytest.fixture
def long_ago(monkeypatch):
    """Call it with a function, which then runs ten days ago."""

    def call(function, *arguments):
        then = time.time() - 10 * DAY.total_seconds()
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: then)
            return function(*arguments)

    return call


def test_rm_asks_and_then_frees_everything(run, store):
    for answer in ("", "n\n"):
        assert "--yes" in cli(store, "rm", "trip", input=answer, status=1).err
    assert "Did you mean 'trip'" in cli(store, "rm", "trp", "--yes", status=1).err
    cli(store, "rm", "trip", input="y\n")
    assert os.listdir(store.path) == [".gitignore"]


def test_a_damaged_run_can_be_removed(run, store):
    (run.path / "config").write_bytes(bytes(100))
    store.remove("trip")
    assert store.list() == []


def test_a_pinned_or_running_run_is_removed_only_by_force(run, store):
    cli(store, "pin", "trip")
    assert "is pinned" in cli(store, "rm", "trip", "--yes", status=1).err
    cli(store, "pin", "trip", "--off")
    with run._history.repository.claim("main"):
        assert "is running" in cli(store, "rm", "trip", "--yes", status=1).err
        cli(store, "rm", "trip", "--yes", "--force")
    assert store.list() == []


def test_a_late_writer_neither_revives_a_run_nor_writes_to_its_namesake(run, store):
    writing, outcomes = threading.Event(), []

    def write(branch):
        try:
            while True:
                run.commit("main", "step", branch=f"{branch}{time.monotonic_ns()}", set={"cost": 1})
                writing.set()
        except Exception as error:
            outcomes.append(type(error))

    base, writers = run.head(), [threading.Thread(target=write, args=[name]) for name in "ab"]
    for writer in writers:
        writer.start()
    writing.wait()
    gitstate.Store(store.path).remove("trip")
    for writer in writers:
        writer.join()
    assert outcomes == [gitstate.RunNotFound] * 2 and os.listdir(store.path) == [".gitignore"]
    namesake = store.create("trip")
    for late in (lambda: run.commit(base, "late"), lambda: run.send("x", 1), lambda: gitstate.pin(run)):
        with pytest.raises(gitstate.RunNotFound):
            late()
    assert len(namesake.log()) == 1


def test_expiry_spares_what_is_recent_pinned_running_waiting_or_damaged(store, long_ago, model):
    runs = {name: long_ago(store.create, name) for name in ("old", "pinned", "running", "branched", "damaged")}
    long_ago(approval.start, store, "waiting", {"goal": "bees"})
    store.create("new")
    gitstate.pin(runs["pinned"])
    runs["branched"].commit("main", "step", branch="alt")
    store.close()
    config = (runs["damaged"].path / "config").read_bytes()
    (runs["damaged"].path / "config").write_bytes(bytes(10))
    with runs["running"]._history.repository.claim("main"):
        assert cli(store, "expire", "--older-than", "1w", "--dry-run", "--json").json["expired"] == ["old"]
        assert "  old" in cli(store, "expire", "--older-than", "1w", input="", status=1).err
        assert gitstate.expire(store, 11 * DAY) == [] and "old" in store
        cli(store, "expire", "--older-than", "1w", input="y\n")
        assert gitstate.expire(store, DAY, include_waiting=True) == ["waiting"]
    assert store.list() == ["branched", "damaged", "new", "pinned", "running"]
    (runs["damaged"].path / "config").write_bytes(config)


@pytest.mark.parametrize("age", ["30", "-1d", "d", "1e9d", "9" * 30 + "d"])
def test_an_age_needs_a_number_and_a_unit(store, age):
    assert "as in 30d" in cli(store, "expire", f"--older-than={age}", "--yes", status=2).err


def test_dropping_calls_frees_their_space_and_keeps_every_hash(store, model):
    run = report.start(store, "r", {"goal": "bees"})
    step(run, calls=[{"name": "fetch", "request": "a private question", "response": noise(600_000)}])
    branches = run.branches()
    assert cli(store, "drop-calls", "r", "--yes", "--json").json["freed"] > 250_000 > 5 * bytes_in(run.path)
    assert refs(run.path) == branches and b"private question" not in every_object(run.path)
    assert run.verify().ok and run.status() == "done"
    with pytest.raises(gitstate.CallNotFound):
        run.head().calls()
    assert step(run, calls=[{"name": "fetch", "response": 1}]).calls()[0].response == 1


def test_dropping_calls_keeps_the_status_and_an_undelivered_answer(store, model):
    run = approval.start(store, "r", {"goal": "bees"})
    run.send("approve", "yes")
    gitstate.drop_calls(run)
    assert b"Topics for" not in every_object(run.path) and run.status() == "waiting"
    assert approval.resume(store, "r").head().get("outputs/approved") == "yes"


def test_dropping_calls_never_lets_a_payment_happen_twice(store):
    paid = []

    @gitstate.step
    def pay(ctx, who):
        ctx.call("pay", paid.append, f"pay {who}", effect=True)
        with pytest.raises(gitstate.RunBusy, match="is running"):
            gitstate.drop_calls(store.open("r"))
        if who == "second" and not ctx.deps:
            raise ValueError("after paying")

    @gitstate.workflow()
    def payments(flow):
        flow.run(pay.bind("first"))
        flow.run(pay.bind("second"))

    with pytest.raises(ValueError):
        payments.start(store, "r")
    run = store.open("r")
    gitstate.drop_calls(run)
    assert b"pay first" not in every_object(run.path) and run.status() == "failed"
    assert payments.resume(store, "r", deps=True).status() == "done"
    assert paid == ["pay first", "pay second"]


def test_a_cleaned_copy_has_the_history_and_not_the_value(run, store, long_ago):
    def values(secret):
        many = dict.fromkeys(map(str, range(200)), "x" * 200)
        return {
            "goal": f"Use {secret}",
            "keys": {"z": 1, secret: secret.encode()},
            "long": [secret, *(noise(200, n) for n in range(500)), f"{noise(9000)} {secret}", {"k": secret}],
            "wide": {**many, "k": secret, "large": f"{noise(9000)} {secret}"},
            "wide keys": {**many, secret: 1},
        }

    call = {"name": "fetch", "request": f"{noise(40_000)} hunter2", "response": {"hunter2": 1}}
    leak = long_ago(lambda: step(run, "use hunter2", set=values("hunter2"), agent="hunter2", calls=[call]))
    run.commit(leak, "side", branch="hunter2", append={"notes": "side"})
    step(run, append={"long": "more"})
    run.merge("hunter2")
    cli(store, "clean", "trip", "clean", "--redact-file", "-", input="text: hunter2\n")

    copy = store.open("clean")
    assert b"hunter2" not in every_object(copy.path) and b"hunter2" in every_object(run.path)
    assert copy.uuid != run.uuid and list(copy.branches()) == ["main", "[redacted]"] and copy.verify().ok
    assert [(s.step.kind, s.time, len(s.parents)) for s in copy.log()] == [
        (s.step.kind, s.time, len(s.parents)) for s in run.log()
    ]
    expected = store.create("expected", {**run.at("v1").state, **values("[redacted]")})
    assert copy.at("v2").state_id == expected.head().state_id
    assert copy.at("v2").calls()[0].request == f"{noise(40_000)} [redacted]"


def test_a_cleaned_workflow_replays_resumes_and_can_be_pushed(store, remote, model):
    @gitstate.step
    def use(ctx, key):
        ctx.call("send", lambda *arguments: None, key, ctx.key("send"))
        raise ValueError("no")

    @gitstate.workflow(rules={"outputs/notes": "append"})
    def leaky(flow):
        with pytest.raises(ValueError):
            flow.run(use.bind(flow.get("goal")))
        research_and_write(flow)
        flow.wait("approve", into="outputs/approved")

    run = leaky.start(store, "r", {"goal": f"log in with {KEY}"})
    leaky.fork(store, "r", at="plan", branch="alt")
    run.send("approve", f"yes {KEY}")
    copy = gitstate.clean_copy(store, "r", "clean", credentials=True)
    assert KEY.encode() not in every_object(copy.path) and copy.waits() == run.waits()
    asked = len(model.requests)
    assert leaky.replay(store, "clean", branch="alt") == leaky.replay(store, "r", branch="alt")
    leaky.fork(store, "clean", at="plan", branch="again")
    assert leaky.resume(store, "clean").head().get("outputs/approved") == "yes [redacted]"
    assert len(model.requests) == asked
    gitstate.push(copy, remote)


def test_edits_made_with_git_are_cleaned_too(run, store, tmp_path):
    clone = edit_with_git(run.path, tmp_path / "clone", {"state/cost.json": b"{hunter2"})
    (clone / "state/cost.json").write_text('"hunter2"')
    git(clone, "commit", "--quiet", "--all", "--message", "Correct\n\nIt was hunter2.")
    git(clone, "push", "--quiet", "origin", "fix")
    copy = gitstate.clean_copy(store, "trip", "clean", redact=["hunter2"])
    assert [(s.step.name, s.get("cost")) for s in copy.log("fix")] == [("Correct", "[redacted]"), ("start", 0)]
    assert b"hunter2" not in every_object(copy.path)


def test_a_copy_without_history_keeps_the_head_and_its_rules(run, store):
    step(run, set={"goal": noise(400_000)}, calls=[{"name": "fetch"}])
    step(run, set={"goal": "small"})
    cli(store, "clean", "trip", "short", "--without-history")
    [head] = store.open("short").log()
    assert (head.state_id, head.rules) == (run.head().state_id, run.head().rules)
    assert bytes_in(head.run.path) < 10_000


def test_a_copy_that_would_clean_nothing_or_break_the_schema_is_not_made(run, store):
    run.set_schema({"properties": {"goal": {"maxLength": 12}}})
    assert "Nothing in run 'trip' matches" in cli(store, "clean", "trip", "c", "--redact", "tpyo", status=1).err
    assert "breaks the run's schema" in cli(store, "clean", "trip", "c", "--redact", "Plan", status=1).err
    assert "already a run" in cli(store, "clean", "trip", "trip", "--without-history", status=1).err
    assert store.list() == ["trip"]
