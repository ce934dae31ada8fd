"""Threads, processes and the git program in one run at once."""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

import gitstate
from gitstate._storage import collection
from gitstate._storage.packs import Packs
from support.crashes import Child, assert_recovers, step
from support.git import assert_fsck_clean, git, try_git


@contextmanager
def live_writer(store_path):
    """Commits without pause while the block runs. Then all that it was told is durable must be there."""
    stop = store_path.parent / "stop"

    def work(report):
        run = gitstate.Store(store_path).open("r")
        for number in itertools.takewhile(lambda _: not stop.exists(), range(1000)):
            report("main", f"s{number}", step(run, f"s{number}").id)

    writer = Child(work)
    receipts = [writer.next_report()]
    try:
        yield
    finally:
        stop.touch()
        receipts += writer.wait()
    assert_recovers(store_path, receipts[:: 1 + len(receipts) // 50] + receipts[-1:])


def test_threads_and_processes_share_a_branch(small_limits, run, store_path):
    def work(report):
        def write(thread):
            for number in range(10):
                label = f"{os.getpid()}-{thread}-{number}"
                report("main", label, step(run, label).id)
                assert label in run.head().get("log")

        with ThreadPoolExecutor() as pool:
            list(pool.map(write, range(3)))

    receipts = [receipt for child in [Child(work) for _ in range(3)] for receipt in child.wait()]
    assert len(receipts) == len(run.head().get("log")) == 90
    assert_recovers(store_path, receipts)


def test_a_reader_never_misses_while_a_writer_packs_and_merges(small_limits, run, store_path):
    with live_writer(store_path):
        for _ in range(60):
            reader = gitstate.Store(store_path).open("r")
            head = reader.head()
            assert reader.at(head.id[:12]).get("log")[0] == "s0"


def eventually(folder, *command):
    """Git gives up if a file that it listed is packed before it gets there. That does no harm."""
    results = []
    while len(results) < 10 and not (results and results[-1].returncode == 0):
        results.append(try_git(folder, *command))
    assert results[-1].returncode == 0, results[-1].stderr


def test_git_gc_beside_a_live_writer(run, store_path):
    with live_writer(store_path):
        for _ in range(4):
            eventually(run.path, "gc")


def test_gitstate_gc_and_verify_beside_a_live_writer(small_limits, run, store_path):
    with live_writer(store_path):
        for _ in range(4):
            run.gc()
            assert run.verify().problems == ()


def test_git_clone_beside_a_live_writer(run, store_path, tmp_path):
    with live_writer(store_path):
        for number in range(4):
            eventually(tmp_path, "clone", "--bare", "--no-local", run.path, f"clones/{number}.git")
            clone = gitstate.Store(tmp_path / "clones").open(str(number))
            assert_fsck_clean(clone.path)
            assert clone.head().get("log")[0] == "s0"


def test_incoming_pushes_beside_a_live_writer(small_limits, run, store_path, tmp_path):
    git(tmp_path, "clone", "--bare", run.path, "theirs/r.git")
    with gitstate.Store(tmp_path / "theirs") as store, live_writer(store_path):
        theirs = store.open("r")
        for number in range(5):
            pushed = step(theirs, f"theirs-{number}", "side")
            git(theirs.path, "push", run.path, "side")
            assert run.head("side").id == pushed.id
        assert try_git(theirs.path, "push", "--force", run.path, "side:main").returncode != 0
        assert try_git(theirs.path, "push", run.path, ":side").returncode != 0
    assert len(run.head("side").get("log")) == 5


@pytest.mark.parametrize("repack", [["gc", "--prune=now"], ["repack", "-adb"], ["repack", "-d", "--write-midx"]])
def test_reads_and_writes_go_on_after_another_process_repacks(repack, small_limits, run, store, store_path):
    receipts = [("main", f"s{n}", step(run, f"s{n}", set={f"k{n}": f"value {n}"}).id) for n in range(9)]
    snapshot = gitstate.Store(store_path).open("r").head()
    assert snapshot.get("k0") == "value 0"
    git(run.path, *repack)
    assert snapshot.state == run.head().state
    receipts += [("main", f"t{n}", step(run, f"t{n}").id) for n in range(25)]
    assert_recovers(store_path, receipts)


def test_gits_environment_and_global_config_have_no_effect(tmp_path):
    script = """
import sys, gitstate
with gitstate.Store(sys.argv[1]) as store:
    run = store.create("r", {"text": "a\\r\\nb\\n"})
    run.commit(run.head(), "one", set={"more": "c\\r\\n"})
    run.gc()
head = gitstate.Store(sys.argv[1]).open("r").head()
print(head.state_id, head.state)
"""
    (tmp_path / "hooks").mkdir()
    (tmp_path / "hooks/reference-transaction").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "hooks/reference-transaction").chmod(0o755)
    config = f"[commit]\ngpgsign = true\n[core]\nautocrlf = true\nhooksPath = {tmp_path}/hooks\n"
    (tmp_path / ".gitconfig").write_text(config)
    git(tmp_path, "init", "--bare", "elsewhere.git")
    hostile = {"HOME": str(tmp_path), "GIT_DIR": str(tmp_path / "elsewhere.git")}
    hostile["GIT_OBJECT_DIRECTORY"] = str(tmp_path / "elsewhere.git/objects")

    def output(name, environment):
        command = [sys.executable, "-c", script, tmp_path / name]
        return subprocess.check_output(command, env={**os.environ, **environment}, stdin=subprocess.DEVNULL)

    assert output("hostile", hostile) == output("plain", {})
    assert git(tmp_path / "elsewhere.git", "cat-file", "--batch-all-objects", "--batch-check") == ""


def test_a_checkpoint_does_not_rely_on_a_pack_that_git_has_not_finished(store, run, store_path):
    """`git repack` writes its packs under these names, and deletes them if it then fails or is interrupted."""
    run.commit("main", "note", set={"note": "A long note. " * 99})
    command = ["git", "-C", run.path, "pack-objects", "--all", "objects/pack/.tmp-1-pack"]
    subprocess.run(command, input=b"", capture_output=True, check=True)
    store.close()
    for file in (run.path / "objects/pack").glob(".tmp-*"):
        file.unlink()
    assert gitstate.Store(store_path).open("r").head().get("note") == "A long note. " * 99
    assert_fsck_clean(run.path)


def test_gc_leaves_the_index_of_a_pack_that_arrives_as_it_ends(run, monkeypatch):
    names, remove_leftovers = Packs.names, collection._remove_leftovers

    def then_a_pack_arrives(packs):
        monkeypatch.setattr(Packs, "names", names)
        listed = names(packs)
        command = ["git", "-C", run.path, "pack-objects", "objects/pack/pack"]
        subprocess.run(command, input=f"{run.head().id}\n".encode(), capture_output=True, check=True)
        return listed

    def at_the_end(*arguments):
        monkeypatch.setattr(Packs, "names", then_a_pack_arrives)
        remove_leftovers(*arguments)

    monkeypatch.setattr(collection, "_remove_leftovers", at_the_end)
    run.gc()
    assert len(list(run.path.glob("objects/pack/*.idx"))) == 2
