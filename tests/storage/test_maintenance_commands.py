"""`gitstate verify`, `gc` and `du`."""

import os

import pytest

from support.cli import cli


@pytest.fixture
def runs(store):
    for name, size in [("large", 200_000), ("small\x1b[31m", 10), ("zeroed", 10)]:
        run = store.create(name, {"goal": "g", "outputs": {"note": "n", "image": os.urandom(size)}})
    store.close()
    (run.path / "config").write_bytes(bytes(100))
    return store


def test_verify_goes_on_past_a_damaged_run_and_repairs_it(runs):
    result = cli(runs, "verify", status=1)
    assert result.out.splitlines() == [
        "large: ok",
        "small\\x1b[31m: ok",
        "zeroed: 1 problem",
        "  The file config is missing or damaged.",
    ]
    assert "--repair" in result.err
    assert "repaired: The file config" in cli(runs, "verify", "zeroed", "--repair").out
    assert cli(runs, "verify", "zeroed", "--json").json == [
        {"name": "zeroed", "ok": True, "problems": [], "repairs": []}
    ]


def test_gc_goes_on_past_a_damaged_run(runs):
    results = cli(runs, "gc", "--json", status=1).json
    assert [result["ok"] for result in results] == [True, True, False]
    assert results[2]["error"]["code"] == "corrupt_run"
    assert cli(runs, "gc", "large").out.startswith("large: freed 0 B, now 2")


def test_du_lists_runs_and_paths_largest_first(runs):
    totals = cli(runs, "du", "--json").json
    assert len(totals) == 3 and totals[0]["name"] == "large"
    assert cli(runs, "du", "large", "--json").json["total"] == totals[0]["total"] > 200_000
    assert "\x1b" not in cli(runs, "du").out
    labels = [row.split()[2] for row in cli(runs, "du", "large").out.splitlines()[1:6]]
    assert labels == ["state", "outputs", "outputs/image", "outputs/note", "goal"]


@pytest.mark.parametrize("command", ["verify", "gc", "du"])
def test_a_mistyped_run_gets_the_nearest_name(command, runs):
    assert "'large'" in cli(runs, command, "lrage", status=1).err


@pytest.mark.parametrize("command", ["verify", "gc", "du"])
def test_an_empty_store_is_no_error_and_is_not_created(command, store):
    assert cli(store, command, "--json").json == []
    assert not store.path.exists()
