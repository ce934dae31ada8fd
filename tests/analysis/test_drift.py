import itertools
import uuid
from unittest import mock

import pytest

import gitstate
from gitstate._analysis import variation


def verdicts(report):
    return [(step.name, step.verdict, step.cause) for step in report.steps]


def counting(*values):
    return itertools.cycle(values).__next__


@gitstate.step
def pick(ctx):
    ctx.set("outputs/pick", ctx.call("pick", ctx.deps["pick"]))


@gitstate.step
def echo(ctx):
    ctx.set("outputs/echo", ctx.get("outputs/pick"))


@gitstate.step
def fixed(ctx):
    ctx.set("outputs/fixed", ctx.llm("Always", temperature=None).text)


@gitstate.step
def pay(ctx):
    ctx.call("pay", ctx.deps["pay"], ctx.get("outputs/pick"), ctx.key("pay"), effect=True)


def in_order(*steps):
    return gitstate.workflow(lambda flow: [flow.run(step) for step in steps])


def test_steps_are_stable_sources_or_downstream(model):
    @gitstate.step(creative=True)
    def muse(ctx):
        ctx.set("outputs/poem", ctx.llm("Muse", temperature=0.9).text)

    poems = counting("a", "b", "c")
    model.respond = lambda body: poems() if body.get("temperature") else "same"
    report = gitstate.drift(in_order(fixed, pick, echo, muse), {"goal": "g"}, 4, deps={"pick": counting(1, 2)})
    assert [(s.name, s.verdict, s.cause, s.variants, s.temperatures) for s in report.steps] == [
        ("fixed", "stable", None, 1, [None]),
        ("pick", "source", "tool_result", 2, []),
        ("echo", "downstream", None, 2, []),
        ("muse", "source", "model_answer", 3, [0.9]),
    ]
    assert (report.final_states, list(report.runs.values()), len(model.requests)) == (4, ["done"] * 4, 8)


def test_a_downstream_step_that_varies_on_equal_input_is_a_source():
    @gitstate.step
    def noisy(ctx):
        ctx.set("outputs/noisy", [ctx.get("outputs/pick"), ctx.deps["clock"]()])

    deps = {"pick": counting(1, 2, 2), "clock": itertools.count().__next__}
    assert verdicts(gitstate.drift(in_order(pick, noisy), n=3, deps=deps))[1] == ("noisy", "source", "unrecorded")


def test_a_step_is_a_source_if_one_request_gets_two_answers_though_its_input_always_differs():
    @gitstate.step
    def stamp(ctx):
        ctx.set("outputs/stamp", [ctx.call("show", str, ctx.get("outputs/pick")), ctx.random()])

    report = gitstate.drift(in_order(pick, stamp), n=2, deps={"pick": counting(1, 2)})
    assert verdicts(report)[1] == ("stamp", "source", "tool_result")


def test_a_step_that_only_some_runs_reach_is_downstream():
    @gitstate.workflow
    def maybe(flow):
        flow.run(pick)
        flow.parallel([echo] * flow.get("outputs/pick"))

    report = gitstate.drift(maybe, n=3, deps={"pick": counting(0, 1, 1)})
    assert [(step.name, step.verdict, step.runs) for step in report.steps] == [
        ("pick", "source", 3),
        ("echo", "downstream", 2),
    ]


def test_an_effect_happens_once_and_a_different_one_stops_its_run(store):
    paid = []
    deps = {"pick": counting(5, 5, 7), "pay": lambda amount, key: paid.append(amount)}
    report = gitstate.drift(in_order(pick, pay), n=3, store=store, deps=deps)
    assert paid == [5]
    assert list(report.runs.values()) == ["done", "done", "failed"]
    assert [error.partition(":")[0] for error in report.errors.values()] == ["EffectBlocked"]
    assert store.list() == list(report.runs)


def test_effects_can_be_allowed():
    paid = []
    deps = {"pick": counting(5, 7), "pay": lambda amount, key: paid.append(amount)}
    assert gitstate.drift(in_order(pick, pay), n=2, deps=deps, allow_effects=True).errors == {}
    assert paid == [5, 7]


def test_a_step_that_sometimes_fails_is_a_source_and_one_that_always_does_raises():
    divisor = counting(0, 1, 1)
    report = gitstate.drift(in_order(pick, echo), n=3, deps={"pick": lambda: 1 // divisor()})
    assert verdicts(report) == [("pick", "source", "failure"), ("echo", "downstream", None)]
    with pytest.raises(ZeroDivisionError):
        gitstate.drift(in_order(pick), n=2, deps={"pick": lambda: 1 // 0})


@pytest.mark.parametrize("n", [1, True, "5", 10**9])
def test_a_useless_number_of_runs_is_refused(n):
    with pytest.raises(gitstate.InvalidArgument, match="number of runs"):
        gitstate.drift(in_order(pick), n=n)


def test_many_unlike_runs_are_not_all_compared_with_each_other(store):
    runs = [store.create(f"r{number}") for number in range(40)]
    for number, run in enumerate(runs):
        run.commit(run.head(), "pick", set={"choice": min(number, 29), "session": str(uuid.uuid4())})
    with mock.patch.object(variation, "Pair", wraps=variation.Pair) as pairs:
        (step,) = gitstate.drift(runs).steps
    assert (step.verdict, step.variants) == ("source", 30)
    assert pairs.call_count < 10 * len(runs)
