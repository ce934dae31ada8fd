from contextlib import closing
from random import Random

import pytest

from gitstate._format.objects import BLOB, make_object
from gitstate._storage import journal
from gitstate._storage.journal import Journal, Record, read_records


def random_record(random):
    objects = [
        make_object(BLOB, random.randbytes(random.choice([0, 5, 700])), random.choice(["", "a/é.json"]))
        for _ in range(random.randrange(4))
    ]
    pack = f"pack-{random.randbytes(20).hex()}" if objects else None
    old, packed = (random.choice([None, random.randbytes(20)]) for _ in range(2))
    return Record(random.choice(["main", "fan/é"]), old, packed, random.randbytes(20), pack, objects)


def write(root, records):
    """Returns the offset at which each record ends."""
    ends = []
    with closing(Journal.create(root)) as file:
        for record in records:
            file.append([record])
            file.advance()
            ends.append(file._end)
    return ends


def test_records_come_back_exactly_from_a_journal_that_had_to_grow(tmp_path):
    random = Random(0)
    records = [random_record(random) for _ in range(150)]
    assert write(str(tmp_path), records)[-1] > 2 * journal._FIRST_SIZE
    assert read_records(str(tmp_path)) == records


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("capped_memory")
@pytest.mark.timeout(60)
def test_fuzz_the_reader_keeps_exactly_the_records_before_the_damage(seed, tmp_path):
    random = Random(seed)
    records = [random_record(random) for _ in range(12)]
    ends = write(str(tmp_path), records)
    path = tmp_path / journal.NAME
    sound = path.read_bytes()[: ends[-1] + 100]
    for _ in range(300):
        at, size = random.randrange(len(sound)), random.choice([1, 4, 16, 512])
        elsewhere = random.choice([journal.START, *ends])
        patch = random.choice([random.randbytes(size), bytes(size), b"\xff" * size, sound[elsewhere:][:size]])
        damaged = sound[:at] if random.random() < 0.2 else sound[:at] + patch + sound[at + len(patch) :]
        path.unlink()
        path.write_bytes(damaged)
        whole = sum(damaged[journal.START : end] == sound[journal.START : end] for end in ends)
        found = read_records(str(tmp_path))
        assert found[:whole] == records[:whole]
        # Only a verbatim copy of a whole record can pass for the next one.
        assert len(found) == whole or (patch == sound[elsewhere:][:size] and found[whole] in records)


@pytest.mark.parametrize("size", [0, 3, 24, 512, 530, 5000])
def test_noise_holds_no_records(size, tmp_path):
    (tmp_path / journal.NAME).write_bytes(Random(size).randbytes(size))
    assert read_records(str(tmp_path)) == []
