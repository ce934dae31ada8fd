"""Awkward values, and a way to compare them exactly."""

import random

from hypothesis import strategies as st

from gitstate._format import lists, tree, wide

AWKWARD_KEYS = [
    *("", " ", ".", "..", "/", "~", "~0", "%", "%41", "*", "-", "0", "01", "a/b", "a\\b", "a\0b", "a\nb", "a.", "a "),
    *(".git", ".GIT", "git~1", ".git ", ".g\u200cit", "a\\.git", ".gitmodules", "gitmod~1", ".gitattributes"),
    *("goal", "goal.txt", "goal.TXT", "goal.json", "Goal", "GOAL", "ß", "ss", "é", "e\u0301", "É", "日本語", "😀"),
    *(".keys", ".keys.json", ".list", ".wide", ".text", "0000", "0000.item", '<>:"|?*', "\ud800", "\ud83d\ude00"),
    *("CON", "con", "nul.txt", "Aux.a", "COM1", "lpt0 ", "$bytes", "$object", "x" * 121, "x" * 122, "語" * 1365),
]
AWKWARD_VALUES = [
    *(None, True, False, 0, 1, 1.0, -0.0, 1e16, 1e-5, 5e-324, 1e308, 2**64, 2**1024 - 1, 2**1024, -(2**5000)),
    *(float("nan"), float("inf"), float("-inf"), b"", b"\0\xff", {}, [], [[]], [{}], {"a": {}}, {"z": 1, "a": 2}),
    *("", "\n", "\r", "\r\n", "a\r\nb\r\n", "a\n\n", "a\0b", "\ufeffa", "\udc00", "\ud83d\ude00", "\x1f\x7f\u2028"),
    *({"$bytes": "AA=="}, {"$float": "nan"}, {"$int": 1}, {"$str": None}, {"$object": [["a", 1]]}, ",\n  "),
    *({"$bytes": {"$bytes": b"x"}}, {"$bytes": 1, "b": 2}, [{"\ud800": 1}]),
]

_text = st.text(st.characters(exclude_categories=()), max_size=12)
keys = st.sampled_from(AWKWARD_KEYS) | _text
values = st.recursive(
    st.sampled_from(AWKWARD_VALUES) | st.integers() | st.floats() | st.binary(max_size=8) | _text,
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(keys, inner, max_size=8),
    max_leaves=30,
)
states = st.dictionaries(keys, values, max_size=6)


def assert_same(found, expected):
    """Equal in type and key order too, with NaN equal to itself."""
    if repr(found) != repr(expected):  # not a bare assert, whose diff of two long texts takes minutes
        raise AssertionError(f"{found!r:.1500} != {expected!r:.1500}")


def shrink_thresholds(monkeypatch):
    """Make a few dozen small values enough for every shape of folder."""
    sizes = {"PAGE_MIN_BYTES": 8, "PAGE_SPAN": 16, "PAGE_MAX_BYTES": 40, "PAGE_MAX_ITEMS": 4}
    for name, value in {**sizes, "FOLDER_MIN_PARTS": 2, "FOLDER_CUT_BELOW": 90, "FOLDER_MAX_PARTS": 4}.items():
        monkeypatch.setattr(lists, name, value)
    monkeypatch.setattr(wide, "MOST_NARROW_KEYS", 4)
    monkeypatch.setattr(wide, "BUCKET_BYTES", 64)
    monkeypatch.setattr(tree, "LARGEST_LINE", 48)
    monkeypatch.setattr(tree, "LARGEST_LIST_FILE", 24)


def random_key(rng: random.Random):
    return rng.choice(AWKWARD_KEYS[:-1]) if rng.random() < 0.2 else f"k{rng.randrange(60)}"


def random_value(rng: random.Random, depth=2):
    kind = rng.randrange(7 if depth else 4)
    size = rng.choice([0, 1, 3, 4, 5, 12, 40] if depth > 1 else [0, 1, 2, 5])
    if kind == 4:
        return {random_key(rng): random_value(rng, depth - 1) for _ in range(size)}
    if kind > 4:
        return [random_value(rng, depth - 1) for _ in range(size)]
    return [rng.randrange(1000), "x" * rng.randrange(60), rng.choice([None, 1.0, b"b", "\0", True]), 7][kind]
