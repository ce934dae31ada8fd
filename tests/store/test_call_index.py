"""The call log's index: the same answers as a walk of the log, at a cost that does not grow with it."""

import os
import threading
from random import Random

import pytest

import gitstate
from gitstate._format.commits import make_commit
from gitstate._format.entries import ANSWER, CALL, STATUS
from gitstate._store import call_index, call_log
from gitstate._store.history import CALLS_BRANCH, History
from gitstate._store.interface import call_log_of, history_of
from support.crashes import Child

KINDS = [ANSWER, STATUS, CALL]
SLOTS = ["a", "b", "ab", "call", ""]


@pytest.fixture
def run(tmp_path, monkeypatch):
    for module in (call_index, call_log):
        monkeypatch.setattr(module, "SAVE_EVERY", 8)
    with gitstate.Store(tmp_path) as store:
        yield store.create("r")


def reopened(run):
    return gitstate.Store(run.path.parent).open("r")


def fill(run, count):
    with history_of(run).batch():
        ids = [call_log_of(run).append(CALL, "call", f"slot {n}", {"n": n}) for n in range(count)]
    for _ in range(9):
        call_log_of(run).append(CALL, "call", "last", {})
    return ids


def walked(run):
    """Each entry that counts, with its slot, oldest first."""
    history, first = history_of(run), {}
    for commit in sorted(history.walk([history.repository.head(CALLS_BRANCH)]), key=lambda c: (c.depth, c.id)):
        first.setdefault(commit.trailer("Id"), (commit.trailer("Slot"), call_index.entry_of(commit)))
    return list(first.values())


def move_log(run, random):
    """Rewind the log, as dropping calls may; or join a side of it, as a pull does."""
    history = history_of(run)
    with history.repository.update(CALLS_BRANCH) as update:
        tip = history.commit(update.head)
        earlier = random.choice(list(history.walk([tip.id])))
        trailers = [("Kind", "status"), ("Slot", random.choice(SLOTS)), ("Id", random.randbytes(8).hex())]
        side = make_commit(tip.tree, [earlier], "side", "gitstate", trailers)
        update.commit(side.id, [side])
        if random.random() < 0.5:
            join = make_commit(tip.tree, [tip, history.commit(side.id)], "join", "gitstate", [("Kind", "join")])
            update.commit(join.id, [join])


@pytest.mark.parametrize("seed", range(2))
def test_every_process_finds_what_a_walk_finds(seed, run):
    random, warm = Random(seed), call_log_of(reopened(run))
    for number in range(90):
        kind = random.choice(KINDS)
        id = "" if kind is CALL else random.choice(["", "", "status", f"again {number % 5}"])
        slot = random.choice(SLOTS[:2] if id else SLOTS)
        call_log_of(run).append(kind, "entry", slot, {"n": number}, id=id)
        if number % 23 == 22:
            move_log(run, random)
        if number % 5 == 0:
            expected = walked(run)
            for log in (warm, call_log_of(reopened(run))):
                for slot in SLOTS:
                    assert log.in_slot(slot) == [entry for own, entry in expected if own == slot]
                    assert log.latest(slot) == (log.in_slot(slot) or [None])[-1]
                for kind in KINDS:
                    assert set(log.slots_with(kind)) == {own for own, entry in expected if entry.kind == kind.name}
                find = log.finder()
                assert all(log.find(entry.id) == find(entry.id) == entry for _, entry in expected)
                assert log.find("a") is None


def commits_read(monkeypatch, work):
    read, commit = [], History.commit
    with monkeypatch.context() as patch:
        patch.setattr(History, "commit", lambda self, id: read.append(id) or commit(self, id))
        work()
    return len(set(read))


def test_a_new_process_reads_only_the_newest_commits(run, monkeypatch):
    ids = fill(run, 200)

    def ask():
        log = call_log_of(reopened(run))
        assert log.fields(log.find(ids[3])) == {"n": 3}
        assert [entry.id for entry in log.in_slot("slot 7")] == [ids[7]]
        assert reopened(run).status() == "done"

    assert commits_read(monkeypatch, ask) < 20


def test_a_run_with_no_saved_index_gives_its_newest_calls_at_once_and_then_gets_one(run, monkeypatch):
    fill(run, 200)
    run.commit("main", "last", calls=[{"name": "tool"}])
    run.gc()
    assert not list(run.path.glob("gitstate-cache-*"))
    assert commits_read(monkeypatch, lambda: reopened(run).head().calls()) < 5
    assert commits_read(monkeypatch, reopened(run).status) > 200
    assert commits_read(monkeypatch, reopened(run).status) < 20


@pytest.mark.parametrize("damage", [lambda data: data[:-200], lambda data: bytes(len(data)), lambda data: b""])
def test_a_torn_index_is_made_again(damage, run):
    ids = fill(run, 30)
    [file] = run.path.glob("gitstate-cache-*")
    file.write_bytes(damage(file.read_bytes()))
    assert all(map(call_log_of(reopened(run)).find, ids))


def test_dropped_calls_leave_no_trace_in_the_index(run):
    ids, other = fill(run, 30), call_log_of(reopened(run))
    assert other.find(ids[0])
    gitstate.drop_calls(run)
    assert other.find(ids[0]) is None
    assert not list(run.path.glob("gitstate-cache-*"))


def test_a_finder_reads_the_branch_once_and_again_after_a_miss(run, monkeypatch):
    ids, log = fill(run, 30), call_log_of(reopened(run))
    find, late = log.finder(), call_log_of(run).append(CALL, "call", "late", {})
    with monkeypatch.context() as patch:
        patch.setattr(log, "_tip", pytest.fail)
        assert all(map(find, ids))
    assert find(late)


def test_a_child_forked_while_a_thread_indexes_can_read(run, monkeypatch):
    ids, log = fill(run, 30), call_log_of(reopened(run))
    inside, done, parent, add = threading.Event(), threading.Event(), os.getpid(), call_index.CallIndex._add

    def pausing(self, commits):
        add(self, commits)
        if os.getpid() == parent:
            inside.set()
            done.wait()

    monkeypatch.setattr(call_index.CallIndex, "_add", pausing)
    thread = threading.Thread(target=log.in_slot, args=["last"])
    thread.start()
    inside.wait()
    child = Child(lambda report: report(len(log.in_slot("last")), log.find(ids[0]).id))
    done.set()
    thread.join()
    assert child.wait() == [("9", ids[0])]
