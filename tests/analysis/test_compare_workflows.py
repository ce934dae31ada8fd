"""Comparing workflow runs: each cause is planted at a random step of a generated workflow."""

import random
from collections import Counter

import pytest

import gitstate
from gitstate._values.tagged import fingerprint


def generate(seed):
    """A plan: rounds of one step or several parallel ones. A step is its number and the earlier one that it reads."""
    chance, rounds, count = random.Random(seed), [], 0
    for width in chance.sample([1, 1, 1, 2, 3], 5):
        rounds.append([(count + n, chance.choice([None, *range(count)])) for n in range(width)])
        count += width
    return rounds


def build(plan, cause=None, at=None):
    def planted(which, number):
        return cause == which and number == at

    def gather(ctx, number, source):
        if planted("failure", number):
            raise ValueError("planted")
        seen = ctx.get(f"variables/seed{number}"), None if source is None else ctx.get(f"outputs/r{source}")
        prompt = f"{number} {seen}" + " please" * planted("prompt", number)
        reply = ctx.llm(prompt, temperature=0.2 if planted("model_settings", number) else 0)
        found = ctx.call("look", lambda key: planted("tool_result", number), ctx.key("look"))
        ctx.append("outputs/log", number)
        return [prompt, reply.text, found, planted("model_settings", number), planted("unrecorded", number)]

    @gitstate.step
    def work(ctx, number, source, extra=None):
        ctx.set(f"outputs/r{number}", [fingerprint(gather(ctx, number, source)), extra])

    @gitstate.step(name="work")
    def rewritten(ctx, number, source):
        ctx.set(f"outputs/r{number}", fingerprint(gather(ctx, number, source)).upper())

    def bound(number, source):
        extra = ["x"] * planted("arguments", number)
        return (rewritten if planted("code", number) else work).bind(number, source, *extra)

    @gitstate.step(name="work")
    def aside(ctx):
        ctx.set("outputs/aside", 1)

    @gitstate.workflow(rules={"outputs/log": "last" if cause == "merge" else "append"})
    def generated(flow):
        for steps in plan:
            if any(planted("extra_step", number) for number, _ in steps):
                flow.run(aside)
            if len(steps) == 1:
                flow.run(bound(*steps[0]))
            else:
                flow.parallel(bound(*step) for step in steps)

    return generated


def first_state(changed=None):
    return {"variables": {f"seed{number}": int(number == changed) for number in range(8)}}


def number_of(run, ref):
    return (run.at(ref.snapshot).step.args or {}).get("number")


def readers(plan, at):
    reached = {at}
    for number, source in (step for steps in plan for step in steps):
        reached |= {number} if source in reached else set()
    return reached - {at}


def run_planted(store, model, plan, cause, at):
    if cause == "model_answer":
        usual = model.respond
        model.respond = lambda body: "Odd" if body["messages"][-1]["content"].startswith(f"{at} ") else usual(body)
    try:
        build(plan, cause, at).start(store, "b", first_state(at if cause == "input" else None))
    except ValueError:
        assert cause == "failure"
    return store.open("b")


IN_A_STEP = ["code", "arguments", "prompt", "model_settings", "model_answer", "tool_result", "unrecorded", "failure"]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("cause", [*IN_A_STEP, "input", "extra_step", "merge"])
def test_a_planted_cause_is_named_with_its_step(store, model, cause, seed):
    plan, at = generate(f"{cause} {seed}"), random.Random(f"at {cause} {seed}").randrange(8)
    a = build(plan).start(store, "a", first_state())
    b = run_planted(store, model, plan, cause, at)
    first, *later = gitstate.compare(a, b).differences
    assert (first.cause, first.relation) == (cause, "first")
    followers = {number_of(a, found.a) for found in later if found.step == "work" and found.a and found.b}
    if cause == "input":
        assert (first.step, followers) == ("start", {at} | readers(plan, at))
    elif cause == "extra_step":
        turn = next(turn for turn, steps in enumerate(plan, 1) if at in dict(steps))
        assert (first.a, first.b.position, later) == (None, str(turn), [])
    elif cause == "merge":
        assert first.a.position == str(next(turn for turn, steps in enumerate(plan, 1) if len(steps) > 1))
    else:
        assert number_of(a, first.a) == number_of(b, first.b) == at
        assert cause == "failure" or followers == readers(plan, at)
    if cause != "merge":
        assert {(found.relation, *found.follows) for found in later} <= {("follows", 0)}


def test_two_runs_of_a_generated_workflow_do_not_differ(store, model):
    a, b = (build(generate(0)).start(store, name, first_state()) for name in "ab")
    found = gitstate.compare(a, b)
    assert (found.differences, found.notes, found.same_state, found.steps) == ([], [], True, 11)


def summary(a, b):
    return [(found.step, found.cause, found.relation) for found in gitstate.compare(a, b).differences]


@gitstate.step
def look(ctx, key):
    return ctx.call("look", ctx.deps.__getitem__, key)


@gitstate.step
def note(ctx, value):
    ctx.append("outputs/notes", value)


def start_both(workflow, store, a, b):
    return workflow.start(store, "a", deps=a), workflow.start(store, "b", deps=b)


def test_a_difference_is_followed_through_return_values_arguments_and_control_flow(store):
    @gitstate.workflow(rules={"outputs/notes": "append"})
    def spread(flow):
        flow.parallel(note.bind(topic) for topic in flow.run(look, "topics"))
        flow.run(note, "same")
        flow.run(look, "other")

    runs = start_both(spread, store, {"topics": ["x", "y"], "other": 1}, {"topics": ["x", "z", "w"], "other": 2})
    assert summary(*runs) == [
        ("look", "tool_result", "first"),
        ("note", "upstream", "follows"),
        ("note", "extra_step", "follows"),
        ("merge note", "upstream", "follows"),
        ("look", "tool_result", "independent"),
    ]


def test_an_extra_turn_follows_from_what_the_workflow_read(store):
    @gitstate.step
    def judge(ctx, turn):
        ctx.set("variables/good", ctx.call("judge", lambda turn: turn >= ctx.deps, turn))

    @gitstate.workflow
    def loop(flow):
        turn = 0
        while not flow.get("variables/good", False):
            flow.run(judge, turn := turn + 1)
        flow.run(note, "done")

    found = gitstate.compare(*start_both(loop, store, 2, 3))
    assert [(d.cause, d.relation, d.b.position) for d in found.differences] == [
        ("tool_result", "first", "2"),
        ("extra_step", "follows", "3"),
    ]


def test_a_branch_that_failed_and_was_left_out_is_the_cause_not_the_merge(store):
    @gitstate.workflow
    def branch(flow, key):
        flow.run(note, key)
        flow.run(look, key)

    @gitstate.workflow(rules={"outputs/notes": "append"})
    def tolerant(flow):
        flow.parallel((branch.bind(key) for key in "xyz"), on_error="collect")

    runs = start_both(tolerant, store, dict.fromkeys("xyz"), dict.fromkeys("xz"))
    assert summary(*runs) == [("look", "failure", "first"), ("merge branch", "upstream", "follows")]
    assert "KeyError" in gitstate.compare(*runs).first.detail
    assert [part.added for part in gitstate.blame(runs[1], "outputs/notes").contributors] == [["x"], ["z"]]


def test_a_failure_that_was_resumed_is_a_note(store):
    @gitstate.workflow
    def both(flow):
        flow.parallel(look.bind(key) for key in "xy")

    a = both.start(store, "a", deps={"x": 1, "y": 2})
    with pytest.raises(KeyError):
        both.start(store, "b", deps={"x": 1})
    assert summary(a, store.open("b")) == [("look", "failure", "first"), ("merge look", "missing_step", "follows")]
    found = gitstate.compare(a, both.resume(store, "b", deps={"x": 1, "y": 2}))
    assert found.differences == []
    assert [text[:38] for text in found.notes] == ["Step 'look' failed in b with KeyError:"]


def test_an_answer_to_a_wait(store):
    @gitstate.workflow
    def approval(flow):
        flow.run(note, flow.wait("approve", ask="May I?"))

    for name, answer in {"a": True, "b": False}.items():
        approval.start(store, name).send("approve", answer)
    runs = [approval.resume(store, name) for name in "ab"]
    assert summary(*runs) == [("approve", "answer", "first"), ("note", "upstream", "follows")]


@pytest.mark.parametrize("at", ["greet#1", "greet#2"])
def test_a_fork_differs_by_its_edit(store, model, at):
    @gitstate.step
    def greet(ctx, who):
        ctx.set(f"outputs/{who}", ctx.llm(f"Greet {who}, {ctx.get('goal')}").text)

    @gitstate.workflow
    def greetings(flow):
        flow.run(note, "hello")
        flow.parallel(greet.bind(who) for who in ("x", "y"))

    run = greetings.start(store, "r", {"goal": "warmly"})
    greetings.fork(store, "r", at=at, branch="same")
    greetings.fork(store, "r", at=at, branch="cold", set={"goal": "coldly"})
    assert summary(run, run.head("same")) == []
    assert summary(run, run.head("cold")) == [
        ("fork at greet", "edit", "first"),
        ("greet", "upstream", "follows"),
        ("merge greet", "upstream", "follows"),
    ]


def test_code_that_changed_to_no_effect_is_a_note(store):
    @gitstate.step(name="note")
    def tidied(ctx, value):
        ctx.extend("outputs/notes", [value])

    a, b = (
        gitstate.workflow(lambda flow, step=step: flow.run(step, 1)).start(store, name)
        for name, step in {"a": note, "b": tidied}.items()
    )
    found = gitstate.compare(a, b)
    assert (found.differences, len(found.notes)) == ([], 1)
    assert "code of step 'note' changed" in found.notes[0]


def test_superseding_a_decision_that_differed_is_no_new_difference(store):
    @gitstate.step
    def guess(ctx):
        ctx.decide("db", ctx.call("pick", lambda: ctx.deps))

    @gitstate.step
    def settle(ctx):
        ctx.decide("db", "postgres", why="grew")

    runs = start_both(gitstate.workflow(lambda flow: (flow.run(guess), flow.run(settle))), store, "sqlite", "csv")
    assert summary(*runs) == [("guess", "tool_result", "first")]
    history = gitstate.decision_history(runs[1], "db")
    assert [(made.step.name, made.value, made.in_force) for made in history] == [
        ("guess", "csv", False),
        ("settle", "postgres", True),
    ]


def test_a_loop_in_which_every_turn_varies_keeps_its_report_small(store):
    @gitstate.step
    def turn(ctx):
        ctx.append("outputs/log", [len(ctx.get("outputs/log", [])), ctx.random()])

    loop = gitstate.workflow(lambda flow: [flow.run(turn) for _ in range(20)])
    found = gitstate.compare(*start_both(loop, store, None, None)).differences
    assert Counter(difference.relation for difference in found) == {"first": 1, "follows": 19}
    assert (found[-1].cause, found[-1].follows) == ("tool_result", list(range(8)))


@pytest.mark.parametrize(("message", "ending"), [("No key.", ": 'No key.'"), ("no key", ": 'no key'."), ("", "Error.")])
def test_a_quoted_error_ends_its_sentence_once(store, message, ending):
    @gitstate.step
    def fail(ctx):
        if ctx.deps:
            raise ValueError(message)

    flow = gitstate.workflow(lambda flow: flow.run(fail), name="failing")
    with pytest.raises(ValueError, match=message or "^$"):
        flow.start(store, "b", deps=True)
    assert gitstate.compare(flow.start(store, "a"), store.open("b")).first.detail.endswith(ending)


def test_differences_are_followed_through_files(store, tmp_path):
    @gitstate.step
    def write(ctx, name):
        (ctx.files / name).write_text(ctx.call("text", lambda: ctx.deps))

    @gitstate.step
    def count(ctx):
        ctx.set("outputs/size", len((ctx.files / "first").read_text()))

    @gitstate.workflow
    def writing(flow):
        flow.run(write, "first")
        flow.run(count)
        flow.run(write, "second")

    def start(name, text):
        (tmp_path / name).mkdir()
        return writing.start(store, name, deps=text, files=tmp_path / name)

    def reaching(path):
        return [each.label for each in gitstate.compare(a, b, path=path).differences]

    a, b, c = start("a", "x"), start("b", "xx"), start("c", "x")
    assert (reaching("files/first"), reaching("outputs/size")) == (["write#1"], ["write#1", "count"])
    assert reaching("files/second") == reaching("files") == ["write#1", "write#2"]
    with pytest.raises(gitstate.PathNotFound, match="first"):
        reaching("files/frist")
    for outcome in ("outputs/size", "files/first"):
        assert gitstate.drift([a, b, c], outcome=outcome).suspects[0].label == "write#1"
