import sys

import pytest

from support.cli import cli

HOSTILE = "\x1b[2Jhotel"

FLOW = """
import itertools
import gitstate

ticks = itertools.count()

@gitstate.step
def steady(ctx):
    print("noise")
    ctx.set("outputs/steady", ctx.llm(ctx.get("goal")).text)

@gitstate.step
def tick(ctx):
    ctx.set("outputs/tick", ctx.call("tick", ticks.__next__))

@gitstate.workflow
def calm(flow):
    flow.run(steady)

@gitstate.workflow
def restless(flow):
    flow.run(steady)
    flow.run(tick)
"""


def trip(store, name, price, weather="sun"):
    run = store.create(name, {"cost": 0}, rules={"cost": "sum"})
    base = run.commit(run.head(), "plan", append={"decisions": {"name": "way", "value": "rail", "why": "cheap"}})
    asked = {"name": "price", "response": f"{HOSTILE} {price}"}
    run.commit(base, HOSTILE, branch="hotel", set={"cost": price, "inn": "Post"}, reads=["cost"], calls=[asked])
    run.commit(base, "train", branch="train", set={"cost": 60})
    base = run.commit(run.merge(["hotel", "train"]), "total", reads=["cost"], set={"total": price + 60})
    run.commit(base, "forecast", calls=[{"name": "sky", "response": weather}])
    return run


def test_compare_tells_the_first_difference_and_sorts_the_rest(store):
    trip(store, "a", 90), trip(store, "b", 80, "rain")
    out = cli(store, "compare", "a", "b", status=1).out
    first, rest = out.split("Follow from it (2)")
    following, independent = rest.split("Independent of it (1)")
    assert "First difference: \\x1b[2Jhotel" in first and "a tool's result" in first and "+\\x1b[2Jhotel 80" in first
    assert "total" in following and "forecast" in independent
    assert "+rain" not in out and "+rain" in cli(store, "compare", "a", "b", "--all", status=1).out
    assert cli(store, "compare", "a", "b", "--json", status=1).json["first"]["cause"] == "tool_result"
    assert "No step differs" in cli(store, "compare", "a@plan", "b@plan").out


def test_blame_names_a_writer_contributors_and_decisions(store):
    trip(store, "r", 90)
    out = cli(store, "blame", "r", "inn").out
    assert all(words in out for words in ("\\x1b[2Jhotel on hotel", "had read      cost", "price", "--calls"))
    assert [row.split()[-1] for row in cli(store, "blame", "r", "cost").out.splitlines()[-2:]] == ["+90", "+60"]
    assert cli(store, "blame", "r@train", "cost", "--json").json["step"]["name"] == "train"
    assert 'way = "rail"  in force' in cli(store, "blame", "r", "--decision", "way").out
    assert "Did you mean 'cost'" in cli(store, "blame", "r", "cots", status=1).err
    cli(store, "blame", "r", status=2)


def test_bisect_takes_a_function(store, tmp_path):
    trip(store, "r", 90)
    file = tmp_path / "budget.py"
    file.write_text("def within(snapshot):\n    print('noise')\n    return snapshot.get('cost') < 100\n")
    assert cli(store, "bisect", "r", f"{file}:within", "--json", status=1).json["step"]["name"] == "merge"
    assert "No step fails" in cli(store, "bisect", "r@train", f"{file}:within").out
    assert "Did you mean 'within'" in cli(store, "bisect", "r", f"{file}:withn", status=1).err


def test_bisect_takes_a_program(store):
    run = trip(store, "r", 90)
    script = "import json, sys; sys.exit(json.load(sys.stdin)['cost'] == 60)"
    assert "v3 train" in cli(store, "bisect", "r", "--", sys.executable, "-Sc", script, status=1).out
    other_than_plan = f'test "$GITSTATE_SNAPSHOT" != r@{run.at("plan").id}'
    assert "v2 plan" in cli(store, "bisect", "r", other_than_plan, status=1).out
    assert "fails from the start" in cli(store, "bisect", "r", "false", status=1).out


@pytest.mark.parametrize(
    ("check", "words"), [("exit 125", "judge no snapshot"), ("exit 127", "status 127"), ("./absent", "Cannot run")]
)
def test_a_program_that_cannot_judge_is_not_a_failing_step(store, check, words):
    store.create("r")
    result = cli(store, "bisect", "r", check, status=1)
    assert words in result.err and not result.out


def test_drift_reports_each_step_and_keeps_the_runs(store, model, tmp_path):
    file = tmp_path / "moods.py"
    file.write_text(FLOW)
    out = cli(store, "drift", f"{file}:restless", "-n", 2, "--goal", "g", status=1).out
    rows = [row.split() for row in out.splitlines()]
    assert ["1", "steady", "stable", "1", "0"] in rows
    assert ["2", "tick", "source", "2", "a", "tool's", "result"] in rows
    assert "First difference: tick" in cli(store, *rows[-1][-3:], status=1).out
    assert cli(store, "drift", f"{file}:calm", "-n", 2, "--json").json["final_states"] == 1
    cli(store, "drift", file, "-n", 1, status=2)
