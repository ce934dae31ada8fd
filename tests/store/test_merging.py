import pytest

import gitstate
from gitstate import MISSING, Change, Conflict, InvalidArgument, MergeConflict
from support.values import assert_same

NAN = float("nan")
WIDE = {f"k{n}": 0 for n in range(200)}


def diverged(store, rules, base, *sides):
    """A run with branches b0, b1, … that each gave `v` a value."""
    run = store.create("r", {} if base is MISSING else {"v": base}, rules=rules)
    for number, value in enumerate(sides):
        run.commit(run.head(), f"s{number}", branch=f"b{number}", state={} if value is MISSING else {"v": value})
    return run, [f"b{number}" for number in range(len(sides))]


@pytest.mark.parametrize(
    ("rule", "base", "sides", "merged"),
    [
        ("append", [1], [[1, 2], [1, 2], [1, 3]], [1, 2, 2, 3]),
        ("append", MISSING, [[1], [1]], [1, 1]),
        ("append", [*range(3000)], [[*range(3001)], [*range(3000), "x" * 9000]], [*range(3001), "x" * 9000]),
        ("append", [1], [[9], [1]], [9]),
        ("union", [1, 2], [[2, 3], [1, 2, 3, 3.0], [1, 2, True]], [2, 3, 3.0, True]),
        ("union", MISSING, [[{"a": 1, "b": 2}], [{"b": 2, "a": 1}]], [{"a": 1, "b": 2}]),
        (
            "by_key:id",
            [{"id": 1}],
            [[{"id": 1, "a": 1}], [{"id": 1, "b": 1}, {"id": 2}]],
            [{"id": 1, "a": 1, "b": 1}, {"id": 2}],
        ),
        ("by_key:id", [{"id": 1}], [[{"id": 2}], [{"id": 1}, {"id": 2}]], [{"id": 2}]),
        ("sum", 10, [11, 11, 7], 9),
        ("sum", 10, [11, 9, 15], 15),
        ("sum", MISSING, [1, 0.5], 1.5),
        ("sum", {"a": 1}, [{"a": 2, "b": 1}, {"a": 2, "b": 1}], {"a": 3, "b": 2}),
        ("max", 0, [2, 3.5, 1], 3.5),
        ("min", "m", ["c", "b"], "b"),
        ("agree", 0, [NAN, NAN], NAN),
        ("agree", 0, [MISSING, MISSING], MISSING),
        ("first", 0, [1, 2, 3], 1),
        ("last", 0, [1, 2, 3], 3),
        ("last", 0, [1, MISSING], MISSING),
        ("last", MISSING, [{"a": 1}, {"b": 1}], {"b": 1}),
        (None, {"x": NAN}, [{"x": NAN, "z": 1}, {"x": NAN, "a": 1}], {"x": NAN, "z": 1, "a": 1}),
        (None, MISSING, [{"o": {"z": 1}}, {"o": {"a": 1}}], {"o": {"z": 1, "a": 1}}),
        (None, WIDE, [WIDE | {"z": 1}, WIDE | {"y": 1, "b": 1, "k7": 1}], WIDE | {"z": 1, "y": 1, "b": 1, "k7": 1}),
    ],
)
def test_rules(store, rule, base, sides, merged):
    run, names = diverged(store, {"v": rule} if rule else {}, base, *sides)
    assert_same(run.merge(names).get("v", MISSING), merged)


@pytest.mark.parametrize(
    ("rule", "base", "sides"),
    [
        (None, 0, [1, 1]),
        (None, [], [[1], [2]]),
        (None, {"a": 1}, [MISSING, {"a": 2}]),
        ("append", [1], [[1, 2], [9, 3]]),
        ("append", [1, 2], [[2, 1], [1, 2, 3]]),
        ("append", [1], [[], [1, 3]]),
        ("append", [], [[1], "x"]),
        ("union", [], [[1], MISSING]),
        ("by_key:id", [], [[{"id": 1, "a": 1}], [{"id": 1, "a": 2}]]),
        ("by_key:id", [], [[{"id": 1}], [{"name": 1}]]),
        ("sum", 0, [1, True]),
        ("sum", 0, [1e308, 1e308]),
        ("max", 0, [1, "a"]),
        ("min", 0, [1, NAN]),
        ("agree", 0, [1, 1.0]),
    ],
)
def test_conflicts_are_data_and_nothing_moves(store, rule, base, sides):
    run, names = diverged(store, {"v": rule} if rule else {}, base, *sides)
    before = run.branches()
    with pytest.raises(MergeConflict) as refused:
        run.merge(names)
    [conflict] = refused.value.conflicts
    assert_same((conflict.path, conflict.base, conflict.values), ("v", base, dict(zip(names, sides, strict=True))))
    assert run.branches() == before


def test_the_most_specific_pattern_wins_and_the_record_says_so(store):
    rules = {"*/*": "min", "v/*": "max", "v/total": "sum"}
    run, names = diverged(store, rules, {}, {"total": 1, "x": 1}, {"total": 2, "x": 2})
    parents = [run.head(name).id for name in ("main", "b1", "b0")]
    merged = run.merge(names[::-1])
    assert (merged.get("v"), merged.parents) == ({"total": 3, "x": 2}, parents)
    assert merged.step.merge["rules"] == {"v/total": "sum", "v/x": "max"}


def test_only_the_targets_rules_apply(store):
    run, names = diverged(store, {}, 0, 1, 2)
    run.set_rules({"v": "max"}, branch="b0")
    assert run.preview_merge(names).conflicts
    run.set_rules({"v": "sum"})
    assert (run.merge(names).get("v"), run.head().rules) == (3, {"v": "sum"})


def test_a_function_must_be_given_to_the_store(store):
    with gitstate.Store(store.path, functions={"both": lambda base, values: [base, *values]}) as equipped:
        run, names = diverged(equipped, {"v": "both"}, 0, 1, 2, 3)
        with pytest.raises(InvalidArgument, match="'both', which this store was not given"):
            store.open("r").merge(names)
        assert run.merge(names).get("v") == [0, 1, 2, 3]
    with pytest.raises(InvalidArgument, match="Did you mean 'append'"):
        store.create("typo", rules={"v": "apend"})


def test_preview_then_resolve(store):
    run, names = diverged(store, {}, {"a": 0, "b": 0}, {"a": 1, "b": 1, "c": 1}, {"a": 2, "b": 2})
    start, preview = run.head(), run.preview_merge(names)
    assert preview.changes == [Change("add", "v/c", MISSING, 1)]
    reason = preview.conflicts[0].reason
    assert preview.conflicts == [Conflict(path, 0, {"b0": 1, "b1": 2}, reason) for path in ("v/a", "v/b")]
    with pytest.raises(MergeConflict, match="v/b"):
        run.merge(names, resolutions={"v/a": 5})
    with pytest.raises(InvalidArgument, match="no conflict at 'v/c'"):
        run.merge(names, resolutions={"v/a": 5, "v/b": 5, "v/c": 5})
    assert run.head() == start
    merged = run.merge(names, resolutions={"v/a": 5, "v/b": MISSING})
    assert (merged.get("v"), merged.step.merge["resolved"]) == ({"a": 5, "c": 1}, ["v/a", "v/b"])


def test_base_request_id_and_merging_again(store):
    run, names = diverged(store, {"v": "sum"}, 0, 1, 1)
    start = run.head()
    merged = run.merge(names, base=start, request_id="m")
    assert run.merge(names, base=start, request_id="m") == merged
    with pytest.raises(gitstate.StaleSnapshot):
        run.merge(names, base=start)
    assert run.merge([*names, "b0", "main"]).get("v") == 2


@pytest.mark.parametrize("branches", [[], None, 5, [None], "gitstate-calls"])
def test_what_cannot_be_merged(store, branches):
    with pytest.raises(InvalidArgument):
        store.create("r").merge(branches)


@pytest.mark.parametrize(("read", "stale"), [("doc", True), ("doc/text", True), ("", True), ("doc/title", False)])
def test_stale_reads(store, read, stale):
    run = store.create("r", {"doc": {"text": "old", "title": "t"}})
    approval = run.commit("main", "approve", branch="review", reads=[read], set={"approved": True})
    run.commit("main", "edit", set={"doc": {"text": "new", "title": "t"}})
    found = {"path": read, "branch": "review", "step": "approve", "snapshot": approval.id}
    expected = [found | {"changed_on": "main", "changed_by": "edit"}] if stale else []
    if stale:
        with pytest.raises(gitstate.StaleRead):
            run.merge("review", on_stale="fail")
    assert run.merge("review").step.merge["stale_reads"] == expected


def test_a_read_of_work_that_the_reader_had_is_not_stale(store):
    run = store.create("r")
    run.commit(run.commit("main", "edit", branch="a", set={"doc": 1}), "approve", branch="b", reads=["doc"])
    assert run.merge(["a", "b"], on_stale="fail").state == {"doc": 1}


def test_adopt_takes_exactly_the_other_state(store):
    run, _ = diverged(store, {"v": "sum"}, 0, 1)
    head, fix = run.commit("main", "s", set={"v": 5, "extra": 1}), run.head("b0")
    adopted = run.adopt("b0", request_id="a")
    assert (adopted.state_id, adopted.parents) == (fix.state_id, [head.id, fix.id])
    assert run.adopt("b0", request_id="a") == adopted == run.head()


def test_a_function_is_given_each_branchs_own_base(store):
    functions = {"add": lambda base, values: base + sum(value - base for value in values)}
    with gitstate.Store(store.path, functions=functions) as equipped:
        run, _ = diverged(equipped, {"v": "add"}, 0, 1, 10)
        run.commit(run.head("b0"), "s", branch="later", set={"v": 101})
        assert run.merge(["b1", "b0", "later"]).get("v") == 111


def test_a_conflict_lists_the_target_whichever_branch_comes_first(store):
    run, _ = diverged(store, {}, 0, 1)
    run.commit(run.commit("main", "s", set={"v": 2}), "s", branch="later", set={"other": 1})
    for order in (["later", "b0"], ["b0", "later"]):
        assert [conflict.values for conflict in run.preview_merge(order).conflicts] == [{"main": 2, "b0": 1}]
