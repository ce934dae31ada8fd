"""Several branches moved with one sync."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

import gitstate
from gitstate._storage import disk, journal
from gitstate._storage.failpoints import Point
from gitstate._store.interface import history_of
from support.crashes import KILLED, Child, assert_recovers, die_at, step
from support.git import git
from support.power_loss import SimulatedDisk


def three_moves(run):
    with history_of(run).batch():
        return [step(run, "one", "a"), step(run, "two"), step(run, "three", "a")]


def logs(store_path):
    run = gitstate.Store(store_path).open("r")
    return {branch: run.head(branch).get("log") for branch in run.branches()}


IN_ORDER = [
    {"main": []},
    {"main": [], "a": ["one"]},
    {"main": ["two"], "a": ["one"]},
    {"main": ["two"], "a": ["one", "three"]},
]


def test_a_batch_is_one_sync_and_one_live_pack(run, store_path, tmp_path):
    packs = len(os.listdir(run.path / "objects/pack"))
    with SimulatedDisk(store_path) as simulated:
        made = three_moves(run)
        image = simulated.cut(tmp_path / "cut")
    assert simulated.syncs == 1
    assert len(os.listdir(run.path / "objects/pack")) == packs + 2
    assert git(run.path, "rev-parse", "main", "a").split() == [made[1].id, made[2].id]
    assert logs(image) == IN_ORDER[-1]


def test_a_step_shares_its_sync_with_the_calls_that_it_reports(run, store_path):
    with SimulatedDisk(store_path) as simulated:
        head = step(run, "one", calls=[{"name": "tool", "request": n} for n in range(3)])
    assert simulated.syncs == 1
    assert [call.request for call in gitstate.Store(store_path).open("r").at(head.id).calls()] == [0, 1, 2]


def test_only_its_own_thread_sees_a_batch_before_it_ends(run):
    with ThreadPoolExecutor() as pool, history_of(run).batch():
        made = step(run, "one", "a")
        assert run.branches()["a"] == made.id
        assert list(pool.submit(run.branches).result()) == ["main"]


def test_a_batch_that_raises_writes_nothing(run, store_path):
    base = run.head()
    with pytest.raises(gitstate.StaleSnapshot), history_of(run).batch():
        step(run, "one")
        run.commit(base, "stale")
    assert logs(store_path) == IN_ORDER[0]
    assert_recovers(store_path, [])


def test_new_branches_of_one_batch_cannot_collide(run):
    repository = history_of(run).repository
    head = repository.head("main")
    for names in (["x", "x/y"], ["x/y", "x"]):
        with pytest.raises(gitstate.InvalidArgument, match="cannot exist beside"), repository.batch():
            for name in names:
                with repository.update(name) as update:
                    update.commit(head, [])
    assert list(run.branches()) == ["main"]


def test_a_kill_between_two_refs_leaves_them_all(run, store_path):
    def work(report):
        die_at(Point.REF_PUBLISHED)
        three_moves(run)

    Child(work).wait(KILLED)
    assert logs(store_path) == IN_ORDER[-1]
    assert_recovers(store_path, [])


@pytest.mark.parametrize("made", [0, 1, 2])
def test_moves_that_failed_never_turn_up(made, run, store_path, tmp_path, monkeypatch):
    replace, calls = disk.replace_unsynced, iter(range(3))

    def refuse(*paths):
        if next(calls) == made:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(*paths)

    with SimulatedDisk(store_path) as simulated, monkeypatch.context() as patch:
        patch.setattr(disk, "replace_unsynced", refuse)
        with pytest.raises(gitstate.StorageError):
            three_moves(run)
        image = simulated.cut(tmp_path / "cut")
    assert logs(store_path) == logs(image) == IN_ORDER[made]
    assert_recovers(image, [])


def test_a_power_cut_during_the_sync_leaves_the_first_moves_or_none(run, store_path, tmp_path):
    def cut():
        images.extend(simulated.cut(tmp_path / f"cut-{seed}", Random(seed)) for seed in range(30))

    images = []
    with SimulatedDisk(store_path, before_sync=cut) as simulated:
        three_moves(run)
    found = [IN_ORDER.index(logs(image)) for image in images]
    assert {0, 3} <= set(found)


def test_what_followed_a_torn_record_does_not_follow_a_later_one(run, store_path, monkeypatch):
    before = journal.Journal.open(str(run.path))
    before.close()

    def work(report):
        die_at(Point.RECORD_SYNCED)
        three_moves(run)

    Child(work).wait(KILLED)
    with open(run.path / journal.NAME, "r+b") as file:
        file.seek(before._end + 200)
        file.write(b"torn")
    monkeypatch.setattr(disk, "boot_id", lambda: b"another boot")
    assert logs(store_path) == IN_ORDER[0]
    assert not (run.path / journal.NAME).read_bytes()[before._end :].strip(b"\0")
