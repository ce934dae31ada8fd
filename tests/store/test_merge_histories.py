"""Over any history of branches and merges, each change counts once."""

import random
import sys
from collections import Counter

import pytest

from support.values import shrink_thresholds

RULES = {"log": "append", "same": "append", "n": "sum", "tags": "union", "top": "max", "rows": "by_key:id"}


def work(run, branch, number):
    head = run.head(branch)
    edits = {"n": head.get("n", 0) + number, "top": max(head.get("top", 0), number), f"own/{number}": number}
    items = {"log": number, "same": "x", "tags": f"t{number}", "rows": {"id": number}}
    return run.commit(head, "work", set=edits, append=items)


@pytest.mark.parametrize("seed", range(10))
def test_random_histories_with_criss_crosses(store, seed, monkeypatch):
    if seed % 2:
        shrink_thresholds(monkeypatch)
    rng, run = random.Random(seed), store.create("r", {}, rules=RULES)
    done = {run.head(): frozenset()}
    branches = ["main", *(run.branch(name).branch for name in "abc")]
    for number in range(1, 36):
        branch = rng.choice(branches)
        had = done[run.head(branch)]
        if rng.random() < 0.5:
            head, has = work(run, branch, number), had | {number}
        else:  # merging heads that have since moved on is what crosses the histories
            sides = rng.choices(list(done)[-7:], k=rng.randint(1, 3))
            head, has = run.merge(sides, into=branch), had.union(*(done[side] for side in sides))
        done[head], state = has, head.state
        assert sorted(state.get("log", [])) == sorted(has)
        assert len(state.get("same", [])) == len(has)
        assert (state.get("n", 0), state.get("top", 0)) == (sum(has), max(has, default=0))
        assert Counter(state.get("tags", [])) == Counter(f"t{n}" for n in has)
        assert sorted(row["id"] for row in state.get("rows", [])) == sorted(has)
        assert set(state.get("own", {}).values()) == has


def test_finishing_order_changes_nothing(store):
    ids = set()
    for seed in range(4):
        run = store.create(f"r{seed}", {}, rules=RULES)
        turns = [run.branch(name).branch for name in "abcd"] * 2
        random.Random(seed).shuffle(turns)
        taken = Counter()
        for branch in turns:
            taken[branch] += 1
            work(run, branch, ord(branch) * 10 + taken[branch])
        merged = run.merge(list("abcd"))
        ids.add(merged.state_id)
    assert len(ids) == 1
    assert merged.get("log") == [971, 972, 981, 982, 991, 992, 1001, 1002]


def test_a_ladder_of_criss_crosses(store):
    run = store.create("r", {}, rules=RULES)
    run.branch("b")
    for number in range(1, 21, 2):
        ours, theirs = work(run, "main", number), work(run, "b", number + 1)
        run.merge(theirs, into="main")
        run.merge(ours, into="b")
    merged = run.merge("b")
    assert (merged.get("n"), sorted(merged.get("log"))) == (210, list(range(1, 21)))


def calls_made(function):
    """A measure of work that does not depend on the machine."""
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += event == "call"

    sys.setprofile(note)
    try:
        function()
    finally:
        sys.setprofile(None)
    return count


def test_the_work_of_a_merge_grows_in_step_with_its_branches(store):
    def costs(size):
        run = store.create(f"r{size}", {}, rules=RULES)
        names = [run.branch(f"b{n}").branch for n in range(size)]
        for turn in range(2):  # in the second turn each branch has a base of its own
            for n, name in enumerate(names):
                work(run, name, turn * size + n)
            yield calls_made(lambda: run.merge(names))
        assert run.head().get("log") == list(range(2 * size))

    for few, many in zip(list(costs(25)), list(costs(100)), strict=True):
        assert many < 5.5 * few
