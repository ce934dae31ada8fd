from xml.etree import ElementTree

import pytest

import gitstate
from support import desk
from support.cli import cli

FLOW = """
import gitstate

@gitstate.step
def classify(ctx):
    ctx.set("outputs/kind", ctx.llm(f"{prompt}: {{ctx.get('goal')}}").text)

@gitstate.step
def act(ctx):
    ctx.set("outputs/paid", ctx.call("orders", lambda: {paid}))

@gitstate.workflow
def triage(flow):
    flow.run(classify)
    flow.run(act)

def is_right(last):
    return last.get("outputs/kind") == "right" and last.get("outputs/paid") == 40
"""
# By ticket: what the model says to the old prompt, and to the new.
SAYS = {"a": ("right", "right"), "b": ("right", "wrong"), "c": ("wrong", "right"), "d": ("wrong", "wrong")}


@pytest.fixture
def flow(store, model, tmp_path):
    def respond(body):
        prompt, ticket = body["messages"][-1]["content"].split(": ")
        return SAYS[ticket][prompt == "new"]

    model.respond, file = respond, tmp_path / "triage.py"
    file.write_text(FLOW.format(prompt="old", paid=40))
    for ticket in SAYS:
        cli(store, "run", file, "--id", ticket, "--goal", ticket, "--label", f"half={ticket < 'c'}")
    return file


def heads(store):
    return {name: (store.open(name).branches(), store.open(name).summary().calls) for name in store.list()}


def test_an_unchanged_agent_costs_nothing(store, model, flow):
    found = cli(store, "eval", flow, "--check", f"{flow}:is_right", "--json").json
    assert [case["outcome"] for case in found["cases"]] == ["passes", "passes", "fails", "fails"]
    assert (found["calls"], len(model.requests)) == (0, 4)


def test_flips_are_reported_and_no_recording_changes(store, model, flow, tmp_path):
    flow.write_text(FLOW.format(prompt="new", paid="1 / 0"))  # the tool's result is reused
    before, report = heads(store), tmp_path / "eval.xml"
    shown = cli(store, "eval", flow, "--check", f"{flow}:is_right", "--junit", report, status=1)

    assert "✗ b is broken, and first does otherwise at classify." in shown.out
    assert "4 runs: 1 broken, 1 fixed, 1 still passing, 1 still failing. 4 model calls." in shown.out
    suite = ElementTree.parse(report).find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["4", "1", "0", "1"]
    assert [case.get("name") for case in suite if case.find("failure") is not None] == ["b"]
    assert heads(store) == before
    chosen = cli(store, "eval", flow, "--check", f"{flow}:is_right", "--label", "half=False", "--json").json
    assert (chosen["passed"], chosen["fixed"], len(chosen["cases"])) == (True, ["c"], 2)


def test_bundles_are_tried_without_joining_the_store(store, flow, tmp_path):
    (cases := tmp_path / "cases").mkdir()
    gitstate.export_run(store.open("a"), cases / "a.bundle")
    gitstate.export_run(store.open("b"), cases / "bare.bundle", without_calls=True)
    (cases / "torn\x01.bundle").write_text("<&")
    found = cli(tmp_path / "empty", "eval", cases, flow, "--json", "--junit", tmp_path / "x.xml", status=1).json
    assert [case["outcome"] for case in found["cases"]] == ["passes", "error", "error"]
    assert ElementTree.parse(tmp_path / "x.xml").getroot().get("errors") == "2"
    assert not (tmp_path / "empty").exists()


def test_no_effect_is_repeated_and_a_crash_is_no_pass(store, model, lost):
    @gitstate.workflow
    def reworded(flow):
        flow.run(desk.summarise)
        flow.run(gitstate.step(lambda ctx: ctx.set("outputs/reply", ctx.llm("draft: anew").text), name="draft"))
        flow.run(desk.send)

    (case,) = gitstate.evaluate(reworded, [lost]).cases
    assert (case.outcome, case.calls, len(desk.sent)) == ("passes", 1, 1)
    assert gitstate.evaluate(reworded, [lost], budget=0).errors == ["lost"]
    crashing = gitstate.workflow(lambda flow: 1 / 0, name="desk")
    (case,) = gitstate.evaluate(crashing, [lost], lambda last: True).cases
    assert (case.outcome, case.reason) == ("broken", "ZeroDivisionError: division by zero")


def test_drift_says_what_to_do_with_one_run(store, lost):
    assert "is one stored run" in cli(store, "drift", "lost", status=1).err
