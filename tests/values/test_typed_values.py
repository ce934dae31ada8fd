"""A value that passes through `returns=` comes back the same, or is refused by its path."""

import dataclasses
import datetime
import decimal
import pathlib
import uuid
import zoneinfo
from typing import Annotated, Any

import anthropic
import openai
import pydantic
import pytest
from pydantic import AfterValidator, AliasChoices, AliasPath, BaseModel, Field, RootModel, SecretBytes, SecretStr

import gitstate
from gitstate._values.plain import to_plain
from support.one_step import record


class Aliased(BaseModel):
    written: int = Field(0, serialization_alias="w")
    read: int = Field(0, validation_alias="r")
    both: int = Field(0, alias="b")
    deep: int = Field(0, validation_alias=AliasPath("in", "side"))
    either: int = Field(0, validation_alias=AliasChoices("x", "y"))


class Holder(BaseModel):
    items: dict[str, list[Aliased]] = {}
    anything: Any = None


@dataclasses.dataclass
class Priced:
    price: decimal.Decimal
    inner: Aliased


class Placed(BaseModel):
    path: pathlib.PurePosixPath
    zone: zoneinfo.ZoneInfo
    score: float = float("inf")


ALIASED = Aliased.model_validate({"written": 1, "r": 2, "b": 3, "in": {"side": 4}, "y": 5})
SAME = [
    (ALIASED, Aliased),
    ([ALIASED], list[Aliased]),
    (Holder(items={"a": [ALIASED]}), Holder),
    (RootModel[list[Aliased]]([ALIASED]), RootModel[list[Aliased]]),
    (Priced(decimal.Decimal("1.10"), ALIASED), Priced),
    (Placed(path="a/b", zone="UTC"), Placed),
    (uuid.UUID(int=7), uuid.UUID),
    (pathlib.PurePosixPath("a"), pathlib.PurePosixPath),
    ({1: {datetime.timedelta(1)}}, dict[int, set[datetime.timedelta]]),
]


def passing(value, schema, seen):
    def give(ctx):
        seen.append(ctx.call("give", lambda: value, returns=schema))
        return value

    step = gitstate.step(returns=schema)(give)
    return gitstate.workflow(lambda flow: seen.append(flow.run(step)), name="passing")


@pytest.mark.parametrize(("value", "schema"), SAME)
def test_it_comes_back_the_same(store, value, schema):
    seen = []
    workflow = passing(value, schema, seen)
    workflow.start(store, "r")
    workflow.replay(store, "r")
    assert seen == [value] * 4


def test_an_answer_to_a_wait_comes_back_the_same(store):
    seen = []
    workflow = gitstate.workflow(lambda flow: seen.append(flow.wait("go", returns=Aliased)), name="waiting")
    workflow.start(store, "r").send("go", ALIASED)
    workflow.resume(store, "r")
    assert seen == [ALIASED]


class Lossy(BaseModel):
    key: SecretStr | None = None
    keys: list[SecretBytes] = []
    hidden: int = Field(0, exclude=True)
    base: Holder | None = None
    grows: Annotated[str, AfterValidator(lambda text: text + "!")] | None = None


class Wider(Holder):
    more: int = 1


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"key": "hunter2"}, "key"),
        ({"keys": [b"hunter2"]}, "keys/0"),
        ({"hidden": 1}, "hidden"),
        ({"base": Wider()}, "base"),
        ({"grows": "a"}, "grows"),
    ],
)
def test_what_would_change_is_refused_by_its_path(store, fields, path):
    step = gitstate.step(name="give", returns=list[Lossy])(lambda ctx: [Lossy(), Lossy(**fields)])
    with pytest.raises(gitstate.InvalidState, match="come back") as refused:
        gitstate.workflow(lambda flow: flow.run(step), name="w").start(store, "r")
    assert refused.value.path == f"1/{path}" and "hunter2" not in str(refused.value)


def test_a_field_with_no_type_comes_back_as_any_stored_value_does(store):
    seen = []
    passing(Holder(anything={"when": (datetime.date(2030, 1, 2),)}), Holder, seen).start(store, "r")
    assert seen[-1].anything == {"when": ["2030-01-02"]}


def test_a_models_own_aliases_still_name_its_fields_in_the_state():
    assert to_plain(ALIASED) == {"w": 1, "read": 2, "b": 3, "deep": 4, "either": 5}


class Outer(BaseModel):
    holder: Holder = Field(Holder(), serialization_alias="h")
    by_number: dict[int, Aliased | None] = {}
    ratio: float = 0


def test_a_model_in_the_state_is_read_back_whole_despite_one_way_aliases(store):
    value = Outer(holder=Holder(items={"a": [ALIASED]}), by_number={1: ALIASED, 2: None})

    def write_and_read(ctx):
        ctx.set("outputs/kept", [value, Outer(ratio="nan")])
        return ctx.get("outputs/kept", schema=list[Outer])[0] == value

    assert record(store, write_and_read) is True
    assert store.open("r").head().get("outputs/kept/0", schema=Outer) == value


def test_a_dataclass_in_the_state_is_read_back_despite_an_alias(store):
    @pydantic.dataclasses.dataclass
    class Counted:
        count: int = Field(0, alias="Count")

    assert store.create("r", {"kept": Counted(Count=3)}).head().get("kept", schema=Counted).count == 3


@pytest.mark.parametrize(("fields", "path"), [({"key": "hunter2"}, "key"), ({"keys": [b"hunter2"]}, "keys/0")])
def test_a_secret_in_the_state_is_not_read_back_as_asterisks(store, fields, path):
    head = store.create("r", {"kept": Lossy(**fields), "none": Lossy()}).head()
    assert head.get("none", schema=Lossy) == Lossy()
    with pytest.raises(gitstate.InvalidState, match="asterisks") as refused:
        head.get("kept", schema=Lossy)
    assert refused.value.path == f"kept/{path}"


def test_a_run_that_has_got_past_such_a_read_still_resumes(store):
    def reading(schema):
        return gitstate.workflow(lambda flow: [flow.get("kept", schema=schema), flow.wait("go")], name="w")

    with pytest.raises(gitstate.InvalidState, match="asterisks"):
        reading(Lossy).start(store, "new", {"kept": Lossy(key="hunter2")})
    reading(None).start(store, "old", {"kept": Lossy(key="hunter2")}).send("go", 1)
    assert reading(Lossy).resume(store, "old").status() == "done"


class Memory(BaseModel):
    said: list[openai.types.chat.ChatCompletionMessage]
    note: str | None = None


def test_an_sdks_objects_are_kept_as_the_sdk_would_send_them(store, model):
    def ask(ctx):
        options, request = (
            {"http_client": ctx.http_client(), "api_key": "k"},
            {"model": "m", "max_tokens": 9, "messages": []},
        )
        message = openai.OpenAI(**options).chat.completions.create(**request).choices[0].message
        with anthropic.Anthropic(**options).messages.stream(**request) as stream:
            return [message, Memory(said=[message]), stream.get_final_message().content]

    model.script("a", "b")
    said = {"content": "a", "role": "assistant"}
    assert record(store, ask) == [said, {"said": [said], "note": None}, [{"text": "b", "type": "text"}]]
