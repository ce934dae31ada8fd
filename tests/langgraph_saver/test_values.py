"""Values come back as LangGraph's serializer gives them, changes in place are stored, and secrets are not."""

import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import sys
import types
import uuid

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Send

import gitstate
from gitstate.integrations.langgraph import GitStateSaver
from support import graphs
from support.git import git
from support.graphs import put, thread, values_of

KEY = "hunter2-hunter2"


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass
class Point:
    x: list


class Tags(pydantic.RootModel[list[str]]):
    pass


class Counting(JsonPlusSerializer):
    written = 0

    def dumps_typed(self, obj):
        kind, data = super().dumps_typed(obj)
        self.written += len(data)
        return kind, data


class Reversing:
    def encrypt(self, plaintext):
        return "reversed", plaintext[::-1]

    def decrypt(self, name, ciphertext):
        return ciphertext[::-1]


def everything_stored(store):
    return git(store.open("t").path, "cat-file", "--batch-all-objects", "--batch")


def round_trip(value):
    serde = JsonPlusSerializer()
    return serde.loads_typed(serde.dumps_typed(value))


def test_values_come_back_as_the_serializer_gives_them(store):
    samples = [
        *(None, b"\xff", bytearray(b"a"), "a\0b", float("nan"), 2**63, (1, 1.0, True), {"z": 1, "a": {}}),
        *({1: "a", (2, 3): "b"}, {"$model": "os:system"}, {"$writes": []}, {"$bytes": 1}, {"k" * 5000: 1}),
        *(
            {3},
            collections.deque([1]),
            uuid.UUID(int=1),
            decimal.Decimal("1.10"),
            datetime.time(1, tzinfo=datetime.UTC),
        ),
        *(datetime.datetime(2020, 1, 2), datetime.date(2020, 1, 2), Colour.RED, Point([Colour.RED]), Tags(["a"])),
        *(Send("node", {"a": 1}), AIMessage("hi", tool_calls=[{"name": "f", "args": {}, "id": "1"}])),
    ]
    values = {f"{number:02}": value for number, value in enumerate([*samples, samples])}
    put(GitStateSaver(store), values)
    assert repr(values_of(GitStateSaver(store))) == repr({name: round_trip(value) for name, value in values.items()})


def test_what_langgraph_cannot_serialize_is_refused_by_channel(store):
    saver = GitStateSaver(store)
    config = put(saver, {"file": 1})
    with pytest.raises(gitstate.InvalidState, match="'file' cannot be serialized"):
        put(saver, {"file": sys.stdout}, config)
    assert values_of(saver) == {"file": 1}


def test_a_class_that_no_longer_exists_is_named_and_the_raw_data_still_reads(store, monkeypatch):
    module = types.ModuleType("shop")
    module.Order = pydantic.create_model("Order", __module__="shop", item=str)
    monkeypatch.setitem(sys.modules, "shop", module)
    saver = GitStateSaver(store)
    put(saver, {"orders": ["none", module.Order(item="tea")]})
    assert values_of(saver)["orders"][1] == module.Order(item="tea")

    del module.Order
    with pytest.raises(gitstate.InvalidState, match=r"'orders/1' is a shop\.Order"):
        values_of(saver)
    assert store.open("t").head().get("orders/1") == {"$model": "shop:Order", "item": "tea"}


def test_a_class_local_to_a_function_reads_as_its_fields_as_in_other_savers(store):
    class Local(pydantic.BaseModel):
        item: str

    put(GitStateSaver(store), {"order": Local(item="tea")})
    assert values_of(GitStateSaver(store)) == {"order": {"item": "tea"}}


def test_only_classes_on_the_allow_list_are_rebuilt(store):
    put(GitStateSaver(store), {"point": Point([1])})
    strict = GitStateSaver(store, serde=JsonPlusSerializer(allowed_msgpack_modules=None))
    assert values_of(strict) == {"point": {"x": [1]}}
    assert values_of(strict.with_allowlist([(Point.__module__, "Point")])) == {"point": Point([1])}


def test_a_step_serializes_only_what_it_changed(store):
    serde = Counting()
    saver = GitStateSaver(store, serde=serde)
    files = {str(number): "x" * 1000 for number in range(100)}
    config = put(saver, {"messages": [AIMessage(f"{number} " * 250) for number in range(300)], "files": files})
    values, serde.written = values_of(saver), 0

    values["messages"] = [*values["messages"][1:], AIMessage("new")]
    values["messages"][150].content = "edited"
    values["files"] = {**values["files"], "7": "edited", "new": ""}
    put(saver, values, config)

    assert serde.written < 2000
    assert values_of(saver) == values


def test_an_early_message_edited_after_many_appends_is_stored(store):
    saver, messages, config = GitStateSaver(store), [], None
    for _ in range(4):
        messages += [AIMessage("") for _ in range(25)]
        config = put(saver, {"messages": messages}, config)
    for index in (0, 40, 74, 99):
        messages[index].additional_kwargs["seen"] = True
        config = put(saver, {"messages": messages}, config)
        assert store.open("t").head().get(f"messages/{index}/additional_kwargs") == {"seen": True}


CHANGES = [
    lambda items, n: items.append({"a": [n], "b": 1}),
    lambda items, n: items.insert(n, AIMessage("x" * 900, id=str(n))),
    lambda items, n: items.append(items[n]),
    lambda items, n: items.pop(n),
    lambda items, n: items.reverse(),
    lambda items, n: items.__setitem__(n, Point([n])),
    lambda items, n: items.__setitem__(n, bytearray(b"a")),
    lambda items, n: items.__setitem__(n, "text"),
    *[lambda items, n: change_in_place(items[n], n)] * 6,
]


def change_in_place(item, n):
    if isinstance(item, AIMessage):
        [
            lambda: setattr(item, "content", item.content + "!"),
            lambda: item.additional_kwargs.setdefault("seen", []).append(n),
            lambda: setattr(item, "__dict__", {**item.__dict__, "name": str(n)}),
            lambda: setattr(item, "extra", n),
        ][n % 4]()
    elif isinstance(item, dict):  # both leave it equal under ==
        item.update({"a": item.pop("a")} if n % 2 else {"b": True})
    elif isinstance(item, Point):
        item.x.append(n)
    elif isinstance(item, bytearray):
        item.append(n)


@settings(max_examples=12)
@given(st.lists(st.tuples(st.sampled_from(CHANGES), st.integers(0, 99)), min_size=4, max_size=8))
def test_no_change_is_missed_even_in_place(tmp_path_factory, changes):
    store = gitstate.Store(tmp_path_factory.mktemp("runs"))
    saver, reader = GitStateSaver(store), GitStateSaver(store)
    items = [item for n in range(6) for item in (AIMessage(str(n) * 900), {"a": [n], "b": 1}, Point([]))]
    config = None
    for change, number in [(lambda items, n: None, 0), *changes]:
        change(items, number % len(items))
        values = {"by_key": {str(n): item for n, item in enumerate(items)}, "first": items[0], "list": items}
        config = put(saver, values, config)
        assert repr(values_of(reader)) == repr({name: round_trip(value) for name, value in values.items()})


def test_a_key_in_configurable_is_in_no_stored_object(store):
    def fail(state, config):
        raise RuntimeError(f"refused {config['configurable']['api_key']}")

    graph = graphs.chain(graphs.Log, fail=fail).compile(checkpointer=GitStateSaver(store))
    config = {**thread(api_key=KEY, oddly_named="swordfish"), "metadata": {"user": "u7", "api_key": KEY}}
    with pytest.raises(RuntimeError):
        graph.invoke({"log": []}, config)

    stored = everything_stored(store)
    assert "refused [redacted]" in stored
    assert KEY not in stored and "swordfish" not in stored
    assert len(list(graph.get_state_history(thread(), filter={"user": "u7"}))) == 2


def test_the_stores_redaction_applies(tmp_path):
    store = gitstate.Store(tmp_path, redact=[KEY])
    graph = graphs.chat().compile(checkpointer=GitStateSaver(store))
    graph.invoke({"messages": [("user", KEY)]}, {**thread(), "metadata": {"note": KEY}})

    assert KEY not in everything_stored(store)
    assert graph.get_state(thread()).values["messages"][1].content == "You said [redacted]"
    with pytest.raises(gitstate.InvalidState, match="cannot be redacted"):
        put(GitStateSaver(store, serde=JsonPlusSerializer(pickle_fallback=True)), {"third": fractions.Fraction(1, 3)})


def test_a_pickle_is_read_only_by_a_serializer_that_allows_it(store):
    saver = GitStateSaver(store, serde=JsonPlusSerializer(pickle_fallback=True))
    put(saver, {"parts": [1, fractions.Fraction(1, 3)]}, put(saver, {"parts": [1]}))
    assert values_of(saver) == {"parts": [1, fractions.Fraction(1, 3)]}
    with pytest.raises(gitstate.InvalidState, match="serialized as 'pickle'"):
        values_of(GitStateSaver(store))


@pytest.mark.parametrize("build", [graphs.fan_out, graphs.deltas])
def test_an_encrypting_serializer_leaves_no_plain_text(store, build):
    graph = build().compile(checkpointer=GitStateSaver(store, serde=EncryptedSerializer(Reversing())))
    result = graph.invoke({"log": [KEY]}, thread())
    assert graph.get_state(thread()).values == result
    assert KEY not in everything_stored(store)
