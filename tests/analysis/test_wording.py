"""Finding the step that matters when every answer is worded differently."""

import itertools
import random
import uuid

import pytest

import gitstate
from gitstate._analysis.outcomes import departures
from gitstate._analysis.reach import reaching
from gitstate._analysis.timeline import steps_of
from support.cli import cli


@gitstate.step
def summarise(ctx):
    ctx.set("outputs/summary", ctx.llm(f"Summarise: {ctx.get('goal')}").text)


@gitstate.step
def classify(ctx):
    ctx.set("outputs/label", ctx.llm(f"Classify: {ctx.get('outputs/summary')}").text)


@gitstate.step
def greet(ctx):
    ctx.set("outputs/greeting", text := ctx.llm("Greet them").text)
    ctx.call("post", lambda body: "sent", f"Dear customer. {text}")


@gitstate.step
def act(ctx):
    ctx.set("outputs/action", "refund" if ctx.get("outputs/label") == "damaged" else "reject")


@gitstate.workflow
def triage(flow):
    for step in (summarise, classify, greet, act):
        flow.run(step)


@pytest.fixture
def drifted(store, model):
    """Five runs, of which the third is classified wrongly."""
    labels, numbers = iter(["damaged", "damaged", "spam", "damaged", "damaged"]), itertools.count()
    model.respond = lambda body: (
        next(labels)
        if body["messages"][-1]["content"].startswith("Classify")
        else f"This is way number {next(numbers)} to put the same thing."
    )
    report = gitstate.drift(triage, {"goal": "My kettle leaks"}, store=store, outcome="outputs/action")
    return report, [store.open(name) for name in report.runs]


def test_compare_names_the_bad_answer_and_no_step_between_good_runs(store, drifted):
    good, other, bad, *_ = drifted[1]
    found = gitstate.compare(good, bad)
    assert (found.first.step, found.decisive.step, found.decisive.cause) == ("summarise", "classify", "model_answer")
    assert "-damaged\n+spam" in found.decisive.diff
    assert [each.step for each in found.differences if not each.wording_only] == ["classify", "act"]
    assert gitstate.compare(good, other).decisive is None
    lead, following = cli(store, "compare", good.name, bad.name, status=1).out.split("Follow from it (1)")
    assert "Decisive difference: classify" in lead and "Differ only in wording (2)" in following
    assert "differ only in wording" in cli(store, "compare", good.name, other.name, status=1).out


def test_paths_narrow_a_comparison(store, drifted):
    good, other, bad, *_ = drifted[1]
    found = gitstate.compare(good, bad, path="outputs/action", ignore=["*/summary"])
    assert [(each.step, each.follows) for each in found.differences] == [("classify", []), ("act", [0])]
    cli(store, "compare", good.name, other.name, "--ignore", "outputs/summary", "--ignore", "outputs/greeting")
    assert "Did you mean" in cli(store, "compare", good.name, bad.name, "--path", "outputs/actoin", status=1).err
    bearing = reaching(steps_of(bad.head()), [("outputs", "action")])
    assert [step.record.name for step in bearing] == ["start", "summarise", "classify", "act"]


def test_drift_suspects_the_bad_answer_in_new_and_in_stored_runs(store, model, drifted):
    report, runs = drifted
    asked = len(model.requests)
    assert [(group.value, len(group.runs)) for group in report.outcomes] == [("refund", 4), ("reject", 1)]
    assert [suspect.name for suspect in report.suspects] == ["classify", "act"]
    assert (report.suspects[0].score, report.suspects[0].values) == (1, [["damaged"], ["spam"]])
    verdicts = [(step.verdict, step.wording_only) for step in report.steps]
    assert verdicts == [("source", True), ("source", False), ("source", True), ("downstream", False)]
    assert gitstate.drift(runs, outcome="outputs/action") == report
    assert gitstate.drift(runs[:2], outcome="outputs/action").suspects == []
    assert "wrote outputs/label" in cli(store, "drift", *report.runs, "--outcome", "outputs/action", status=1).out
    assert "No two runs had" in cli(store, "drift", *report.runs, "--outcome", "outputs/greeting", status=1).out
    assert "only read" in cli(store, "drift", *report.runs, "-n", "3", status=2).err
    heads = [run.head() for run in runs]
    assert next(departures(heads[2], heads[:2])).record.name == "classify"
    assert list(departures(heads[3], heads[:2])) == []
    assert len(model.requests) == asked


@pytest.mark.parametrize(
    ("one", "other", "is_changed"),
    [
        ("We will gladly refund $40 to you.", "A refund of 400 dollars is on its way.", True),
        ("Refund $40.", "Refund $41.", True),
        ("You paid $400, so we return $40.", "You paid $400, so we return $400.", True),
        ("After some thought, the answer is 42.", "I think the answer is **41**.", True),
        ("That makes 3 × 12,390 = 37,170 in all.", "So 37,170 × 12,390 = 460,536,300 here.", True),
        ("It ships within 3 business days.", "You will have it in 5 days.", True),
        ("We can offer you 10% off.", "Take 15 percent off the price.", True),
        ("I would refund 40 to the customer.", "Let us refund 400 to them.", True),
        ("Your balance is now -5.", "Your balance is now 5.", True),
        ("Your order 4471 has been sent.", "We have sent order #4417 to you.", True),
        ("We will gladly refund $40.00 to you.", "A refund of 40 USD is on its way.", False),
        ("It costs 1.234,50 € with the tax.", "With the tax it costs €1,234.5 today.", False),
        ("They raised $2 million last spring.", "Last spring they raised $2,000,000.", False),
        ("You paid $400, so we return $40.", "We return $40 to you today.", False),
        ("We will refund $40 within 3 days.", "We will refund you soon enough.", False),
        ("There are 3 reasons. 1. It leaks.", "There are 2 reasons. 2. It leaks.", False),
        ("This is draft 5310 of the reply.", "This is draft 8127 of the reply.", False),
        ("Noted under 12ab34 for the next shift.", "Noted under 99fe01 for the next shift.", False),
    ],
)
def test_an_amount_in_prose_is_substance_if_it_gives_way_to_another(store, one, other, is_changed):
    runs = [store.create(name, {"goal": "Where is order 4471?"}) for name in "ab"]
    for run, text in zip(runs, (one, other), strict=True):
        run.commit(run.head(), "reply", set={"reply": text})
    assert bool(gitstate.compare(*runs).decisive) == bool(gitstate.compare(*runs[::-1]).decisive) == is_changed


def test_a_changed_reference_is_found_after_a_migration_that_deletes_a_path(store):
    runs = [store.create(name, {"order": 4471, "old": 1}) for name in "ab"]
    for run, number in zip(runs, (4471, 4417), strict=True):
        run.set_schema({"type": "object"}, migrate=lambda state: {"order": state["order"]})
        run.commit(run.head(), "reply", set={"reply": f"We have sent your order {number} to you."})
    assert gitstate.compare(*runs).decisive.step == "reply"


def test_compare_and_drift_name_the_answer_that_changed_an_amount(store, model):
    amounts, numbers = iter([40, 40, 400, 40]), itertools.count()
    model.respond = lambda body: (
        f"In way {next(numbers)}, I would give them ${next(amounts)} back."
        if body["messages"][-1]["content"].startswith("Classify")
        else f"This is way number {next(numbers)} to put the same thing."
    )
    pay = gitstate.step(lambda ctx: ctx.set("outputs/is_much", "$400" in ctx.get("outputs/label")), name="pay")
    flow = gitstate.workflow(lambda flow: [flow.run(step) for step in (summarise, classify, pay)], name="paying")
    report = gitstate.drift(flow, {"goal": "It leaks"}, 4, store=store, outcome="outputs/is_much")
    good, other, bad, _ = map(store.open, report.runs)
    assert (report.suspects[0].name, report.suspects[0].values) == ("classify", [["40 $"], ["400 $"]])
    decisive = gitstate.compare(good, bad).decisive
    assert (decisive.step, decisive.cause, gitstate.compare(good, other).decisive) == ("classify", "model_answer", None)


def test_a_busy_poll_is_the_cause_of_the_extra_turn(store):
    @gitstate.step
    def poll(ctx):
        return ctx.call("status", lambda: next(ctx.deps))

    @gitstate.workflow
    def waiting(flow):
        while flow.run(poll) != "ready":
            pass

    a, b = (waiting.start(store, f"r{n}", deps=iter(["busy"] * n + ["ready"])) for n in (1, 2))
    found = [(each.label, each.cause, each.follows) for each in gitstate.compare(a, b).differences]
    assert found == [("poll#2", "tool_result", []), ("poll#3", "extra_step", [0])]


def test_white_space_shows_and_a_fork_to_the_same_value_does_not(store, model):
    assert '+"yes "' in gitstate.compare(store.create("a", {"x": "yes"}), store.create("b", {"x": "yes "})).first.diff
    run = triage.start(store, "r", {"goal": "same"})
    triage.fork(store, "r", at="classify", branch="again", set={"goal": "same"})
    assert gitstate.compare(run, run.head("again")).differences == []


def test_a_uuid_is_substance_if_given_or_chosen_from_those_that_both_runs_hold(store):
    x, y = str(uuid.uuid4()), str(uuid.uuid4())
    assert gitstate.compare(store.create("x", {"order": x}), store.create("y", {"order": y})).decisive.cause == "input"
    runs = [store.create(name) for name in "ab"]
    for run, chosen in zip(runs, (x, y), strict=True):
        run.commit(run.head(), "list", set={"orders": [x, y], "session": f"in {uuid.uuid4()}"})
        run.commit(run.head(), "pick", set={"chosen": chosen})
    assert [each.step for each in gitstate.compare(*runs).differences if not each.wording_only] == ["pick"]
    assert [each["path"] for each in cli(store, "diff", "a", "b", "--ignore-ids", "--json", status=1).json] == [
        "chosen"
    ]
    cli(store, "diff", "a@list", "b@list", "--ignore-ids")


def test_two_langgraph_threads_are_equal_whatever_their_ids(store):
    graph = pytest.importorskip("langgraph.graph")
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

    from gitstate.integrations.langgraph import GitStateSaver

    def think(state):
        return {"messages": [AIMessage("", tool_calls=[{"name": "f", "args": {}, "id": uuid.uuid4().hex[:9]}])]}

    def tools(state):
        return {"messages": [ToolMessage("3", tool_call_id=state["messages"][-1].tool_calls[0]["id"])]}

    builder = graph.StateGraph(graph.MessagesState).add_sequence([think, tools]).add_edge(graph.START, "think")
    for name in "ab":
        builder.compile(GitStateSaver(store)).invoke(
            {"messages": [HumanMessage("Hi")]}, {"configurable": {"thread_id": name}}
        )
    assert "No step differs" in cli(store, "compare", "a", "b").out
    cli(store, "diff", "a", "b", "--ignore-ids")


def test_blame_of_every_item_names_the_step_that_appended(store):
    run, chance, writers = store.create("r"), random.Random(1), []
    snapshots = [run.head()]
    for _ in range(40):
        items = ["x" * chance.choice([1, 300, 900]) for _ in range(chance.randrange(4))]
        snapshots.append(run.commit(snapshots[-1], "s", extend={"log": items} if items else {}))
        writers += [snapshots[-1].id] * len(items)
    assert [gitstate.blame(run, ("log", n)).step.snapshot for n in range(len(writers))] == writers
