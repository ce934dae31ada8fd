"""What a tool gave or raised comes back from JSON as a value that behaves the same."""

import collections
import dataclasses
import datetime
import decimal
import enum
import json
import pathlib
import subprocess
import sys
import tempfile
import threading
import types
import typing
import uuid
import zoneinfo

import httpx
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gitstate._commands.adapters import errors
from gitstate._commands.adapters.decoding import decode
from gitstate._commands.adapters.encoding import Encoder, plain


class Sky(enum.StrEnum):
    CLEAR = "clear"


class Name(str):
    pass


class Point(typing.NamedTuple):
    x: int
    y: bytes


@dataclasses.dataclass(frozen=True, slots=True)
class Leg:
    start: Point
    sky: Sky


class Page(pydantic.BaseModel, extra="allow"):
    url: pydantic.HttpUrl
    legs: list[Leg] = []
    seen: int = pydantic.Field(0, alias="timesSeen")


class Seat:
    def __init__(self, row):
        self.row = row

    def __repr__(self):
        return f"seat in row {self.row}"


class Client:
    def __init__(self):
        self._key, self.retries = "hunter2", 3


class SoldOut(LookupError):
    def __init__(self, *, seats):
        super().__init__(f"{seats} left")
        self.seats = seats


def through_json(documents):
    return json.loads(json.dumps(documents, allow_nan=False))


def again(value):
    return decode(*through_json(Encoder().encode(value)))


def raised_again(error):
    return errors.rebuild(*through_json(errors.describe(error)))


@pytest.mark.parametrize(
    "value",
    [
        {"b": (1, [2.0, None]), "a": {1: "x", "1": "y", (2, 3): {4}, None: frozenset()}},
        [float("nan"), float("-inf"), 2**2000, b"\xff", bytearray(b"a"), "\ud800", 1j],
        [decimal.Decimal("1.10"), uuid.UUID(int=5), pathlib.Path("/a/b"), datetime.timedelta(days=2, microseconds=1)],
        [datetime.datetime(2030, 1, 2, 3, tzinfo=zone) for zone in (None, datetime.UTC, zoneinfo.ZoneInfo("CET"))],
        [collections.OrderedDict(b=1, a=2), collections.Counter("aab"), collections.defaultdict(list, a=[1])],
        [collections.deque([1]), types.SimpleNamespace(a=(1,)), Seat(4)],
        Name("ann"),
        Page(url="https://example.com/a", legs=[Leg(Point(1, b"2"), Sky.CLEAR)], timesSeen=2, more=(1,)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_keeps_its_class_and_its_text(value):
    assert (type(again(value)), repr(again(value))) == (type(value), repr(value))


LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary() | st.dates()


@given(st.recursive(LEAVES, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(LEAVES, inner)))
def test_any_nesting_of_built_in_values_comes_back(value):
    assert repr(again(value)) == repr(value)


def test_the_recorded_result_is_readable_json():
    assert Encoder().encode({"a": [1, "b"]}) == ({"a": [1, "b"]}, None)
    assert Encoder().encode(Leg(Point(1, b""), Sky.CLEAR))[0] == {"start": {"x": 1, "y": ""}, "sky": "clear"}


def test_bytes_that_are_text_are_stored_as_text_so_that_redaction_sees_them():
    assert Encoder().encode([b"key=hunter2", b"\xff"])[0] == ["key=hunter2", "/w=="]


def test_a_model_serialises_as_it_did():
    page = Page(url="https://example.com/a", timesSeen=2)
    assert again(page).model_dump_json(exclude_unset=True) == page.model_dump_json(exclude_unset=True)


def test_a_class_that_only_the_tool_loads_is_imitated_and_not_imported():
    page = pydantic.create_model("Page", leg=(Leg, ...))(leg=Leg(Point(1, b"2"), Sky.CLEAR))
    data, shape = Encoder().encode(page)
    rebuilt = decode(data, json.loads(json.dumps(shape).replace(f"{__name__}:", "antigravity:")))
    assert repr(rebuilt) == repr(page) and type(rebuilt.leg) is not Leg and "antigravity" not in sys.modules


def test_private_attributes_and_secrets_are_not_recorded():
    encoder = Encoder()
    documents = encoder.encode([Client(), pydantic.SecretStr("hunter2")])
    assert "hunter2" not in json.dumps(documents) and encoder.lost == ["Client"]
    assert decode(*documents)[0].retries == 3


def test_what_cannot_be_rebuilt_keeps_its_text_and_says_why():
    lock = threading.Lock()
    cycle = [lock]
    cycle.append(cycle)
    assert str(again(cycle)[0]) == str(lock)
    with pytest.raises(AttributeError, match="lock came from a gitstate record"):
        again(lock).acquire()


@pytest.mark.parametrize("kind", ["object", "dataclass", "pydantic"])
@pytest.mark.parametrize(
    "name", ["tempfile:_TemporaryFileWrapper", "tempfile:_TemporaryFileCloser", "subprocess:Popen"]
)
def test_a_record_cannot_make_an_object_that_acts(kind, name):
    value = decode({"name": "precious"}, {"kind": kind, "class": name, "items": {}, "set": []})
    assert not isinstance(value, (tempfile._TemporaryFileWrapper, tempfile._TemporaryFileCloser, subprocess.Popen))


def test_a_redacted_part_stays_as_it_is_stored():
    _, shape = Encoder().encode({"id": uuid.UUID(int=1), "pair": (1, 2)})
    assert decode({"id": "[redacted]", "pair": [1, 2]}, shape) == {"id": "[redacted]", "pair": (1, 2)}


def test_arguments_hold_no_address_and_no_attributes_of_a_client():
    assert plain({"client": Client(), "tags": {"b", "a"}}) == {
        "client": f"<{__name__}.Client object>",
        "tags": ["a", "b"],
    }


def caught(function):
    try:
        function()
    except BaseException as error:
        return error


@pytest.mark.parametrize(
    "error",
    [
        SoldOut(seats=(1, 2)),
        KeyError("city"),
        caught(lambda: pathlib.Path("/no/such").read_text()),
        caught(lambda: b"\xff".decode()),
        caught(lambda: json.loads("{")),
        subprocess.CalledProcessError(2, ["make"], output=b"no"),
        ExceptionGroup("both", [KeyError("a"), SoldOut(seats=1)]),
        SystemExit(3),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_keeps_its_class_text_and_attributes(error):
    def seen(error):
        return type(error), str(error), repr(error), vars(error), [getattr(error, n, 0) for n in ("errno", "code")]

    assert seen(raised_again(error)) == seen(error)


def test_a_validation_error_and_an_http_error_can_be_handled_as_before():
    invalid = caught(lambda: Page(url=5))
    rebuilt = raised_again(invalid)
    assert isinstance(rebuilt, pydantic.ValidationError) and str(rebuilt) == str(invalid)
    assert rebuilt.errors()[0]["loc"] == ("url",)
    request = httpx.Request("GET", "http://127.0.0.1/", headers={"x-key": "hunter2"})
    refused = caught(httpx.Response(404, request=request).raise_for_status)
    assert raised_again(refused).response.status_code == 404 and "hunter2" not in str(errors.describe(refused))


def test_an_error_whose_class_is_not_loaded_is_caught_by_its_base():
    documents = json.dumps(errors.describe(SoldOut(seats=2))).replace(__name__, "elsewhere")
    error = errors.rebuild(*json.loads(documents))
    assert isinstance(error, LookupError) and (repr(error), error.seats) == ("SoldOut('2 left')", 2)
    assert repr(errors.rebuild({"type": "RangeError", "message": "from Node"}, None)) == "RangeError('from Node')"
