"""Our packs, judged by Git's own reader."""

from random import Random

import pytest

from gitstate._format.objects import BLOB, make_object
from gitstate._storage import packfile, packs
from gitstate._storage.deltas import make_delta
from gitstate._storage.odb import open_packs
from gitstate._storage.packs import Packs
from support.git import git


@pytest.fixture
def folder(tmp_path):
    git(tmp_path, "init", "--bare", "--object-format=sha1")
    return Packs(str(tmp_path))


def versions(random, count, size=600, family="file"):
    data, found = random.randbytes(size), []
    for _ in range(count):
        start = random.choice([0, len(data), random.randint(0, len(data))])
        end = min(len(data), start + random.choice([0, 0, 1, 50, 400]))
        data = (
            data[:start] + random.choice([random.randbytes, bytes])(random.choice([0, 1, 127, 128, 300])) + data[end:]
        )
        found.append(make_object(BLOB, data, family))
    return found


def assert_holds(root, folder, objects):
    """Git, indexing the pack from scratch, writes the very index that we did. Returns the longest chain."""
    [name] = folder.names()
    git(root, "index-pack", "--strict", "-o", "again.idx", f"objects/pack/{name}.pack")
    assert (root / "again.idx").read_bytes() == (root / f"objects/pack/{name}.idx").read_bytes()
    assert folder.ids() == {object.id for object in objects}
    for object in objects:
        assert open_packs.read(str(root), object.id) == (BLOB, object.data)
    open_packs.release(str(root))
    rows = [line.split() for line in git(root, "verify-pack", "-v", f"objects/pack/{name}.idx").splitlines()]
    return max((int(row[5]) for row in rows if len(row) == 7), default=0)


@pytest.mark.parametrize("seed", range(5))
def test_any_edit_survives_as_a_delta(seed, folder, tmp_path):
    random = Random(seed)
    objects = versions(random, 150) + versions(random, 50, 0, "small") + versions(random, 20, 70_000, "large")
    folder.add(objects)
    assert 10 < assert_holds(tmp_path, folder, objects) <= packfile.MAX_CHAIN


def test_a_delta_may_copy_more_than_one_instruction_holds(folder, tmp_path):
    base = bytes(range(256)) * 70_000
    objects = [make_object(BLOB, data, "f") for data in (base, base + b"tail", b"head" + base + b"tail")]
    folder.add(objects)
    assert assert_holds(tmp_path, folder, objects) == 2


def test_merging_overlapping_packs_stores_each_object_once(folder, tmp_path):
    objects = versions(Random(1), 20 * packs.MERGE_AT + 10)
    for number in range(packs.MERGE_AT):
        folder.add(objects[20 * number : 20 * number + 30])
    folder.tidy()
    assert_holds(tmp_path, folder, objects)


def test_a_damaged_pack_is_not_merged_and_does_not_stop_merging(folder, tmp_path):
    random = Random(2)
    damaged = tmp_path / f"objects/pack/{folder.add(versions(random, 2))}.pack"
    data = damaged.read_bytes()
    damaged.unlink()
    damaged.write_bytes(data[:40] + b"oops" + data[44:])
    for _ in range(packs.MERGE_AT):
        folder.add(versions(random, 9))
        folder.tidy()
    assert len(folder.names()) == 2
    assert damaged.exists()


@pytest.mark.parametrize("sizes", [[9_000], [700_000], [9_000, 700_000, 30_000_000]])
def test_the_merge_policy_bounds_both_the_count_and_the_copying(sizes):
    random = Random(3)
    weights, written, copied = {}, 0, 0
    for number in range(5_000):
        weights[str(number)] = size = random.choice(sizes)
        written += size
        if group := packs._choose_merge(weights):
            weights[f"merged-{number}"] = merged = sum(weights.pop(name) for name in group)
            copied += merged
        assert len(weights) <= packs.MAX_PACKS + 1
    assert copied < 8 * written


def test_offsets_past_two_gigabytes_round_trip():
    entries = {bytes([n]) * 20: (offset, n) for n, offset in enumerate([12, 2**31, 2**33])}
    index = packfile.Index(packfile.encode_index(entries, bytes(20)))
    assert index.entries() == [(offset, id, crc) for id, (offset, crc) in entries.items()]


@pytest.mark.parametrize("place", [0, 1, 47, 48, 49, 500, 950, 951, 952, 999])
def test_a_delta_spells_out_only_the_byte_that_differs(place):
    base = Random(place).randbytes(1000)
    target = base[:place] + bytes([base[place] ^ 1]) + base[place + 1 :]
    sizes, insertion, copies = 4, 2, 8 * ((place > 0) + (place < 999))
    assert len(make_delta(base, target)) == sizes + insertion + copies
