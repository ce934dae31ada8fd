"""Comparing runs that were written without a workflow."""

import dataclasses
import json
import pathlib

import pytest

import gitstate
from support.git import git

TRAJECTORIES = pathlib.Path(__file__).parents[3] / "shared" / "data" / "trajectories"


def written(store, name, steps, state=None, **options):
    run = store.create(name, state or {}, **options)
    for step, changes in steps:
        run.commit(run.head(), step, **changes)
    return run


def summary(a, b):
    return [(found.step, found.cause, found.relation, found.follows) for found in gitstate.compare(a, b).differences]


def asked(prompt="Hi", answer="Hello", id="1", tool_call=None, **settings):
    message = {"role": "assistant", "content": answer}
    if tool_call:
        message["tool_calls"] = [{"id": tool_call, "type": "function", "function": {"name": "f", "arguments": "{}"}}]
    return {
        "request": {"model": "m", "temperature": 0, "messages": [{"role": "user", "content": prompt}], **settings},
        "response": {"id": id, "created": len(id), "timings": {"ms": id}, "choices": [{"message": message}]},
    }


def tool(result, argument=1):
    return {"name": "look", "request": {"args": [argument]}, "response": result}


def one_step_each(store, *changes):
    return [written(store, name, [("s", change)]) for name, change in zip("ab", changes, strict=True)]


def test_volatile_fields_of_a_response_are_no_difference(store):
    a, b = one_step_each(store, *({"calls": [asked(id=id, tool_call=id)]} for id in ("one", "three")))
    found = gitstate.compare(a, b)
    assert (found.first, found.differences, found.same_state, found.steps, found.notes) == (None, [], True, 2, [])


def test_an_id_that_a_step_keeps_is_no_difference(store):
    changes = ({"calls": [asked(tool_call=id, id="")], "set": {"pending": id}} for id in ("call_1", "call_2"))
    assert summary(*one_step_each(store, *changes)) == []


@pytest.mark.parametrize(
    ("other", "cause", "evidence"),
    [
        ([asked(prompt="Yo"), tool(1)], "prompt", '+messages/0/content: "Yo"'),
        ([asked(max_tokens=5), tool(1)], "model_settings", "+max_tokens: 5"),
        ([asked(answer="Bye"), tool(2, 2)], "model_answer", "-Hello\n+Bye"),
        ([asked(), tool(2, 2)], "tool_request", "+args/0: 2"),
        ([asked(), tool("1")], "tool_result", '-1\n+"1"'),
        ([asked()], "tool_request", "-args/0: 1"),
    ],
)
def test_the_first_call_that_differs_is_the_cause(store, other, cause, evidence):
    first = gitstate.compare(*one_step_each(store, {"calls": [asked(), tool(1)]}, {"calls": other})).first
    assert first.cause == cause
    assert evidence in first.diff


def test_concurrent_calls_in_another_order_are_no_difference(store):
    calls = [tool("x", 1), tool("y", 2)]
    assert summary(*one_step_each(store, {"calls": calls}, {"calls": calls[::-1]})) == []


def test_states_that_differ_in_key_order_alone_are_explained(store):
    found = gitstate.compare(store.create("a", {"x": 1, "y": 2}), store.create("b", {"y": 2, "x": 1}))
    assert (found.same_state, found.differences) == (False, [])
    assert "order of their keys" in found.notes[0]


def test_the_diff_of_a_long_line_shows_where_it_differs(store):
    texts = ({"set": {"text": "word " * 5000 + end + " word" * 5000}} for end in ("left", "right"))
    diff = gitstate.compare(*one_step_each(store, *texts)).first.diff
    assert "left" in diff and "right" in diff and len(diff) < 1000


def test_later_differences_are_traced_through_reads(store):
    def steps(x, y):
        return [
            ("fetch", {"calls": [tool(x)], "set": {"o/x": x, "o/same": 0}}),
            ("beside", {"reads": ["o/same"], "calls": [tool(y)], "set": {"y": y}}),
            ("double", {"reads": ["o"], "set": {"z": 2 * x}}),
            ("add", {"reads": ["z", "y"], "set": {"sum": 2 * x + y}}),
            ("overwrite", {"set": {"z": y}, "reads": ["y"]}),
            ("copy", {"reads": ["z"], "set": {"copy": y}}),
            ("silent", {"set": {"w": x}}),
        ]

    assert summary(written(store, "a", steps(1, 10)), written(store, "b", steps(2, 20))) == [
        ("fetch", "tool_result", "first", []),
        ("beside", "tool_result", "independent", []),
        ("double", "upstream", "follows", [0]),
        ("add", "upstream", "follows", [0, 1]),
        ("overwrite", "upstream", "follows", [1]),
        ("copy", "upstream", "follows", [1]),
        ("silent", "unrecorded", "unknown", []),
    ]


def test_one_extra_turn_in_a_loop_is_one_difference(store):
    turns = [("turn", {"append": {"log": number}}) for number in range(30)]
    a = written(store, "a", turns)
    b = written(store, "b", [*turns[:11], ("turn", {"append": {"log": "aside"}}), *turns[11:]])
    [extra], [missing] = gitstate.compare(a, b).differences, gitstate.compare(b, a).differences
    assert (extra.cause, extra.a, extra.b.number) == ("extra_step", None, 13)
    assert (missing.cause, missing.a.number, missing.b) == ("missing_step", 13, None)
    assert '+0: "aside"' in extra.diff


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"branches": ["y", "x"]}, "different order"),
        ({"branches": ["x", "y"], "resolutions": {"notes": ["z"]}}, "by append in a and by a resolution in b"),
    ],
)
def test_a_merge_done_differently_is_the_cause(store, options, words):
    runs = [store.create(name, {"notes": []}, rules={"notes": "append"}) for name in "ab"]
    for run, merging in zip(runs, [{"branches": ["x", "y"]}, options], strict=True):
        for branch in "xy":
            run.commit(run.head(), "work", branch=branch, append={"notes": branch})
        merged = run.merge(**merging)
        run.commit(merged, "use", reads=["notes"], set={"top": merged.get("notes/0")})
    assert summary(*runs) == [("merge", "merge", "first", []), ("use", "upstream", "follows", [0])]
    assert words in gitstate.compare(*runs).first.detail


def test_branches_of_one_run_and_an_adopted_one(store):
    run = written(store, "r", [("one", {"set": {"n": 1}}), ("two", {"calls": [tool(2)], "set": {"n": 2}})])
    original = run.head()
    fix = run.commit(run.at("one"), "two", branch="fix", calls=[tool(3)], set={"n": 3})
    assert summary(run, fix) == [("two", "tool_result", "first", [])]
    run.adopt("fix")
    assert summary(run, fix) == []
    assert summary(original, run) == [("two", "tool_result", "first", [])]


def test_an_edit_made_with_git(store, tmp_path):
    a, b = (written(store, name, [], {"goal": "old"}) for name in "ab")
    git(tmp_path, "clone", str(b.path), "work")
    (tmp_path / "work/state/goal.txt").write_text("new\n")
    git(tmp_path / "work", "commit", "-am", "Fix the goal")
    git(tmp_path / "work", "push")
    first = gitstate.compare(a, b).first
    assert (first.step, first.cause, first.paths) == ("Fix the goal", "edit", ["goal"])
    assert gitstate.blame(b, "goal").step.kind == "manual"


@pytest.mark.parametrize(("settings", "cause"), [({}, "unrecorded"), ({"model": "other"}, "model_settings")])
def test_without_call_bodies_it_says_what_it_cannot_tell(store, settings, cause):
    changes = [{"calls": [asked()], "set": {"x": 1}}, {"calls": [asked(answer="Bye", **settings)], "set": {"x": 2}}]
    a, b = one_step_each(store, *changes)
    gitstate.drop_calls(b)
    found = gitstate.compare(a, b)
    assert found.first.cause == cause
    assert found.notes == ["Calls of b are not in this copy: prompts and answers were not compared."]
    assert json.dumps(dataclasses.asdict(found))


@pytest.mark.skipif(not TRAJECTORIES.is_dir(), reason="the recorded trajectories are not on this machine")
@pytest.mark.parametrize("with_calls", [False, True])
def test_two_real_agent_runs_part_at_their_second_action(store, with_calls):
    def steps(side):
        for turn in json.loads((TRAJECTORIES / f"marshmallow-1867-{side}.json").read_text())["trajectory"]:
            calls = [{"name": "shell", "request": turn["action"], "response": turn["observation"]}] * with_calls
            yield "act", {"append": {"actions": turn["action"], "observations": turn["observation"]}, "calls": calls}

    found = gitstate.compare(*(written(store, side, steps(side)) for side in "ab"))
    assert (found.first.a.number, found.first.b.number) == (3, 3)
    assert found.first.cause == ("tool_request" if with_calls else "unrecorded")
    assert "edit 1:1" in found.first.diff and "insert 'from marshmallow" in found.first.diff
    assert not {2, 4, 5} & {difference.a.number for difference in found.differences}
