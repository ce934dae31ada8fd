"""ls, log, show and diff."""

import itertools
import json
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gitstate._cli.graph import MOST_LANES, Graph
from support.cli import cli

HOSTILE = "\x1b[2J\x9b31m\u202e[bold]\r"


@pytest.fixture
def run(store):
    run = store.create("trip", {"goal": "Plan a trip", "cost": 0}, rules={"cost": "sum"})
    run.commit("v1", "plan", set={"outputs/plan": "\n".join(f"day {n}" for n in range(1, 21))})
    run.commit("v2", "inn", branch="hotel", set={"cost": 90})
    run.commit("v2", "rail", branch="train", set={"cost": 60}, agent="clerk")
    run.merge(["hotel", "train"])
    return run


def without_hashes(text):
    return re.sub(r"\b[0-9a-f]{8}\b  ?", "", text).splitlines()


def test_ls_marks_a_damaged_run_and_lists_the_rest(store, run):
    broken = store.create("broken").path
    store.close()
    shutil.rmtree(broken / "objects")
    rows = cli(store, "ls").out.splitlines()
    listed = cli(store, "ls", "--json").json
    shutil.rmtree(broken)
    assert [row.split()[:2] for row in rows[1:]] == [["broken", "damaged"], ["trip", "done"]]
    assert [(row["status"], row.get("head")) for row in listed] == [("damaged", None), ("done", run.head().id)]


def test_ls_of_nothing_creates_nothing(store):
    assert cli(store, "ls", "--json").json == []
    assert "no runs" in cli(store, "ls").err
    assert not store.path.exists()


def test_log_draws_the_graph(store, run):
    assert without_hashes(cli(store, "log", "trip").out) == [
        "◆      v3        merge  [main]  of hotel, train → cost",
        "├─┬─╮",
        "│ │ ●  train:v3  rail  → cost  by clerk",
        "│ ● │  hotel:v3  inn  → cost",
        "├─┴─╯",
        "●      v2        plan  → outputs/plan",
        "●      v1        start",
    ]


def test_log_chooses_steps(store, run):
    def names(*words):
        return [entry["step"]["name"] for entry in cli(store, "log", *words, "--json").json]

    run.commit("v2", "aside", branch="alt", set={"a": 1})
    assert names("trip") == [snapshot.step.name for snapshot in run.log()]
    assert names("trip", "-n", "2") == ["merge", "rail"]
    assert names("trip@alt") == ["aside", "plan", "start"]
    assert set(names("trip", "--all")) == {*names("trip"), "aside"}
    assert names("trip", "--path", "outputs") == ["plan"]
    assert names("trip", "--path", "cost") == ["merge", "rail", "inn", "start"]


@given(st.lists(st.lists(st.integers(0, 99), min_size=1, max_size=30), max_size=40))
def test_any_history_is_drawn_with_unbroken_lanes(choices):
    parents = [[], *(list(dict.fromkeys(str(n % (i + 1)) for n in picks)) for i, picks in enumerate(choices))]
    graph, rows = Graph(), []
    for id in reversed(range(len(parents))):
        drawing = graph.draw(str(id), parents[id], "●")
        assert drawing.row.count("●") == 1
        rows += filter(None, drawing)
    assert rows[-1].strip() == "●"
    assert max(map(len, rows)) <= 2 * MOST_LANES + 1
    for upper, lower in itertools.pairwise(rows):
        for above, below in zip(upper.ljust(30)[: 2 * MOST_LANES], lower.ljust(30), strict=False):
            assert above not in "│├┬╮" or below in "│├┴╯●"
            assert below not in "│├┴╯" or above in "│├┬╮●"


def test_show_prints_bare_values(store, run):
    assert cli(store, "show", "trip", "--json").json == run.head().state
    assert cli(store, "show", "trip@hotel", "cost", "--json").out == "90\n"
    assert cli(store, "show", "trip", "goal").out == "Plan a trip\n"
    assert "Did you mean 'plan'?" in cli(store, "show", "trip", "outputs/pln", status=1).err


def test_show_tells_the_step_and_the_state(store, run):
    out = cli(store, "show", "trip").out
    assert re.search(r"rule +cost by sum", out)
    assert json.loads(out.partition("\n\n")[2]) == run.head().state


def test_json_carries_values_that_json_lacks(store):
    store.create("odd", {"nan": float("nan"), "raw": b"\0", "half": "\ud800"})
    tagged = {"nan": {"$float": "nan"}, "raw": {"$bytes": "AA=="}, "half": {"$str": "7aCA"}}
    assert cli(store, "show", "odd", "--json").json == tagged


def test_names_may_hold_an_at_sign(store):
    store.create("ann", {"who": "ann"})
    store.create("ann@example.com", {"who": "mail"}).commit("v1", "to@bob", set={"who": "bob"})
    found = {
        name: cli(store, "show", name, "who", "--json").json
        for name in ("ann@v1", "ann@example.com", "ann@example.com@v1", "ann@example.com@to@bob")
    }
    assert list(found.values()) == ["ann", "bob", "mail", "bob"]


def test_a_branch_named_like_a_step_gets_a_way_out(store, run):
    run.commit("v1", "other", branch="plan", set={"cost": 1})
    said = cli(store, "show", "trip@plan", status=1).err
    assert "Write 'plan:' for the branch" in said
    assert "main:plan" in said
    assert [cli(store, "show", name, "cost").out for name in ("trip@plan:", "trip@main:plan")] == ["1\n", "0\n"]


def test_calls_show_all_that_was_asked_and_answered(store, run):
    prompt = "first line\n" + "long " * 500
    request = {"model": "m", "temperature": 0.2, "top_p": 0.5, "messages": [{"role": "user", "content": prompt}]}
    answer = {"choices": [{"message": {"role": "assistant", "content": "Porto"}, "finish_reason": "length"}]}
    calls = [
        {"request": request, "response": answer, "input_tokens": 1200, "output_tokens": 3, "seconds": 1.5},
        {"name": "search", "request": "inns", "error": {"type": "OSError", "message": "down"}},
    ]
    run.commit("main", "ask", set={"a": 1}, calls=calls)
    out = cli(store, "show", "trip@ask", "--calls").out
    assert "m · temperature 0.2 · tokens 1,200 in, 3 out · 1.5 s" in out
    assert "  user\n  │ first line\n  │ " + "long " * 500 + "\n  answer\n  │ Porto\n" in out
    assert all(part in out for part in ("top_p: 0.5", 'finish_reason: "length"', "OSError: down"))
    assert cli(store, "show", "trip@ask", "--calls", "--json").json[0]["request"] == request
    assert "made no calls" in cli(store, "show", "trip@v1", "--calls").out


def test_calls_name_the_tools_on_offer_and_leave_their_schemas_to_json(store, run):
    tools = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in "ab"]
    request = {"model": "m", "messages": [{"role": "user", "content": "Go."}], "tools": tools}
    run.commit("main", "ask", set={"a": 1}, calls=[{"request": request, "response": "Gone."}])
    out = cli(store, "show", "trip@ask", "--calls").out
    assert "  tools: a, b  " in out and "parameters" not in out
    assert cli(store, "show", "trip@ask", "--calls", "--json").json[0]["request"]["tools"] == tools


def test_diff_of_one_snapshot_is_against_its_parent(store, run):
    assert "~ cost: 0 → 90" in cli(store, "diff", "trip@hotel", status=1).out
    added = cli(store, "diff", "trip@v1", "--json", status=1).json
    assert added[1] == {"op": "add", "path": "cost", "new": 0}


def test_diff_across_runs_shows_long_text_by_line(store, run):
    state = run.head().state
    store.create("same", state)
    state["outputs"]["plan"] = state["outputs"]["plan"].replace("day 10\n", "rest\n")
    store.create("other", state)
    assert cli(store, "diff", "trip", "same", "--json").json == []
    rows = [row.strip() for row in cli(store, "diff", "trip", "other", status=1).out.splitlines()[3:]]
    assert rows == ["~ outputs/plan", "@@ line 8 @@", "day 8", "day 9", "-day 10", "+rest", "day 11", "day 12"]


def test_no_command_lets_stored_text_command_the_terminal(store):
    run = store.create(HOSTILE, {HOSTILE: HOSTILE})
    call = {"name": HOSTILE, "request": {"model": HOSTILE, "messages": [{"role": HOSTILE, "content": HOSTILE}]}}
    for branch in (HOSTILE + "1", HOSTILE + "2"):
        run.commit("v1", HOSTILE, branch=branch, agent=HOSTILE, set={(HOSTILE,): "\n" + branch}, calls=[call])
    tip = f"{HOSTILE}@{HOSTILE}1"
    for words in (
        ["ls"],
        ["branch", HOSTILE],
        ["log", HOSTILE, "--all"],
        ["show", tip],
        ["show", tip, "--calls"],
        ["show", tip, HOSTILE],
        ["diff", tip],
        ["merge", HOSTILE, HOSTILE + "1", HOSTILE + "2"],
        ["show", HOSTILE + "x"],
    ):
        for form in ([], ["--json"]):
            result = cli(store, *words, *form, status=None)
            assert "[2J" in result.out + result.err, words
            assert not set(result.out + result.err) & set("\x1b\x9b\u202e\r"), words
