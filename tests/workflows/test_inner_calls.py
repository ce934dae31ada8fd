"""Calls that a tool makes from inside its own call."""

import concurrent.futures
import contextlib
import itertools

import pytest

from gitstate import step, workflow


class Crash(BaseException):
    pass


def single(body, **options):
    return workflow(name="w")(lambda flow: flow.run(step(name="s", **options)(body)))


def test_a_resume_does_not_give_the_step_what_its_tool_was_given(store):
    seen = []

    def body(ctx):
        seen.append([ctx.call("outer", lambda: ctx.call("middle", ctx.uuid)), ctx.uuid()])
        if len(seen) == 1:
            raise Crash

    with contextlib.suppress(Crash):
        single(body).start(store, "r")
    single(body).resume(store, "r")
    assert seen[0] == seen[1]


@pytest.mark.parametrize("amounts", [(5, 5), (5, 6)])
def test_an_effect_is_not_mistaken_for_one_inside_an_answered_call(store, amounts):
    paid, tries = [], itertools.count()

    def body(ctx):
        for amount in amounts:
            ctx.call("order", lambda amount: ctx.call("pay", paid.append, amount, effect=True), amount)
            if next(tries) == 0:
                raise Crash

    with contextlib.suppress(Crash):
        single(body).start(store, "r")
    single(body).resume(store, "r")
    assert tuple(paid) == amounts


def test_a_retry_runs_the_tool_again_and_not_its_effect(store):
    paid, tries = [], itertools.count()

    def body(ctx):
        ctx.call("order", lambda: ctx.call("pay", paid.append, 5, effect=True))
        return 1 / next(tries)

    single(body, retries=1).start(store, "r")
    assert paid == [5]


def test_a_fork_does_not_give_the_step_what_its_tool_was_given(store):
    flow = single(lambda ctx: [ctx.call("outer", ctx.uuid), ctx.uuid()])
    run = flow.start(store, "r")
    assert flow.fork(store, "r", at="s", branch="f").head("f").step.returned == run.head().step.returned


def test_nor_does_a_fork_on_an_executor(store):
    ids = step(name="s")(lambda ctx: [ctx.call("outer", ctx.uuid), ctx.uuid()])
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        flow = workflow(name="w")(lambda flow: flow.parallel([ids], executor=pool))
        run = flow.start(store, "r")
        flow.fork(store, "r", at=run.head("main.1.1"), branch="f")
    assert run.head("f.1.1").step.returned == run.head("main.1.1").step.returned


def test_an_adopted_fork_still_makes_a_later_effect_like_one_inside_a_reused_call(store):
    paid = []
    first = step(name="first")(lambda ctx: ctx.call("order", lambda: ctx.call("pay", paid.append, 5, effect=True)))
    second = step(name="second")(lambda ctx: ctx.call("pay", paid.append, 5, effect=True))
    flow = workflow(name="w")(lambda flow: [flow.run(first), flow.wait("go"), flow.run(second)])
    run = flow.start(store, "r")
    flow.fork(store, "r", at="first", branch="f")
    run.adopt("f")
    run.send("go", 1)
    flow.resume(store, "r")
    assert paid == [5, 5]
