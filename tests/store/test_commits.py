import json
import pathlib

import pytest

import gitstate
from gitstate import MISSING, Change, InvalidArgument, InvalidState
from support.git import git
from support.values import assert_same

DATA = pathlib.Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the outside data is not beside the checkout")


@pytest.fixture
def run(store):
    return store.create("r", {"goal": "g", "notes": ["a"]})


def test_set_append_extend_and_delete_in_one_commit(run):
    start = run.head()
    edits = {"set": {"x/y": []}, "append": {"x/y": [1], "new": 1}, "extend": {"notes": ("b", "c")}}
    head = run.commit(start, "s", **edits, delete=["goal", ("notes", 0)], agent="planner", reads=["goal"])
    assert_same(head.state, {"notes": ["b", "c"], "x": {"y": [[1]]}, "new": [1]})
    assert (head.step.agent, head.step.reads, head.step.writes) == (
        "planner",
        ["goal"],
        ["x/y", "new", "notes", "goal"],
    )
    assert (head.parents, head.number, run.log(), run.log(limit=1)) == ([start.id], 2, [head, start], [head])
    assert run.at(start.id).state == {"goal": "g", "notes": ["a"]}


def test_a_whole_state_records_only_what_changed(run):
    assert run.commit("main", "s", state={"goal": "h", "notes": ["a"]}).step.writes == ["goal"]
    emptied = run.commit("main", "s", state={})
    again = run.commit("main", "s", state={})
    assert (again.state, again.step.writes, again.state_id) == ({}, [], emptied.state_id)


@pytest.mark.parametrize(
    ("edits", "error"),
    [
        ({"set": {}, "state": {}}, InvalidArgument),
        ({"patch": [], "delete": []}, InvalidArgument),
        ({"set": ["a"]}, InvalidArgument),
        ({"delete": "goal"}, InvalidArgument),
        ({"reads": "goal"}, InvalidArgument),
        ({"branch": "gitstate-calls"}, InvalidArgument),
        ({"calls": [{"nonsense": 1}]}, InvalidArgument),
        ({"calls": [{"model": "m", "temperature": 0.9}]}, gitstate.PolicyViolation),
        ({"state": []}, InvalidState),
        ({"delete": [""]}, InvalidState),
        ({"delete": ["absent"]}, InvalidState),
        ({"set": {"goal/x": 1}}, InvalidState),
        ({"set": {"notes/1": 1}}, InvalidState),
        ({"append": {"goal": 1}}, InvalidState),
        ({"extend": {"notes": "bc"}}, InvalidState),
        ({"patch": {"op": "add"}}, InvalidState),
        ({"patch": [{"op": "remove", "path": "/goal"}, {"op": "test", "path": "/notes", "value": 1}]}, InvalidState),
        ({"patch": [{"op": "move", "from": "/notes", "path": "/notes/0"}]}, InvalidState),
    ],
    ids=repr,
)
def test_a_bad_commit_changes_nothing(run, edits, error):
    before = run.branches()
    with pytest.raises(error):
        run.commit("main", "s", **edits)
    assert run.branches() == before


def test_a_commit_goes_to_the_branch_that_its_base_came_from(run):
    start = run.head()
    first = run.commit(start, "one", branch="alt")
    second = run.commit(run.at(first.id), "two")
    third = run.commit(run.branch("other", second), "three")
    assert run.branches() == {"main": start.id, "alt": second.id, "other": third.id}
    with pytest.raises(gitstate.BranchExists):
        run.branch("alt")


def test_a_stale_base_is_refused_with_both_hashes(run):
    start = run.head()
    head = run.commit(start, "s")
    with pytest.raises(gitstate.StaleSnapshot) as refused:
        run.commit(start, "s")
    assert (refused.value.base, refused.value.head, run.head()) == (start.id, head.id, head)


@pytest.mark.parametrize("request_id", ["r1", " a\nRequest-Id: b\0"])
def test_a_retry_returns_the_first_commit_after_a_restart(store, run, request_id):
    start = run.head()
    first = run.commit(start, "s", append={"notes": "b"}, request_id=request_id)
    later = run.commit(first, "later", request_id="b")
    store.close()
    with gitstate.Store(store.path) as restarted:
        run = restarted.open("r")
        for base in (start.id, "main"):
            assert run.commit(base, "s", append={"notes": "b"}, request_id=request_id) == first
        assert run.head() == later != first


def test_reported_calls_stay_out_of_the_snapshot(store, run):
    call = {"request": {"model": "m", "messages": ["the prompt " * 9000]}, "response": "the answer"}
    head = run.commit("main", "ask", calls=[call])
    assert [(c.kind, c.model, c.request, c.response) for c in head.calls()] == [("model", "m", *call.values())]
    assert "the " not in git(run.path, "show", "main")
    git(store.path, "clone", "-q", "--bare", "--no-local", "--single-branch", run.path, "copy.git")
    copy = store.open("copy").head()
    assert copy == head
    with pytest.raises(gitstate.CallNotFound):
        copy.calls()


def test_a_missing_path_or_run_suggests_the_nearest(store, run):
    assert run.head().get("goal/x", None) is None
    with pytest.raises(gitstate.PathNotFound, match="Did you mean 'notes'"):
        run.head().get("ntoes")
    store.create("trip")
    with pytest.raises(gitstate.RunNotFound, match="Did you mean 'trip'"):
        store.open("trpi")
    assert store.list() == ["r", "trip"]


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        (
            {"a": 1, "b": 1},
            {"a": 1.0, "c": None},
            [("replace", "v/a", 1, 1.0), ("remove", "v/b", 1, MISSING), ("add", "v/c", MISSING, None)],
        ),
        ({"a": 1, "b": 1}, {"b": 1, "a": 1}, [("replace", "v", {"a": 1, "b": 1}, {"b": 1, "a": 1})]),
        ([1, 3], [1, 2, 3], [("add", "v/1", MISSING, 2)]),
        ([*range(3000)], [*range(1, 3001)], [("remove", "v/0", 0, MISSING), ("add", "v/2999", MISSING, 3000)]),
        (float("nan"), float("nan"), []),
    ],
)
def test_diff(store, old, new, changes):
    run = store.create("r", {"v": old})
    assert run.diff(run.head(), run.commit("main", "s", set={"v": new})) == [Change(*change) for change in changes]


def test_a_constant_value_is_stored_once(store):
    run = store.create("r", {"constant": "x" * 2**20})
    for number in range(20):
        run.commit("main", "count", set={"n": number})
    sizes = git(run.path, "cat-file", "--batch-all-objects", "--batch-check=%(objectsize)").split()
    assert sum(map(int, sizes)) < 1.1 * 2**20


@needs_data
def test_the_examples_of_rfc_6902(store):
    cases = [case for case in json.loads((DATA / "json-patch/spec_tests.json").read_text()) if not case.get("disabled")]
    assert len(cases) > 10
    for number, case in enumerate(cases):
        run = store.create(str(number), case["doc"])
        if "error" in case:
            with pytest.raises(InvalidState):
                run.commit("main", "patch", patch=case["patch"])
        else:
            assert run.commit("main", "patch", patch=case["patch"]).state == case["expected"], case["comment"]


@needs_data
@pytest.mark.parametrize("name", ["marshmallow-1867-a", "marshmallow-1867-b", "pydicom-1458"])
def test_a_recorded_agent_goes_in_step_by_step_and_reads_back(store, name):
    recorded = json.loads((DATA / f"trajectories/{name}.json").read_text())
    state = {"trajectory": [], "history": []}
    run, expected = store.create(name, state), {}
    for key in state:
        for item in recorded[key]:
            state[key].append(item)
            expected[run.commit("main", key, append={key: item}).id] = repr(state)
    store.close()
    reopened = gitstate.Store(store.path).open(name)
    assert [id for id, text in expected.items() if repr(reopened.at(id).state) != text] == []
    assert reopened.head().state_id == store.create("whole", state).head().state_id


def test_many_paths_in_one_commit_act_as_one_commit_each(store):
    state = {"list": [0, {}], "wide": dict.fromkeys(map(str, range(127)))}
    paths = [
        "b",
        "a",
        "list/0",
        "list/1",
        "wide/z",
        "wide/5",
        "wide/y",
        "new/er/z",
        "new/er/a",
        "new/er/a/x",
        "list/1/q",
    ]
    edits = {path: {"n": n} for n, path in enumerate([*paths, "list/1/p"])}
    together, apart = store.create("together", state), store.create("apart", state)
    head = together.commit("main", "s", set=edits)
    for path, value in edits.items():
        apart.commit("main", "s", set={path: value})
    assert (head.state_id, head.step.writes) == (apart.head().state_id, list(edits))


@pytest.mark.parametrize(
    "options", [{"path": 5}, {"path": "a\0"}, {"functions": {1: max}}, {"functions": {"sum": max}}]
)
def test_options_that_a_store_cannot_use(options):
    with pytest.raises(InvalidArgument):
        gitstate.Store(**options)
