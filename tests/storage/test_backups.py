"""Runs that were copied by other programs: over an older copy, or through another Git repository."""

import os
import shutil
import subprocess
import time

import pytest

import gitstate
from gitstate._storage import refs
from support.crashes import Child, assert_recovers, step
from support.git import assert_fsck_clean, git
from support.read_only import files_of, read_only

COPIERS = {"cp": ["cp", "-Rf"], "cp -p": ["cp", "-Rfp"], "rsync": ["rsync", "-a"]}


@pytest.fixture(params=COPIERS)
def back_up(request, store, tmp_path):
    command = COPIERS[request.param]
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    (tmp_path / "backup").mkdir()

    def back_up():
        store.close()
        subprocess.run([*command, f"{store.path}/.", tmp_path / "backup"], check=True)
        time.sleep(0.02)  # past the tick of the clock that stamps files
        return tmp_path / "backup"

    return back_up


def gits_branches(path):
    listing = git(path, "for-each-ref", "--format=%(refname:short) %(objectname)")
    return dict(line.split() for line in listing.splitlines())


def test_a_backup_that_is_copied_over_is_whole_even_to_plain_git(back_up, run, monkeypatch):
    monkeypatch.setattr(refs, "MAX_LOOSE", 3)
    step(run, "one", "alt")
    for round in range(3):
        back_up()
        for branch in ("main", "alt", "fan-0-1", *(f"fan-{round}-{n}" for n in range(4))):
            step(run, f"{round}-{os.urandom(2).hex()}", branch)
    backup = back_up()
    assert (run.path / "packed-refs").exists()
    assert gits_branches(backup / "r.git") == run.branches()
    assert gitstate.Store(backup).open("r").branches() == run.branches()


@pytest.mark.parametrize("is_writable", [True, False])
def test_so_is_one_whose_branches_git_packed_in_between(is_writable, back_up, run):
    step(run, "one", "alt")
    back_up()
    receipts = [(branch, "two", step(run, "two", branch).id) for branch in ("main", "alt")]
    git(run.path, "pack-refs", "--all")
    backup = back_up()
    if is_writable:
        assert gitstate.Store(backup).verify("r").ok
        assert gits_branches(backup / "r.git") == run.branches()
        assert_recovers(backup, receipts)
    else:
        before = files_of(backup)

        def work(report):
            with read_only(backup) as path:
                report(*gitstate.Store(path).open("r").branches().values())

        assert Child(work).wait() == [tuple(run.branches().values())]
        assert files_of(backup) == before


def test_a_journal_left_in_a_backup_by_an_earlier_copy_undoes_nothing(back_up, run, store, tmp_path):
    step(run, "one", "alt")
    shutil.copytree(store.path, tmp_path / "backup", dirs_exist_ok=True)
    os.utime(tmp_path / "backup/r.git/refs/heads/main", (0, 0))
    os.utime(tmp_path / "backup/r.git/refs/heads/alt", (0, 0))
    receipts = [(branch, "two", step(run, "two", branch).id) for branch in ("main", "alt")]
    assert_recovers(back_up(), receipts)


def test_a_ref_never_keeps_its_second_when_it_changes(run, store):
    """rsync would skip it."""
    seconds = []
    for number in range(4):
        step(run, f"s{number}")
        store.close()
        seconds.append(int((run.path / "refs/heads/main").stat().st_mtime))
    assert seconds == sorted(set(seconds))


def test_a_packed_branch_that_was_moved_back_on_purpose_stays_there(run, store, store_path):
    first = step(run, "one")
    step(run, "two")
    store.close()
    git(run.path, "pack-refs", "--all")
    git(run.path, "-c", f"core.hooksPath={os.devnull}", "update-ref", "refs/heads/main", first.id)
    assert gitstate.Store(store_path).open("r").head().id == first.id


def through_git(store_path, tmp_path, *options):
    project = tmp_path / "project"
    shutil.copytree(store_path, project / "runs")
    git(project, "init")
    git(project, "add", "--force", "runs")
    git(project, "commit", "-m", "runs")
    git(tmp_path, *options, "clone", project, "checkout")
    return tmp_path / "checkout/runs"


@pytest.mark.parametrize("route", ["imported", "collected by git"])
def test_a_run_with_only_packed_branches_survives_being_committed_to_git(route, run, store, store_path, tmp_path):
    receipts = [(branch, "one", step(run, "one", branch).id) for branch in ("alt", "main")]
    store.close()
    if route == "imported":
        gitstate.export_run(run, tmp_path / "r.bundle")
        store.remove("r")
        gitstate.import_run(store, tmp_path / "r.bundle")
    else:
        git(run.path, "gc")
    checkout = through_git(store_path, tmp_path)
    assert (checkout / "r.git/refs").exists() == (route == "imported")
    assert gitstate.Store(checkout).verify("r").ok
    assert_recovers(checkout, receipts)


def test_a_lost_refs_folder_is_still_damage_if_it_held_something(run, store, store_path):
    git(run.path, "pack-refs", "--all")
    step(run, "one")
    store.close()
    shutil.rmtree(run.path / "refs")
    with pytest.raises(gitstate.CorruptRun, match="refs"):
        gitstate.Store(store_path).open("r")


def test_a_checkout_with_crlf_reads_rightly_and_is_repaired_for_git(run, store, store_path, tmp_path):
    step(run, "one", "alt")
    store.close()
    git(run.path, "pack-refs", "--all")
    step(run, "two")
    store.close()
    checkout = gitstate.Store(through_git(store_path, tmp_path, "-c", "core.autocrlf=true"))
    copy = checkout.open("r")
    assert copy.branches() == run.branches()
    step(copy, "three", "alt")
    assert all("CRLF" in problem for problem in copy.verify().problems) and not copy.verify().ok
    assert copy.verify(repair=True).ok
    git(copy.path, "gc")
    assert_fsck_clean(copy.path)
