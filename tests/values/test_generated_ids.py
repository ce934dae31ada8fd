import random
import uuid

import pytest

from gitstate._values.ids import Renaming, find_ids, rename_ids, split_ids, supplied_ids

RANDOM = random.Random(7)
A, B, C, D = (str(uuid.UUID(int=RANDOM.getrandbits(128), version=4)) for _ in range(4))


@pytest.mark.parametrize(
    "name",
    [
        A,
        A.upper(),
        A.replace("-", ""),
        "call_Zk3PqX81LmNbVcRtYuWe0aSd",
        "call_ZkXPqXabLmNbVcRtYuWexaSd",
        "call_00_Zk3PqX81LmNbVcRtYuWe0aSd",
        "call_9f3ab2c1",
        "toolu_01Hq7ZrT5vBn2MxKpLw9EdSc",
        "toolu_bdrk_01Hq7ZrT5vBn2MxKpLw9EdSc",
        "chatcmpl-Bq7ZrT5vBn2MxKpLw9EdScAa11Bb2",
        "chatcmpl-tool-0a1b2c3d4e5f60718293a4b5c6d7e8f9",
        "gen-1750000000-AbCdEfGh1jKlMn0pQrSt",
        "resp_0a1b2c3d4e5f60718293a4b5c6d7e8f90a1b2c3d4e5f607182",
    ],
)
def test_an_id_is_found_by_its_form_inside_text(name):
    assert split_ids(f"See {name}, then ({name}).") == ("See ⟨id 1⟩, then (⟨id 1⟩).", [name])


@pytest.mark.parametrize("wrapped", ["run-{}-0", "lc_run--{}-0", "fc_{}", "call_0_{}", "adk-{}", "/notes/{}.md"])
def test_a_uuid_is_found_inside_a_longer_name(wrapped):
    assert split_ids(wrapped.format(A)) == (wrapped.format("⟨id 1⟩"), [A])


@pytest.mark.parametrize(
    "text",
    [
        "order 12345678, ORD-2024-000123, #W2378156",
        "commit 3ea751c087f34b16a2039a2233dd6eefecef325d",
        "cus_NffrFeUfNV2Hib pi_3MtwBwLkdIwHu7ix28a3tqPa",
        "call_function(call_gpt4, msg_received, resp_headers2, req_20240101, call_getWeatherForecastToday)",
        "recall_9f3ab2c1",
        str(uuid.uuid5(uuid.NAMESPACE_DNS, "example.com")),
        "00000000-0000-0000-0000-000000000001",
    ],
)
def test_substance_is_left_alone(text):
    assert find_ids({"id": text, "call_id": text}) == set()


def turn(name):
    return [
        {"role": "assistant", "tool_calls": [{"id": name, "type": "function", "function": {"name": "f"}}]},
        {"role": "tool", "tool_call_id": name, "content": "0"},
    ]


def test_a_tool_calls_id_is_found_by_its_place_whatever_its_form():
    assert Renaming().same([*turn("m5b2wa89q"), "Call id: m5b2wa89q"], [*turn("call_7"), "Call id: call_7"])
    assert Renaming().same(turn("0"), turn("1"))
    assert split_ids(turn("0"))[0][1]["content"] == "0"


def test_a_tool_call_printed_into_a_prompt_is_found():
    prompt = "Calling tools:\n[{{'id': '{0}', 'type': 'function', 'function': {{}}}}]\nCall id: {0}"
    assert Renaming().same(prompt.format("call_1"), prompt.format("call_22"))
    assert split_ids("Call id: call_1", known=["call_1"])[1] == ["call_1"]


def test_a_renaming_must_be_consistent():
    assert Renaming().same([A, B, A], [C, D, C])
    assert not Renaming().same([A, B, A], [C, D, D])
    assert not Renaming().same([A, A], [C, D])
    assert not Renaming().same([A, 1], [C, True])


def test_a_renaming_outlasts_one_value():
    renaming = Renaming()
    assert renaming.same([A, B], [C, D])
    assert not renaming.same({"chosen": A}, {"chosen": D})
    assert renaming.same({"chosen": B}, {"chosen": D})


def test_neither_key_order_nor_ids_as_keys_matter():
    assert Renaming().same({"x": A, "y": B}, {"y": C, "x": D})
    assert Renaming().same({A: 1, B: 2}, {C: 2, D: 1})
    assert not Renaming().same({A: 1, B: 2}, {C: 1, D: 3})


def test_an_id_that_a_person_supplied_is_substance_but_that_of_their_message_is_not():
    given = {"type": "human", "content": f"Refund {A}", "additional_kwargs": {}, "id": B}
    assert supplied_ids(given) == {A}
    assert not Renaming(keep={A}).same(f"Refund {A}", f"Refund {C}")


def test_recorded_ids_can_be_turned_into_todays():
    recorded, today = [f"file {A}", *turn("call_1")], [f"file {B}", *turn("call_2")]
    renaming = dict(zip(split_ids(recorded)[1], split_ids(today)[1], strict=True))
    assert rename_ids([*recorded, C], renaming) == [*today, C]
