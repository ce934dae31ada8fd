"""A lack of space, memory, descriptors or locks: the error names it, and what can be done without is done."""

import datetime
import errno
import fcntl
import itertools
import os
import resource
import shutil
import subprocess
import sys
from random import Random

import pytest

import gitstate
from gitstate._storage import disk, layout, odb, unpacking
from gitstate._storage.failpoints import Point
from support.crashes import KILLED, Child, assert_recovers, die_at, step
from support.git import assert_fsck_clean


def out_of_descriptors_from(patch, first):
    calls, real = itertools.count(), {name: getattr(os, name) for name in ("open", "listdir", "scandir")}

    def refusing(name):
        def call(*args, **options):
            if next(calls) >= first:
                raise disk.error_for(errno.EMFILE)
            return real[name](*args, **options)

        return call

    for name in real:
        patch.setattr(os, name, refusing(name))


@pytest.mark.parametrize("state", ["open", "closed", "full"])
def test_a_commit_that_runs_out_of_descriptors_at_any_call_never_turns_up(state, small_limits, run, store, monkeypatch):
    if state == "closed":
        store.close()
    labels = [step(run, f"s{number}").step.name for number in range(2 if state == "full" else 0)]
    head = run.head()
    for first in itertools.count():
        with monkeypatch.context() as patch:
            out_of_descriptors_from(patch, first)
            try:
                run.commit(head, "try", append={"log": f"try-{first}"}, calls=[{"name": "tool"}])
                break
            except gitstate.StorageError as error:
                assert "ulimit -n" in error.hint
        assert gitstate.Store(store.path).open("r").head() == head
    assert first > 4
    assert run.head().get("log") == [*labels, f"try-{first}"]
    assert_recovers(store.path, [])


def test_a_creation_or_removal_that_runs_out_of_descriptors_has_not_happened(store, monkeypatch):
    for work, exists in ((lambda: store.create("r"), True), (lambda: store.remove("r"), False)):
        for first in itertools.count():
            with monkeypatch.context() as patch:
                out_of_descriptors_from(patch, first)
                try:
                    work()
                    break
                except gitstate.StorageError:
                    pass
            assert ("r" in store) != exists
        assert ("r" in store) == exists


def test_a_write_that_cannot_be_taken_back_says_that_its_outcome_is_unknown(run, monkeypatch):
    def fail(*_, **__):
        raise disk.error_for(errno.EIO)

    monkeypatch.setattr(disk, "sync", fail)
    with pytest.raises(gitstate.StorageError, match=r"outcome is unknown.*request_id") as raised:
        step(run, "one")
    assert raised.value.outcome == "unknown"


@pytest.mark.parametrize("shortage", [MemoryError(), disk.error_for(errno.EMFILE)])
def test_a_read_that_is_short_of_something_is_not_called_damage(shortage, run, store, store_path, monkeypatch):
    def fail(*_):
        raise shortage

    step(run, "one")
    store.close()
    monkeypatch.setattr(odb.OpenPacks, "_handle", fail)
    assert gitstate.Store(store_path).open("r").head().get("log") == ["one"]
    monkeypatch.setattr(unpacking, "_inflate", fail)
    with pytest.raises(gitstate.StorageError, match="ulimit"):
        store.verify("r", repair=True)
    assert not (run.path / "gitstate-damaged").exists()


def test_a_bundle_that_git_may_not_write_out_is_not_called_damaged(run, store, tmp_path):
    step(run, "one", set={"data": Random(0).randbytes(200_000)})
    gitstate.export_run(run, tmp_path / "r.bundle")

    def work(report):
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        with pytest.raises(gitstate.StorageError, match="ulimit -f"):
            gitstate.import_run(store, tmp_path / "r.bundle", name="copy")

    Child(work).wait()


@pytest.mark.parametrize("number", [errno.EBADF, errno.ENOLCK])
def test_a_file_system_without_locks_is_named(number, run, store, monkeypatch):
    def refuse(*_):
        raise disk.error_for(number)

    head = run.head()
    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "flock", refuse)
        for write in (lambda: step(run, "one"), lambda: store.create("new"), lambda: store.remove("r")):
            with pytest.raises(gitstate.StorageError, match=r"NFS.*local disk"):
                write()
        assert gitstate.Store(store.path).open("r").head() == head
    assert not (store.path / layout.STAGING).exists()


@pytest.mark.parametrize("then", ["open", "create"])
def test_a_removal_in_place_that_is_killed_leaves_no_run(then, run, store, store_path):
    def work(report):
        def rename(source, target, real=os.rename):
            if os.path.isdir(source):
                raise disk.error_for(errno.EXDEV)
            real(source, target)

        os.rename = rename
        die_at(Point.DESTROY_RENAMED)
        store.remove("r")

    Child(work).wait(KILLED)
    with pytest.raises(gitstate.RunNotFound):
        step(run, "late")
    if then == "open":
        with pytest.raises(gitstate.RunNotFound):
            store.open("r")
        assert store.list() == []
    assert store.create("r", {"new": True}).verify().ok


def in_a_private_mount(mount, folder, function):
    """Run a function of this module on `folder`, in a process of its own that has mounted something there."""
    prefix = ["unshare", "-Urm", "sh", "-c", f'{mount} "$0" && exec "$@"', folder]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("this mount needs Linux's user namespaces")
    script = (
        f"import runpy, sys, pathlib; runpy.run_path({__file__!r})[{function.__name__!r}](pathlib.Path(sys.argv[1]))"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run([*prefix, sys.executable, "-c", script, folder], env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


def fill(folder):
    with open(folder / "ballast", "ab", buffering=0) as file, pytest.raises(OSError, match="No space"):
        while True:
            file.write(bytes(4096))


def free_a_full_disk(folder):
    store, random = gitstate.Store(folder / "runs"), Random(0)
    for name in ("removed", "closed", "open", "answered", "small"):
        run = store.create(name, {"log": []})
        for number in range(4):
            size = 10 if name == "small" else 60_000
            step(run, f"s{number}", calls=[{"name": "tool", "request": random.randbytes(size)}])
        if name == "answered":
            run.send("go", True)
    for name in ("closed", "answered", "small"):
        store.open(name).gc()
    fill(folder)
    with pytest.raises(gitstate.StorageError, match=r"too little.*need no room"):
        gitstate.drop_calls(store.open("small"))
    assert store.verify("small").ok
    for name in ("closed", "open", "answered"):
        fill(folder)
        run = store.open(name)
        assert gitstate.drop_calls(run) > 200_000
        assert run.verify().ok and len(run.head().get("log")) == 4
        assert run.du().total < 100_000
        assert_fsck_clean(run.path)
    fill(folder)
    store.remove("removed")
    step(store.open("small"), "unpacked")
    fill(folder)
    assert len(gitstate.expire(store, datetime.timedelta(0))) == 4
    assert store.list() == []


def test_a_full_disk_can_be_freed(tmp_path):
    in_a_private_mount("mount -t tmpfs -o size=3m tmpfs", tmp_path, free_a_full_disk)


def test_runs_can_be_removed_where_no_folder_can_be_made(run, store, monkeypatch):
    def refuse(*_):
        raise disk.error_for(errno.ENOSPC)

    store.create("other")
    monkeypatch.setattr(os, "mkdir", refuse)
    store.remove("other")
    assert gitstate.expire(store, datetime.timedelta(0)) == ["r"]
    assert store.list() == []


def use_an_images_runs(folder):
    with gitstate.Store(folder) as store:
        store.remove("removed")
        step(store.open("r"), "two")
        step(store.open("r"), "three")
    assert_recovers(folder, [])
    assert gitstate.expire(store, datetime.timedelta(0)) == ["r"]
    assert store.list() == []
    assert store.create("r", {"new": True}).head().state == {"new": True}


def test_runs_in_a_container_images_layer_can_be_written_and_removed(run, store, store_path, tmp_path):
    step(run, "one")
    store.create("removed")
    store.close()
    for name in ("upper", "work", "merged"):
        (tmp_path / name).mkdir()
    layers = f"lowerdir={store_path},upperdir={tmp_path}/upper,workdir={tmp_path}/work,userxattr"
    in_a_private_mount(f"mount -t overlay -o {layers} overlay", tmp_path / "merged", use_an_images_runs)
