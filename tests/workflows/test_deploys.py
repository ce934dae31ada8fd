"""Runs that outlive the code, or the settings, that started them."""

import pytest

import gitstate
from gitstate import step, workflow


class Crash(BaseException):
    pass


@step
def note(ctx, text):
    ctx.append("outputs/notes", text)


def version(body):
    return workflow(name="w", rules={"outputs/notes": "append"})(body)


@version
def old(flow):
    for turn in range(2):
        flow.run(note, f"turn {turn}")
        flow.wait("go")


@version
def new(flow):
    for turn in range(2):
        if flow.patched("check"):
            flow.run(note, "check")
        flow.run(note, f"turn {turn}")
        flow.wait("go")
    if flow.patched("goodbye"):
        flow.run(note, "goodbye")


def finish(flow, run):
    while run.status() == "waiting":
        run.send("go", 1)
        flow.resume(gitstate.Store(run.path.parent), run.name)
    return run.head().get("outputs/notes")


def test_patched_is_false_only_over_history_that_lacks_it(store):
    assert finish(old, old.start(store, "finished")) == ["turn 0", "turn 1"]
    assert finish(new, old.start(store, "waiting")) == ["turn 0", "check", "turn 1", "goodbye"]
    assert finish(new, new.start(store, "fresh")) == ["check", "turn 0", "check", "turn 1", "goodbye"]
    for name, steps in [("finished", 2), ("waiting", 4), ("fresh", 5)]:
        before = store.open(name).branches()
        assert new.replay(store, name).steps == steps
        assert new.resume(store, name).branches() == before
    run = new.fork(store, "waiting", at="note#3", branch="f")
    assert run.head("f").state_id == run.head().state_id


def test_the_condition_can_be_removed_for_runs_that_took_it(store):
    @version
    def final(flow):
        for turn in range(2):
            flow.run(note, "check")
            flow.run(note, f"turn {turn}")
            flow.wait("go")

    assert finish(final, new.start(store, "r")) == ["check", "turn 0", "check", "turn 1"]


def test_a_patch_that_removes_the_last_step_replays_in_lanes_too(store):
    def lane(flow):
        if not flow.patched("quiet"):
            flow.run(note, "noise")

    outer = version(lambda flow: flow.parallel([workflow(lane)] * 2))
    assert outer.start(store, "r").head().get("outputs") == {}
    assert outer.replay(store, "r").steps == 0


def test_a_step_put_before_a_waiting_fan_out_needs_a_patch(store):
    asking = workflow(name="asking")(lambda flow: flow.wait("go"))
    run = version(lambda flow: flow.parallel([asking])).start(store, "r")
    for changed in (lambda flow: [flow.run(note, "x"), flow.parallel([asking])], lambda flow: None):
        with pytest.raises(gitstate.ReplayDivergence):
            version(changed).resume(store, "r")
    run.send("go", 1)
    patched = version(lambda flow: [flow.patched("x") and flow.run(note, "x"), flow.parallel([asking])])
    assert (patched.resume(store, "r").status(), run.head().get("outputs")) == ("done", {})


@pytest.mark.parametrize("in_lane", [False, True])
def test_a_step_put_before_a_payment_that_crashed_does_not_pay_twice(store, in_lane):
    paid = []

    @step
    def pay(ctx):
        ctx.call("pay", paid.append, ctx.key("pay"), effect=True)
        if ctx.deps:
            raise Crash

    def paying(flow):
        return flow.parallel([pay]) if in_lane else flow.run(pay)

    for name in ("patched", "unpatched"):
        with pytest.raises(Crash):
            version(paying).start(store, name, deps="crash")
    patched = version(lambda flow: [flow.patched("x") and flow.run(note, "x"), paying(flow)])
    assert patched.resume(store, "patched").status() == "done"
    unpatched = version(lambda flow: [flow.run(note, "x"), paying(flow), paying(flow)])
    for _ in range(2):
        with pytest.raises(gitstate.EffectBlocked, match="already begun"):
            unpatched.resume(store, "unpatched")
    assert len(paid) == 2
    assert unpatched.resume(store, "unpatched", allow_effects=True).status() == "done"


def test_a_finished_run_says_so_before_it_runs_a_new_step(store):
    run = version(lambda flow: flow.run(note, "a")).start(store, "r")
    longer = version(lambda flow: [flow.run(note, "a"), flow.run(note, "b")])
    with pytest.raises(gitstate.WorkflowWarning, match=r"had finished.*'note'"):  # the tests make warnings errors
        longer.resume(store, "r")
    assert (run.status(), run.head().get("outputs/notes")) == ("done", ["a"])
    with pytest.warns(gitstate.WorkflowWarning):
        assert longer.resume(store, "r").head().get("outputs/notes") == ["a", "b"]


def test_a_branch_keeps_its_model_until_told_otherwise(store, model, monkeypatch):
    ask = step(name="ask")(lambda ctx, turn: ctx.llm(f"Turn {turn}").text)
    chat = version(lambda flow: [[flow.wait("go"), flow.run(ask, turn)] for turn in range(9)])

    def next_model(name="r", branch="main", **options):
        store.open(name).send("go", 1, branch=branch)
        chat.resume(store, name, branch=branch, **options)
        return model.requests[-1].body["model"]

    monkeypatch.setenv("GITSTATE_MODEL", "small")
    run = chat.start(store, "r", model="big")
    assert next_model() == "big"
    chat.fork(store, "r", at=run.head(), branch="same")
    chat.fork(store, "r", at=run.head(), branch="other", model="other")
    assert [next_model(branch=branch) for branch in ("same", "other", "main")] == ["big", "other", "big"]
    chat.resume(store, "r", model="huge")  # it only goes on waiting
    assert [next_model(), next_model(model="tiny"), next_model()] == ["huge", "tiny", "tiny"]
    assert chat.replay(store, "r").steps == 5
    run.adopt("other")
    assert next_model() == "other"
    chat.start(store, "unnamed")
    assert next_model("unnamed") == "small"
    monkeypatch.setenv("GITSTATE_MODEL", "changed")
    assert next_model("unnamed") == "small"


@pytest.mark.parametrize("is_nested", [False, True])
def test_no_lane_runs_when_another_has_parted_from_its_record(store, is_nested):
    paid = []

    @step
    def pay(ctx, who):
        if who == "closed":
            raise ValueError(who)
        ctx.call("pay", paid.append, who, effect=True)

    item = workflow(name="item")(lambda flow, who: flow.run(pay, who)) if is_nested else pay

    def paying(*people):
        return workflow(name="w")(lambda flow: flow.parallel(map(item.bind, people)))

    with pytest.raises(ValueError, match="closed"):
        paying("ann", "closed").start(store, "r")
    before = store.open("r").branches()
    with pytest.raises(gitstate.ReplayDivergence, match="other arguments"):
        paying("bob", "ann").resume(store, "r")
    assert (paid, store.open("r").branches()) == (["ann"], before)


@pytest.mark.parametrize("then_fails", [False, True])
def test_an_item_that_moves_into_a_failed_lane_does_not_repeat_its_effect(store, then_fails):
    paid, closed = [], ["closed", "bob"]

    @step
    def pay(ctx, who):
        if who not in closed:
            ctx.call("pay", paid.append, who, effect=True)
        if who in closed or (closed and then_fails):
            raise ValueError(who)

    def paying(*people):
        return workflow(name="w")(lambda flow: flow.parallel(map(pay.bind, people)))

    with pytest.raises(ValueError, match="closed"):
        paying("closed", "bob", "ann").start(store, "r")
    closed.clear()
    with pytest.raises(gitstate.EffectBlocked, match="already begun"):
        paying("bob", "ann").resume(store, "r")
    assert paid == ["ann", "bob"]
