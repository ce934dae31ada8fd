"""One contract, for the embedded store and for a connected one."""

import dataclasses
import datetime
import inspect
import math

import pydantic
import pytest

import gitstate
from gitstate import MISSING, Call, Change, Conflict
from gitstate._client import run as remote_run
from gitstate._client.snapshot import RemoteSnapshot
from gitstate._client.store import RemoteStore
from support.git import assert_fsck_clean

AWKWARD_NAMES = ["a/b@c", "..", "%2F ?#&+é", "nul\0\n\u2028", "\ud800", "watch", "長" * 200]
AWKWARD_VALUES = {
    "z": [1, 1.0, True, None, {}, [], -0.0, 2**2000, math.inf, b"\0\xff"],
    "a\0\ud800/~": "lone \udc00",
    "tag": {"$bytes": "not base64"},
    "$object": {"$int": 1},
    "": {"": "empty"},
}


class Trip(pydantic.BaseModel):
    goal: str
    when: datetime.date | None = None


@pytest.fixture
def run(either, name):
    return either.create(name, {"goal": "trip", "notes": [], "cost": 0}, rules={"notes": "append", ("cost",): "sum"})


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


def test_the_client_has_every_public_member_with_the_same_arguments(connected, name):
    run = connected.create(name)
    pairs = [(gitstate.Store, connected, RemoteStore), (gitstate.Run, run, remote_run.RemoteRun)]
    for local, instance, remote in [*pairs, (gitstate.Snapshot, run.head(), RemoteSnapshot)]:
        public = {member for member in vars(local) if not member.startswith("_")} - {"verify", "gc", "du", "remove"}
        assert {member for member in dir(instance) if not member.startswith("_")} == public
        for member in public:
            if inspect.isfunction(method := vars(local)[member]):
                assert parameters(vars(remote)[member]) == parameters(method), member


def test_runs_are_created_listed_and_opened(either, direct, run):
    assert run.name in either and run.name in either.list() and "absent" not in either
    assert either.path == direct.path
    again = either.open(run.name)
    assert (again.uuid, again.path, again.head()) == (run.uuid, direct.open(run.name).path, run.head())
    with pytest.raises(gitstate.RunExists):
        either.create(run.name)
    with pytest.raises(gitstate.RunNotFound, match=f"Did you mean.*'{run.name}'") as refused:
        either.open(run.name + "x")
    assert refused.value.run == run.name + "x"


def test_a_snapshot_reads_the_same_either_way(run, direct):
    made = run.commit(run.head(), "plan", set={"outputs/plan": ["book"]}, agent="planner", reads=[("goal",)])
    local = direct.open(run.name).head()
    for member in ("id", "state_id", "parents", "number", "time", "branch", "step", "rules", "schema", "state"):
        assert getattr(made, member) == getattr(local, member), member
    assert (made.step.agent, made.step.reads, made.step.writes) == ("planner", ["goal"], ["outputs/plan"])
    assert made.run is run and {made} == {run.at("plan"), run.at("v2"), run.at(made.id[:8]), run.at(local)}
    assert (made.get(("outputs", "plan", 0)), made.get("nothing", 7)) == ("book", 7)
    with pytest.raises(gitstate.PathNotFound, match="Did you mean 'plan'"):
        made.get("outputs/plna")
    made.state["goal"] = "changed"
    assert made.state["goal"] == "trip"


def test_every_form_of_change(run):
    head = run.commit(
        "main", "a", set={("x", "a/b"): 1}, append={"notes": [1]}, extend={"notes": (2,)}, delete=["cost"]
    )
    assert head.state == {"goal": "trip", "notes": [[1], 2], "x": {"a/b": 1}}
    head = run.commit(head, "b", patch=[{"op": "move", "from": "/x", "path": "/y"}])
    assert run.diff("a", head) == [Change("remove", "x", {"a/b": 1}, MISSING), Change("add", "y", MISSING, {"a/b": 1})]
    assert run.commit(head, "c", state={}).state == {}


def test_values_come_back_exactly(either, name):
    run = either.create(name, AWKWARD_VALUES)
    head = run.commit(run.head(), "again", set={"copy": AWKWARD_VALUES, "nan": math.nan})
    assert repr(head.state) == repr({**AWKWARD_VALUES, "copy": AWKWARD_VALUES, "nan": math.nan})
    for key, value in AWKWARD_VALUES.items():
        assert repr(head.get((key,))) == repr(value)
    assert run.commit(head, "tag-like path", set={"$bytes": None}).get("$bytes") is None


def test_a_large_value_passes_and_a_request_past_the_limit_is_not_sent(connected, name):
    run, large = connected.create(name), "é" * 3_000_000
    assert run.commit("main", "large", set={"text": large}).get("text") == large
    with pytest.raises(gitstate.InvalidState, match="larger than 96 MiB"):
        run.commit("main", "larger", set=dict.fromkeys("ab", "x" * (50 << 20)))


def test_a_value_at_the_depth_limit_passes_and_one_past_it_does_not(run):
    value = 0
    for _ in range(99):
        value = {"$object": value}
    head = run.commit(run.head(), "deep", set={"deep": value})
    assert head.get("deep") == value
    with pytest.raises(gitstate.InvalidState, match="nested more than 100"):
        run.commit(head, "deeper", set={"deep": [value]})


@pytest.mark.parametrize("text", AWKWARD_NAMES, ids=range(len(AWKWARD_NAMES)))
def test_names_are_any_text(connected, direct, text):
    run = connected.create(text)
    made = run.commit(run.branch(text), text, set={(text,): 1}, agent=text)
    assert text in connected.list() and direct.open(text).head(text).id == made.id
    assert run.head(text) == run.at(text) == run.log(text)[0] == made
    assert (made.branch, made.step.name, made.step.agent, made.get((text,))) == (text, text, text, 1)
    assert list(run.watch(after={}, branch=text, path=(text,), timeout=0)) == [made]
    assert run.merge(text).step.merge["branches"] == [text]
    assert_fsck_clean(run.path)


def test_a_stale_base_is_refused_and_a_repeated_request_is_not(run):
    base = run.head()
    first = run.commit(base, "once", append={"notes": 1}, request_id="r1")
    assert run.commit(base, "once", append={"notes": 1}, request_id="r1") == first
    with pytest.raises(gitstate.StaleSnapshot) as refused:
        run.commit(base, "late", set={"cost": 1})
    assert refused.value.details == {"branch": "main", "base": base.id, "head": first.id}


def test_a_commit_follows_the_branch_that_its_base_came_from(run):
    side = run.branch("side")
    assert run.commit(side, "work").branch == "side"
    assert list(run.branches()) == ["main", "side"] and run.head() == side
    with pytest.raises(gitstate.BranchExists):
        run.branch("side")
    assert gitstate.Store(run.path.parent).verify(run.name).ok


def test_merging_by_rules(run):
    base = run.head()
    hotel = run.commit(base, "hotel", branch="hotel", append={"notes": "inn"}, set={"cost": 90})
    run.commit(base, "train", branch="train", append={"notes": "rail"}, set={"cost": 60}, reads=["cost"])
    with pytest.raises(gitstate.StaleRead) as refused:
        run.merge([hotel, "train"], on_stale="fail")
    assert refused.value.stale_reads == run.preview_merge([hotel, "train"]).stale_reads != []
    merged = run.merge([hotel, "train"], base=base, request_id="m")
    assert merged.state == {"goal": "trip", "notes": ["inn", "rail"], "cost": 150}
    assert merged.step.merge["branches"] == ["hotel", "train"]
    assert run.merge([hotel, "train"], base=base, request_id="m") == merged
    with pytest.raises(gitstate.StaleSnapshot):
        run.merge("hotel", base=base)


def test_conflicts_are_records_and_resolutions_settle_them(run):
    base = run.head()
    run.commit(base, "a", branch="a", set={"new": None}, delete=["goal"])
    run.commit(base, "b", branch="b", set={"new": b"2", "goal": "stay"})
    with pytest.raises(gitstate.MergeConflict) as refused:
        run.merge(["a", "b"])
    conflicts = refused.value.conflicts
    assert {conflict.path: dataclasses.replace(conflict, reason="") for conflict in conflicts} == {
        "goal": Conflict("goal", "trip", {"a": MISSING, "b": "stay"}, ""),
        "new": Conflict("new", MISSING, {"a": None, "b": b"2"}, ""),
    }
    assert run.preview_merge(["a", "b"]).conflicts == conflicts and run.head() == base
    settled = {"goal": MISSING, ("new",): None}
    assert Change("remove", "goal", "trip", MISSING) in run.preview_merge(["a", "b"], resolutions=settled).changes
    assert run.merge(["a", "b"], resolutions=settled).state == {"notes": [], "cost": 0, "new": None}


def test_adopting(run):
    fix = run.commit(run.head(), "fix", branch="fix", set={"cost": 1})
    main = run.commit(run.head(), "work", set={"cost": 2})
    adopted = run.adopt("fix", agent="judge")
    assert (adopted.state_id, adopted.parents, adopted.step.agent) == (fix.state_id, [main.id, fix.id], "judge")


def test_the_log_is_the_same_whatever_its_pages(run, direct, monkeypatch):
    for turn in range(3):
        base = run.head()
        for side in "abc":
            run.commit(run.commit(base, "one", branch=f"{side}{turn}"), "two")
        run.merge([f"{side}{turn}" for side in "abc"])
    expected = [snapshot.id for snapshot in direct.open(run.name).log()]
    for size in (1, 4):
        monkeypatch.setattr(remote_run, "_LOG_PAGE", size)
        assert [snapshot.id for snapshot in run.log()] == expected
    assert [[snapshot.id for snapshot in run.log(limit=n)] for n in (0, 5)] == [[], expected[:5]]


def test_reported_calls_are_kept_and_held_to_the_temperature_policy(run):
    base, hot = run.head(), {"request": {"model": "m", "temperature": 0.9, "messages": []}, "response": "hi"}
    with pytest.raises(gitstate.PolicyViolation) as refused:
        run.commit(base, "hot", calls=[hot])
    assert (refused.value.temperature, run.head()) == (0.9, base)
    model, tool = run.commit(base, "hot", calls=[hot, Call(name="search", response=b"page")], creative=True).calls()
    assert (model.kind, model.temperature, model.response) == ("model", 0.9, "hi")
    assert tool == Call(name="search", response=b"page", id=tool.id)


def test_schemas_rules_and_migration(either, name):
    run = either.create(name, Trip(goal="go", when=datetime.date(2030, 1, 2)), schema=Trip)
    assert run.head().get("", schema=Trip).when == datetime.date(2030, 1, 2)
    with pytest.raises(gitstate.InvalidState, match="goal"):
        run.commit(run.head(), "bad", set={"goal": 1})
    newer = {"type": "object", "required": ["aim"]}
    for migrate in (None, lambda state: None):
        with pytest.raises(gitstate.InvalidState):
            run.set_schema(newer, migrate=migrate)
    migrated = run.set_schema(newer, migrate=lambda state: {"aim": state["goal"]})
    assert (migrated.state, migrated.schema, migrated.step.name) == ({"aim": "go"}, newer, "migrate")
    assert run.set_schema(None).schema is None
    assert run.set_rules({("aim",): "last"}).rules == {"aim": "last"}


def test_a_waiting_workflow_is_answered(either, direct, name):
    @gitstate.workflow()
    def approval(flow):
        flow.wait("approve", ask={"amount": 5}, into="variables/answer")

    approval.start(direct, name, {"goal": "pay"})
    run = either.open(name)
    assert (run.status(), run.waits()) == ("waiting", [gitstate.Wait("approve", {"amount": 5})])
    run.send("approve", None)
    approval.resume(direct, name)
    assert (run.status(), run.waits(), run.head().get("variables/answer")) == ("done", [], None)


def test_one_question_is_answered_and_a_run_is_cancelled(either, direct, name):
    approval = gitstate.workflow(name="approval")(lambda flow: flow.wait("approve", timeout=600))
    [question] = approval.start(direct, name).waits()
    run = either.open(name)
    assert vars(run.waits()[0]) == vars(question)
    assert run.send("approve", 1, to=question.id, agent="desk") == gitstate.Delivery(question.id, False)
    with pytest.raises(gitstate.QuestionClosed):
        run.send("approve", 2, to=question.id)
    run.cancel("withdrawn", agent="desk")
    assert (run.status(), run.head().step.agent) == ("cancelled", "desk")
    with pytest.raises(gitstate.RunCancelled) as refused:
        run.send("approve", 3)
    assert refused.value.reason == "withdrawn"


def test_analyses_take_a_run_of_either_kind(either, direct, run):
    decision = {"name": "mode", "value": b"rail", "why": "cheap", "step": "a"}
    base = run.head()
    for side, cost in (("a", 1), ("b", 2)):
        run.commit(base, "spend", branch=side, set={"cost": cost}, agent=side)
    run.commit(run.merge(["a", "b"]), "decide", append={"decisions": decision})
    other = either.create(run.name + " again", {"goal": "other"})
    local = direct.open(run.name)
    assert gitstate.blame(run, "cost") == gitstate.blame(local, "cost")
    assert [found.added for found in gitstate.blame(run, "cost").contributors] == [1, 2]
    assert gitstate.decision_history(run) == gitstate.decision_history(local, "mode") != []
    assert gitstate.compare(run.head("a"), run.head("b")) == gitstate.compare(local.head("a"), local.head("b"))
    assert gitstate.compare(run, other).first == gitstate.compare(local, direct.open(other.name)).first is not None
    sides, local_sides = ([each.head(side) for side in "ab"] for each in (run, local))
    assert gitstate.compare(*sides, ignore=["x", "cost"], path="").differences == []
    assert gitstate.drift(sides, outcome="cost") == gitstate.drift(local_sides, outcome="cost")
    assert run.diff("a", "b", ignore_ids=True) == local.diff("a", "b") != []
    assert gitstate.bisect(run, lambda snapshot: "decisions" not in snapshot.state).step.name == "decide"


def test_a_connected_run_is_not_compared_with_a_local_one(connected, direct, name):
    runs = connected.create(name), direct.open(name)
    for a, b in (runs, runs[::-1]):
        with pytest.raises(gitstate.InvalidArgument, match="same way"):
            gitstate.compare(a, b)


MISTAKES = {
    gitstate.InvalidArgument: [
        lambda run: run.commit("main", ""),
        lambda run: run.commit("main", None),
        lambda run: run.commit("main", object()),
        lambda run: run.commit(None, "s"),
        lambda run: run.commit("main", "s", set=["a"]),
        lambda run: run.commit("main", "s", set={"a~": 1}),
        lambda run: run.commit("main", "s", set={"a": 1}, state={}),
        lambda run: run.commit("main", "s", delete="goal"),
        lambda run: run.commit("main", "s", branch="gitstate-calls"),
        lambda run: run.commit("main", "s", calls=[{"nonsense": 1}]),
        lambda run: run.commit("main", "s", request_id=""),
        lambda run: run.at(""),
        lambda run: run.head(""),
        lambda run: run.log(limit=-1),
        lambda run: run.merge([]),
        lambda run: run.merge(7),
        lambda run: run.merge("main", on_stale="ignore"),
        lambda run: run.set_rules({"a": "apend"}),
        lambda run: run.watch(after={"main": "v1"}),
    ],
    gitstate.InvalidState: [
        lambda run: run.commit("main", "s", set={"a": {1, 2}}),
        lambda run: run.commit("main", "s", set={"a": {1: 2}}),
        lambda run: run.commit("main", "s", append={"goal": 1}),
        lambda run: run.commit("main", "s", extend={"notes": "text"}),
        lambda run: run.commit("main", "s", patch={"op": "remove"}),
        lambda run: run.commit("main", "s", patch=[{"op": "test", "path": "/cost", "value": 1}]),
        lambda run: run.commit("main", "s", state=[]),
        lambda run: run.send("answer", object()),
    ],
    gitstate.RevisionNotFound: [
        lambda run: run.head("v1"),
        lambda run: run.at("0" * 40),
        lambda run: run.branch("new", "absent"),
        lambda run: run.status("absent"),
        lambda run: run.adopt("absent"),
    ],
}


@pytest.mark.parametrize("kind", MISTAKES)
def test_a_mistake_raises_the_same_error_and_writes_nothing(run, kind):
    before = run.branches()
    for mistake in MISTAKES[kind]:
        with pytest.raises(kind) as refused:
            mistake(run)
        assert refused.value.hint
    assert run.branches() == before


def test_a_removed_run_does_not_write_into_its_successor(either, direct, name):
    old = either.create(name, {"n": 1})
    direct.remove(name)
    new = direct.create(name, {"n": 2})
    for use in (lambda: old.commit("main", "late", set={"n": 3}), lambda: old.send("a", 1), lambda: old.branch("b")):
        with pytest.raises(gitstate.RunNotFound):
            use()
    assert (len(new.log()), list(new.branches())) == (1, ["main"])
    assert either.open(name).commit("main", "fresh", set={"n": 4}).number == 2
