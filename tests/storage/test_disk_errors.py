"""A disk that refuses: the error is clear, the old head stands, and the failed step never appears later."""

import errno
import itertools
import os
import resource
import shutil
import signal
import subprocess
import sys

import pytest

import gitstate
from gitstate._storage.failpoints import Point
from support.crashes import Child, assert_recovers, step
from support.power_loss import SimulatedDisk
from support.read_only import files_of, read_only


def fail_from(patch, first):
    """Let `first` calls that need space succeed, and refuse the rest. Overwriting takes no space."""
    calls = itertools.count()

    def refusing(real, needs_space=lambda *_: True):
        def call(*args, **options):
            if needs_space(*args) and next(calls) >= first:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*args, **options)

        return call

    def grows(fd, data, offset):
        return offset + len(data) > os.fstat(fd).st_size

    patch.setattr(os, "pwrite", refusing(os.pwrite, grows))
    for name in ("rename", "link", "mkdir"):
        patch.setattr(os, name, refusing(getattr(os, name)))


@pytest.mark.parametrize("earlier_steps", [0, 1, 4])
def test_a_disk_that_fills_at_any_call(earlier_steps, small_limits, run, store_path, monkeypatch, tmp_path):
    labels = [f"s{number}" for number in range(earlier_steps)]
    receipts = [("main", label, step(run, label).id) for label in labels]
    old = run.head().id
    for first in itertools.count():
        with monkeypatch.context() as patch:
            fail_from(patch, first)
            try:
                run.commit(old, "try", append={"log": f"try-{first}"})
                break
            except gitstate.StorageError as error:
                assert "No space left" in error.message and "Free some space" in error.hint
        assert gitstate.Store(store_path).open("r").head().id == old
        # A copy is recovered as if after a reboot, which would replay a record that was left in place.
        copy = shutil.copytree(store_path, tmp_path / f"copy-{first}")
        assert gitstate.Store(copy).open("r").head().id == old
    assert first > 3
    assert run.head().get("log") == [*labels, f"try-{first}"]
    assert_recovers(store_path, receipts)


def test_a_close_on_a_full_disk_keeps_the_journal(run, store, store_path, monkeypatch):
    receipt = ("main", "one", step(run, "one").id)
    with monkeypatch.context() as patch:
        fail_from(patch, 0)
        store.close()
    assert (run.path / "gitstate-journal").exists()
    assert_recovers(store_path, [receipt])


FILL_A_REAL_DISK = """
import os, sys, gitstate
from support.crashes import assert_recovers, step
ballast = sys.argv[1] + "/ballast"
with open(ballast, "wb") as file:
    file.write(bytes(600_000))
run, receipts = gitstate.Store(sys.argv[1]).create("r", {"log": []}), []
try:
    while True:
        label = f"s{len(receipts)}"
        receipts.append(("main", label, step(run, label, set={"text": os.urandom(2000).hex()}).id))
except gitstate.StorageError as error:
    print(error)
assert gitstate.Store(sys.argv[1]).open("r").head().id == receipts[-1][2]
os.remove(ballast)
assert_recovers(sys.argv[1], receipts)
"""


def test_a_real_full_disk(tmp_path):
    mount = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("a private mount needs Linux's user namespaces")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [*mount, sys.executable, "-c", FILL_A_REAL_DISK, tmp_path]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "No space left on device" in result.stdout


@pytest.mark.parametrize("size", [100_000, 3_000_000])
def test_a_write_cut_short_by_the_kernel(size, run, store_path):
    receipt = ("main", "one", step(run, "one").id)

    def work(report):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        with pytest.raises(gitstate.StorageError, match="File too large"):
            step(run, "big", set={"data": os.urandom(size)})

    Child(work).wait()
    assert run.head().id == receipt[2]
    assert not list(run.path.glob("gitstate-tmp*"))
    assert_recovers(store_path, [receipt])


def test_a_read_only_folder(run, store_path):
    old = step(run, "one")
    before = files_of(store_path)

    def work(report):
        with read_only(store_path) as path, gitstate.Store(path) as store:
            mine = store.open("r")
            for write in (lambda: step(mine, "two"), lambda: store.create("new", {}), mine.gc):
                with pytest.raises(gitstate.StorageError, match=r"Permission denied.*permissions"):
                    write()
            assert mine.head().id == old.id
            assert mine.verify().problems == ()

    Child(work).wait()
    assert files_of(store_path) == before


@pytest.mark.parametrize("point", [Point.REF_LOCKED, Point.RECORD_SYNCED, Point.OBJECTS_PUBLISHED, Point.REF_PUBLISHED])
def test_an_interrupt_leaves_the_old_head_or_the_new_for_good(point, run, store_path, on_point, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    step(run, "one")
    on_point(point, interrupt)
    with SimulatedDisk(store_path) as simulated:
        with pytest.raises(KeyboardInterrupt):
            step(run, "two")
        image = simulated.cut(tmp_path / "cut")
    expected = ["one", "two"] if point == Point.REF_PUBLISHED else ["one"]
    assert not list(run.path.rglob("*.lock"))
    assert gitstate.Store(image).open("r").head().get("log") == expected
    assert step(run, "three").get("log") == [*expected, "three"]
