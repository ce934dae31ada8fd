"""What people type on their first day gets a message that says what to type instead."""

import pytest

import gitstate
from support.cli import cli


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("status trip", 2, "Did you mean 'ls'?"),
        ("create other", 2, "Did you mean 'init'?"),
        ("compare trip cheaper", 1, "write trip@cheaper."),
        ("diff trip cheaper", 1, "write trip@cheaper."),
        ("diff trip nowhere", 1, "`gitstate ls` lists the runs."),
        ("resume trip.py trip", 1, "The run's name comes first"),
        ("show trip outputs.notes", 1, "as in 'outputs/notes'"),
        ("show trip outputs/notes/-1", 1, "numbered 0 to 1."),
        ("show trip empty/0", 1, "That list is empty."),
    ],
)
def test_the_hint_puts_it_right(store, words, status, said):
    store.create("trip", {"outputs": {"notes": ["inn", "rail"]}, "empty": []}).branch("cheaper", "main")
    assert said in cli(store, *words.split(), status=status).err


def test_show_says_that_a_parallel_step_failed(store):
    @gitstate.step
    def fetch(ctx):
        raise ConnectionError("search is down")

    with pytest.raises(ConnectionError):
        gitstate.workflow(lambda flow: flow.parallel([fetch.bind()]), name="research").start(store, "r")
    assert "main has failed: ConnectionError: search is down" in cli(store, "show", "r").err
    assert cli(store, "show", "r@fetch").err == ""


def test_a_missing_rule_is_spelt_out(store, tmp_path):
    (tmp_path / "flow.py").write_text(
        "import gitstate\n"
        "note = gitstate.step(lambda ctx, text: ctx.append('outputs/notes', text), name='note')\n"
        "both = gitstate.workflow(lambda flow: flow.parallel([note.bind('a'), note.bind('b')]), name='both')\n"
    )
    said = cli(store, "run", str(tmp_path / "flow.py"), "--id", "r", "--goal", "g", status=1).err
    assert "@workflow(rules={'outputs/notes': 'append'})" in said


def test_a_vast_or_endless_file_is_refused_unread(store, tmp_path):
    with open(tmp_path / "state.json", "wb") as file:
        file.truncate(1500 << 20)
    for path in (str(tmp_path / "state.json"), "/dev/zero"):
        assert "larger than 256 MiB" in cli(store, "init", "r", "--state", path, status=1).err
