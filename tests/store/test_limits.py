import pytest

from gitstate import InvalidArgument, InvalidState
from support.values import assert_same

LARGE = "x" * 9000
WIDE_KEYS = [f"{n:070}" for n in range(127)]
# The digests of "deep" and "k42597" share four digits, so their buckets lie five folders down.
SHAPES = {
    "objects": (lambda inner: {"k": inner}, "k"),
    "lists": (lambda inner: [inner], "0"),
    "lists of large items": (lambda inner: [LARGE, inner], "1"),
    "tag-like objects": (lambda inner: {"$bytes": inner}, "$bytes"),
    "wide objects": (lambda inner: {**dict.fromkeys(WIDE_KEYS, 0), "k42597": 0, "deep": inner}, "deep"),
}


def nested(shape, leaf, levels=98):
    for _ in range(levels):
        leaf = SHAPES[shape][0](leaf)
    return leaf


@pytest.mark.parametrize("shape", SHAPES)
def test_nesting_100_works(store, shape):
    state = {"top": nested(shape, {"n": 0, "text": LARGE})}
    path = ("top", *[SHAPES[shape][1]] * 98, "n")
    run = store.create("r", state, rules={"top": "sum"})
    start = run.head()
    assert_same(start.state, state)
    one = run.commit(start, "one", branch="a", set={path: 1})
    assert [(change.old, change.new) for change in run.diff(start, one)] == [(0, 1)]
    run.commit(start, "two", branch="b", set={path: 2})
    if "lists" in shape:
        assert len(run.preview_merge(["a", "b"]).conflicts) == 1
    else:
        assert run.merge(["a", "b"]).get(path) == 3
    with pytest.raises(InvalidState, match="more than 100 deep"):
        run.commit(one, "deeper", set={path: []})


def test_nesting_100_on_one_line_of_a_page(store):
    state = {"top": [nested("tag-like objects", 1), *range(2000)]}
    assert_same(store.create("r", state).head().state, state)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"set": {"a": nested("lists", 0, 100_000)}}, "more than 100 deep"),
        (lambda: {"set": {"a/" * 100_000: 1}}, "more than 100 deep"),
        (lambda: {"set": {"a": {"k" * 4097: 1}}}, "4 KiB"),
        (lambda: {"append": {"語" * 1366: 1}}, "4 KiB"),
        (lambda: {"set": {"a": bytes(2**26 + 1)}}, "64 MiB"),
        (lambda: {"extend": {"a": ["é" * (2**25 + 1)]}}, "64 MiB"),
    ],
)
def test_input_past_a_limit_is_refused_and_the_head_stays(store, make, message):
    run = store.create("r")
    start = run.head()
    with pytest.raises(InvalidState, match=message) as refused:
        run.commit(start, "s", **make())
    assert len(str(refused.value)) < 400
    assert run.head() == start


@pytest.mark.parametrize("name", ["", "x" * 201, None, 5, b"r"])
def test_names_that_cannot_be_used(store, name):
    run = store.create("r")
    for use in (store.create, store.open, run.branch, run.head, lambda step: run.commit("main", step)):
        with pytest.raises(InvalidArgument):
            use(name)


@pytest.mark.parametrize("target", ["/v/{n}", "/list/-"])
def test_a_patch_that_doubles_a_value_is_refused(store, target, capped_memory):
    run = store.create("r", {"v": {"text": "x" * 500}, "list": ["x" * 500]})
    patch = [{"op": "copy", "from": target.rpartition("/")[0], "path": target.format(n=n)} for n in range(40)]
    with pytest.raises(InvalidState, match="has grown by copying"):
        run.commit("main", "double", patch=patch)
    assert run.head().number == 1


def test_a_patch_may_copy_a_large_value_several_times(store):
    run = store.create("r", {})
    patch = [{"op": "add", "path": "/v", "value": "x" * (2 << 20)}]
    patch += [{"op": "copy", "from": "/v", "path": f"/{name}"} for name in "abc"]
    assert len(run.commit("main", "copy", patch=patch).get("c")) == 2 << 20


DOUBLING = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)} | {"60": {}}


@pytest.mark.parametrize(
    "schema",
    [
        {"$defs": DOUBLING, "$ref": "#/$defs/0"},
        {"additionalProperties": {"pattern": "^(a|aa)+$"}},
        {"additionalProperties": False, "patternProperties": {"^(a|aa)+$": True}},
        {"unevaluatedProperties": False, "patternProperties": {"^(a|aa)+$": True}},
        {"unevaluatedProperties": False, "$ref": "#/$defs/p", "$defs": {"p": {"patternProperties": {"^(a|aa)+$": {}}}}},
    ],
)
def test_a_schema_that_would_take_for_ever_is_refused(store, schema, monkeypatch):
    monkeypatch.setattr("gitstate._store.schema_budget._FREE_SECONDS", 0.1)
    with pytest.raises(InvalidState, match="takes too long"):
        store.create("r", {"a" * 80 + "!": "a" * 80 + "!"}, schema=schema)


@pytest.mark.parametrize("dialect", ["2019-09", "2020-12"])
def test_unevaluated_properties_are_those_that_no_applied_rule_names(store, dialect):
    schema = {
        "$schema": f"https://json-schema.org/draft/{dialect}/schema",
        "unevaluatedProperties": False,
        "$ref": "#/$defs/counts",
        "$defs": {"counts": {"patternProperties": {"^n_": True}}},
        "anyOf": [{"properties": {"text": {"type": "string"}}}, True],
        "if": {"required": ["a"], "properties": {"a": True}},
        "then": {"properties": {"b": True}},
        "else": {"properties": {"c": True}},
        "dependentSchemas": {"n_1": {"properties": {"d": True}}},
    }
    run = store.create("r", {"n_1": 1, "d": 1, "text": "", "a": 1, "b": 1}, schema=schema)
    run.commit("main", "other", state={"c": 1})
    for state in ({"x": 1}, {"text": 1}, {"b": 1}, {"a": 1, "c": 1}, {"d": 1}):
        with pytest.raises(InvalidState, match="Unevaluated"):
            run.commit("main", "wrong", state=state)


def test_patterns_still_decide_what_fits(store):
    schema = {"patternProperties": {"^n_": {"pattern": "^[0-9]+$"}}, "additionalProperties": False}
    run = store.create("r", {"n_a": "12"}, schema=schema)
    for edit, reason in (({"n_b": "x"}, "does not match"), ({"other": "1"}, "'other' was unexpected")):
        with pytest.raises(InvalidState, match=reason):
            run.commit("main", "edit", set=edit)
