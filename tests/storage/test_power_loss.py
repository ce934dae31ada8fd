"""Simulated power loss. See support/power_loss.py for what the simulation allows."""

import shutil
from random import Random

import pytest

import gitstate
from gitstate._storage import disk, failpoints
from gitstate._storage.failpoints import Point
from support.crashes import RULES, SOAK_ROUNDS, assert_recovers, step, varied_step
from support.power_loss import SimulatedDisk

CUTS_A_RUN = 20

pytestmark = pytest.mark.usefixtures("small_limits")


class Outage:
    """Takes images of the disk at the chosen moments, each with the receipts given out by then.

    A moment is any failure point, and the instant before any sync.
    """

    def __init__(self, folder, random, is_chosen):
        self.folder, self.random, self.is_chosen = folder, random, is_chosen
        self.receipts, self.images = [], []
        self.moments = 0
        self.created = False
        (folder / "disk").mkdir(parents=True)
        self.disk = SimulatedDisk(folder / "disk", before_sync=self.moment)

    def moment(self, point=None):
        self.moments += 1
        if self.is_chosen(self.moments, point):
            image = self.disk.cut(self.folder / f"cut-{len(self.images)}", self.random)
            self.images.append((image / "store", self.created, list(self.receipts)))

    def work(self, seed, monkeypatch):
        random = Random(seed)
        with self.disk, monkeypatch.context() as patch:
            patch.setattr(failpoints, "hook", self.moment)
            with gitstate.Store(self.folder / "disk/store") as store:
                run = store.create("r", {"log": []}, rules=RULES)
                self.created = True
                for number in range(24):
                    self.receipts.append(varied_step(run, f"s{number}", random))
                    self.moment()
                    if number % 9 == 8:
                        store.close()
                        self.moment()
                    if number == 20:
                        run.gc()
            self.moment()
        return self

    def assert_every_image_recovers(self):
        for store_path, created, receipts in self.images:
            if created or (store_path / "r.git").exists():
                assert_recovers(store_path, receipts)
                assert gitstate.Store(store_path).verify("r").problems == ()
            shutil.rmtree(store_path.parent)


@pytest.mark.parametrize("seed", range(SOAK_ROUNDS // CUTS_A_RUN or 2))
def test_cuts_at_random_moments(seed, tmp_path, monkeypatch):
    random = Random(seed)
    moments = Outage(tmp_path / "rehearsal", random, lambda *_: False).work(seed, monkeypatch).moments
    # Commits carry the time, so the real thing may have a few moments more or fewer.
    chosen = set(random.sample(range(1, moments - 20), CUTS_A_RUN))
    outage = Outage(tmp_path / "real", random, lambda number, _: number in chosen).work(seed, monkeypatch)
    assert len(outage.images) == CUTS_A_RUN
    outage.assert_every_image_recovers()


def test_a_cut_at_each_named_point(tmp_path, monkeypatch):
    reached = []

    def is_chosen(_, point):
        reached.append(point)
        return point is not None and reached.count(point) == (1 if "create" in point else 2)

    outage = Outage(tmp_path, Random(0), is_chosen).work(1, monkeypatch)
    unreached = {Point.DESTROY_RENAMED, Point.RECOVERY_OBJECTS_RESTORED, Point.RECOVERY_REFS_RESTORED}
    assert len(outage.images) == len(set(Point) - unreached)
    outage.assert_every_image_recovers()


def test_a_second_cut_during_recovery(tmp_path, monkeypatch):
    random = Random(3)
    first = Outage(
        tmp_path / "first", random, lambda _, point: point == Point.RECORD_MARKED and len(first.receipts) == 13
    )
    [(store_path, _, receipts)] = first.work(3, monkeypatch).images
    images = []

    def cut(*_):
        if random.random() < 0.4:
            images.append(simulated.cut(tmp_path / f"second-{len(images)}", random))

    with SimulatedDisk(store_path.parent, before_sync=cut) as simulated, monkeypatch.context() as patch:
        patch.setattr(failpoints, "hook", cut)
        gitstate.Store(store_path).open("r")
    assert images
    for image in images:
        assert_recovers(image / "store", receipts)


def test_a_step_is_one_sync(run, store, store_path):
    store.close()
    step(run, "first")
    with SimulatedDisk(store_path) as simulated:
        step(run, "second")
        step(run, "third", "new/branch")
    assert simulated.syncs == 2


def test_the_simulation_catches_a_missing_sync(run, store_path, tmp_path, monkeypatch):
    step(run, "first")
    monkeypatch.setattr(disk, "sync", lambda fd, data_only=False: None)
    with SimulatedDisk(store_path) as simulated:
        receipt = ("main", "second", step(run, "second").id)
        image = simulated.cut(tmp_path / "cut")
    with pytest.raises(AssertionError, match="second"):
        assert_recovers(image, [receipt])
