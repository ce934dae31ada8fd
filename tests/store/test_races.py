import contextlib
import itertools
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import gitstate

RACER = """
import sys, gitstate
store, won = gitstate.Store(sys.argv[1]), []
print(flush=True)
input()
try:
    store.create("r", {"n": 0})
    won.append("run")
except gitstate.RunExists:
    pass
run = store.open("r")
try:
    run.branch("b")
    won.append("branch")
except gitstate.BranchExists:
    pass
run.commit("b", "once", append={"once": 1}, request_id="shared")
for _ in range(10):
    while True:
        head = run.head()
        try:
            run.commit(head, "count", set={"n": head.get("n") + 1})
            break
        except gitstate.StaleSnapshot:
            pass
print(*won)
"""


def test_processes_race_to_create_branch_retry_and_count(store):
    with contextlib.ExitStack() as stack:
        command, pipe = [sys.executable, "-c", RACER, store.path], subprocess.PIPE
        racers = [stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe)) for _ in range(3)]
        for racer in racers:
            racer.stdout.readline()
        for racer in racers:
            racer.stdin.write(b"\n")
            racer.stdin.close()
        won = [word for racer in racers for word in racer.stdout.read().split()]
    assert ([racer.returncode for racer in racers], sorted(won)) == ([0, 0, 0], [b"branch", b"run"])
    run = store.open("r")
    assert (run.head().get("n"), run.head("b").get("once")) == (30, [1])


@pytest.mark.parametrize("branch", ["main", "new"])
def test_one_of_eight_threads_commits_on_a_base(store, branch):
    run = store.create("r")
    start = run.head()
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(run.commit, start, "s", set={"n": n}, branch=branch) for n in range(8)]
    assert [attempt.result() for attempt in tries if not attempt.exception()] == [run.head(branch)]
    assert sum(isinstance(attempt.exception(), gitstate.StaleSnapshot) for attempt in tries) == 7


def test_racing_retries_make_one_commit(store):
    run = store.create("r")
    start = run.head()
    with ThreadPoolExecutor(8) as pool:
        heads = set(pool.map(lambda n: run.commit(start, "s", set={"n": n}, request_id="x"), range(8)))
    assert heads == {run.head()}


def test_eight_threads_each_append_an_equal_item_add_one_and_merge(store):
    run = store.create("r", {"items": [], "n": 0}, rules={"items": "append", "n": "sum"})
    start = run.head()

    def work(name):
        run.merge(run.commit(start, "s", branch=name, append={"items": "x"}, set={"n": 1}))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, "abcdefgh"))
    assert run.head().state == {"items": ["x"] * 8, "n": 8}


@pytest.mark.parametrize("tick", [0, -1000])
def test_a_frozen_or_backward_clock_orders_nothing(store, monkeypatch, tick):
    clock = itertools.count(2_000_000_000, tick)
    monkeypatch.setattr(time, "time", lambda: next(clock))
    run = store.create("r", {"v": ""}, rules={"v": "last"})
    start = run.head()
    b, a = (run.commit(start, "s", branch=name, set={"v": name}) for name in "ba")
    merged = run.merge(["a", "b"])
    assert (merged.get("v"), run.log()) == ("b", [merged, b, a, start])
    with pytest.raises(gitstate.StaleSnapshot):
        run.commit(start, "s")
