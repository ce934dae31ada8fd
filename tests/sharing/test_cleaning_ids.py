"""`clean` takes out the user's text, and leaves gitstate's own ids whole."""

import contextlib
import re

import pytest

import gitstate
from gitstate._values.identity import arguments_digest, request_key
from support.cli import cli
from support.sharing import every_object


@gitstate.step
def charge(ctx, notes=""):
    def pay(card):
        if ctx.deps == "timeout":
            raise TimeoutError
        ctx.deps.append(card)

    ctx.call("pay", pay, ctx.get("card"), effect=True)


@gitstate.step
def look(ctx, word):
    ctx.set(f"outputs/{word}", ctx.call("look", str.upper, word))


@gitstate.workflow
def shop(flow):
    flow.parallel([look.bind("tea"), look.bind("rum")])
    flow.run(charge, flow.get("card") + " note" * 300)
    flow.wait("ship")
    flow.run(look, "gin")


def test_digits_that_occur_in_ids_leave_the_run_replayable_and_resumable(store):
    paid = []
    shop.start(store, "a", {"card": "4711"}, deps=paid)
    copy = gitstate.clean_copy(store, "a", "b", redact=[re.compile("[0-9]+")])
    assert "4711" not in copy.head().get("card") and copy.verify().ok
    assert shop.replay(store, "b").calls == 3
    copy.send("ship", True)
    assert shop.resume(store, "b", deps=paid).status() == "done"
    assert paid == ["4711"]


@pytest.mark.parametrize("deps", [[], "timeout"])
def test_no_digest_confirms_a_guess_at_what_was_taken_out(store, deps):
    with pytest.raises(TimeoutError) if deps == "timeout" else contextlib.nullcontext():
        shop.start(store, "a", {"card": "4711-0815"}, deps=deps)
    digests = [
        request_key(gitstate.Call(name="pay", request={"args": ["4711-0815"], "kwargs": {}})).encode(),
        arguments_digest({"notes": "4711-0815" + " note" * 300}).encode(),
    ]
    copy = gitstate.clean_copy(store, "a", "b", redact=["4711-0815"])
    assert [digest in every_object(store.open("a").path) for digest in digests] == [True, True]
    assert [digest in every_object(copy.path) for digest in digests] == [False, False]
    if deps == "timeout":
        with pytest.raises(gitstate.EffectBlocked, match="unknown"):
            shop.resume(store, "b", deps=[])


def test_clean_names_the_steps_whose_arguments_it_can_no_longer_check(store):
    shop.start(store, "a", {"card": "4711"}, deps=[])
    assert "other arguments for charge." in cli(store, "clean", "a", "b", "--redact", "4711").err


def test_a_timer_and_an_answer_that_an_adoption_brought_along_survive(store):
    timed = gitstate.workflow(name="w")(
        lambda flow: [flow.run(look, "tea"), flow.wait("first", timeout=60), flow.wait("next", into="said")]
    )
    run = timed.start(store, "a", {"goal": "4711, line 2"})
    timed.fork(store, "a", at="look", branch="other")
    run.send("next", "early", branch="other")
    run.adopt("other")
    copy = gitstate.clean_copy(store, "a", "b", redact=[re.compile("[0-9]+"), "line"])
    assert copy.waits()[0].deadline == run.waits()[0].deadline
    copy.send("first", True)
    assert timed.resume(store, "b").head().get("said") == "early"
