import enum

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gitstate import InvalidArgument, InvalidState
from gitstate._values.documents import read_json
from gitstate._values.paths import format_path, parse_path
from support.values import keys


@given(st.lists(keys, max_size=4).map(tuple))
def test_any_path_can_be_written_as_a_pointer(path):
    assert parse_path(format_path(path)) == path


def test_forms_of_a_path():
    key = enum.Enum("Key", {"A": "a"}, type=str).A
    assert {parse_path(path) for path in ("a/0", "/a/0", ("a", 0), ["a", "0"], (key, 0))} == {("a", "0")}
    assert [parse_path(path) for path in ("", "/", "~01", "a~1b")] == [(), ("",), ("~1",), ("a/b",)]


@pytest.mark.parametrize("path", ["a~", "~2", None, 1, b"a", ("a", None), (True,), (1.0,), [[]], (10**5000,)], ids=type)
def test_what_is_not_a_path(path):
    with pytest.raises(InvalidArgument):
        parse_path(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32"])
def test_json_as_people_save_it(encoding):
    assert read_json('\r\n{"é":\r\n {"$bytes": "AA=="}}\r\n\r\n'.encode(encoding), "f") == {"é": b"\0"}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{"a": {"a": "}"},\n "a": 2}', "line 2, column 2: Duplicate key 'a'"),
        (b'{\n"a": }', "line 2, column 6"),
        (b" \n", "is empty"),
        (b'\n"\xe9"', "not valid UTF-8 at line 2"),
        (b"[" * 200_000, "nested more than 100"),
        (b"1" * 5000, "too many digits"),
        (b'{"$bytes": "!"}', r"not a valid \$bytes tag"),
        (b'{"$object": [["a", 1], ["a", 2]]}', r"not a valid \$object tag"),
    ],
    ids=range(8),
)
def test_malformed_json_names_its_source_and_cause(data, message):
    with pytest.raises(InvalidState, match=rf"in\.json.*{message}"):
        read_json(data, "in.json")
