import copy
import random

import jsonschema
import pydantic
import pytest

import gitstate
from gitstate import InvalidArgument, InvalidState
from gitstate._format.tree import Tree
from gitstate._store.schemas import check_state
from support.values import shrink_thresholds


class Message(pydantic.BaseModel):
    text: str


class Chat(pydantic.BaseModel):
    messages: list[Message] = []
    optional: list[Message] | None = None
    bounded: list[Message] = pydantic.Field([], min_length=1, max_length=3001)
    attachment: bytes = b""


def test_the_schema_travels_with_the_run(store):
    store.create("r", {"attachment": b"\xff"}, schema=Chat)
    run = gitstate.Store(store.path).open("r")
    assert run.head().schema == Chat.model_json_schema()
    with pytest.raises(InvalidState) as refused:
        run.commit("main", "s", append={"messages": {"text": 1}})
    assert (refused.value.path, run.head().number) == ("messages/0/text", 1)
    with pytest.raises(InvalidState):
        store.create("bad", {"messages": 1}, schema=Chat)
    assert store.list() == ["r"]


def test_bytes_count_as_text_when_the_schema_names_its_dialect(store):
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Chat.model_json_schema()}
    assert store.create("r", {"attachment": b"\xff"}, schema=schema).head().get("attachment") == b"\xff"


def test_a_merge_is_checked(store):
    run = store.create("r", {"n": 0}, rules={"n": "sum"}, schema={"properties": {"n": {"maximum": 1}}})
    with pytest.raises(InvalidState, match="maximum"):
        run.merge([run.commit("main", "s", branch=name, set={"n": 1}) for name in "ab"])


def test_migration(store):
    run = store.create("r", {"name": "a b"}, schema={"required": ["name"]})
    start, split = run.head(), {"required": ["first", "last"]}
    with pytest.raises(InvalidState, match="'first' is a required"):
        run.set_schema(split)
    head = run.set_schema(split, migrate=lambda old: dict(zip(split["required"], old["name"].split(), strict=True)))
    assert (head.state, head.schema, head.parents) == ({"first": "a", "last": "b"}, split, [start.id])
    assert start.state == {"name": "a b"}
    assert run.commit(run.set_schema(None), "s", state={}).schema is None


@pytest.mark.parametrize("schema", [5, {"type": "nope"}, {"pattern": "("}, {"$ref": "#/$defs/no"}, {"$ref": "#"}, int])
def test_unusable_schemas(store, schema):
    with pytest.raises(InvalidArgument):
        store.create("r", schema=schema)


@pytest.mark.parametrize("field", ["messages", "optional", "bounded"])
def test_one_append_does_not_read_the_whole_list(store, monkeypatch, field):
    run = store.create("r", {field: [{"text": f"{n} " * 40} for n in range(3000)]}, schema=Chat)
    repository, sizes = run._history.repository, []
    read = repository.read
    monkeypatch.setattr(repository, "read", lambda id, type: sizes.append(len(data := read(id, type))) or data)
    run.commit("main", "s", append={field: {"text": "new"}})
    assert 0 < sum(sizes) < 200_000  # the list takes 600 KB


def random_schema(rng, depth):
    if not depth:
        return rng.choice([True, True, False, {"type": "integer"}, {"enum": [0, 1, [], None]}, {"$ref": "#/$defs/d"}])

    def inner():
        return random_schema(rng, depth - 1)

    objects = {"properties": {"a": inner()}, "additionalProperties": inner(), "required": ["a"], "type": "object"}
    arrays = {"items": inner(), "type": "array", "minItems": 1, "maxItems": 3}
    rare = [{"uniqueItems": True}, {"prefixItems": [inner()]}, {"maxProperties": 2}, {"$ref": "#/$defs/d"}]
    schema = {name: value for name, value in rng.choice([objects, arrays]).items() if rng.random() < 0.6}
    schema |= rng.choice(rare) if rng.random() < 0.2 else {}
    return {"anyOf": [schema, rng.choice([{"type": "null"}, inner()])]} if rng.random() < 0.3 else schema


def mutated(rng, value):
    if type(value) in (dict, list) and rng.random() < 0.85:
        value = copy.copy(value)
        if type(value) is dict:
            key = rng.choice("aabcdef")
            value[key] = mutated(rng, value.get(key))
        elif key := rng.randint(0, len(value)):
            value[key - 1] = mutated(rng, value[key - 1])
            key -= 1
        else:
            value.append(mutated(rng, None))
        if rng.random() < 0.2:
            del value[key]
        return value
    return rng.choice([0, 1, 1.5, "s", None, [], [0], {}, {"a": 0}])


def test_checking_only_the_change_agrees_with_checking_it_all(monkeypatch):
    shrink_thresholds(monkeypatch)
    verdicts = []
    for seed in range(80):
        rng, tree = random.Random(seed), Tree(None)
        definitions = {"d": {"type": ["array", "object"], "items": {"type": "integer"}, "required": ["a"]}}
        schema = {"$defs": definitions, "additionalProperties": random_schema(rng, 2)}
        whole, state = jsonschema.Draft202012Validator(schema), {}
        for _ in range(60):
            new = {"v": mutated(rng, state.get("v"))}
            verdicts.append(whole.is_valid(new))
            if verdicts[-1]:
                check_state(schema, tree, tree.store(new), valid=tree.store(state))
                state = new
            else:
                with pytest.raises(InvalidState):
                    check_state(schema, tree, tree.store(new), valid=tree.store(state))
    assert 0.2 < sum(verdicts) / len(verdicts) < 0.8
