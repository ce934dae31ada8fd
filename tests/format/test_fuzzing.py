"""Whatever the stored bytes hold, reading them gives a value or one of gitstate's own errors."""

import contextlib
import random

import pytest

from gitstate import GitStateError, StepRecord
from gitstate._format.commits import make_commit, parse_commit
from gitstate._format.diff import differences
from gitstate._format.draft import Draft
from gitstate._format.merging import Merger, Side
from gitstate._format.metadata import Settings, decode_settings, decode_step, encode_settings, encode_step
from gitstate._format.nodes import FOLDER, Objects, Stored
from gitstate._format.objects import BLOB, TREE, Entry, decode_tree, encode_tree, make_object
from gitstate._format.reading import TreeReader
from gitstate._format.tree import Tree
from gitstate._values import tagged
from gitstate._values.documents import read_json
from gitstate._values.rules import RuleSet
from support.values import AWKWARD_VALUES, shrink_thresholds

pytestmark = [pytest.mark.usefixtures("capped_memory"), pytest.mark.timeout(60)]

PIECES = [b"", b"[]", b"{}", b"null", b"1", b'"', b",\n  ", b"\xff\xfe", b"\0", b'{"$int": 1}', b"[" * 3000, b'["a"]']
NAMES = [
    ".list",
    ".wide",
    ".text",
    ".keys",
    ".keys.json",
    "0",
    "0.json",
    "0000",
    "0000.json",
    "0001.item",
    "9999.json",
    "a.txt",
    "%FF",
    "a~1.bin",
]


def damaged(rng, data):
    start = rng.randint(0, len(data))
    return data[:start] + rng.choice([*PIECES, rng.randbytes(1)]) + data[start + rng.choice([0, 1, 5, len(data)]) :]


def survived(read, *args):
    with contextlib.suppress(GitStateError):
        read(*args)
        return True
    return False


def damaged_tree(rng, objects, id):
    """A copy of a folder with one file or entry changed, at any depth."""

    def add(type, data):
        made = make_object(type, data)
        objects[made.id] = made
        return Entry(made.id, type == TREE)

    entries = decode_tree(objects[id].data)
    name, how = rng.choice(list(entries)), rng.randrange(5)
    other = rng.choice(list(objects.values()))
    if entries[name].is_folder and rng.random() < 0.8:
        entries[name] = add(TREE, damaged_tree(rng, objects, entries[name].id))
    elif how == 0:
        del entries[name]
    elif how == 1:
        entries[rng.choice(NAMES)] = entries.pop(name)
    elif how == 2:
        entries[rng.choice([name, *NAMES])] = Entry(other.id, other.type == TREE)
    else:
        entries[name] = add(BLOB, rng.choice([damaged(rng, objects[entries[name].id].data), *PIECES]))
    return encode_tree(entries)


@pytest.mark.parametrize("seed", range(4))
def test_damaged_state_trees(seed, monkeypatch):
    shrink_thresholds(monkeypatch)
    rng, writer = random.Random(seed), Tree(None)
    state = {"list": [*range(30), {"a": "x" * 60}], "wide": {f"key {n}": "x" * n * 6 for n in range(12)}}
    good = writer.store({**state, "small": {"z": [1], "a": b"b"}})
    originals, outcomes = {made.id: made for made in writer.objects.needed_by(good, [])}, set()
    paths = [("list", "0"), ("list", "17"), ("list", "30", "a"), ("wide", "key 1"), ("wide", "key 11"), ("small", "z")]
    for _ in range(150):
        objects = dict(originals)
        root = make_object(TREE, damaged_tree(rng, objects, good.id))
        objects[root.id], bad = root, Stored(FOLDER, root.id)

        def read(id, type, objects=objects):
            return objects[id].data

        tree = Tree(read)
        outcomes.add(survived(TreeReader(Objects(read), by_hand=True).load, bad))
        survived(tree.load, bad)
        survived(list, differences(tree, good, bad))
        survived(Draft(tree, bad).extend, ("list",), [1])
        for path in paths:
            survived(Draft(tree, bad).get, path)
            survived(Draft(tree, bad).set, path, 1)
            survived(Draft(tree, bad).delete, path)
        ours = tree.store({"list": [*state["list"], 1], "wide": {**state["wide"], "new": 1}})
        survived(Merger(tree, RuleSet({"list": "append"}), {}, lambda *_: True).merge, ours, [Side(1, good, bad)])
    assert outcomes == {True, False}


STEP = StepRecord(name="s", reads=["a"], calls=[{"id": "1", "kind": "tool", "name": "t"}], merge={"branches": ["b"]})
READERS = {
    "step.json": (decode_step, encode_step(STEP)),
    "run.json": (decode_settings, encode_settings(Settings(uuid="u", rules={"a": "sum"}, schema={}))),
    "commit": (lambda data: parse_commit(bytes(20), data).kind, make_commit(bytes(20), [], "s", "a", []).data),
    "tree": (decode_tree, encode_tree({"a": Entry(bytes(20), True), "b.txt": Entry(bytes(20), False)})),
    "tags": (lambda data: read_json(data, "f"), tagged.dumps([b"ab", float("inf"), "\ud800", {"$int": 1}])),
}


@pytest.mark.parametrize("name", READERS)
def test_damaged_files(name):
    rng, (read, data) = random.Random(0), READERS[name]
    assert {survived(read, damaged(rng, data)) for _ in range(1500)} == {True, False}


@pytest.mark.parametrize("name", ["step.json", "run.json"])
def test_any_value_in_any_field(name):
    read, data = READERS[name]
    fields, others = tagged.loads(data), [*AWKWARD_VALUES, ["~"], {"~": "sum"}, {"a": []}]
    assert {survived(read, tagged.dumps(fields | {key: value})) for key in fields for value in others} == {True, False}
