import random
import threading
import time

import pytest

import gitstate
from gitstate import step, workflow

RULES = {"outputs/items": "append", "outputs/count": "sum"}


@step
def add(ctx, item):
    ctx.deps and ctx.deps(item)
    ctx.append("outputs/items", item)
    ctx.set("outputs/count", ctx.get("outputs/count", 0) + 1)
    return item


def failing_on(bad, ran):
    def hook(item):
        ran.append(item)
        if item in bad:
            raise KeyError(item)

    return hook


def test_eight_branches_really_overlap_and_each_counts(store):
    barrier = threading.Barrier(8, timeout=20)
    fan = workflow(name="fan", rules=RULES)(lambda flow: flow.parallel([add.bind("same")] * 8))
    run = fan.start(store, "r", deps=lambda item: barrier.wait())
    assert run.head().get("outputs") == {"items": ["same"] * 8, "count": 8}
    assert run.head().parents[1:] == [run.head(f"main.1.{n}").id for n in range(1, 9)]


def test_limit_bounds_concurrency(store):
    active, peak = [], []

    def hook(item):
        active.append(item)
        time.sleep(0.01)
        peak.append(len(active))
        active.remove(item)

    workflow(name="fan", rules=RULES)(lambda flow: flow.parallel(map(add.bind, range(8)), limit=2)).start(
        store, "r", deps=hook
    )
    assert max(peak) <= 2


@workflow(rules={"variables/inner": "append"})
def nested(flow, name):
    flow.run(add, name)
    flow.parallel(step(name="inner")(lambda ctx, n: ctx.append("variables/inner", n)).bind(n) for n in (name, name))
    return flow.run(add, name.upper())


@workflow(rules=RULES | {"variables/inner": "append"})
def outer(flow):
    assert flow.parallel([]) == []
    assert flow.parallel([nested.bind("a"), add.bind("b"), nested.bind("c")]) == ["A", "b", "C"]


def test_finishing_order_changes_nothing(store):
    chance = random.Random(1)
    runs = [outer.start(store, f"r{n}", deps=lambda item: time.sleep(chance.random() / 50)) for n in range(4)]
    assert len({run.head().state_id for run in runs}) == 1
    assert runs[0].head().get("outputs") == {"items": ["a", "A", "b", "c", "C"], "count": 5}
    assert outer.replay(store, "r0").steps == 9


def test_an_inner_workflows_rules_apply_to_its_own_merges(store):
    run = workflow(name="one")(lambda flow: flow.parallel([nested.bind("a")])).start(store, "r")
    assert run.head().get("variables/inner") == ["a", "a"]


def test_after_a_failure_nothing_merges_and_a_resume_reruns_only_the_failures(store):
    ran = []
    with pytest.raises(KeyError):
        outer.start(store, "r", deps=failing_on({"A"}, ran))
    run = store.open("r")
    assert (sorted(ran), len(run.log()), run.status()) == (["A", "C", "a", "b", "c"], 1, "failed")
    ran.clear()
    outer.resume(store, "r", deps=failing_on((), ran))
    assert (ran, run.head().get("outputs/items")) == (["A"], ["a", "A", "b", "c", "C"])
    assert outer.replay(store, "r").steps == 9


def test_a_correction_on_the_parent_reaches_the_branch_that_is_tried_again(store):
    needy = step(name="needy")(lambda ctx: ctx.append("outputs/items", ctx.get("variables/key")))
    fan = workflow(name="fan", rules=RULES)(lambda flow: flow.parallel([add.bind("a"), needy]))
    with pytest.raises(gitstate.PathNotFound):
        fan.start(store, "r")
    run = store.open("r")
    run.commit(run.head(), "fix", set={"variables/key": "k"})
    assert fan.resume(store, "r").head().get("outputs") == {"items": ["a", "k"], "count": 1}
    assert fan.replay(store, "r").steps == 2


@pytest.mark.parametrize("bad", [{"b"}, {"a", "b"}])
def test_collect_merges_the_successes_and_gives_the_same_results_on_resume(store, bad):
    seen, ran = [], []

    @workflow(rules=RULES)
    def fan(flow):
        seen.append(repr(flow.parallel([add.bind("a"), add.bind("b")], on_error="collect")))

    run = fan.start(store, "r", deps=failing_on(bad, ran))
    fan.resume(store, "r", deps=failing_on((), ran))
    fan.replay(store, "r")
    assert seen == [repr([KeyError(item) if item in bad else item for item in "ab"])] * 3
    assert (run.head().get("outputs/items", []), len(ran)) == (sorted({"a", "b"} - bad), 2)


def test_a_caught_fan_out_failure_stays_a_failure(store):
    @workflow(rules=RULES)
    def fan(flow):
        try:
            flow.parallel([add.bind("a"), add.bind("b")])
        except KeyError:
            flow.run(add, "instead")
        flow.wait("go")

    run = fan.start(store, "r", deps=failing_on({"b"}, []))
    run.send("go", 1)
    assert fan.resume(store, "r").head().get("outputs/items") == ["instead"]
    assert (run.status(), fan.replay(store, "r").steps) == ("done", 2)


def test_a_conflict_is_settled_by_adding_a_rule_with_no_step_run_again(store):
    ran = []

    def fan(flow):
        flow.parallel([add.bind("a"), add.bind("b")])

    with pytest.raises(gitstate.MergeConflict) as raised:
        workflow(fan).start(store, "r", deps=ran.append)
    assert [conflict.path for conflict in raised.value.conflicts] == ["outputs/items", "outputs/count"]
    run = workflow(rules=RULES)(fan).resume(store, "r", deps=ran.append)
    assert (run.head().get("outputs/count"), len(ran)) == (2, 2)


def test_on_stale_fail_refuses_an_approval_of_changed_work(store):
    approve = step(name="approve")(lambda ctx: ctx.set("outputs/ok", ctx.get("goal")))
    edit = step(name="edit")(lambda ctx: ctx.set("goal", "changed"))
    with pytest.raises(gitstate.StaleRead, match="'approve'"):
        workflow(name="w")(lambda flow: flow.parallel([approve, edit], on_stale="fail")).start(store, "r")


def test_branches_wait_separately(store):
    ask = workflow(name="ask")(lambda flow, who: flow.wait(who, ask=f"{who}?", into=f"outputs/{who}"))
    both = workflow(name="both")(lambda flow: flow.parallel([ask.bind("legal"), ask.bind("finance")]))
    run = both.start(store, "r")
    assert run.waits() == [gitstate.Wait("legal", "legal?"), gitstate.Wait("finance", "finance?")]
    with pytest.raises(gitstate.InvalidArgument, match="parallel branch"):
        run.send("finance", 1, branch="main.1.2")
    run.send("finance", 1)
    assert [wait.name for wait in both.resume(store, "r").waits()] == ["legal"]
    assert both.replay(store, "r").steps == 0
    run.send("legal", 2)
    assert (both.resume(store, "r").status(), run.head().get("outputs")) == ("done", {"legal": 2, "finance": 1})


def test_a_correction_reaches_a_failure_in_a_nested_fan_out(store):
    first = step(name="first")(lambda ctx: ctx.set("outputs/first", 1))
    needy = step(name="needy")(lambda ctx: ctx.set("outputs/copy", ctx.get("extra")))
    inner = workflow(name="inner")(lambda flow: [flow.run(first), flow.parallel([needy])])
    outer = workflow(name="w")(lambda flow: flow.parallel([inner]))
    with pytest.raises(gitstate.PathNotFound):
        outer.start(store, "r")
    run = store.open("r")
    run.commit(run.head(), "correct", set={"extra": 2})
    assert outer.resume(store, "r").head().get("outputs") == {"first": 1, "copy": 2}
    assert outer.replay(store, "r").steps == 2
