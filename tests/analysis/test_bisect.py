import pytest

import gitstate


def line_of(store, values):
    run = store.create("r", {})
    for number, value in enumerate(values, 1):
        run.commit(run.head(), f"s{number}", set={"n": value})
    return run


def small(snapshot):
    return snapshot.get("n") < 10


def test_a_fault_that_comes_and_goes_is_found_where_it_first_appears(store):
    found = gitstate.bisect(line_of(store, [1, 50, 2, 3, 4, 60, 5]), small)
    assert (found.step.name, found.writes, found.checked, found.skipped) == ("s2", ["n"], 3, 1)


def test_halving_finds_every_threshold_with_few_checks(store):
    run = line_of(store, range(1, 33))
    for limit in range(1, 33):
        found = gitstate.bisect(run, lambda snapshot, limit=limit: snapshot.get("n") < limit, monotonic=True)
        assert found.step.name == f"s{limit}"
        assert found.checked <= 8


@pytest.mark.parametrize("monotonic", [False, True])
def test_a_run_that_passes_has_no_failing_step(store, monotonic):
    assert gitstate.bisect(line_of(store, [1, 2]), small, monotonic=monotonic).step is None


@pytest.mark.parametrize("monotonic", [False, True])
@pytest.mark.parametrize(("second", "culprit"), [(20, "y"), (6, "merge")])
def test_the_search_goes_into_branches_and_blames_a_merge_only_for_its_own_result(store, monotonic, second, culprit):
    run = store.create("r", {"n": 0}, rules={"n": "sum"})
    run.commit(run.head(), "x", branch="x", set={"n": 6})
    run.commit(run.commit(run.head(), "y", branch="y", set={"n": second}), "after", set={"m": 1})
    run.commit(run.merge(["x", "y"]), "end", set={"m": 2})
    assert gitstate.bisect(run, small, monotonic=monotonic).step.name == culprit


def test_steps_replaced_by_an_adopted_branch_are_not_searched(store):
    run = line_of(store, [1, 50])
    run.commit(run.at("s1"), "fix", branch="fix", set={"n": 2})
    run.adopt("fix")
    assert gitstate.bisect(run, small).step is None


def test_a_check_that_cannot_decide_is_an_error(store):
    run = line_of(store, [1])
    with pytest.raises(gitstate.PathNotFound, match="'typo'"):
        gitstate.bisect(run, lambda snapshot: snapshot.get("typo"))
    with pytest.raises(gitstate.InvalidArgument, match="returned None"):
        gitstate.bisect(run, lambda snapshot: None)
    with pytest.raises(ZeroDivisionError):
        gitstate.bisect(run, lambda snapshot: 1 / 0)
