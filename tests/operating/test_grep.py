import pytest

import gitstate
from gitstate import StepRecord
from gitstate._analysis.search import search
from gitstate._format.file_trees import FileTrees
from gitstate._store.interface import history_of
from support.cli import cli


def places(run, text, **options):
    return [(match.step, match.part, match.path) for match in search(run, text, **options)]


def test_text_is_found_in_every_part_and_on_every_branch(store):
    run = store.create("r", {"goal": "Refund order 4711"}, labels={"order": "4711"})
    run.commit("main", "look", set={"orders": {"4711": {"total": 47110}}, "other": 1})
    run.commit("main", "idle", set={"other": 2})
    call = {"name": "pay", "request": {"order": "no. 4711"}, "response": "paid"}
    run.commit("main", "pay", branch="try", calls=[call])
    run.merge("try")
    run.set_status("waiting", ask="Is 4711 right?")
    run.send("answer", "4711 is")
    assert places(run, "4711") == [
        (None, "label", "order"),
        ("start", "state", "goal"),
        ("look", "state", "orders/4711"),
        ("look", "state", "orders/4711/total"),
        ("pay", "call", "request/order"),
        ("answer", "step", "ask"),
        (None, "log", "answer/value"),
    ]


def test_a_conversation_shows_each_message_once_and_nothing_once_dropped(store):
    run, messages = store.create("r"), []
    for turn in range(6):
        messages.append({"role": "user", "content": f"{'filler ' * 400}turn {turn} " + "Straße" * (turn in (1, 4))})
        run.commit("main", f"turn {turn}", calls=[{"request": {"model": "m", "messages": messages}, "response": "ok"}])
    assert places(run, "STRAßE", ignore_case=True) == [
        (f"turn {turn}", "call", f"request/messages/{turn}/content") for turn in (1, 4)
    ]
    assert places(run, "STRAßE") == []
    gitstate.drop_calls(run)
    assert places(run, "Straße") == []


def test_text_is_found_across_the_pieces_of_a_long_prompt(store):
    prompt = "".join(f'line "{number}"\n' for number in range(6000))
    run = store.create("r").commit("main", "ask", calls=[{"name": "t", "request": prompt}]).run
    assert places(run, prompt[10_000:19_999]) == places(run, prompt[19_000:28_999]) == [("ask", "call", "request")]


def test_the_calls_of_a_retried_attempt_are_searched(store):
    results = ["second", "first"]

    @gitstate.step(retries=1)
    def ask(ctx):
        assert ctx.call("tool", results.pop) == "second"

    run = gitstate.workflow(lambda flow: flow.run(ask), name="w").start(store, "r")
    assert (None, "call", "response") in places(run, "first")


def test_a_line_of_a_file_is_found_at_the_step_that_added_it(store):
    run = store.create("r")
    history = history_of(run)
    for step, text in [("write", b"import os\n"), ("edit", b"# os\nimport os\n"), ("binary", b"\0 os")]:
        head, trees = history.head("main"), FileTrees(history.repository.read)
        files = trees.new_files(trees.edit(None, {"src/a.py": trees.add_file("src/a.py", text)}))
        history.write(history.tree(), [head], history.state(head), StepRecord(name=step, branch="main"), files=files)
    assert places(run, " os") == [("write", "file", "src/a.py:1"), ("edit", "file", "src/a.py:1")]


@pytest.fixture
def runs(store):
    for name in "ab":
        store.create(name, {"note": f"a.c\x1b[2J of {name}", "again": "a.c"}, labels={"team": name})
    store.create("c", {"note": "abc"})
    return store


def test_the_command_takes_text_as_it_is_and_selects_runs(runs):
    head = runs.open("a").head().id[:8]
    assert cli(runs, "grep", "a.c", "a", "--limit", 1).out == f"a@{head}  start  state note:  a.c\\x1b[2J of a\n"
    assert cli(runs, "grep", "-il", "A.C").out == "a\nb\n"
    assert [match["run"] for match in cli(runs, "grep", "a.c", "--label", "team=b", "--json").json] == ["b", "b"]
    assert cli(runs, "grep", "absent", "--json", status=1).json == []
    assert "no run 'd'" in cli(runs, "grep", "a", "d", status=1).err
    assert "Give 1 to" in cli(runs, "grep", "", status=None).err


def test_a_damaged_run_is_named_and_the_rest_are_searched(runs):
    (runs.path / "broken.git").mkdir()
    (runs.path / "broken.git/HEAD").write_text("?")
    found, listed = cli(runs, "grep", "-l", "a.c"), cli(runs, "ls", "--status", "done")
    assert [run["name"] for run in cli(runs, "ls", "--status", "damaged", "--json").json] == ["broken"]
    runs.remove("broken")
    assert found.out == "a\nb\n" and "broken" in found.err and "Left out broken" in listed.err
