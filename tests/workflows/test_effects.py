import asyncio
import contextlib
import threading

import pytest

import gitstate
from gitstate import step, workflow
from support.git import git


class Crash(BaseException):
    pass


def single(body, **options):
    return workflow(name="w")(lambda flow: flow.run(step(name="s", **options)(body)))


nothing = step(name="nothing")(lambda ctx: None)


@pytest.mark.parametrize("retries", [0, 2])
def test_an_effect_whose_result_cannot_be_recorded_is_not_repeated(store, retries):
    paid = []
    flow = single(lambda ctx: ctx.call("pay", lambda: paid.append(1) or object(), effect=True), retries=retries)
    with pytest.raises(gitstate.EffectBlocked if retries else gitstate.InvalidState):
        flow.start(store, "r")
    with pytest.raises(gitstate.EffectBlocked, match="outcome is unknown"):
        flow.resume(store, "r")
    assert paid == [1]


def wrapped_reset():
    raise RuntimeError("the SDK's own error") from ConnectionResetError()


def timed_out():
    raise TimeoutError


@pytest.mark.parametrize("tool", [timed_out, wrapped_reset, object])
def test_a_steps_own_loop_cannot_repeat_an_effect_with_no_outcome(store, tool):
    made = []

    def insist(ctx, tries):
        for _ in range(tries):
            with contextlib.suppress(Exception):
                ctx.call("pay", lambda: made.append(1) or tool(), effect=True)

    with pytest.raises(gitstate.EffectBlocked):
        single(lambda ctx: insist(ctx, 3)).start(store, "r")
    once = single(lambda ctx: insist(ctx, 1))
    once.start(store, "once")
    assert (once.replay(store, "once").calls, made) == (1, [1, 1])


def test_a_cancelled_effect_is_not_repeated(store):
    async def insist(ctx):
        for _ in range(2):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ctx.acall("pay", asyncio.sleep, 60, effect=True), 0.01)

    with pytest.raises(gitstate.EffectBlocked):
        single(insist).start(store, "r")


def test_of_two_equal_effects_the_one_in_flight_stays_unknown(store):
    begun = threading.Event()

    def stuck():
        begun.set()
        raise Crash

    def both(ctx):
        with contextlib.suppress(Crash):
            ctx.call("pay", stuck, effect=True)
        ctx.call("pay", int, effect=True)
        raise Crash

    with pytest.raises(Crash):
        single(both).start(store, "r")
    with pytest.raises(gitstate.EffectBlocked):
        single(lambda ctx: [ctx.call("pay", int, effect=True) for _ in "ab"]).resume(store, "r")


@pytest.fixture
def payments():
    paid = []
    pay = step(name="pay")(lambda ctx, n: ctx.call("pay", paid.append, n, effect=True))
    return paid, workflow(name="w")(lambda flow: [flow.run(pay, n) for n in range(3)])


def test_a_fork_in_a_series_of_payments_reuses_the_later_ones(store, payments):
    paid, flow = payments
    flow.start(store, "r")
    assert (flow.fork(store, "r", at="pay#2", branch="alt").status("alt"), paid) == ("done", [0, 1, 2])


@pytest.mark.parametrize("how", ["branch", "roll back"])
def test_going_back_without_a_fork_repeats_no_effect(store, payments, how):
    paid, flow = payments
    run = flow.start(store, "r")
    branch = run.branch("alt", "pay#1").branch if how == "branch" else run.adopt("pay#1").branch
    assert (flow.resume(store, "r", branch=branch).status(branch), paid) == ("done", [0, 1, 2])


@pytest.mark.parametrize("in_flight", [False, True])
def test_an_adoption_remembers_the_effect_of_a_step_that_never_committed(store, in_flight):
    paid = []

    def crash():
        raise Crash

    def pay(ctx):
        ctx.call("pay", lambda: paid.append(1) or (in_flight and ctx.deps and crash()), effect=True)
        return ctx.deps and crash()

    flow = workflow(name="w")(lambda flow: [flow.run(nothing), flow.run(step(pay))])
    with pytest.raises(Crash):
        flow.start(store, "r", deps="crash")
    with contextlib.suppress(gitstate.EffectBlocked):
        flow.fork(store, "r", at="nothing", branch="alt")
    store.open("r").adopt("alt")
    with pytest.raises(gitstate.EffectBlocked) if in_flight else contextlib.nullcontext():
        flow.resume(store, "r")
    assert paid == [1]


def test_an_effect_allowed_in_place_of_another_clears_the_way_for_later_ones(store):
    paid = []
    pay = step(name="pay")(lambda ctx, n: ctx.call("pay", paid.append, [n, ctx.get("goal")], effect=True))
    flow = workflow(name="w")(lambda flow: [flow.run(pay, 1), flow.wait("more"), flow.run(pay, 2)])
    run = flow.start(store, "r", {"goal": "old"})
    flow.fork(store, "r", at="pay", branch="alt", set={"goal": "new"}, allow_effects=True)
    run.adopt("alt")
    run.send("more", True)
    assert (flow.resume(store, "r").status(), paid) == ("done", [[1, "old"], [1, "new"], [2, "new"]])


def test_an_answer_used_by_a_branch_that_an_adoption_set_aside_is_not_used_again(store):
    asks = workflow(name="asks")(lambda flow, name: flow.wait(name, ask=flow.get("goal")))
    flow = workflow(name="w")(lambda flow: [flow.run(nothing), flow.parallel([asks.bind("a"), asks.bind("b")])])
    run = flow.start(store, "r", {"goal": "pay 5"})
    run.send("a", "approved")
    flow.resume(store, "r")
    flow.fork(store, "r", at="nothing", branch="alt", set={"goal": "pay 500"})
    run.adopt("alt")
    assert [wait.name for wait in flow.resume(store, "r").waits()] == ["a", "b"]


def test_a_copy_without_calls_resumes_but_repeats_no_effect(store):
    paid = []
    flow = single(lambda ctx: [ctx.call("pay", paid.append, 1, effect=True), 1 / ctx.deps])
    with pytest.raises(ZeroDivisionError):
        flow.start(store, "r", deps=0)
    git(store.path, "clone", "--quiet", "--bare", "--single-branch", "r.git", "copy.git")
    with pytest.raises(gitstate.EffectBlocked, match="lacks the record"):
        flow.resume(store, "copy", deps=1)
    with pytest.raises(gitstate.EffectBlocked):
        flow.fork(store, "copy", at="s", branch="alt", deps=1)
    assert paid == [1]
    assert flow.resume(store, "copy", deps=1, allow_effects=True).status() == "done"


def test_a_fork_reuses_an_error_that_a_finished_step_got_past(store):
    def charge(ctx):
        try:
            ctx.call("charge", lambda: 1 / ctx.deps, effect=True)
        except ZeroDivisionError:
            ctx.set("outputs/declined", True)

    run = single(charge).start(store, "r", deps=0)
    assert single(charge).fork(store, "r", at="s", branch="alt", deps=1).head("alt").state == run.head().state


def test_a_step_that_swallows_a_blocked_effect_makes_no_other(store):
    sent = []

    def careless(ctx):
        for name, tool in [("pay", timed_out), ("pay", timed_out), ("email", lambda: sent.append(1))]:
            with contextlib.suppress(Exception):
                ctx.call(name, tool, effect=True)

    with pytest.raises(gitstate.EffectBlocked):
        single(careless).start(store, "r")
    assert sent == []


def test_an_attempt_that_has_timed_out_begins_no_effect_beside_its_retry(tmp_path):
    paid, tries, retried, ended = [], [], threading.Event(), threading.Event()

    def slow_redactor(text):
        if text == "first" and not retried.is_set() and len(tries) == 1:
            retried.wait(60)
        return text

    def body(ctx):
        tries.append(1)
        if len(tries) > 1:
            retried.set()
            ended.wait(60)
        try:
            ctx.call("pay", paid.append, "first", effect=True)
        finally:
            ended.set()

    with gitstate.Store(tmp_path, redact=slow_redactor) as other, contextlib.suppress(gitstate.StepTimeout):
        single(body, retries=1, timeout=0.5).start(other, "r")
    assert len(tries) == 2 and len(paid) <= 1
