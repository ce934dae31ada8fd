"""An answer belongs to its question; timeouts and sleeps end once, and the same way on replay and in a fork."""

import asyncio
import concurrent.futures
import datetime
import threading
import time

import pytest

import gitstate
from gitstate import step, workflow
from gitstate._format.entries import ANSWER
from gitstate._store.answers import inbox
from gitstate._store.interface import call_log_of, history_of
from support.cli import cli
from support.git import git


@step
def price(ctx):
    ctx.set("outputs/amount", ctx.get("variables/amount"))


@step
def pay(ctx):
    ctx.set("outputs/paid", ctx.get("outputs/amount"))


@workflow
def refund(flow):
    flow.run(price)
    if flow.wait("approval", ask=flow.get("outputs/amount")):
        flow.run(pay)


@pytest.fixture
def forked(store):
    """Main asks about 10, and the fork `big` about 9000."""
    refund.start(store, "r", {"variables": {"amount": 10}})
    return refund.fork(store, "r", at="price", branch="big", set={"variables/amount": 9000})


@pytest.fixture
def later(monkeypatch):
    """Moves the clock on."""
    real, ahead = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: real() + sum(ahead))
    return ahead.append


def send_as_release_1(run, value, branch="main"):
    fields = {"name": "approval", "branch": branch}
    call_log_of(run).append(ANSWER, "answer approval", inbox(branch, "approval"), fields, {"value": value})


@pytest.mark.parametrize("clicks", [1, 2, "release 1"])
def test_an_approval_does_not_answer_the_question_of_an_adopted_fork(store, forked, clicks):
    if clicks == "release 1":
        send_as_release_1(forked, True)
    else:
        assert [forked.send("approval", True).already_answered for _ in range(clicks)] == [False, True][:clicks]
    [old] = forked.waits()
    forked.adopt("big")
    assert not forked.summary().ready
    assert refund.resume(store, "r").waits() == [gitstate.Wait("approval", 9000)]
    with pytest.raises(gitstate.QuestionClosed, match="set it aside"):
        forked.send("approval", True, to=old.id)
    forked.send("approval", False)
    assert refund.resume(store, "r").head().get("outputs") == {"amount": 9000}


@pytest.mark.parametrize("when", ["before", "after", "release 1"])
def test_an_answer_to_a_fork_counts_once_it_is_adopted(store, forked, when):
    if when == "release 1":
        send_as_release_1(forked, True, "big")
    elif when == "before":
        forked.send("approval", True, branch="big")
    forked.adopt("big")
    if when == "after":
        forked.send("approval", True, branch="big")
    assert forked.summary().ready
    assert refund.resume(store, "r").head().get("outputs/paid") == 9000


def test_an_adoption_brings_queued_answers_along_but_not_later_ones(store):
    chat = workflow(name="chat")(lambda flow: [flow.wait("say", into=f"outputs/{n}") for n in range(4)])
    run = chat.start(store, "r")
    chat.fork(store, "r", at="say", branch="f")
    for text in "ab":
        run.send("say", text, branch="f")
    run.adopt("f")
    run.send("say", "for the fork alone", branch="f")
    run.send("say", "c")
    assert chat.resume(store, "r").head().get("outputs") == {"0": "a", "1": "b", "2": "c"}


def test_to_answers_one_question_once(store):
    def lane(flow, who):
        flow.wait("approval", ask=who, into=f"outputs/{who}", returns=bool)

    both = workflow(name="both")(lambda flow: flow.parallel(workflow(lane).bind(who) for who in ("a", "b")))
    run = both.start(store, "r")
    first, second = run.waits()
    for _ in range(2):
        assert run.send("approval", "maybe", to=second.id[:8], request_id="1") == gitstate.Delivery(second.id, False)
    with pytest.raises(gitstate.QuestionClosed, match="already has an answer"):
        run.send("approval", True, to=second.id)
    assert [(wait.answered, wait.answer) for wait in run.waits()] == [(False, None), (True, "maybe")]
    both.resume(store, "r")  # the answer does not fit, which opens the question again
    run.send("approval", False, to=second.id)
    assert both.resume(store, "r").waits() == [first]
    with pytest.raises(gitstate.QuestionClosed, match="already been answered"):
        run.send("approval", True, to=second.id)
    for name, id in [("other", first.id), ("approval", "f" * 40), ("approval", ""), ("approval", run.head().id)]:
        with pytest.raises(gitstate.InvalidArgument):
            run.send(name, True, to=id)
    run.send("approval", True)
    assert both.resume(store, "r").head().get("outputs") == {"a": True, "b": False}


def test_an_answer_keeps_its_question_in_a_cleaned_copy_and_without_calls(store, forked):
    forked.send("approval", True)
    gitstate.drop_calls(forked)
    gitstate.clean_copy(store, "r", "copy", redact=["variables"])
    assert refund.resume(store, "copy").head().get("outputs/paid") == 10


def test_the_command_line_shows_a_queued_answer_and_says_when_there_is_one(store, forked):
    assert "already" not in cli(store, "send", "r", "approval", "true").err
    assert "is queued: true" in cli(store, "log", "r").out
    assert "already has an answer" in cli(store, "send", "r", "approval", "false").err
    refused = cli(store, "send", "r", "approval", "false", "--to", forked.waits()[0].id, "--json", status=1)
    assert refused.json["error"]["code"] == "question_closed"


def test_a_run_records_who_forked_answered_and_adopted(store, tmp_path, monkeypatch):
    (tmp_path / "config").write_text("[user]\nname = A User\nemail = user@example.com\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "config"))
    for name in ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    run = refund.start(store, "r", {"variables": {"amount": 10}})
    refund.fork(store, "r", at="price", branch="f")
    run.adopt("f")
    run.send("approval", True, agent="desk 4")
    refund.resume(store, "r")
    authors = git(run.path, "log", "--format=%s: %an <%ae>", "main").splitlines()
    assert {"fork at price: A User <user@example.com>", "adopt: A User <user@example.com>"} <= set(authors)
    assert authors[:2] == ["pay: gitstate <gitstate@localhost>", "approval: desk 4 <gitstate@localhost>"]


@workflow
def patient(flow):
    flow.run(price)
    flow.sleep(datetime.timedelta(minutes=1))
    flow.wait("approval", timeout=3600, default="nobody", returns=bool, into="outputs/said")


def test_timers_end_at_their_deadline_and_replay_and_fork_as_they_did(store, later):
    run = patient.start(store, "r", {"variables": {"amount": 1}})
    [sleep] = run.waits()
    assert (sleep.name, sleep.id, run.summary().ready) == ("sleep", "", False)
    run.send("sleep", "is no way to wake it")
    later(50)
    assert patient.resume(store, "r").waits()[0].deadline == sleep.deadline
    later(11)
    assert [found.name for found in store.find(ready=True)] == ["r"]
    [question] = patient.resume(store, "r").waits()
    later(3601)
    assert patient.replay(store, "r").steps == 1
    assert patient.resume(store, "r").head().get("outputs/said") == "nobody"
    with pytest.raises(gitstate.QuestionClosed, match="timed out"):
        run.send("approval", True, to=question.id)
    assert 'timed out: "nobody"' in cli(store, "log", "r").out
    assert patient.replay(store, "r").steps == 1
    assert patient.fork(store, "r", at="price", branch="same").head("same").state_id == run.head().state_id
    assert patient.fork(store, "r", at=run.head(), branch="again").waits("again")[0].deadline > question.deadline
    assert '"format": 2' in git(run.path, "show", "main:run.json")


def test_an_async_workflow_sleeps_and_a_bad_duration_is_refused(store):
    @workflow
    async def napping(flow):
        await flow.sleep(flow.get("goal"))
        assert await flow.wait("x", timeout=0) is None

    assert asyncio.run(napping.astart(store, "r", {"goal": 0})).status() == "done"
    for index, seconds in enumerate([-1, "1", float("nan"), True, 1e12]):
        with pytest.raises(gitstate.InvalidArgument, match="The sleep is"):
            napping.start(store, f"bad-{index}", {"goal": seconds})


def test_an_answer_that_races_its_timeout_either_wins_or_is_refused(store, later):
    racing = workflow(name="w")(lambda flow: flow.wait("go", timeout=60, default="late", into="outputs/won"))
    runs = [racing.start(store, str(number)) for number in range(25)]
    later(61)

    def answer(run, id, start, delay):
        start.wait()
        time.sleep(delay)
        try:
            run.send("go", "answer", to=id, agent="a")
        except gitstate.QuestionClosed:
            return "late"
        return "answer"

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        for number, run in enumerate(runs):
            start = threading.Barrier(2)
            told = pool.submit(answer, run, run.waits()[0].id, start, number * 0.0003)
            start.wait()
            assert racing.resume(store, run.name).head().get("outputs/won") == told.result()


def test_an_answer_that_comes_just_as_the_timeout_is_committed_wins(store, later, monkeypatch):
    from gitstate._workflows.engine.driver import Driver

    racing = workflow(name="w")(lambda flow: flow.wait("go", timeout=60, into="outputs/won"))
    run, go_live = racing.start(store, "r"), Driver.go_live
    later(61)
    monkeypatch.setattr(Driver, "go_live", lambda driver: [go_live(driver), run.send("go", "answer")])
    assert racing.resume(store, "r").head().get("outputs/won") == "answer"


def test_the_start_of_an_id_that_two_questions_share_answers_neither(forked, monkeypatch):
    ids = [forked.waits(branch)[0].id for branch in ("main", "big")]
    with monkeypatch.context() as patch:
        patch.setattr(history_of(forked).repository, "find", lambda start: list(map(bytes.fromhex, ids)))
        with pytest.raises(gitstate.InvalidArgument, match="ids of 2 questions"):
            forked.send("approval", True, to=ids[0][:4])
    assert forked.send("approval", True, to=ids[0][:8]).to == ids[0]
