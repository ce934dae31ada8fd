"""One test for each rule of the write path, numbered as in docs/durability.md."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import pytest

import gitstate
from gitstate._format.objects import BLOB, make_object
from gitstate._storage import disk, journal, locks, recovery, refs
from gitstate._storage.failpoints import Point
from gitstate._storage.repository import Repository
from support.crashes import Child, assert_recovers, crash_in_step, step
from support.git import assert_fsck_clean, git, try_git
from support.power_loss import SimulatedDisk
from support.read_only import files_of, read_only


@pytest.fixture
def reboot(monkeypatch):
    def reboot():
        boot_id = os.urandom(16)
        monkeypatch.setattr(disk, "boot_id", lambda: boot_id)

    return reboot


def receipt(run, label, branch="main", **changes):
    return branch, label, step(run, label, branch, **changes).id


def outside_commit(run, parent="main"):
    """A commit by plain Git that syncs nothing."""
    return git(run.path, "-c", "core.fsync=none", "commit-tree", "-p", parent, "-m", "x", f"{parent}^{{tree}}").strip()


def live_files(run):
    names = [record.live_pack for record in journal.read_records(str(run.path))]
    return [run.path / f"objects/pack/{name}{ending}" for name in names for ending in (".pack", ".idx")]


def tear(path):
    path.unlink(missing_ok=True)
    path.parent.mkdir(exist_ok=True)
    path.touch()


def test_1_git_cannot_move_a_ref_between_our_check_and_our_write(run, on_point):
    theirs, attempts = outside_commit(run), []
    on_point(
        Point.RECORD_SYNCED,
        lambda: attempts.append(try_git(run.path, "update-ref", "refs/heads/main", theirs)),
    )
    ours = step(run, "ours")
    assert "main.lock" in attempts[0].stderr
    assert run.head().id == ours.id


def test_1_gits_own_lock_is_waited_for_and_never_broken(run, monkeypatch):
    lock = run.path / "refs/heads/main.lock"
    lock.touch()
    with monkeypatch.context() as patch:
        patch.setattr(refs, "GIT_LOCK_PATIENCE", 0.02)
        with pytest.raises(gitstate.RunBusy, match=r"main\.lock"):
            step(run, "refused")
    release = threading.Timer(0.05, lock.unlink)
    release.start()
    assert step(run, "waited").get("log") == ["waited"]
    release.join()


def test_2_our_lock_is_born_marked_so_a_dead_writers_is_removed(run, store_path):
    crash_in_step(store_path, Point.REF_LOCKED)
    assert (run.path / "refs/heads/main.lock").samefile(run.path / locks.OWNER)
    gitstate.Store(store_path).open("r")
    git(run.path, "update-ref", "refs/heads/main", outside_commit(run))


@pytest.mark.parametrize("packed", [False, True])
def test_3_recovery_does_not_undo_an_outside_push(packed, run, store_path, reboot):
    step(run, "ours")
    theirs = outside_commit(run)
    git(run.path, "update-ref", "refs/heads/main", theirs)
    if packed:
        git(run.path, "pack-refs", "--all")
    reboot()
    assert gitstate.Store(store_path).open("r").head().id == theirs


@pytest.mark.parametrize("left", ["older", "torn", "missing"])
def test_3_recovery_moves_a_ref_that_a_power_cut_set_back(left, run, store_path, reboot):
    receipts = [receipt(run, "one"), receipt(run, "two")]
    ref = run.path / "refs/heads/main"
    ref.unlink()
    if left != "missing":
        ref.write_text(receipts[0][2] + "\n" if left == "older" else "\0" * 41)
    reboot()
    assert_recovers(store_path, receipts)


def test_4_an_open_replays_only_after_a_reboot_or_a_copy(run, store_path, tmp_path, reboot, monkeypatch):
    step(run, "one")
    replays, replay = [], recovery.replay
    monkeypatch.setattr(recovery, "replay", lambda *args, **options: replays.append(replay(*args, **options)))
    Repository(run.path)
    assert len(replays) == 0
    Repository(shutil.copytree(run.path, tmp_path / "copy.git"))
    assert len(replays) == 1
    reboot()
    Repository(run.path)
    Repository(run.path)
    assert len(replays) == 2


@pytest.mark.parametrize("packed", [False, True])
def test_5_what_plain_git_wrote_is_synced_before_we_build_on_it(packed, run, store_path, tmp_path):
    step(run, "one")
    with SimulatedDisk(store_path) as simulated:
        git(run.path, "-c", "core.fsync=none", "update-ref", "refs/heads/main", outside_commit(run))
        if packed:
            git(run.path, "-c", "core.fsync=none", "repack", "-d")
        ours = receipt(run, "two")
        image = simulated.cut(tmp_path / "cut")
    assert_recovers(image, [ours])


@pytest.mark.parametrize("checkpointed", [False, True])
def test_5_so_is_a_ref_that_git_moved_to_a_commit_of_ours(checkpointed, run, store, store_path, tmp_path):
    side = step(run, "side", "side")
    step(run, "abandoned")
    if checkpointed:
        store.close()
    with SimulatedDisk(store_path) as simulated:
        git(run.path, "-c", f"core.hooksPath={os.devnull}", "update-ref", "refs/heads/main", side.id)
        ours = receipt(run, "two")
        image = simulated.cut(tmp_path / "cut")
    assert_recovers(image, [ours])


def test_5_a_plain_clone_is_synced_before_we_build_on_it(run, store_path, tmp_path):
    (tmp_path / "clones").mkdir()
    with SimulatedDisk(tmp_path / "clones") as simulated, gitstate.Store(tmp_path / "clones") as clones:
        git(tmp_path, "clone", "--bare", "--no-hardlinks", run.path, "clones/r.git")
        ours = receipt(clones.open("r"), "one")
        image = simulated.cut(tmp_path / "cut")
    assert_recovers(image, [ours])


def test_6_an_object_is_journalled_even_if_its_file_exists(run, store_path, tmp_path):
    (tmp_path / "note").write_text("the same text\n")
    with SimulatedDisk(store_path) as simulated:
        id = git(run.path, "-c", "core.fsync=none", "hash-object", "-w", tmp_path / "note").strip()
        ours = receipt(run, "one", set={"note": "the same text"})
        image = simulated.cut(tmp_path / "cut")
    assert git(run.path, "rev-parse", "main:state/note.txt").strip() == id
    assert_recovers(image, [ours])


@pytest.mark.parametrize("left", ["the checkpointed tip", "a still older packed ref"])
def test_7_the_journal_knows_the_values_from_before_its_checkpoint(left, run, store, store_path, reboot):
    git(run.path, "pack-refs", "--all")
    receipts = [receipt(run, "one")]
    store.close()
    receipts.append(receipt(run, "two"))
    (run.path / "refs/heads/main").unlink()
    if left == "the checkpointed tip":
        (run.path / "refs/heads/main").write_text(receipts[0][2] + "\n")
    reboot()
    assert_recovers(store_path, receipts)


def test_8_records_from_before_a_reset_stay_dead(tmp_path):
    def append(name):
        file.append([journal.Record(name, None, None, bytes([1]) * 20, None, [make_object(BLOB, b"same size")])])
        file.advance()

    file = journal.Journal.create(str(tmp_path))
    append("old-1")
    append("old-2")
    file.reset()
    append("new-1")
    file.close()
    assert b"old-2" in (tmp_path / journal.NAME).read_bytes()
    assert [record.ref for record in journal.read_records(str(tmp_path))] == ["new-1"]


def test_9_a_dead_writers_record_is_synced_before_anyone_sees_it(run, store_path, tmp_path):
    step(run, "one")
    with SimulatedDisk(store_path) as simulated:
        crash_in_step(store_path, Point.RECORD_WRITTEN)
        seen = gitstate.Store(store_path).open("r").head()
        image = simulated.cut(tmp_path / "cut")
    assert_recovers(image, [("main", "doomed", seen.id)])


def test_9_a_live_writer_finishes_and_packs_what_others_journalled(run, store, store_path):
    step(run, "one")
    crash_in_step(store_path, Point.RECORD_SYNCED)
    assert step(run, "two").get("log") == ["one", "doomed", "two"]
    published = live_files(run)
    store.close()
    assert len(published) == 8 and not any(path.exists() for path in published)
    assert_fsck_clean(run.path)


@pytest.mark.parametrize("closes", [False, True])
def test_10_deleted_files_cannot_come_back_once_the_journal_forgets_them(closes, small_limits, run, store, tmp_path):
    with SimulatedDisk(store.path) as simulated:
        for number in range(journal.FULL_RECORDS - 1):
            step(run, f"s{number}")
        published = {path.name for path in live_files(run)}
        store.close() if closes else step(run, "checkpoints first")
        for seed in range(10):
            image = simulated.cut(tmp_path / f"cut-{seed}", Random(seed))
            assert published.isdisjoint(os.listdir(image / "r.git/objects/pack"))


def test_10_gits_own_torn_files_are_swept_after_a_reboot(run, store_path, reboot):
    ours, theirs = receipt(run, "one"), outside_commit(run)
    tear(run.path / "objects" / theirs[:2] / theirs[2:])
    reboot()
    assert_recovers(store_path, [ours])


@pytest.mark.parametrize("healer", ["a checkpoint", "a read"])
def test_11_the_journal_heals_an_outside_prune(healer, run, store, store_path, on_point):
    on_point(Point.OBJECTS_PUBLISHED, lambda: git(run.path, "gc", "--prune=now"))
    ours = step(run, "one")
    assert try_git(run.path, "fsck").returncode != 0
    if healer == "a checkpoint":
        store.close()
    else:
        assert gitstate.Store(store_path).open("r").at(ours.id).state == {"log": ["one"]}
    assert_fsck_clean(run.path)


def test_12_git_is_told_to_sync_in_every_run_that_we_write_to(run, store, store_path):
    git(store_path, "clone", "--bare", run.path, "clone.git")
    step(store.open("clone"), "one")
    for path in (run.path, store_path / "clone.git"):
        assert git(path, "config", "--local", "core.fsync") == "all\n"


def test_13_reads_take_no_lock_and_recover_nothing_under_a_live_writer(run, store_path, on_point):
    old, seen = step(run, "one"), []

    def read():
        return gitstate.Store(store_path).open("r").head().id, git(run.path, "rev-parse", "main").strip()

    with ThreadPoolExecutor() as pool:
        on_point(Point.RECORD_SYNCED, lambda: seen.extend(pool.submit(read).result(timeout=30)))
        step(run, "two")
    assert seen == [old.id, old.id]


@pytest.mark.parametrize("state", ["closed", "open", "after a power cut"])
def test_14_a_read_only_run_is_read_in_full_and_not_written(state, run, store, store_path, reboot):
    ours = step(run, "one")
    if state == "closed":
        store.close()
    if state == "after a power cut":
        tear(run.path / "refs/heads/main")
        tear(live_files(run)[-2])
        reboot()
    before = files_of(store_path)

    def work(report):
        with read_only(store_path) as path, gitstate.Store(path) as reader:
            head = reader.open("r").head()
            report(head.id, *head.get("log"))

    assert Child(work).wait() == [(ours.id, "one")]
    assert files_of(store_path) == before


def test_15_a_file_by_file_copy_of_a_live_run_can_lose_steps_and_verify_says_so(run, store, tmp_path):
    copy = tmp_path / "backup/r.git"
    step(run, "one")
    shutil.copytree(run.path / "objects", copy / "objects")
    step(run, "two")
    store.close()
    shutil.copytree(run.path, copy, ignore=shutil.ignore_patterns("objects"), dirs_exist_ok=True)
    assert "missing" in gitstate.Store(copy.parent).verify("r").problems[0]
    manual = (Path(__file__).parents[2] / "docs/durability.md").read_text()
    assert "`cp -r`" in manual and "gitstate export" in manual


def test_16_a_file_is_synced_again_unless_its_time_says_that_we_did(run, store, store_path, tmp_path):
    def syncs_of_one_step(folder):
        with SimulatedDisk(folder) as simulated:
            step(gitstate.Store(folder).open("r"), os.urandom(4).hex())
        return simulated.syncs

    step(run, "one")
    store.close()
    copy = shutil.copytree(store_path, tmp_path / "copy")
    assert syncs_of_one_step(store_path) == 2  # the new journal's name, and the step
    assert syncs_of_one_step(copy) == 8  # also the run's name; the pack, its index and folder; the ref and its folder


def test_17_a_journal_that_comes_back_after_a_close_changes_nothing(run, store, store_path, reboot):
    receipts = [receipt(run, "one"), receipt(run, "two", "side")]
    kept = (run.path / journal.NAME).read_bytes()
    store.close()
    branches = run.branches()
    (run.path / journal.NAME).write_bytes(kept)
    reboot()
    assert gitstate.Store(store_path).open("r").branches() == branches
    assert_recovers(store_path, receipts)


def test_17_nor_can_it_come_back_once_something_has_been_dropped(run, store, store_path, tmp_path):
    step(run, "one", calls=[{"name": "tool"}])
    with SimulatedDisk(store_path) as simulated:
        store.close()
        gitstate.drop_calls(run)
        image = simulated.cut(tmp_path / "cut")
    assert Repository(image / "r.git").heads().keys() == {"main"}


def test_18_a_closed_run_needs_nothing_after_a_power_cut(store_path, tmp_path):
    store_path.parent.mkdir()
    with SimulatedDisk(store_path.parent) as simulated:
        with gitstate.Store(store_path) as store:
            head = step(store.create("r", {"log": []}), "one", calls=[{"name": "tool"}])
        images = [simulated.cut(tmp_path / f"cut-{seed}", seed and Random(seed)) for seed in range(6)]
    for image in images:
        path = image / "store/r.git"
        assert_fsck_clean(path)
        assert git(path, "rev-parse", "main").strip() == head.id
        for name in ("config", "HEAD", "hooks/reference-transaction", "refs/heads/gitstate-calls"):
            assert (path / name).read_bytes() == (store_path / "r.git" / name).read_bytes()


def test_a_new_handle_never_reads_from_the_packs_of_a_run_that_had_its_name(run, store, store_path):
    old = step(run, "one")
    store.close()
    holder = gitstate.Store(store_path).open("r")
    assert holder.head().get("log") == ["one"]

    def work(report):
        with gitstate.Store(store_path) as other:
            other.remove("r")
            other.create("r")

    Child(work).wait()
    with pytest.raises(gitstate.RevisionNotFound):
        gitstate.Store(store_path).open("r").at(old.id)


def test_9_taking_a_lease_finishes_the_commit_of_a_runner_that_was_killed(run, store_path):
    crash_in_step(store_path, Point.RECORD_SYNCED)
    with run._history.repository.claim("main"):
        assert run.head().get("log") == ["doomed"]
