"""A commit that brings a value of which the run holds a damaged copy, and Git's caches after packs have gone."""

import os
from random import Random

import pytest

import gitstate
from gitstate._format.objects import BLOB
from gitstate._storage import unpacking
from gitstate._storage.packs import Packs
from support.crashes import KILLED, Child, assert_recovers, step
from support.git import assert_fsck_clean, git, try_git

VALUES = {
    "text": Random(0).randbytes(2000).hex(),
    "a page": [Random(number).randbytes(500).hex() for number in range(40)],
    "too large for the journal": Random(1).randbytes(1_200_000),
}


def damage(path):
    """Zero a few bytes in the middle of the largest pack."""
    pack = max(path.glob("objects/pack/*.pack"), key=lambda file: file.stat().st_size)
    pack.chmod(0o644)
    with open(pack, "r+b") as file:
        file.seek(pack.stat().st_size * 2 // 3)
        file.write(bytes(16))


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("path", ["v", "beside", "deeper/down"])
def test_a_value_that_is_written_again_can_be_read(path, kind, store, store_path):
    run = store.create("r", {"v": VALUES[kind]})
    store.close()
    damage(run.path)
    with pytest.raises(gitstate.CorruptRun):
        gitstate.Store(store_path).open("r").head().get("v")
    run.commit("main", "again", set={path: VALUES[kind]})
    for finish in (lambda: None, store.close, lambda: run.verify(repair=True)):
        finish()
        assert gitstate.Store(store_path).open("r").head().get(path) == VALUES[kind]
    assert run.verify().ok


def test_a_call_that_repeats_a_damaged_prompt_can_be_read(run, store, store_path):
    call = {"name": "tool", "request": VALUES["a page"]}
    step(run, "one", calls=[call])
    store.close()
    damage(run.path)
    step(run, "two", calls=[call])
    store.close()
    assert gitstate.Store(store_path).open("r").head().calls()[0].request == call["request"]


@pytest.mark.parametrize("packer", [None, "repack.useDeltaBaseOffset=true", "repack.useDeltaBaseOffset=false"])
@pytest.mark.parametrize("has_libdeflate", [True, False])
def test_our_reader_reads_what_git_reads(packer, has_libdeflate, run, store, monkeypatch):
    if not has_libdeflate:
        monkeypatch.setattr(unpacking, "_inflater", lambda: unpacking._inflate_with_zlib)
    for number, text in enumerate(VALUES["a page"][:12]):
        step(run, f"s{number}{text}"[:200], set={"all": "".join(VALUES["a page"][number:]) * 2})
    store.close()
    if packer:
        git(run.path, "-c", packer, "repack", "-adf")
    packs = Packs(str(run.path))
    listing = git(run.path, "cat-file", "--batch-all-objects", "--batch-check").splitlines()
    blobs = {bytes.fromhex(line[:40]): int(line.split()[2]) for line in listing if " blob " in line}
    assert {id: len(packs.read(id)[1]) for id in blobs} == blobs
    pages = packs.read_pages(blobs)
    assert pages and all(packs.read(id) == (BLOB, data) for id, data in pages.items())


def test_any_damage_to_a_pack_gives_the_object_or_nothing(run, store):
    for number in range(6):
        step(run, f"s{number}" * 40, set={"text": VALUES["text"][: 600 + number]})
    store.close()
    packs, random = Packs(str(run.path)), Random(0)
    sound = {id: packs.read(id) for id in packs.ids()}
    [pack] = run.path.glob("objects/pack/*.pack")
    data = pack.read_bytes()
    for _ in range(40):
        at = random.randrange(len(data))
        pack.unlink()
        pack.write_bytes(data[:at] + random.choice([b"", b"\xff" * 9 + data[at + 9 :], b"\x60" + data[at + 1 :]]))
        assert all(packs.read(id) in (found, None) for id, found in sound.items())
        assert all((BLOB, page) == sound[id] for id, page in packs.read_pages(sound).items())


CACHES = [
    "commit-graph write --reachable",
    "commit-graph write --reachable --split",
    "multi-pack-index write --bitmap",
    "multi-pack-index write --incremental",
]


@pytest.mark.parametrize("command", CACHES)
def test_gits_caches_never_name_what_has_gone(command, small_limits, run, store):
    def write_cache():
        if try_git(run.path, *command.split()).returncode == 129:
            pytest.skip(f"this git has no {command}")

    for number in range(6):
        step(run, f"s{number}", "side")
        write_cache()
        if number % 2:
            store.close()
            assert_fsck_clean(run.path)
    write_cache()
    git(run.path, "-c", f"core.hooksPath={os.devnull}", "branch", "-D", "side")
    run.gc()
    assert_fsck_clean(run.path)
    assert len([path for path in (run.path / "objects").rglob("*") if path.is_file()]) == 2


@pytest.mark.parametrize("is_packed", [False, True])
def test_drop_calls_killed_at_any_sync_leaves_no_lock_in_the_way(is_packed, store, store_path):
    for fatal in range(1, 7):
        run = store.create(name := f"r{fatal}", {"log": []})
        step(run, "one", calls=[{"name": "tool"}])
        store.close()
        if is_packed:
            git(run.path, "pack-refs", "--all")

        def work(report, run=run, syncs=iter(range(fatal))):  # noqa: B008
            os.fsync = lambda fd: next(syncs, None) is not None or os.kill(os.getpid(), 9)
            gitstate.drop_calls(run)

        Child(work).wait(KILLED)
        step(run, "two", calls=[{"name": "tool"}])
        assert_recovers(store_path, [], name)


def test_verify_names_a_lock_of_gits_that_is_keeping_writers_out(run):
    lock = run.path / "refs/heads/gitstate-calls.lock"
    lock.touch()
    assert run.verify().ok
    os.utime(lock, (lock.stat().st_mtime - 60,) * 2)
    [problem] = run.verify(repair=True).problems
    assert "gitstate-calls.lock keeps writers out" in problem and lock.exists()
