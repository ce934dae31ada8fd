import dataclasses
import datetime
import decimal
import enum
import io
import json

import pydantic
import pytest
from hypothesis import given, settings

import gitstate
from gitstate import InvalidArgument, InvalidState
from gitstate._format.tree import Tree
from gitstate._values import tagged
from support.values import AWKWARD_KEYS, AWKWARD_VALUES, assert_same, shrink_thresholds, states, values


@given(values)
def test_tagged_json_is_standard_and_exact(value):
    text = tagged.dumps(value)
    assert_same(tagged.untag(json.loads(text, parse_constant=pytest.fail)), value)
    assert_same(tagged.loads(text), value)


@pytest.mark.parametrize("small_pages", [False, True])
def test_any_state_round_trips(store, monkeypatch, small_pages):
    if small_pages:
        shrink_thresholds(monkeypatch)
    run = store.create("r")

    @settings(max_examples=35)
    @given(states)
    def check(state):
        head = run.commit(run.head(), "s", state=state)
        reread = gitstate.Store(store.path).open("r").at(head.id)
        assert_same(reread.state, state)
        assert_same({key: reread.get((key,)) for key in state}, state)

    check()


def test_awkward_values_and_keys_in_every_place(store):
    members = dict(zip(AWKWARD_KEYS, AWKWARD_VALUES * 2, strict=False))
    state = {
        "files": members,
        "short": AWKWARD_VALUES[:9],
        "pages": AWKWARD_VALUES * 4,
        "wide": {**members, **dict.fromkeys(map(str, range(200)))},
    }
    store.create("r", state)
    store.close()
    assert_same(gitstate.Store(store.path).open("r").head().state, state)


def test_unequal_values_have_unequal_ids():
    distinct = [*AWKWARD_VALUES, 0.0, "1", b"1", {"a": 2, "z": 1}]
    assert len({Tree(None).store({"k": value}) for value in distinct}) == len(distinct)


def test_an_integer_too_long_to_print(store):
    assert store.create("r", {"n": [-(10**9000)]}).head().get("n/0") == -(10**9000)


def test_nothing_is_shared_with_the_caller(store):
    state = {"a": {"b": [1]}}
    head = store.create("r", state, rules={"a": "sum"}).head()
    for held in (state["a"]["b"], head.state["a"]["b"], head.get("a/b"), head.rules):
        held.clear()
    assert (head.state, head.rules) == ({"a": {"b": [1]}}, {"a": "sum"})


class Colour(enum.Enum):
    RED = "red"


class Stay(pydantic.BaseModel):
    at: datetime.datetime
    price: decimal.Decimal
    tags: set[str]


class Trip(pydantic.BaseModel):
    stay: Stay
    nights: dict[int, Colour]


@dataclasses.dataclass
class Point:
    xy: tuple[int, int]


def test_typed_values_are_json_and_come_back_typed_only_through_a_schema(store):
    stay = Stay(at=datetime.datetime(2030, 1, 2, tzinfo=datetime.UTC), price="1.10", tags={"b", "a"})
    trip = Trip(stay=stay, nights={1: Colour.RED})
    head = store.create("r", {"trip": trip, "point": Point((1, 2))}).head()
    assert head.state == {
        "trip": {
            "stay": {"at": "2030-01-02T00:00:00+00:00", "price": "1.10", "tags": ["a", "b"]},
            "nights": {"1": "red"},
        },
        "point": {"xy": [1, 2]},
    }
    assert (head.get("trip", schema=Trip), head.get("point", schema=Point)) == (trip, Point((1, 2)))
    with pytest.raises(InvalidState, match="'point/stay' does not fit Trip"):
        head.get("point", schema=Trip)
    for not_a_type in ({"type": "object"}, io.StringIO, "no such"):
        with pytest.raises(InvalidArgument):
            head.get("point", schema=not_a_type)


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    "value", [{1}, {1: 2}, {None: 2}, cycle(), io.StringIO(), Point, print, 1j, iter([]), gitstate.MISSING]
)
def test_what_cannot_be_stored_is_refused_by_path(store, value):
    run = store.create("r")
    start = run.head()
    with pytest.raises(InvalidState) as refused:
        run.commit(start, "s", set={"ok": 1, "a": {"b/c": [0, value]}})
    assert refused.value.path.startswith("a/b~1c/1")
    assert run.head() == start
