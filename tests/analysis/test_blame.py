import random

import pytest

import gitstate


def step(run, name, branch="main", base=None, **changes):
    return run.commit(base or run.head(branch if branch in run.branches() else "main"), name, branch=branch, **changes)


def writer(run, path):
    return gitstate.blame(run, path).step.name


@pytest.fixture
def trip(store):
    run = store.create("trip", {"goal": "Go", "notes": [], "cost": 0}, rules={"notes": "append", "cost": "sum"})
    step(run, "plan", set={"outputs/plan": ["book", "pack"]})
    step(run, "hotel", "hotel", append={"notes": "inn"}, set={"cost": 90})
    fare = {"name": "fare", "request": {}, "response": 60}
    step(run, "train", "train", append={"notes": "rail"}, set={"cost": 60}, reads=["goal"], calls=[fare], agent="clerk")
    run.merge(["hotel", "train"])
    return run


def test_an_item_is_blamed_on_its_branch_though_its_index_moved(trip):
    found = gitstate.blame(trip, "notes/1")
    assert (found.step.name, found.step.branch, found.agent, found.value) == ("train", "train", "clerk", "rail")
    assert (found.written_at, found.reads, [call["name"] for call in found.calls]) == ("notes/0", ["goal"], ["fare"])
    assert [merge.snapshot for merge in found.merges] == [trip.head().id]


def test_values_from_before_a_merge_keep_their_writers(trip):
    assert [writer(trip, path) for path in ("goal", "outputs", "outputs/plan/1")] == ["start", "plan", "plan"]
    assert writer(trip.at("hotel"), ("notes", 0)) == "hotel"


def test_a_sum_names_its_contributors(trip):
    base = trip.head()
    step(trip, "refund", "x", base, set={"cost": 145})
    step(trip, "fee", "y", base, set={"cost": 155})
    trip.merge(["x", "y"])
    found = gitstate.blame(trip, "cost")
    assert (found.step.snapshot, found.rule) == (trip.head().id, "sum")
    parts = [(part.step.name, part.added) for part in found.contributors]
    assert parts == [("hotel", 90), ("train", 60), ("refund", -5), ("fee", 5)]


def test_a_list_that_was_emptied_forgets_earlier_contributors(trip):
    base = step(trip, "reset", set={"notes": []})
    for name in "xy":
        step(trip, name, name, base, append={"notes": name})
    trip.merge(["x", "y"])
    assert [(part.step.name, part.added) for part in gitstate.blame(trip, "notes").contributors] == [
        ("x", ["x"]),
        ("y", ["y"]),
    ]


@pytest.mark.parametrize(("rule", "winner"), [("first", "low"), ("last", "same"), ("max", "high"), ("min", "low")])
def test_a_rule_that_picks_blames_the_winner(store, rule, winner):
    run = store.create("r", {"n": 0}, rules={"n": rule})
    for name, value in {"low": 1, "high": 9, "same": 1}.items():
        step(run, name, name, set={"n": value})
    run.merge(["low", "high", "same"])
    assert writer(run, "n") == winner


def test_a_resolution_is_the_merges_own(store):
    run = store.create("r", {"n": 0})
    step(run, "x", "x", set={"n": 1})
    step(run, "y", "y", set={"n": 2})
    run.merge(["x", "y"], resolutions={"n": 2}, step="settle")
    assert writer(run, "n") == "settle"


def test_an_item_edited_on_a_branch_under_by_key(store):
    run = store.create("r", {"jobs": [{"id": 1, "done": False}]}, rules={"jobs": "by_key:id"})
    step(run, "add", "add", append={"jobs": {"id": 2, "done": False}})
    step(run, "finish", "finish", set={"jobs/0/done": True})
    run.merge(["add", "finish"])
    assert [writer(run, path) for path in ("jobs/0/done", "jobs/0/id", "jobs/1/id")] == ["finish", "start", "add"]


def test_an_adopted_branch_is_followed(trip):
    step(trip, "fix", "fix", trip.at("plan"), set={"cost": 150})
    trip.adopt("fix")
    found = gitstate.blame(trip, "cost")
    assert (found.step.name, [merge.kind for merge in found.merges]) == ("fix", ["adopt"])


def test_writing_the_same_value_counts_but_carrying_it_along_does_not(store):
    run = store.create("r", {"o": {"a": 1, "b": 1}})
    step(run, "again", set={"o/a": 1})
    step(run, "whole", set={"o": {"a": 1, "b": 2}})
    assert [writer(run, path) for path in ("o/a", "o/b")] == ["again", "whole"]


def test_items_are_followed_through_windows_insertions_and_removals(store):
    run = store.create("r", {"log": []})
    for name in "abcd":
        step(run, name, append={"log": name})
    step(run, "e", set={"log": ["b", "c", "d", "e"]})
    step(run, "x", patch=[{"op": "add", "path": "/log/1", "value": "x"}])
    step(run, "drop", delete=["log/2"])
    assert [writer(run, ("log", index)) for index in range(4)] == run.head().get("log") == ["b", "x", "d", "e"]


def test_a_deleted_path_names_who_deleted_it_and_an_unknown_one_is_an_error(trip):
    step(trip, "tidy", "tidy", delete=["outputs/plan"])
    step(trip, "other", set={"x": 1})
    trip.merge("tidy")
    found = gitstate.blame(trip, "outputs/plan")
    assert (found.deleted, found.value, found.step.name) == (True, None, "tidy")
    with pytest.raises(gitstate.PathNotFound, match="Did you mean 'cost'"):
        gitstate.blame(trip, "cots")
    with pytest.raises(gitstate.PathNotFound):
        gitstate.blame(trip, "notes/7")
    with pytest.raises(gitstate.InvalidArgument, match="not a run"):
        gitstate.blame("trip", "cost")


@pytest.mark.parametrize("seed", range(6))
def test_every_item_of_a_tangled_history_is_blamed_on_the_step_that_appended_it(store, seed):
    chance = random.Random(seed)
    run = store.create("r", {"names": []}, rules={"names": "append"})
    branches = ["main", "x", "y"]
    for branch in branches[1:]:
        run.branch(branch)
    for number in range(24):
        into, other = chance.sample(branches, 2)
        if chance.random() < 0.3:
            run.merge(other, into)
        else:
            step(run, f"s{number}", into, append={"names": f"s{number}"})
    names = run.merge(["x", "y"]).get("names")
    assert [writer(run, ("names", index)) for index in range(len(names))] == names


def test_equal_items_from_parallel_branches_are_told_apart(store):
    run = store.create("r", {"votes": ["yes"]}, rules={"votes": "append"})
    for name in "abc":
        step(run, name, name, append={"votes": "yes"})
    run.merge(["c", "a", "b"])
    assert [writer(run, ("votes", index)) for index in range(4)] == ["start", "c", "a", "b"]


def test_the_history_of_a_decision_crosses_merges(store):
    run = store.create("r", {"decisions": []}, rules={"decisions": "append"})
    base = step(run, "plan", append={"decisions": {"name": "db", "value": "sqlite", "why": "small"}})
    step(run, "style", "x", base, append={"decisions": {"name": "tone", "value": "dry", "why": ""}})
    step(run, "scale", "y", base, append={"decisions": {"name": "db", "value": "postgres", "why": "grew"}})
    run.merge(["x", "y"])
    told = [(made.value, made.why, made.step.name, made.in_force) for made in gitstate.decision_history(run, "db")]
    assert told == [("sqlite", "small", "plan", False), ("postgres", "grew", "scale", True)]
    assert [made.name for made in gitstate.decision_history(run)] == ["db", "tone", "db"]
    with pytest.raises(gitstate.PathNotFound, match="Did you mean 'tone'"):
        gitstate.decision_history(run, "tones")
