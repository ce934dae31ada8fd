import asyncio
import datetime
import threading
import time

import pydantic
import pytest

import gitstate
from gitstate import step, workflow


def names(run, branch="main"):
    return [snapshot.step.name for snapshot in reversed(run.log(branch))]


def start(store, *steps, state=None, **options):
    @workflow(**options)
    def flow_of(flow):
        for one in steps:
            flow.run(one)

    return flow_of.start(store, "r", state)


def test_a_run_starts_with_the_standard_state_and_records_reads_and_writes(store):
    @step
    def plan(ctx):
        ctx.set("outputs/plan", [ctx.get("goal")])
        assert ctx.get("outputs/plan") == ["travel"]
        ctx.decide("scope", "small", why="time")

    run = start(store, plan, state={"goal": "travel"})
    assert run.head().state == {
        "goal": "travel",
        "current_step": "plan",
        "outputs": {"plan": ["travel"]},
        "decisions": [{"name": "scope", "value": "small", "why": "time", "step": "plan"}],
        "variables": {},
    }
    assert (run.head().step.reads, run.head().step.writes) == (["goal"], ["outputs/plan", "decisions"])
    assert (run.status(), names(run)) == ("done", ["start", "plan"])


def test_return_values_are_round_tripped_and_typed_on_request(store):
    class Day(pydantic.BaseModel):
        date: datetime.date

    got = []

    @workflow
    def flow_of(flow):
        got.append(flow.run(step(name="a")(lambda ctx, n: (n, n)), 2))
        got.append(flow.run(step(name="b", returns=Day)(lambda ctx: Day(date="2026-01-02"))))

    flow_of.start(store, "r")
    flow_of.resume(store, "r")
    assert got == [[2, 2], Day(date="2026-01-02")] * 2


@pytest.mark.parametrize(
    ("options", "body", "complaint"),
    [
        ({"reads": ["goal"]}, lambda ctx: ctx.get("outputs"), "reads 'outputs'"),
        ({"reads": ["outputs/a"]}, lambda ctx: ctx.get("outputs"), "reads 'outputs'"),
        ({"writes": ["outputs/a"]}, lambda ctx: ctx.set("outputs/b", 1), "writes 'outputs/b'"),
        ({"writes": ["outputs"]}, lambda ctx: ctx.decide("a", 1), "writes 'decisions'"),
        ({}, lambda ctx: ctx.set("decisions", []), "decisions only grow"),
        ({}, lambda ctx: ctx.delete("decisions/0"), "decisions only grow"),
        ({}, lambda ctx: ctx.set("current_step", "x"), "the runner keeps"),
        ({}, lambda ctx: [ctx.decide("a", 1), ctx.decide("a", 2)], "without a reason"),
    ],
)
def test_policy_violations_fail_the_step(store, options, body, complaint):
    with pytest.raises(gitstate.PolicyViolation, match=complaint):
        start(store, step(name="s", retries=2, **options)(body))
    assert store.open("r").head().state_id == store.open("r").at("v1").state_id


def test_a_decision_is_superseded_not_edited(store):
    first = step(name="a")(lambda ctx: ctx.decide("db", "sqlite"))
    second = step(name="b")(lambda ctx: ctx.decide("db", ctx.decision("db") + "3", why="newer"))
    decisions = start(store, first, second).head().get("decisions")
    assert [(d["value"], d.get("supersedes")) for d in decisions] == [("sqlite", None), ("sqlite3", "sqlite")]


def test_a_failure_is_kept_without_its_writes_or_credentials(store, monkeypatch):
    monkeypatch.setenv("VENDOR_API_KEY", "hunter2hunter2")

    @step
    def broken(ctx):
        ctx.set("outputs/half", 1)
        raise ValueError("refused: " + "hunter2" * 2)

    with pytest.raises(ValueError, match="refused"):
        start(store, broken)
    run = store.open("r")
    assert (run.status(), run.head().get("outputs")) == ("failed", {})
    assert (run.head().step.kind, run.head().step.error["message"]) == ("failure", "refused: [redacted]")


def test_each_retry_starts_from_the_snapshot_and_asks_again(store):
    answers, paid = iter([1, 2, 3]), []

    @step(retries=2)
    def flaky(ctx):
        ctx.call("pay", paid.append, 5, effect=True)
        ctx.append("outputs/seen", ctx.call("next", lambda: next(answers)))
        if ctx.get("outputs/seen") != [3]:
            raise RuntimeError("not yet")

    assert start(store, flaky).head().get("outputs/seen") == [3]
    assert paid == [5]


def test_a_step_that_timed_out_cannot_write_later(store):
    release, ended, errors = threading.Event(), threading.Event(), []

    @step(timeout=0.05)
    def slow(ctx):
        release.wait(10)
        try:
            ctx.set("outputs/late", 1)
        except gitstate.InvalidArgument as error:
            errors.append(error)
        ended.set()

    with pytest.raises(gitstate.StepTimeout):
        start(store, slow)
    release.set()
    assert ended.wait(10) and errors
    assert store.open("r").head().get("outputs") == {}


def test_an_async_step_that_times_out_is_cancelled(store):
    cleaned = []

    @step(timeout=0.2)
    async def slow(ctx):
        try:
            await asyncio.sleep(30)
        finally:
            cleaned.append(True)

    with pytest.raises(gitstate.StepTimeout):
        start(store, slow)
    assert cleaned


def test_async_steps_run_on_the_callers_loop_with_deps_and_events(store):
    events = []

    @step
    async def fetch(ctx, n):
        assert asyncio.get_running_loop() is ctx.deps
        ctx.emit(n)
        ctx.append("outputs/all", await ctx.acall("sleep", asyncio.sleep, 0, n))

    @workflow(rules={"outputs/all": "append"})
    async def gather(flow):
        await flow.run(fetch, 0)
        await flow.parallel(fetch.bind(n) for n in (1, 2))
        await flow.wait("go", into="variables/go")

    async def main():
        loop = asyncio.get_running_loop()
        runs = await asyncio.gather(
            *(gather.astart(store, f"r{n}", deps=loop, on_event=events.append) for n in range(3))
        )
        runs[0].send("go", True)
        return await gather.aresume(store, "r0", deps=loop)

    run = asyncio.run(main())
    assert (run.head().get("outputs/all"), run.head().get("variables/go"), run.status()) == ([0, 1, 2], True, "done")
    assert sorted(event.data for event in events if event.kind == "emit") == [0, 0, 0, 1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize("delay", [0, 0.003, 0.01, 0.02, 0.04])
def test_a_cancelled_run_leaves_a_whole_head_and_no_lock(store, delay):
    @step
    async def count(ctx):
        ctx.append("outputs/n", len(ctx.get("outputs/n", [])))

    @workflow
    async def counting(flow):
        for _ in range(20):
            await flow.run(count)

    async def main():
        task = asyncio.create_task(counting.astart(store, "r"))
        await asyncio.sleep(delay)
        task.cancel()
        await asyncio.wait([task])
        return await counting.aresume(store, "r")

    run = asyncio.run(main())
    assert run.head().get("outputs/n") == list(range(20))
    assert not list(run.path.glob("refs/**/*.lock"))


def test_a_second_runner_is_refused_and_an_answer_sent_meanwhile_survives(store):
    @step
    def work(ctx):
        run = store.open("r")
        assert run.status() == "running"
        with pytest.raises(gitstate.RunBusy):
            approved.resume(store, "r")
        run.send("approval", "yes")
        ctx.set("outputs/work", 1)

    @workflow
    def approved(flow):
        flow.run(work)
        flow.wait("approval", into="outputs/approval")

    assert approved.start(store, "r").head().get("outputs") == {"work": 1, "approval": "yes"}


def test_the_schema_is_checked_with_its_own_validators(store):
    class State(pydantic.BaseModel):
        goal: str
        total: int = 0

        @pydantic.field_validator("total")
        @classmethod
        def even(cls, total):
            assert total % 2 == 0, "must be even"
            return total

    set_total = step(name="total")(lambda ctx, n: ctx.set("total", n))
    with pytest.raises(gitstate.InvalidState, match=r"'total'.*must be even"):
        start(store, set_total.bind(2), set_total.bind(3), state={"goal": "g"}, schema=State)
    state = store.open("r").head().state
    assert (state["total"], list(state)) == (2, ["goal", "current_step", "outputs", "decisions", "variables", "total"])


def test_a_schema_that_forbids_extras_replaces_the_standard_state(store):
    class State(pydantic.BaseModel, extra="forbid"):
        total: int = 0

    assert start(store, step(name="s")(lambda ctx: ctx.set("total", 1)), schema=State).head().state == {"total": 1}


def test_a_large_state_warns_once_naming_the_heaviest_path(store):
    hoard = step(name="hoard")(lambda ctx: ctx.append("outputs/pages", "x" * 3000))
    with pytest.warns(gitstate.StateBudgetWarning, match="heaviest paths are 'outputs/pages'") as caught:
        start(store, hoard, hoard, hoard, budget=4096)
    assert len(caught) == 1


POEM = "The moon is a lantern tonight\nand the sea is its wick"


@pytest.mark.parametrize(
    "use",
    [
        lambda flow, later, returned: flow.run(later, "outputs/poem"),
        lambda flow, later, returned: flow.run(later, "outputs"),
        lambda flow, later, returned: flow.run(later, "goal", flow.get("outputs/poem")),
        lambda flow, later, returned: flow.run(later, "goal", f"Translate: {flow.get('outputs')['poem']}".upper()),
        lambda flow, later, returned: flow.parallel([later.bind("goal", {"text": returned})]),
        lambda flow, later, returned: flow.parallel([later.bind("outputs/poem")]),
    ],
)
@pytest.mark.parametrize("declared", [False, True])
def test_creative_output_reaches_only_steps_that_say_so(store, use, declared):
    @step(creative=True)
    def write(ctx):
        ctx.set("outputs/poem", POEM)
        return "A title for it"

    later = step(name="later", reads_creative=declared)(lambda ctx, path, extra=None: ctx.get(path) and None)

    @workflow
    def poet(flow):
        [returned] = flow.parallel([write])
        flow.run(later, "goal", "harmless")
        use(flow, later, returned)

    if declared:
        assert any(snapshot.step.reads_creative for snapshot in poet.start(store, "r").log())
    else:
        with pytest.raises(gitstate.PolicyViolation, match="creative step 'write'"):
            poet.start(store, "r")
        with pytest.raises(gitstate.PolicyViolation):
            poet.resume(store, "r")


def test_mistakes_are_explained(store):
    plan = step(name="plan")(lambda ctx, topic: None)
    with pytest.raises(gitstate.InvalidArgument, match="called directly"):
        plan("x")
    with pytest.raises(gitstate.InvalidArgument, match="missing a required argument: 'topic'"):
        plan.bind()
    with pytest.raises(gitstate.InvalidArgument, match="takes a list"):
        step(reads="goal")(time.time)
    with pytest.raises(gitstate.InvalidState, match="deps="):
        start(store, plan.bind(object()))
