import random
import time

import pytest

import gitstate
from gitstate import step, workflow
from support.git import git


@step
def plan(ctx):
    ctx.set("outputs/topics", ctx.llm(f"Topics for {ctx.get('goal')}").text.splitlines()[:2])


@step
def research(ctx, topic):
    ctx.append("outputs/notes", ctx.llm(f"About {topic}{ctx.get('variables/angle', '')}").text)


@step(creative=True)
def write(ctx):
    ctx.set("outputs/report", ctx.llm(f"Write {ctx.get('outputs/notes')}", temperature=0.9).text)


@workflow
def deep(flow, topic):
    flow.run(research, topic)
    flow.run(research, topic + " in depth")


@workflow(rules={"outputs/notes": "append"})
def report(flow):
    flow.run(plan)
    flow.parallel(deep.bind(topic) for topic in flow.get("outputs/topics"))
    flow.run(write)


def single(body):
    return workflow(name="w")(lambda flow: flow.run(step(name="s")(body)))


@pytest.fixture
def run(store, model):
    run = report.start(store, "r", {"goal": "tea"})
    model.requests.clear()
    return run


def test_a_bare_clone_replays_with_no_model_and_no_change(run, model, tmp_path, monkeypatch):
    monkeypatch.delenv("GITSTATE_MODEL")
    git(tmp_path, "clone", "--quiet", "--bare", run.path, "elsewhere/copy.git")
    files = {path: path.stat().st_mtime_ns for path in (tmp_path / "elsewhere").rglob("*")}
    assert report.replay(gitstate.Store(tmp_path / "elsewhere"), "copy") == gitstate.Replay(steps=6, calls=6)
    assert not model.requests
    assert files == {path: path.stat().st_mtime_ns for path in (tmp_path / "elsewhere").rglob("*")}


def test_a_changed_prompt_is_shown_and_never_sent(store, model):
    single(lambda ctx: ctx.llm("Be brief.\nName a tea.").text).start(store, "r")
    with pytest.raises(gitstate.ReplayDivergence) as raised:
        single(lambda ctx: ctx.llm("Be brief.\nName a wine.").text).replay(store, "r")
    assert (raised.value.step, raised.value.cause, len(model.requests)) == ("s", "code", 1)
    assert '-messages/0/content: "Name a tea."\n+messages/0/content: "Name a wine."' in raised.value.diff


def test_a_step_cannot_swallow_a_divergence(store):
    def guarded(ctx):
        try:
            ctx.call("tool", str, ctx.deps)
        except Exception:
            ctx.emit("ignored")

    single(guarded).start(store, "r", deps=1)
    with pytest.raises(gitstate.ReplayDivergence, match="another request"):
        single(guarded).replay(store, "r", deps=2)


@pytest.mark.parametrize("source", [time.time_ns, random.random, iter(range(9)).__next__])
@pytest.mark.parametrize("returned", [False, True])
def test_unrecorded_inputs_are_caught(store, source, returned):
    flow = single(lambda ctx: source() if returned else ctx.set("outputs/x", source()))
    flow.start(store, "r")
    with pytest.raises(gitstate.ReplayDivergence, match="clock, randomness, a global"):
        flow.replay(store, "r")


def test_the_recorded_ways_replay_and_repeats_keep_their_order(store, model):
    model.script("one", "two")
    flow = single(lambda ctx: [ctx.now(), ctx.random(), ctx.random(), ctx.uuid(), ctx.llm("a").text, ctx.llm("a").text])
    assert flow.start(store, "r").head().step.returned[4:] == ["one", "two"]
    assert flow.replay(store, "r").calls == 6


def test_replay_notices_extra_steps_dropped_calls_and_new_errors(store):
    single(lambda ctx: ctx.uuid() and None).start(store, "r")
    longer = workflow(name="w")(lambda flow: [flow.run(step(name=n)(lambda ctx: ctx.uuid() and None)) for n in "st"])
    for flow, complaint in [
        (longer, "not in the record"),
        (single(lambda ctx: None), "no longer makes its call 'uuid'"),
        (single(lambda ctx: 1 / 0), "now raises ZeroDivisionError"),
        (workflow(name="w")(lambda flow: 1 / 0), "workflow 'w' now raises"),
    ]:
        with pytest.raises(gitstate.ReplayDivergence, match=complaint):
            flow.replay(store, "r")


def test_a_fork_with_no_change_pays_nothing_and_fresh_pays_again(store, run, model):
    before = run.branches()
    report.fork(store, "r", at="plan", branch="same")
    assert (run.head("same").state_id, len(model.requests)) == (run.head().state_id, 0)
    report.fork(store, "r", at="write", branch="again", fresh=True)
    assert len(model.requests) == 1
    report.fork(store, "r", at="write", branch="other", model="other-model")
    assert model.requests[1].body["model"] == "other-model"
    assert before.items() <= run.branches().items()
    assert [report.replay(store, "r", branch=name).steps for name in ("same", "again", "other")] == [6, 6, 6]


def test_a_fork_inside_a_fan_out_reruns_only_that_branch_from_that_step(store, run, model):
    report.fork(store, "r", at="research#2", branch="alt", set={"variables/angle": "!"})
    assert [prompt.split()[0] for prompt in model.prompts] == ["About", "Write"]
    assert model.prompts[0].endswith("in depth!")
    old, new = (run.head(branch).get("outputs/notes") for branch in ("main", "alt"))
    assert [a == b for a, b in zip(old, new, strict=True)] == [True, False, True, True]
    assert report.replay(store, "r", branch="alt").steps == 6
    report.fork(store, "r", at="alt:research#3", branch="alt2")
    assert report.replay(store, "r", branch="alt2").steps == 6


def test_a_fork_at_the_merge_can_change_what_fans_out(store, run, model):
    topics = run.head().get("outputs/topics")
    report.fork(store, "r", at="merge deep", branch="alt", set={"outputs/topics": ["new", topics[0]]})
    assert sorted(prompt[:9] for prompt in model.prompts) == [
        "About new",
        "About new",
        "Write ['" + model.prompts[-1][8],
    ]


def test_a_fork_at_a_failure_in_an_unmerged_fan_out(store):
    ran = []

    @step
    def needy(ctx, key):
        ran.append(key)
        ctx.set(f"outputs/{key}", ctx.get(key))

    fan = workflow(name="w")(lambda flow: flow.parallel([needy.bind("goal"), needy.bind("extra")], limit=1))
    with pytest.raises(gitstate.PathNotFound):
        fan.start(store, "r")
    run = fan.fork(store, "r", at="main.1.2", branch="alt", set={"extra": 1})
    assert (run.head("alt").get("outputs"), ran) == ({"goal": "", "extra": 1}, ["goal", "extra", "extra"])
    assert (run.status(), run.status("alt")) == ("failed", "done")


def test_a_fork_with_other_code_leaves_both_histories_and_leaks_nothing(store):
    a, b, c = (step(name=name)(lambda ctx: None) for name in "ABC")
    workflow(name="w")(lambda flow: [flow.run(a), flow.run(b)]).start(store, "r").send("go", 1)
    workflow(name="w")(lambda flow: [flow.run(a), flow.run(c), flow.wait("go")]).fork(store, "r", at="B", branch="alt")
    run = gitstate.Store(store.path).open("r")
    steps = {n: [s.step.name for s in reversed(run.log(n)) if s.step.kind == "step"] for n in ("main", "alt")}
    assert (steps, run.status("alt")) == ({"main": ["A", "B"], "alt": ["A", "C"]}, "waiting")


@pytest.fixture
def refunds(store):
    paid = []
    quote = step(name="quote")(lambda ctx: ctx.set("outputs/amount", ctx.get("variables/amount", 5)))
    pay = step(name="pay")(
        lambda ctx: ctx.call("pay", lambda *a: paid.append(a[0]), ctx.get("outputs/amount"), ctx.key("k"), effect=True)
    )

    @workflow
    def refund(flow):
        flow.run(quote)
        if flow.wait("approval", ask=flow.get("outputs/amount")):
            flow.run(pay)

    refund.start(store, "r").send("approval", True)
    return refund, refund.resume(store, "r"), paid


def test_a_fork_reuses_an_effect_and_the_answer_to_the_same_question(store, refunds):
    refund, run, paid = refunds
    refund.fork(store, "r", at="quote", branch="same")
    refund.fork(store, "r", at="pay", branch="fresh", fresh=True)
    refund.fork(store, "r", at="approval", branch="again")
    assert ([run.status(name) for name in ("same", "fresh", "again")], paid) == (["done", "done", "waiting"], [5])


@pytest.mark.parametrize("adopt", [False, True])
def test_a_changed_effect_stops_a_fork_and_its_adoption(store, refunds, adopt):
    refund, run, paid = refunds
    assert refund.fork(store, "r", at="quote", branch="more", set={"variables/amount": 9}).status("more") == "waiting"
    branch = "main" if adopt else "more"
    if adopt:
        run.adopt("more")
        assert run.waits() == [gitstate.Wait("approval", 9)]
    run.send("approval", True, branch=branch)
    with pytest.raises(gitstate.EffectBlocked):
        refund.resume(store, "r", branch=branch)
    assert paid == [5]
    refund.resume(store, "r", branch=branch, allow_effects=True)
    assert (paid, run.status(branch), refund.replay(store, "r", branch=branch).steps) == ([5, 9], "done", 2)


def test_a_bad_fork_leaves_no_branch(store, run):
    before = run.branches()
    for error, options in [
        (gitstate.AmbiguousRevision, {"at": "research", "branch": "x"}),
        (gitstate.BranchExists, {"at": "plan", "branch": "main"}),
        (gitstate.InvalidArgument, {"at": "v1", "branch": "x"}),
        (gitstate.InvalidState, {"at": "research#2", "branch": "x", "set": {"goal/deeper": 1}}),
        (gitstate.PolicyViolation, {"at": "plan", "branch": "x", "set": {"decisions": []}}),
    ]:
        with pytest.raises(error):
            report.fork(store, "r", **options)
    assert run.branches() == before


def test_a_fork_adopted_in_mid_fan_out_keeps_the_work_of_its_siblings(store):
    add = step(name="add")(lambda ctx, text: ctx.append("outputs/notes", text))
    asks = workflow(name="asks")(lambda flow: flow.run(add, flow.wait("word")))
    flow = workflow(name="w", rules={"outputs/notes": "append"})(lambda flow: flow.parallel([add.bind("kept"), asks]))
    run = flow.start(store, "r")
    run.send("word", "old")
    flow.resume(store, "r")
    flow.fork(store, "r", at="word", branch="alt")
    run.adopt("alt")
    run.send("word", "new")
    events = []
    head = flow.resume(store, "r", on_event=events.append).head()
    assert (head.get("outputs/notes"), flow.replay(store, "r").steps) == (["kept", "new"], 2)
    assert [event.position for event in events if event.kind == "started"] == ["1.2.2"]
