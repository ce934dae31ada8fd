"""kill -9, in real processes: at each named point, and at random among racing writers."""

import itertools
import time
from random import Random

import pytest

import gitstate
from gitstate._storage import layout
from gitstate._storage.failpoints import Point
from gitstate._storage.repository import Repository
from support.crashes import (
    KILLED,
    RULES,
    SOAK_ROUNDS,
    Child,
    assert_recovers,
    crash_in_step,
    die_at,
    step,
    varied_step,
)
from support.git import assert_fsck_clean

CREATING = [Point.CREATE_STAGED, Point.CREATE_RENAMED]
RECOVERING = [Point.RECOVERY_OBJECTS_RESTORED, Point.RECOVERY_REFS_RESTORED]
WRITING = [point for point in Point if point not in (*CREATING, *RECOVERING, Point.DESTROY_RENAMED)]
ROUNDS_A_RUN = 10

pytestmark = pytest.mark.usefixtures("small_limits")


@pytest.mark.parametrize("point", WRITING)
def test_a_writer_killed_at(point, run, store_path):
    def work(report):
        random = Random(1)
        die_at(point, skip=1)
        for number in range(100):
            report(*varied_step(run, f"s{number}", random))
            if number % 7 == 6:
                store.close()

    store = gitstate.Store(store_path)
    run = store.open("r")
    assert_recovers(store_path, Child(work).wait(KILLED))


@pytest.mark.parametrize("point", [Point.OBJECTS_PUBLISHED, *RECOVERING])
def test_recovery_itself_killed_at(point, run, store_path):
    receipt = ("main", "kept", step(run, "kept").id)
    crash_in_step(store_path, Point.RECORD_SYNCED)

    def work(report):
        die_at(point)
        gitstate.Store(store_path).open("r")

    Child(work).wait(KILLED)
    assert_recovers(store_path, [receipt])
    assert run.head().get("log")[:2] == ["kept", "doomed"]


@pytest.mark.parametrize(("point", "exists"), [(Point.CREATE_STAGED, False), (Point.CREATE_RENAMED, True)])
def test_a_killed_creation_leaves_a_whole_run_or_none(point, exists, store, store_path):
    def work(report):
        die_at(point)
        store.create("r", {"log": []}, rules=RULES)

    Child(work).wait(KILLED)
    assert (store_path / "r.git").exists() == exists
    store.create("other" if exists else "r", {"log": []}, rules=RULES)
    assert_recovers(store_path, [])
    assert not (store_path / layout.STAGING).exists()


def test_a_killed_removal_leaves_no_run_and_is_finished_later(run, store, store_path):
    def work(report):
        die_at(Point.DESTROY_RENAMED)
        Repository(run.path).destroy()

    Child(work).wait(KILLED)
    with pytest.raises(gitstate.RunNotFound):
        store.open("r")
    assert store.create("r", {"new": True}).head().state == {"new": True}
    assert not (store_path / layout.STAGING).exists()


@pytest.mark.parametrize("point", [Point.PACK_SYNCED, Point.PACK_HALF_RENAMED, Point.PACK_HALF_REMOVED])
def test_a_killed_gc_loses_nothing_and_the_next_reclaims_its_leftovers(point, run, store, store_path):
    random = Random(2)
    receipts = [varied_step(run, f"s{number}", random) for number in range(8)]
    store.close()

    def work(report):
        die_at(point)
        run.gc()

    Child(work).wait(KILLED)
    assert_recovers(store_path, receipts)
    run.gc()
    assert sorted(path.suffix for path in (run.path / "objects/pack").iterdir()) == [".idx", ".pack"]
    assert not list(run.path.glob("gitstate-tmp*"))
    assert_fsck_clean(run.path)


@pytest.mark.parametrize("seed", range(SOAK_ROUNDS // ROUNDS_A_RUN or 1))
def test_racing_writers_killed_at_random(seed, run, store_path):
    """Each round kills three writers one by one, so that the living also meet what the dead left."""
    random = Random(seed)

    def work(report):
        mine = Random(name)
        store = gitstate.Store(store_path)
        for number in itertools.count():
            report(*varied_step(store.open("r"), f"{name}-{number}", mine))
            if mine.random() < 0.1:
                store.close()

    receipts = []
    for round in range(ROUNDS_A_RUN):
        writers = []
        for writer in range(3):
            name = f"{seed}-{round}-{writer}"
            writers.append(Child(work))
        receipts.append(writers[0].next_report())
        for child in random.sample(writers, 3):
            time.sleep(random.uniform(0, 0.03))
            child.kill()
            receipts += child.wait(KILLED)
        assert_recovers(store_path, receipts)
    assert run.verify().problems == ()
