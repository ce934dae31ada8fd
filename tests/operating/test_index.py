"""The index is only a cache: whatever happens to it or behind its back, `find` says what the runs say."""

import contextlib
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from datetime import timedelta

import click
import pytest

import gitstate
from gitstate._cli.environment import Environment
from gitstate._store import index, index_file, index_rows
from gitstate._store.interface import history_of
from support.cli import cli
from support.git import git
from support.read_only import files_of

SECRET = "Baker-Street-221b"


@gitstate.workflow
def refund(flow):
    flow.wait("approval", ask=flow.get("goal"))


@pytest.fixture(autouse=True)
def quick_stamps_only(monkeypatch):
    """As in a large store, where most runs get no thorough look from a process that has seen them."""
    monkeypatch.setattr(index, "_THOROUGH_PER_QUERY", 0)


@pytest.fixture
def store(store):
    for name in "ab":
        refund.start(store, name, {"goal": f"ask {name}"}, labels={"team": name})
    store.create("plain")
    store.close()
    settle(store)
    return store


@pytest.fixture
def reads(monkeypatch):
    """The names of the runs that queries have had to read."""
    names, real = [], index_rows.Row.of
    monkeypatch.setattr(index_rows.Row, "of", lambda found, stamps: names.append(found[0].name) or real(found, stamps))
    return names


def settle(store):
    """A run is indexed once it has been still for a moment."""
    time.sleep(index_rows._TICK_NS / 1e9 * 1.2)
    return store.find()


def file_of(store):
    return store.path / ".index" / "runs.sqlite"


def assert_right(store):
    """In a process that has asked before, and in a new one."""
    with gitstate.Store(store.path) as other:
        truth = [other.open(name).summary() for name in other.list()]
    for found in (settle(store), store.find(), gitstate.Store(store.path).find()):
        assert found == truth
        assert [list(map(vars, run.waits)) for run in found] == [list(map(vars, run.waits)) for run in truth]
    return {run.name: run for run in truth}


def test_only_a_changed_run_is_read_again(store, reads):
    assert len(store.find()) == len(gitstate.Store(store.path).find()) == 3
    assert reads == []
    store.open("b").send("approval", True)
    assert [run.name for run in settle(store) if run.ready] == ["b"]
    assert [run.name for run in gitstate.Store(store.path).find(ready=True)] == ["b"]
    assert reads == ["b"]


def test_ls_prints_each_run_before_it_reads_the_next(store, reads, monkeypatch):
    shutil.rmtree(file_of(store).parent)
    monkeypatch.setattr(
        Environment, "print", lambda env, text: reads.append(f"printed {click.unstyle(text).split()[0]}")
    )
    cli(store, "ls")
    assert reads == ["a", "printed RUN", "printed a", "b", "printed b", "plain", "printed plain"]


def test_ls_reads_only_what_it_lists_and_goes_on_from_there_in_order(store, reads):
    shutil.rmtree(file_of(store).parent)
    cli(store, "ls", "--limit", "2")
    assert reads == ["a", "b"]
    store.open("a").send("approval", True)
    assert [run.name for run in gitstate.Store(store.path).find()] == ["a", "b", "plain"]
    assert reads[2:] == ["a", "plain"]


@pytest.mark.parametrize("how", ["Ctrl-C", "kill"])
def test_a_first_query_that_is_interrupted_keeps_what_it_read(store, reads, how):
    shutil.rmtree(file_of(store).parent)
    program = """if True:
        import os, sys, gitstate
        from gitstate._store import index
        index._SECONDS_BETWEEN_SAVES, real = 0 if sys.argv[2] == "kill" else 1e9, index.Row.of
        def stop_at_plain(found, stamps):
            if found.summary.name == "plain":
                if sys.argv[2] == "kill":
                    os.kill(os.getpid(), 9)
                raise KeyboardInterrupt
            return real(found, stamps)
        index.Row.of = stop_at_plain
        gitstate.Store(sys.argv[1]).find()
    """
    assert subprocess.run([sys.executable, "-c", program, store.path, how], capture_output=True).returncode < 0
    assert len(gitstate.Store(store.path).find()) == 3
    assert reads == ["plain"]


def test_writes_in_quick_succession_are_all_seen(store):
    run = store.open("plain")
    for number in range(20):
        head = run.commit("main", "count", set={"n": number})
        assert store.find(status="done")[0].head == head.id


def test_a_run_that_changed_within_one_tick_of_the_clock_is_not_trusted(store, reads, monkeypatch):
    monkeypatch.setattr(index_rows, "_TICK_NS", 10**12)
    store.open("plain").commit("main", "next")
    store.find(), store.find()
    assert reads == ["plain", "plain"]


def test_a_push_with_git_is_seen(store, tmp_path):
    git(tmp_path, "clone", "-q", store.open("plain").path, "clone")
    (tmp_path / "clone/state/note.txt").write_text("edited\n")
    git(tmp_path / "clone", "add", ".")
    git(tmp_path / "clone", "commit", "-qm", "by hand")
    git(tmp_path / "clone", "push", "-q")
    assert assert_right(store)["plain"].step == "by hand"


def test_a_packed_branch_that_git_deletes_is_seen(store):
    store.open("a").send("approval", True)
    store.close()
    git(store.open("a").path, "pack-refs", "--all")
    assert assert_right(store)["a"].ready
    git(store.open("a").path, "-c", "core.hooksPath=none", "update-ref", "-d", "refs/heads/gitstate-calls")
    assert not assert_right(store)["a"].ready


def test_a_pull_is_seen(store, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    cli(store, "push", "a", tmp_path / "remote.git")
    with gitstate.Store(tmp_path / "other") as other:
        cli(other, "pull", tmp_path / "remote.git", "a")
        other.open("a").send("approval", True)
        cli(other, "push", refund.resume(other, "a").name, tmp_path / "remote.git")
    assert assert_right(store)["a"].status == "waiting"
    cli(store, "pull", tmp_path / "remote.git", "a")
    assert assert_right(store)["a"].status == "done"


def test_runs_that_are_deleted_renamed_or_replaced_by_hand_are_seen(store):
    shutil.rmtree(store.path / "a.git")
    os.rename(store.path / "plain.git", store.path / "a.git")
    found = assert_right(store)
    assert list(found) == ["a", "b"] and found["a"].labels == {}


def test_a_copy_over_a_run_is_seen_in_its_turn(store, tmp_path, monkeypatch):
    """cp overwrites the branches' files in place, and takes no lock."""
    shutil.copytree(store.path / "a.git", tmp_path / "other/a.git")
    with gitstate.Store(tmp_path / "other") as other:
        other.open("a").send("approval", True)
    subprocess.run(["cp", "-rf", tmp_path / "other/a.git", store.path], check=True)
    monkeypatch.setattr(index, "_THOROUGH_PER_QUERY", 1)
    assert any(store.find(ready=True) for _ in os.listdir(store.path))
    assert assert_right(store)["a"].ready


def test_a_lease_is_seen_when_it_is_taken_and_when_it_ends(store):
    with history_of(store.open("a")).repository.claim("main"):
        assert assert_right(store)["a"].status == "running"
    assert assert_right(store)["a"].status == "waiting"


def test_the_index_may_be_deleted_or_damaged_anywhere(store):
    truth, whole, chance = store.find(), file_of(store).read_bytes(), random.Random(1)
    used = [place for place, byte in enumerate(whole) if byte]
    damaged = [b"", b"not a database" * 99, whole[: len(whole) // 2], whole.replace(b"waiting", b"running")]
    for place in [*range(16, 28), *chance.sample(used, 60)]:
        damaged.append(whole[:place] + bytes([whole[place] ^ 1 << chance.randrange(8)]) + whole[place + 1 :])
    for data in damaged:
        file_of(store).write_bytes(data)
        assert gitstate.Store(store.path).find() == truth
    shutil.rmtree(file_of(store).parent)
    assert_right(store)


@pytest.mark.parametrize("damage", ["noise", "other table"])
def test_a_damaged_index_is_made_again(store, reads, damage):
    file_of(store).write_bytes(b"noise" * 999 if damage == "noise" else b"")
    if damage == "other table":
        with contextlib.closing(sqlite3.connect(file_of(store))) as connection:
            connection.execute("CREATE TABLE runs (x)")
    gitstate.Store(store.path).find(), gitstate.Store(store.path).find()
    assert sorted(reads) == ["a", "b", "plain"]


def test_an_index_that_is_locked_or_cannot_be_made_is_done_without(store, monkeypatch):
    monkeypatch.setattr(index_file, "_SECONDS_OF_PATIENCE", 0.01)
    with contextlib.closing(sqlite3.connect(file_of(store), isolation_level=None)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        store.open("a").send("approval", True)
        assert assert_right(store)["a"].ready
    shutil.rmtree(file_of(store).parent)
    file_of(store).parent.write_text("a file in the folder's place")
    store.open("b").send("approval", True)
    assert assert_right(store)["b"].ready


def test_a_read_only_store_with_a_stale_index_answers(store):
    store.open("a").send("approval", True)
    store.close()
    time.sleep(0.06)
    before = files_of(store.path)
    program = """if True:
        import sys, gitstate
        from support.read_only import read_only
        gitstate.Store(sys.argv[2]).create("warm"), gitstate.Store(sys.argv[2]).find()
        with read_only(sys.argv[1]) as path:
            print(*(run.name for run in gitstate.Store(path).find(ready=True)))
    """
    line = [sys.executable, "-c", program, store.path, store.path.parent / "warm"]
    done = subprocess.run(line, env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}, capture_output=True)
    assert (done.stdout, done.stderr) == (b"a\n", b"")
    assert files_of(store.path) == before


def test_processes_that_write_query_and_remove_at_once_all_get_right_answers(store):
    program = """if True:
        import sys, gitstate
        store, me = gitstate.Store(sys.argv[1]), sys.argv[2]
        for n in range(8):
            store.create(f"{me}{n}", labels={"by": me})
            if n % 2:
                store.remove(f"{me}{n - 1}")
            found = [run.name for run in store.find(labels={"by": me})]
            assert found == [f"{me}{m}" for m in range(n + 1) if m % 2 or m == n], found
    """
    children = [subprocess.Popen([sys.executable, "-c", program, store.path, me]) for me in "xyz"]
    assert [child.wait(120) for child in children] == [0, 0, 0]
    assert len(assert_right(store)) == 15


@pytest.mark.parametrize("how", ["rm", "expire", "by hand"])
def test_no_text_of_a_removed_run_stays(store, how):
    refund.start(store, SECRET, {"goal": SECRET * 500}, labels={"who": SECRET})
    settle(store)
    assert SECRET.encode() in file_of(store).read_bytes()
    if how == "rm":
        store.remove(SECRET)
    elif how == "expire":
        assert SECRET in gitstate.expire(store, timedelta(0), include_waiting=True)
    else:
        store.close()
        shutil.rmtree(store.path / f"{SECRET}.git")
        gitstate.Store(store.path).find()
    assert not any(SECRET.encode() in file.read_bytes() for file in file_of(store).parent.iterdir())
    assert_right(store)


def test_no_text_of_dropped_calls_stays(store):
    @gitstate.workflow
    def flaky(flow):
        raise ValueError(SECRET)

    with pytest.raises(ValueError):
        flaky.start(store, "flaky")
    settle(store)
    assert SECRET.encode() in file_of(store).read_bytes()
    gitstate.drop_calls(gitstate.workflow(lambda flow: None, name="flaky").resume(store, "flaky"))
    assert SECRET.encode() not in file_of(store).read_bytes()


def test_a_query_that_races_a_removal_does_not_put_the_text_back(store, monkeypatch):
    store.create("late", labels={"who": SECRET})
    real = index_rows.Row.of

    def removed_meanwhile(found, stamps):
        gitstate.Store(store.path).remove("late")
        return real(found, stamps)

    monkeypatch.setattr(index_rows.Row, "of", removed_meanwhile)
    settle(store)
    assert SECRET.encode() not in file_of(store).read_bytes()


def test_a_timer_makes_a_run_ready_with_nothing_written(store, reads, monkeypatch):
    gitstate.workflow(lambda flow: flow.sleep(3600), name="nap").start(store, "nap")
    assert [run.ready for run in settle(store)] == [False] * 4
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert [(run.name, run.status) for run in store.find(ready=True)] == [("nap", "waiting")]
    assert reads == ["nap"]


def test_a_runner_that_is_killed_is_seen_though_no_file_changes(store):
    program = """if True:
        import sys, gitstate
        block = gitstate.step(lambda ctx: print(flush=True) or sys.stdin.read(), name="block")
        gitstate.workflow(lambda flow: flow.run(block), name="w").start(gitstate.Store(sys.argv[1]), "killed")
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, store.path], **pipes) as runner:
        runner.stdout.readline()
        assert assert_right(store)["killed"].status == "running"
        runner.kill()
    assert [(run.name, run.error) for run in store.find(status="failed")] == [("killed", None)]
