"""Disk, files and descriptors stay bounded with no manual gc."""

import os
import resource
import shutil
import zlib
from random import Random

import pytest

import gitstate
from gitstate._storage import journal, odb, packs, refs
from gitstate._storage.failpoints import Point
from support.crashes import KILLED, Child, die_at, step
from support.git import assert_fsck_clean, git


def files(run):
    return [path for path in run.path.rglob("*") if path.is_file() and path.parent.name != "hooks"]


def size(run):
    return sum(path.stat().st_size for path in files(run))


def test_a_constant_megabyte_is_stored_once(store):
    run = store.create("r", {"constant": Random(0).randbytes(1 << 20), "count": 0})
    head = run.head()
    for count in range(200):
        head = run.commit(head, "count", set={"count": count})
    store.close()
    assert 1 << 20 < size(run) < 1.25 * (1 << 20)


def test_calls_that_share_a_long_prefix_store_it_about_once(run, store):
    random, head = Random(0), run.head()
    prefix = "".join(f"{random.randbytes(40).hex()}.\n" for _ in range(10_000))
    for number in range(100):
        request = {"messages": [{"role": "user", "content": f"{prefix}Question {number}?"}]}
        head = run.commit(head, "ask", calls=[{"request": request, "response": "Yes."}])
    store.close()
    assert size(run) < 1.5 * len(zlib.compress(prefix.encode()))


def test_a_value_that_comes_back_is_not_packed_again(run, store):
    values = [Random(seed).randbytes(300_000) for seed in range(2)]
    for number in range(20):
        step(run, f"s{number}", set={"value": values[number % 2]})
        if number % 3 == 0:
            store.close()
    store.close()
    assert size(run) < 650_000


def test_a_growing_list_costs_about_its_text(run, store):
    random, head = Random(0), run.head()
    for _ in range(300):
        head = run.commit(head, "say", append={"log": random.randbytes(500).hex()})
    store.close()
    assert size(run) < 2.5 * 300 * 1000


def test_a_closed_one_step_run_is_small(run, store):
    step(run, "one")
    store.close()
    assert sum(path.stat().st_blocks * 512 for path in [run.path, *run.path.rglob("*")]) <= 64 << 10


def test_a_large_commit_goes_straight_to_a_pack(run):
    step(run, "large", set={"log2": [f"{number:01000}" for number in range(3000)]})
    assert len(files(run)) < 12
    assert (run.path / journal.NAME).stat().st_size < 100_000
    assert_fsck_clean(run.path)


def test_five_thousand_steps_with_a_packer_killed_midway(run, store, store_path):
    def count_to(end):
        head = run.head()
        for count in range(head.get("count"), end):
            head = run.commit(head, "count", set={"count": count + 1})
            if count % 500 == 0:
                assert len(files(run)) < 2 * journal.FULL_RECORDS + 2 * packs.MAX_PACKS + 20

    def work(report):
        die_at(Point.PACK_SYNCED, skip=7)
        count_to(5000)

    step(run, "start", set={"count": 0})
    Child(work).wait(KILLED)
    assert list(run.path.glob("gitstate-tmp*"))
    count_to(5000)
    store.close()
    assert len(files(run)) < 30
    assert not list(run.path.glob("gitstate-tmp*"))
    assert git(run.path, "rev-list", "--count", "main") == "5002\n"


@pytest.mark.parametrize("closes", [True, False])
def test_short_lived_writers_do_not_pile_up_files(closes, run, store_path, monkeypatch):
    monkeypatch.setattr(journal, "FULL_RECORDS", 8)
    for number in range(50):
        store = gitstate.Store(store_path)
        step(store.open("r"), f"s{number}")
        if closes:
            store.close()
    assert len(files(run)) < (25 if closes else 70)
    assert len(run.head().get("log")) == 50


def test_many_branches_end_up_in_one_file(run, store):
    base = run.head()
    tips = {f"fan-{n}": run.commit(base, "item", branch=f"fan-{n}", set={"n": n}).id for n in range(300)}
    tips["fan-7"] = step(run, "again", "fan-7").id
    store.close()
    assert len(list((run.path / "refs").rglob("*"))) <= refs.MAX_LOOSE + 3
    listing = git(run.path, "for-each-ref", "--format=%(refname:short) %(objectname)", "refs/heads/fan-*")
    assert dict(line.split() for line in listing.splitlines()) == tips
    assert {branch: run.head(branch).id for branch in tips} == tips


def test_five_hundred_runs_with_256_descriptors(run, store, store_path):
    step(run, "one")
    store.close()
    for number in range(500):
        shutil.copytree(run.path, store_path / f"{number}.git", copy_function=os.link)

    def work(report):
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        heads = [store.open(str(number)).head() for number in range(500)]
        report(sum(head.state == {"log": ["one"]} for head in heads))

    assert Child(work).wait() == [("500",)]


def test_thirty_two_busy_runs_keep_their_handles(store, store_path, monkeypatch):
    for number in range(32):
        store.create(str(number), {f"k{key}": key for key in range(5)})
    reader = gitstate.Store(store_path)
    heads = [reader.open(str(number)).head() for number in range(32)]
    assert [head.get("k0") for head in heads] == [0] * 32
    monkeypatch.setattr(odb.OpenPacks, "_make_room", lambda *_: pytest.fail("a handle was opened again"))
    assert [head.get(f"k{key}") for key in range(5) for head in heads] == sorted([*range(5)] * 32)
