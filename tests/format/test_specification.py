"""Format version 1 is frozen: gitstate, a second implementation and the page's own hashes must agree."""

import hashlib
import pathlib
import re

import pytest
from hypothesis import given

from gitstate._format.tree import Tree
from gitstate._store.history import state_folder
from support import second_implementation as second
from support.git import git
from support.values import AWKWARD_KEYS, AWKWARD_VALUES, assert_same, states

PAGE = pathlib.Path(__file__).parents[2] / "docs" / "format.md"

# Each pair of sizes straddles a threshold.
FEATURES = {
    "empty": {},
    "values": {f"v{n:02}": value for n, value in enumerate(AWKWARD_VALUES)},
    "floats": {"v": [0.0, -0.0, 0.1, 100.0, 1e15, 1e16, 1.5e16, 1e-4, 1e-5, -1.25e-7, 1e100]},
    "names": dict.fromkeys(AWKWARD_KEYS, 0),
    "letters": {
        f"{n} {chr(low - 1)}{chr(low)}{chr(high)}{chr(high + 1)}": 0 for n, (low, high) in enumerate(second.RANGES)
    },
    "longest stem": {"a" * 120: 0, "b" * 121: 0, "/" * 41: 0},
    "list in one file": {f"v{n}": ["x" * n] for n in (4092, 4093)},
    "longest line": {f"v{n}": [0, "x" * n, 1, {"a": "x" * n}, bytes(n), ["x" * n]] for n in (8190, 8191)},
    "most items in a page": {"v": [0] * 2500},
    "most bytes in a page": {"v": ["x" * 62] * 1100},
    "pages cut by content": {"v": [*AWKWARD_VALUES, *(f"{n} " * 40 for n in range(400))]},
    "folders cut by content": {"v": [f"{n:05}" * 1000 for n in range(150)]},
    "most parts in a folder": {"v": ["x" * 5000] * 150},
    "most narrow keys": {f"v{size}": {str(n): n for n in range(size)} for size in (128, 129)},
    "largest bucket": {
        f"v{n}": {**dict.fromkeys(map(str, range(129)), 0), "0": "x" * 8150, "23": "y" * n} for n in (8151, 8152)
    },
    "large members": {f"v{n}": {**dict.fromkeys(map(str, range(129)), 0), "a": "x" * n} for n in (8183, 8184)},
    "split buckets and paged keys": {"v": {f"key {n}": "x" * 400 for n in range(700)}},
}
GOLDEN = {
    "empty": "043fdf498561748ca85dede4ca25667ad881c9b5",
    "values": "44893f70b17c64d59002acacfae302510d5f2df6",
    "floats": "517cca92ff91cfd03d40819898823b6bc4564537",
    "names": "a032fd59b154440cd85d9b4d45f2a4bf90cb891b",
    "letters": "4e699064e037e2ddcdca18b3d2104eb1b2c9ef1d",
    "longest stem": "86a5a0aea4c0f3744b18526ab0514aaef0caab20",
    "list in one file": "9f5271ca6a284fde524b6d1537e6f67fc0c2abc6",
    "longest line": "25dede3cd1496a15749c5069f2b4370852a37500",
    "most items in a page": "5b35abbb3b382d594d3e7189d5308835369890e9",
    "most bytes in a page": "8472048fa8453392878ff8d3cc0d4e17554fbfca",
    "pages cut by content": "b39f114c2dd48b9d725c9aef981b1ed2ffa1ede3",
    "folders cut by content": "2567177dd5161ba21bed8546ce1d6e39f06e2fba",
    "most parts in a folder": "1c5334da69dd98c8115eee34f8e5c3b00194b838",
    "most narrow keys": "7d71c057ed98dfa39215dfb4fba1414358ad631e",
    "largest bucket": "83a352cb70cf6c6b44a1ab8be5b2139b4f5dd03e",
    "large members": "954fa6080200d50b5de2dc7923455811577f0325",
    "split buckets and paged keys": "6809d73a09b8b0058248990618afd57b06b6d865",
}


def state_id(state):
    return state_folder(Tree(None), state).id.hex()


@pytest.mark.parametrize("feature", FEATURES)
def test_golden_hashes(store, feature):
    state = FEATURES[feature]
    run = store.create("r", state)
    assert run.head().state_id == second.state_id(state) == GOLDEN[feature]
    assert git(run.path, "rev-parse", "main:state").strip() == GOLDEN[feature]
    assert_same(second.read_folder(second.checked_out(run.path, "main:state")), state)


@given(states)
def test_a_second_writer_gets_the_same_ids(state):
    assert second.state_id(state) == state_id(state)


def test_the_hashes_on_the_page():
    rows = re.findall(r"^\| `(\{.*\})` \| `([0-9a-f]{40})` \|$", PAGE.read_text("utf-8"), re.MULTILINE)
    assert len(rows) >= 6
    assert [state_id(eval(expression)) for expression, _ in rows] == [id for _, id in rows]


def test_a_second_reader_follows_steps_to_their_calls(store):
    run = store.create("r", {"n": 0}, rules={"n": "sum"})
    start, request = run.head(), {"model": "m", "messages": [{"content": "".join(f"{n}. é\n" for n in range(9000))}]}
    head = run.commit(start, "ask", set={"n": 1}, calls=[{"request": request, "response": b"r"}], request_id="a\\\n")

    files = second.checked_out(run.path, "main")
    assert second.read("run.json", files["run.json"])["rules"] == {"n": "sum"}
    step = second.read("step.json", files["step.json"])
    assert (step["name"], step["writes"], step["request_id"]) == ("ask", ["n"], "a\\\n")
    seal = hashlib.sha256(bytes.fromhex(git(run.path, "rev-parse", f"{head.id}^{{tree}}") + start.id)).hexdigest()
    expected = {"Branch": "main", "Writes": "n", "Model": "m", "Request-Id": r"a\\\u000a"}
    assert second.trailers(run.path, "main") == [*expected.items(), ("Gitstate", f"1 2 2 {seal[:12]}")]

    files = second.checked_out(run.path, "gitstate-calls")
    assert ".text" in files["request"]["messages"]["0000.item"]["content"]
    entry, trailers = second.read_folder(files), dict(second.trailers(run.path, "gitstate-calls"))
    assert (entry["request"], entry["response"]) == (request, b"r")
    digest = hashlib.sha256(entry["entry"]["salt"].encode() + second.line([request, b"r"])).hexdigest()
    assert step["calls"][0]["id"] == trailers["Id"] == digest[:32]
    assert trailers["Slot"] == hashlib.sha256(second.line(["reported", "main"])).hexdigest()[:20]
