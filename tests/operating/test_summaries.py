"""Summaries, labels, marks and what model calls cost."""

import dataclasses
import datetime
import json
import re

import pytest

import gitstate
from gitstate import Wait
from support.cli import cli
from support.model import Answer


def answer(input=1000, output=100, cached=0, reasoning=0, model="gpt-4o"):
    usage = {
        "prompt_tokens": input,
        "completion_tokens": output,
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens_details": {"reasoning_tokens": reasoning},
    }
    choice = {"message": {"role": "assistant", "content": "Yes."}, "finish_reason": "stop"}
    return {"model": model, "choices": [choice], "usage": usage}


def served(**counts):
    return Answer(body=json.dumps(answer(**counts)).encode())


def reported(model="gpt-4o", input=1000, output=100, **more):
    return {"kind": "model", "model": model, "input_tokens": input, "output_tokens": output, **more}


ONE_CALL = 1000 * 2.5e-6 + 100 * 10e-6


@gitstate.step(retries=1)
def draft(ctx):
    ctx.set("outputs/draft", ctx.llm("Draft it.", model="gpt-4o").text)
    if ctx.deps and ctx.deps.pop():
        raise ValueError("Not good enough.")


@gitstate.workflow
def reply(flow):
    flow.run(draft)
    flow.wait("approval", ask={"refund": 10})


def test_a_summary_follows_a_run_from_its_question_to_its_end(store, model):
    model.script(served(cached=400, reasoning=30))
    run = reply.start(store, "r", labels={"team": "billing"})
    summary = run.summary()
    assert (summary.name, summary.workflow, summary.labels) == ("r", "reply", {"team": "billing"})
    assert (summary.status, summary.ready, summary.waits) == ("waiting", False, [Wait("approval", {"refund": 10})])
    assert (summary.steps, summary.calls, summary.head, summary.step) == (1, 1, run.head().id, "approval")
    assert (summary.input_tokens, summary.cached_tokens) == (1000, 400)
    assert (summary.output_tokens, summary.reasoning_tokens) == (100, 30)
    assert summary.cost == pytest.approx(ONE_CALL - 400 * 1.25e-6)
    assert summary.created <= summary.time <= summary.updated <= datetime.datetime.now(datetime.UTC)
    run.send("approval", "fine")
    assert (run.status(), run.summary().ready, store.find(ready=True)) == ("waiting", True, [run.summary()])
    assert 'ready (answer queued: "fine")' in cli(store, "ls", "--ready").out
    summary = reply.resume(store, "r").summary()
    assert (summary.status, summary.ready, summary.waits, summary.error) == ("done", False, [], None)


def test_a_retry_counts_and_reuse_does_not(store, model):
    model.script(served(), served())
    run = reply.start(store, "r", deps=[True])
    assert (run.summary().calls, run.summary().input_tokens) == (2, 2000)
    reply.fork(store, "r", at="draft", branch="again")
    assert len(model.requests) == 2
    assert run.summary() == gitstate.Store(store.path).open("r").summary()
    assert run.summary("again").cost == run.summary().cost == pytest.approx(2 * ONE_CALL)
    [group] = cli(store, "usage", "--by", "step", "--json").json["groups"]
    assert (group["name"], group["calls"]) == ("draft", 2)
    gitstate.drop_calls(run)
    assert run.summary().input_tokens == 1000


def test_failed_and_cancelled_runs(store, model):
    model.script(served(), served(), served())
    with pytest.raises(ValueError):
        reply.start(store, "failed", deps=[True, True])
    reply.start(store, "cancelled").cancel("a duplicate")
    cancelled, failed = store.find(status=["failed", "cancelled"])
    assert (failed.error, failed.calls) == ({"type": "ValueError", "message": "Not good enough."}, 2)
    assert (cancelled.status, cancelled.waits, store.open("cancelled").status()) == ("cancelled", [], "cancelled")
    assert "ValueError: Not good enough." in cli(store, "ls", "--status", "failed").out


@pytest.mark.parametrize(
    ("call", "cost"),
    [
        (reported("openai/gpt-4o"), ONE_CALL),
        (reported("my-deployment", response=answer()), ONE_CALL),
        ({"kind": "model", "model": "gpt-4o", "response": answer(cached=1000)}, ONE_CALL - 1000 * 1.25e-6),
        (reported("our-own-model"), None),
        (reported(input=None, output=None), None),
        (reported(input=-5, output=10**30), None),
        (reported(response=answer(cached=5000)), None),
    ],
)
def test_a_call_has_its_list_price_or_none(store, call, cost):
    summary = store.create("r").commit("main", "ask", calls=[call]).run.summary()
    assert (summary.cost, summary.unpriced_calls) == (cost and pytest.approx(cost), int(cost is None))


def test_a_call_that_is_reported_again_after_a_stale_commit_counts_once(store):
    run, call = store.create("r"), reported(response=answer())
    base = run.head()
    run.commit(base, "other")
    with pytest.raises(gitstate.StaleSnapshot):
        run.commit(base, "ask", calls=[call])
    run.commit("main", "ask", calls=[call])
    assert run.summary().calls == 1


@pytest.fixture
def spent(store):
    for name, team, calls in [
        ("a", "x", [reported()]),
        ("b", "y", [reported(input=9000), reported("our-own-model")]),
        ("c", "x", [reported("our-own-model", input=50_000)]),
    ]:
        store.create(name, labels={"team": team, "env": "prod"}).commit("main", f"ask {team}", calls=calls)
    return store


def test_ls_selects_and_sorts(spent):
    def names(*words):
        return "".join(run["name"] for run in cli(spent, "ls", "--json", *words).json)

    assert [names("--sort", key) for key in ("name", "cost", "tokens")] == ["abc", "bac", "cba"]
    assert names("--label", "team=x", "--label", "env=prod", "--status", "done", "--status", "failed") == "ac"
    assert (names("--sort", "cost", "--limit", 1), names("--ready"), names("--workflow", "reply")) == ("b", "", "")
    assert cli(spent, "ls", "--label", "team=z").err == "No run matches.\n"
    assert "KEY=VALUE" in cli(spent, "ls", "--label", "team", status=2).err


def test_usage_groups_and_says_what_has_no_price(spent):
    def groups(*words):
        found = cli(spent, "usage", "--json", *words).json
        return [(group["name"], group["runs"], group["calls"]) for group in [*found["groups"], found["total"]]]

    assert groups() == [("gpt-4o", 2, 2), ("our-own-model", 2, 2), (None, 3, 4)]
    assert groups("--by", "label") == [("env=prod", 3, 4), ("team=y", 1, 2), ("team=x", 2, 2), (None, 3, 4)]
    assert groups("a", "b", "--by", "label:team", "--label", "team=x") == [("x", 1, 1), (None, 1, 1)]
    shown = cli(spent, "usage")
    assert [row.split()[-1] for row in shown.out.splitlines()] == ["COST", "$0.0270", "unknown", "$0.0270+"]
    assert "leaves out 2 calls" in shown.err
    cli(spent, "usage", "--by", "colour", status=2)
    cli(spent, "usage", "absent", status=1)


@pytest.mark.parametrize("labels", [["a"], {"a": 1}, {"": "x"}, {"a=b": "x"}, {1: "x"}, {"a": "x" * 1001}])
def test_bad_labels_are_refused_and_make_no_run(store, labels):
    for call in (lambda: store.create("r", labels=labels), lambda: store.find(labels=labels)):
        with pytest.raises(gitstate.InvalidArgument, match="label"):
            call()
    assert store.list() == []


def test_a_misspelt_status_is_refused(store):
    with pytest.raises(gitstate.InvalidArgument, match="Did you mean 'cancelled'"):
        store.find(status="canceled")


def test_labels_are_shared_redacted_and_stay_text(store, tmp_path):
    cli(store, "init", "r", "--label", "who=Ann\x1b[2J", "--label", "sum=1=1")
    assert "\x1b" not in cli(store, "ls").out + cli(store, "ls", "--json").out
    cli(store, "export", "r", tmp_path / "r.bundle")
    cli(tmp_path / "other", "import", tmp_path / "r.bundle")
    assert [run.name for run in gitstate.Store(tmp_path / "other").find(labels={"sum": "1=1"})] == ["r"]
    assert "Ann" not in gitstate.clean_copy(store, "r", "copy", redact=["Ann"]).summary().labels["who"]
    with gitstate.Store(store.path, redact=[re.compile("Bob")]) as redacting:
        assert "Bob" not in redacting.create("s", labels={"who": "Bob"}).summary().labels["who"]


def test_changing_a_summary_changes_no_later_answer(store):
    store.create("r", labels={"a": "b"}).set_status("waiting", ask=["x"])
    [found] = store.find()
    found.labels.clear(), found.waits[0].ask.clear()
    assert dataclasses.asdict(store.find()[0]) == dataclasses.asdict(store.open("r").summary())


def test_an_early_answer_goes_to_one_question_of_an_agent(store):
    run = store.create("r")
    run.send("answer", "early")
    run.set_status("waiting", ask="Refund 10?")
    assert [(wait.answered, wait.answer) for wait in run.waits()] == [(True, "early")]
    run.set_status("waiting", ask="Refund 9000?")
    assert not run.summary().ready
    assert gitstate.expire(store, datetime.timedelta(0)) == []


def test_only_a_run_without_a_runner_can_be_marked(store, model):
    model.script(served())
    with pytest.raises(gitstate.InvalidArgument, match="workflow"):
        reply.start(store, "r").set_status("done")
    store.create("plain").cancel()
    with pytest.raises(gitstate.RunCancelled):
        store.open("plain").set_status("waiting")
