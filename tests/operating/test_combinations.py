"""A run's status and its effects, when adoption, cleaning and sharing meet answers, cancels and the worker."""

import datetime

import pytest

import gitstate
from gitstate import step, workflow
from gitstate._workflows import worker
from support.cli import cli
from support.git import git

PAID = []


@pytest.fixture(autouse=True)
def _nothing_is_paid():
    PAID.clear()


@step
def quote(ctx):
    ctx.set("outputs/amount", ctx.get("variables/base", 10))


@step
def pay(ctx):
    ctx.call("pay", PAID.append, ctx.get("outputs/amount"), effect=True)


@workflow
def refund(flow):
    flow.run(quote)
    if flow.wait("ok", ask=flow.get("outputs/amount")):
        flow.run(pay)


@workflow
def approve(flow, amount):
    flow.wait("ok", ask=amount, into=f"outputs/{amount}")


@workflow
def two_refunds(flow):
    flow.run(quote)
    flow.parallel(approve.bind(flow.get("outputs/amount") * times) for times in (1, 2))


def adopted(store):
    run = refund.start(store, "r", {"goal": "for Kim"})
    refund.fork(store, "r", at="v2", branch="big", set={"variables/base": 9000})
    run.adopt("big")
    return run


def without_calls(run, tmp_path):
    gitstate.export_run(run, tmp_path / "run.bundle", without_calls=True)
    return gitstate.import_run(gitstate.Store(tmp_path / "other"), tmp_path / "run.bundle").run


def work(store):
    outcomes = []
    worker.Worker(refund, store, outcomes.append).work(once=True)
    return {outcome.run: outcome for outcome in outcomes}


def test_the_question_shown_after_an_adoption_and_an_edit_is_the_one_that_an_answer_reaches(store, tmp_path):
    run = adopted(store)
    run.commit("main", "note", set={"note": "checked"})
    for copy in (run, without_calls(run, tmp_path)):
        assert (copy.status(), [wait.ask for wait in copy.waits()]) == ("waiting", [9000])
    assert run.send("ok", True).to == run.waits()[0].id


@pytest.mark.parametrize("later", ["finishes", "is cancelled"])
def test_what_becomes_of_a_fork_after_its_adoption_leaves_main_waiting(store, later):
    run = adopted(store)
    if later == "finishes":
        run.send("ok", False, branch="big")
        refund.resume(store, "r", branch="big")
    else:
        run.cancel(branch="big")
    assert (run.status(), [wait.ask for wait in run.waits()]) == ("waiting", [9000])
    assert gitstate.expire(store, datetime.timedelta(0)) == []


def test_the_questions_of_an_adopted_fan_out_can_each_be_answered(store):
    run = two_refunds.start(store, "r")
    two_refunds.fork(store, "r", at="quote", branch="big", set={"variables/base": 9000})
    run.adopt("big")
    run.send("ok", "elsewhere", branch="big")
    two_refunds.resume(store, "r", branch="big")
    first, second = run.waits()
    assert (first.ask, second.ask) == (9000, 18000)
    run.send("ok", "two", to=second.id)
    assert run.send("ok", "one").to == first.id
    assert two_refunds.resume(store, "r").head().get("outputs") == {"amount": 9000, "9000": "one", "18000": "two"}


def test_a_fan_out_waits_in_a_copy_without_calls(store, tmp_path):
    copy = without_calls(two_refunds.start(store, "r"), tmp_path)
    assert (copy.status(), [wait.ask for wait in copy.waits()]) == ("waiting", [10, 20])


def test_going_back_to_an_earlier_snapshot_closes_the_question_and_leaves_the_run_unfinished(store):
    run = refund.start(store, "r")
    run.adopt("v2")
    assert (run.status(), run.waits(), run.summary().ready) == ("waiting", [], False)
    assert [wait.ask for wait in refund.resume(store, "r").waits()] == [10]


@pytest.mark.parametrize("how", ["edited", "adopted"])
def test_a_cancellation_below_the_head_travels_without_calls(store, tmp_path, how):
    run = refund.start(store, "r")
    if how == "edited":
        run.cancel()
        git(tmp_path, "clone", "-q", str(run.path), "clone")
        git(tmp_path / "clone", "commit", "-q", "--allow-empty", "-m", "note")
        git(tmp_path / "clone", "push", "-q")
    else:
        refund.fork(store, "r", at="v2", branch="other")
        run.cancel(branch="other")
        run.adopt("other")
    assert run.status() == without_calls(run, tmp_path).status() == "cancelled"
    with pytest.raises(gitstate.RunCancelled):
        run.commit("main", "more")


def test_a_branch_that_git_pushed_without_its_calls_has_the_status_of_its_head(store, tmp_path):
    run, remote, other = refund.start(store, "r"), tmp_path / "remote.git", gitstate.Store(tmp_path / "other")
    git(tmp_path, "init", "--bare", str(remote))
    gitstate.push(run, remote)
    run.send("ok", True)
    refund.resume(store, "r")
    git(run.path, "push", str(remote), "main:refs/heads/r/main")
    gitstate.pull(other, remote)
    assert [(found.status, found.waits) for found in other.find()] == [("done", [])]


def test_a_worker_pays_once_for_a_run_and_its_cleaned_copy(store):
    refund.start(store, "r", {"goal": "for Kim"}).send("ok", True)
    refund.start(store, "unrelated")
    gitstate.clean_copy(store, "r", "copy", redact=["Kim"])
    assert "copy of 'r'" in str(work(store)["copy"].error)
    assert work(store)["copy"].status == "waiting"
    assert PAID == [10]


def test_a_worker_takes_over_a_cleaned_copy_once_the_original_is_cancelled(store):
    run = refund.start(store, "r", {"goal": "for Kim"})
    run.send("ok", True)
    refund.start(store, "unrelated")
    gitstate.clean_copy(store, "r", "copy", redact=["Kim"])
    run.cancel()
    assert (work(store)["copy"].status, PAID) == ("done", [10])


def test_a_worker_does_not_start_a_copy_that_has_no_history(store, monkeypatch):
    monkeypatch.setattr(worker, "_START_SECONDS", -1)
    refund.start(store, "r")
    gitstate.clean_copy(store, "r", "copy", without_history=True)
    assert work(store) == {}


def test_sharing_without_calls_warns_of_what_a_resume_of_the_copy_would_not_know(store, tmp_path):
    def warnings_for(name):
        return cli(store, "export", name, tmp_path / "run.bundle", "--without-calls").err

    def pay_and_fail(ctx):
        ctx.call("pay", PAID.append, 1, effect=True)
        raise KeyError

    refund.start(store, "r").send("ok", True)
    assert "queued answer" in warnings_for("r")
    refund.resume(store, "r")
    assert warnings_for("r") == ""
    with pytest.raises(KeyError):
        workflow(name="w")(lambda flow: flow.run(step(pay_and_fail))).start(store, "failed")
    assert "will stop there" in warnings_for("failed")
