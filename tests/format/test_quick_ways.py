"""Each shortcut in encoding gives the very bytes that the plain way gives."""

import json
import math
import random
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gitstate import CorruptRun
from gitstate._format import commits
from gitstate._format.draft import Draft
from gitstate._format.nodes import Objects
from gitstate._format.tree import Tree
from gitstate._values.tagged import dumps, dumps_indented, loads, tag
from support.values import assert_same, keys, random_key, random_value, shrink_thresholds, values


@settings(max_examples=150, derandomize=True, deadline=None)
@given(values)
def test_json_is_spelt_as_the_standard_library_spells_it(value):
    assert dumps(value) == json.dumps(tag(value), ensure_ascii=False).encode()
    assert dumps_indented(value) == json.dumps(tag(value), ensure_ascii=False, indent=2).encode() + b"\n"


@settings(max_examples=150, derandomize=True, deadline=None)
@given(values)
def test_a_long_file_reads_back_exactly(value):
    padded = [value, "x" * 3000]
    assert_same(loads(dumps(padded)), padded)
    assert_same(loads(dumps_indented(padded)), padded)


def test_every_float_and_integer_of_a_long_file_reads_back_exactly():
    rng = random.Random(0)
    floats = [number for number in struct.unpack("20000d", rng.randbytes(160_000)) if math.isfinite(number)]
    numbers = [*floats, *(rng.getrandbits(bits) * sign for bits in range(1025) for sign in (1, -1)), -0.0]
    assert_same(loads(dumps(numbers)), numbers)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text(st.sampled_from(" a\\\n\x85\xa0\u202e\u2067\ud800é") | st.characters(), max_size=4))
def test_text_is_left_as_it_is_only_if_nothing_in_it_needs_an_escape(text):
    assert (commits.printable(text) == text) == (commits._UNPRINTABLE.search(text) is None)


@pytest.mark.parametrize("seed", range(4))
def test_appending_and_setting_reach_the_tree_that_writing_afresh_gives(seed, monkeypatch):
    if seed:
        shrink_thresholds(monkeypatch)
    rng, tree, state = random.Random(seed), Tree(None), {"z": {"log": [], "n": 0}, "n": 0}
    root = tree.store(state)
    for _ in range(120):
        items = [rng.choice([random_value(rng, 0), "x" * rng.randrange(9 if seed else 2000)])]
        items *= rng.choice([0, 1, 1, 1, 3])
        state["z"]["log"] += items
        state["n"] = state["z"]["n"] = random_value(rng, 1)
        draft = Draft(tree, root)
        state[key := random_key(rng) + "!"] = [1, 2]
        values = [((key,), [1]), (("z", "n"), state["n"]), (("n",), state["n"])]
        draft.set_and_extend(values[:: rng.choice([1, -1])], [(("z", "log"), items), ((key,), [2])])
        root = tree.store(draft.root)
        assert root == Tree(None).store(state)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(keys, keys, keys)
def test_a_commit_just_made_is_what_parsing_it_gives(subject, agent, value):
    made = commits.make_commit(bytes(20), [], subject, agent, [("Branch", value)], email=value)
    remembered = commits._parsed.pop(made.id)
    assert remembered == commits.parse_commit(made.id, made.data)


def test_a_folder_with_known_names_is_read_and_checked_like_the_first():
    def read(data):
        return Objects(lambda id, type: data).folder(random.randbytes(20))

    for one, other in ((b"1" * 20, b"2" * 20), (bytes(20), b"\n\0" * 10)):
        data = b"100644 a.json\0%s40000 b\0%s" % (one, other)
        assert read(data) == {"a": (".json", one), "b": ("", other)}
    for damaged in (data[:-1], data[:-20], data[:-21], data + b"\0", data + b"x"):
        with pytest.raises(CorruptRun):
            read(damaged)


def test_a_name_that_ends_in_another_files_entry_is_not_taken_for_it():
    objects = Objects(None)
    old, new = (objects.add_file(".txt", text, "") for text in (b"old", b"new"))
    assert objects.replace_members(objects.add_folder({"a100644 b": old, "b": old}, ""), {"b": new}, "") is None
    state = {"a100644 b": "old", "b": "old"}
    tree = Tree(None)
    assert tree.with_members(tree.store(state), {"b": "new"}) == Tree(None).store({**state, "b": "new"})
