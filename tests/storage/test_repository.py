"""The storage layer's own interface."""

import gc
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gitstate._errors import CorruptRun, InvalidArgument, RunBusy, RunExists, RunNotFound, UnsupportedFormat
from gitstate._format.objects import BLOB, COMMIT, TREE, Entry, encode_tree, make_object
from gitstate._storage import cache, journal, layout, loose, refs
from gitstate._storage.repository import Repository
from support.crashes import KILLED, Child
from support.git import assert_fsck_clean, git


def commit_of(text, parent=None):
    blob = make_object(BLOB, text.encode(), "file")
    tree = make_object(TREE, encode_tree({"file": Entry(blob.id, False)}), "/")
    parents = f"parent {parent.hex()}\n" if parent else ""
    header = f"tree {tree.id.hex()}\n{parents}author a <a@b> 0 +0000\ncommitter a <a@b> 0 +0000\n"
    commit = make_object(COMMIT, f"{header}\nstep\n".encode(), "commit")
    return commit.id, [blob, tree, commit]


def create(path, text="first", **options):
    id, objects = commit_of(text)
    return Repository.create(path, objects, {"main": id}, **options)


def write(repository, text, ref="main"):
    with repository.update(ref) as update:
        update.commit(*commit_of(text, update.head))
    return update.head


@pytest.fixture
def repository(tmp_path):
    return create(tmp_path / "store/r.git")


def test_extra_files_are_written_and_hooks_are_executable(tmp_path):
    path = create(tmp_path / "r.git", files={"hooks/update": b"#!/bin/sh\n", "description": b"x"}).path
    assert os.access(path / "hooks/update", os.X_OK)
    assert not os.access(path / "description", os.X_OK)


def test_an_update_without_a_commit_changes_nothing(repository):
    before = sorted(repository.path.rglob("*"))
    with repository.update("new/deep/branch") as update:
        assert update.head is None
    assert sorted(repository.path.rglob("*")) == before


def test_find_sees_only_commits_loose_or_packed(repository):
    packed, fresh = repository.head("main"), write(repository, "second")
    blob = commit_of("second")[1][0].id
    for id, expected in [(packed, [packed]), (fresh, [fresh]), (blob, []), (bytes(20), [])]:
        for digits in (4, 7, 40):
            assert Repository(repository.path).find(id.hex()[:digits].upper()) == expected
    assert repository.find("../x") == repository.find("abc") == []


def test_an_object_of_another_type_or_another_run_is_refused(repository, tmp_path):
    id = write(repository, "private")
    with pytest.raises(CorruptRun, match="not a tree"):
        repository.read(id, TREE)
    with pytest.raises(CorruptRun, match="missing"):
        create(tmp_path / "store/other.git").read(id, COMMIT)


@pytest.mark.parametrize("kept", [0, 1, 20, -3])
def test_a_truncated_loose_object_is_an_error_not_a_hang(kept, repository):
    (repository.path / "note").write_text("text " * 99)
    id = bytes.fromhex(git(repository.path, "hash-object", "-w", "note"))
    path = loose.path_of(str(repository.path), id)
    os.chmod(path, 0o644)
    os.truncate(path, kept % os.path.getsize(path))
    with pytest.raises(CorruptRun, match="damaged"):
        repository.read(id, BLOB)


def test_the_cache_is_bounded_and_keeps_what_is_used():
    objects = cache.ObjectCache(100_000)
    for number in range(1000):
        objects.put(("run", b"%d" % number), (BLOB, bytes(1000)))
        assert objects.get(("run", b"0"))
    assert 20 < len(objects._young | objects._old) <= 100


@pytest.mark.parametrize("packed", [False, True])
def test_a_branch_cannot_be_a_folder_of_another(packed, repository):
    write(repository, "x", "a/b")
    if packed:
        git(repository.path, "pack-refs", "--all")
    for name in ("a", "a/b/c"):
        with pytest.raises(InvalidArgument, match="beside 'a/b'"):
            write(repository, "y", name)
        assert repository.head(name) is None
    assert set(repository.heads()) == {"main", "a/b"}


def test_a_dropped_branchs_empty_folder_is_not_in_the_way(repository):
    (repository.path / "refs/heads/a/b").mkdir(parents=True)
    assert write(repository, "x", "a") == repository.heads()["a"]


def test_names_that_differ_by_case_are_refused_where_the_disk_ignores_case(repository, monkeypatch):
    """Such a disk is imitated by making each other spelling open the same file."""
    write(repository, "x", "fan/one")
    real_read = refs.disk.read
    monkeypatch.setattr(layout, "ignores_case", lambda root: True)
    monkeypatch.setattr(refs.disk, "read", lambda path: real_read(path.replace("/Main", "/main")))
    repository = Repository(repository.path)
    assert repository.head("Main") is None
    for name in ("Main", "FAN/two", "fan/One"):
        with pytest.raises(InvalidArgument, match="only by case"):
            write(repository, "y", name)
    write(repository, "y", "fan/two")


def test_a_plain_clone_opens_and_is_writable(repository, tmp_path):
    head = write(repository, "second")
    git(tmp_path, "clone", "--bare", repository.path, "clone.git")
    clone = Repository(tmp_path / "clone.git")
    assert clone.heads() == {"main": head}
    assert write(clone, "third").hex() == git(clone.path, "rev-parse", "main").strip()
    clone.close()
    assert clone.is_current()
    assert_fsck_clean(clone.path)


def test_the_live_packs_that_a_clone_inherits_are_its_own_to_keep_and_merge(repository, tmp_path):
    ids = [write(repository, f"step {number}") for number in range(30)]
    git(tmp_path, "clone", "--bare", repository.path, "clone.git")
    repository.destroy()
    clone = Repository(tmp_path / "clone.git")
    write(clone, "one more")
    clone.close()
    assert len(os.listdir(clone.path / "objects/pack")) == 2
    assert all(Repository(clone.path).find(id.hex()[:10]) == [id] for id in ids)
    assert_fsck_clean(clone.path)


def test_a_sha256_repository_is_refused_by_name(tmp_path):
    git(tmp_path, "init", "--bare", "--object-format=sha256", "r.git")
    with pytest.raises(UnsupportedFormat, match="sha256"):
        Repository(tmp_path / "r.git")


def test_a_disk_without_hard_links_still_works(repository, monkeypatch):
    def refuse(*_):
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    assert write(repository, "x") == repository.head("main")
    assert not list(repository.path.rglob("*.lock"))


def test_one_of_several_racing_creators_wins(tmp_path):
    def work(report):
        for number in range(10):
            try:
                create(tmp_path / f"new/store/{number}.git", str(os.getpid()))
                report(number)
            except RunExists:
                assert Repository(tmp_path / f"new/store/{number}.git").head("main")

    wins = [int(number) for child in [Child(work) for _ in range(3)] for (number,) in child.wait()]
    assert sorted(wins) == list(range(10))
    assert len(os.listdir(tmp_path / "new/store")) == 10


@pytest.mark.parametrize("remove", [Repository.destroy, lambda repository: shutil.rmtree(repository.path)])
def test_a_late_writer_neither_revives_a_run_nor_enters_its_successor(remove, repository):
    write(repository, "second")
    remove(Repository(repository.path))
    with pytest.raises(RunNotFound):
        write(repository, "late")
    assert not repository.path.exists()

    successor = create(repository.path)
    before = sorted(successor.path.rglob("*"))
    for late in (lambda: write(repository, "late"), repository.heads, repository.destroy):
        with pytest.raises(RunNotFound):
            late()
    repository.close()
    assert sorted(successor.path.rglob("*")) == before
    assert (repository.is_current(), successor.is_current()) == (False, True)


def test_a_writer_that_waits_out_a_removal_finds_the_run_gone(repository):
    with ThreadPoolExecutor() as pool:
        with repository.exclusive():
            waiting = pool.submit(write, Repository(repository.path), "late")
            time.sleep(0.05)
            repository.destroy()
            create(repository.path)
        with pytest.raises(RunNotFound):
            waiting.result()


def test_a_nested_update_fails_instead_of_hanging(repository):
    with repository.update("main"), pytest.raises(RunBusy):
        write(Repository(repository.path), "x", "other")


def test_exclusive_has_no_journal_allows_updates_and_forgets_dropped_objects(repository):
    dropped = write(repository, "secret", "side")
    with repository.exclusive():
        assert not (repository.path / journal.NAME).exists()
        git(repository.path, "update-ref", "-d", "refs/heads/side")
        git(repository.path, "gc", "--prune=now")
        kept = write(repository, "inside")
    assert repository.heads() == {"main": kept}
    assert repository.find(dropped.hex()) == []


def test_a_child_forked_during_an_update_can_write(repository):
    inside, done = threading.Event(), threading.Event()

    def hold():
        with repository.update("main"):
            inside.set()
            done.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    inside.wait()
    child = Child(lambda report: report(write(repository, "from the child").hex()))
    done.set()
    thread.join()
    assert child.wait() == [(repository.head("main").hex(),)]


def test_a_collected_handle_gives_back_its_descriptors(repository):
    repository.close()
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    other = Repository(repository.path)
    other.read(other.head("main"), COMMIT)
    assert len(os.listdir("/dev/fd")) > before
    del other
    assert len(os.listdir("/dev/fd")) == before


def test_a_claim_keeps_out_threads_and_may_be_released_by_one(repository):
    name = "any/../text\0\ud800"
    claim = repository.claim(name)
    claim.__enter__()
    with ThreadPoolExecutor() as pool, repository.claim("another"):
        with pytest.raises(RunBusy):
            pool.submit(repository.claim(name).__enter__).result()
        assert repository.is_claimed(name)
        pool.submit(claim.__exit__, None, None, None).result()
    assert not repository.is_claimed(name)
    assert not list(repository.path.glob("*claim*"))


def test_a_claim_dies_with_its_process_though_a_forked_child_lives(repository):
    alive_until, end = os.pipe()

    def work(report):
        with repository.claim("main"):
            if os.fork() == 0:
                os.close(end)
                report("claimed")
                os.read(alive_until, 1)
                os._exit(0)
            time.sleep(60)

    runner = Child(work)
    try:
        assert runner.next_report() == ("claimed",)
        assert repository.is_claimed("main")
        runner.kill()
        os.waitid(os.P_PID, runner.pid, os.WEXITED | os.WNOWAIT)
        with repository.claim("main"):
            assert repository.is_claimed("main")
    finally:
        os.close(end)
        os.close(alive_until)
    runner.wait(KILLED)


def test_probes_never_fail_a_claim_and_claims_never_overlap(repository):
    deadline = time.monotonic() + 0.3

    def probe(report):
        while time.monotonic() < deadline:
            repository.is_claimed("alone")

    def compete(report):
        while time.monotonic() < deadline:
            try:
                with repository.claim("shared"):
                    (repository.path / "inside").mkdir()
                    (repository.path / "inside").rmdir()
            except RunBusy:
                continue

    children = [Child(work) for work in (probe, compete, compete)]
    while time.monotonic() < deadline:
        with repository.claim("alone"):
            assert repository.is_claimed("alone")
    for child in children:
        child.wait()
