"""init, commit, branch, merge, adopt and send."""

import json

import pytest

from support.cli import cli


@pytest.fixture
def run(store):
    run = store.create("trip", {"cost": 0, "city": "?"}, rules={"cost": "sum"})
    run.commit("v1", "book inn", branch="hotel", set={"cost": 90, "city": "Porto"})
    run.commit("v1", "book rail", branch="train", set={"cost": 60, "city": "Lisbon"})
    run.commit("v1", "approve", branch="boss", set={"ok": True}, reads=["city"])
    return run


def test_init_takes_a_state_rules_and_a_schema(store, tmp_path):
    schema = tmp_path / "schema.json"
    schema.write_text('{"properties": {"cost": {"type": "integer"}}}')
    words = ["init", "trip", "--state", "-", "--rule", "cost=sum", "--schema", schema, "--json"]
    made = cli(store, *words, input='{"cost": 0, "raw": {"$bytes": "AAE="}}').json
    head = store.open("trip").head()
    assert (made["id"], made["state_id"]) == (head.id, head.state_id)
    assert (head.state, head.rules) == ({"cost": 0, "raw": b"\0\1"}, {"cost": "sum"})
    assert "cost" in cli(store, "commit", "trip", "--base", "v1", "--step", "s", "--set", "cost=[]", status=1).err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_file_reads_the_same_however_it_was_saved(store, tmp_path, encoding):
    (tmp_path / "state.json").write_bytes('\r\n{\r\n"goal": "café"\r\n}\r\n\r\n'.encode(encoding))
    cli(store, "init", "trip", "--state", tmp_path / "state.json")
    assert store.open("trip").head().state == {"goal": "café"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"a": 1,\n "a": 2}', "line 2, column 2: Duplicate key 'a'"),
        ('{"a": }', "line 1, column 7"),
        ("", "is empty"),
        ("null", "holds null, not a JSON object"),
        ("[1]", "holds [1], not a JSON object"),
    ],
)
def test_a_bad_state_is_refused_and_makes_no_run(store, text, said):
    assert said in cli(store, "init", "trip", "--state", "-", input=text, status=1).err
    assert store.list() == []


def test_a_file_that_cannot_be_read_is_named(store, tmp_path):
    assert "No such file" in cli(store, "init", "trip", "--state", tmp_path / "gone.json", status=1).err
    assert "Is a directory" in cli(store, "init", "trip", "--state", tmp_path, status=1).err
    assert "give - as the file" in cli(store, "init", "trip", "--state", '{"a": 1}', status=1).err


def test_commit_takes_a_patch_a_state_or_paths(store, run):
    commit = ["commit", "trip", "--base", "main", "--step", "s"]
    cli(store, *commit, "--patch", "-", input=json.dumps([{"op": "add", "path": "/a", "value": 1}]))
    cli(store, *commit, "--set", 'b/c="x=y"', "--set", "cost=1.0", "--agent", "planner")
    assert run.head().state == {"cost": 1.0, "city": "?", "a": 1, "b": {"c": "x=y"}}
    assert run.head().step.agent == "planner"
    assert "trip@v4 s" in cli(store, *commit, "--state", "-", input="{}").out
    assert run.head().state == {}


@pytest.mark.parametrize(
    ("change", "status", "said"),
    [
        ([], 2, "exactly one of"),
        (["--set", "a=1", "--patch", "-"], 2, "exactly one of"),
        (["--set", "a"], 2, "PATH=JSON"),
        (["--set", "a=1", "--set", "a=2"], 2, "twice"),
        (["--set", "city=Porto"], 1, """'city="Porto"'"""),
        (["--set", "ok=True"], 1, "true, false and null"),
        (["--patch", "-"], 1, "list of operations"),
    ],
)
def test_a_bad_change_commits_nothing(store, run, change, status, said):
    assert said in cli(store, "commit", "trip", "--base", "v1", "--step", "s", *change, input="null", status=status).err
    assert run.head().number == 1


def test_a_stale_base_fails_unless_it_is_a_retry(store, run):
    commit = ["commit", "trip", "--base", "v1", "--step", "s", "--set", "a=1", "--json"]
    first = cli(store, *commit, "--request-id", "r").json
    assert cli(store, *commit, "--request-id", "r").json == first
    assert cli(store, *commit, status=1).json["error"]["details"]["head"] == first["id"]
    assert cli(store, *commit, "--branch", "other").json["branch"] == "other"


def test_branch_starts_and_lists(store, run):
    assert cli(store, "branch", "trip", "copy", "--base", "hotel", "--json").json == {"copy": run.head("hotel").id}
    assert cli(store, "branch", "trip", "--json").json == run.branches()
    assert [row.split()[0] for row in cli(store, "branch", "trip").out.splitlines()] == list(run.branches())
    assert "already has a branch" in cli(store, "branch", "trip", "copy", status=1).err


def test_a_conflict_shows_every_side_and_moves_nothing(store, run):
    result = cli(store, "merge", "trip", "hotel", "train", "--json", status=1)
    assert '(base)  "?"\n      hotel   "Porto"\n      train   "Lisbon"' in result.err
    assert "--resolve city=JSON" in result.err
    [conflict] = result.json["error"]["details"]["conflicts"]
    assert conflict["values"] == {"hotel": "Porto", "train": "Lisbon"}
    assert run.head().number == 1


def test_a_merge_is_previewed_and_then_resolved(store, run):
    merge = ["merge", "trip", "hotel", "train"]
    assert "cost: 0 → 150" in cli(store, *merge, "--preview", status=1).out
    assert cli(store, *merge, "--preview", "--resolve", 'city="Faro"', "--json").json["rules"] == {"cost": "sum"}
    assert run.head().number == 1
    assert "cost by sum" in cli(store, *merge, "--resolve", 'city="Faro"').out
    assert run.head().state == {"cost": 150, "city": "Faro"}


def test_stale_reads_are_reported_or_refused(store, run):
    merge = ["merge", "trip", "boss", "--into", "hotel"]
    cli(store, *merge, "--on-stale", "fail", "--preview", status=1)
    assert "read 'city'" in cli(store, *merge, "--on-stale", "fail", status=1).err
    assert "approve on boss read city, which book inn on hotel changed" in cli(store, *merge).out


@pytest.mark.parametrize("words", [["merge"], ["merge", "--preview"], ["adopt"]])
def test_a_base_that_the_target_has_left_is_refused(store, run, words):
    run.commit("v1", "later", set={"a": 1})
    assert "Branch 'main' is at" in cli(store, *words, "trip", "hotel", "--base", "v1", status=1).err


def test_adopt_takes_the_branch_whole(store, run):
    cli(store, "adopt", "trip", "train")
    assert run.head().state_id == run.head("train").state_id


def test_send_takes_negative_numbers_and_says_when_nothing_waits(store, run):
    assert "not waiting for offset" in cli(store, "send", "trip", "offset", "-5").err
    assert """'"yes"'""" in cli(store, "send", "trip", "approval", "yes", status=1).err
