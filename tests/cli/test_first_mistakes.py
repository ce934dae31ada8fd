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
        ("show trip cheaper", 1, "write trip@cheaper."),
        ("fork trip@v1 --at v1 flow.py", 1, "without @REV: trip --at v1\n"),
        ("pin trip@cheaper", 1, "without @REV: trip\n"),
        ("replay trip", 2, "a FLOW such as flow.py, or a command after --."),
        ("replay --files trip -- python agent.py", 2, "--files took 'trip' as its DIR"),
        ("record --files . -- python agent.py", 2, "--files takes no DIR"),
        ("replay trip flow.py --mask x", 2, "--mask is for `-- COMMAND`.\n"),
        ("resume trip flow.py more", 2, "extra argument (more)"),
        ("drift sh agent.sh", 2, "Put a command after --"),
    ],
)
def test_the_hint_puts_it_right(store, words, status, said):
    store.create("trip", {"outputs": {"notes": ["inn", "rail"]}, "empty": []}).branch("cheaper", "main")
    assert said in cli(store, *words.split(), status=status).err


@pytest.mark.parametrize("words", ["eval FILE", "eval r FILE", "eval sh FILE", "why r FILE", "resume r -- sh FILE"])
def test_a_recorded_agents_file_is_never_loaded_as_a_flow(store, tmp_path, words):
    cli(store, "record", "--id", "r", "--", "true")
    (tmp_path / "agent.py").write_text("raise RuntimeError('The agent ran, tools and all.')")
    said = cli(store, *words.replace("FILE", str(tmp_path / "agent.py")).split(), status=2).err
    assert " --" in said and "The agent ran" not in said


def test_send_and_cancel_take_a_branch_as_resume_does(store, tmp_path):
    asking = gitstate.workflow(lambda flow: flow.wait("ok"), name="asking")
    run = asking.start(store, "r")
    asking.fork(store, "r", at="ok", branch="b")
    (tmp_path / "answer.json").write_text('"yes"')
    cli(store, "send", "r@b", "ok", f"@{tmp_path}/answer.json")
    assert [run.waits(branch)[0].answer for branch in ("main", "b")] == [None, "yes"]
    cli(store, "cancel", "r@b")
    assert (run.status(), run.status("b")) == ("waiting", "cancelled")


def test_log_follows_a_file(store, tmp_path):
    write = gitstate.step(lambda ctx, name: (ctx.files / name).write_text("x"), name="write")
    flow = gitstate.workflow(lambda flow: [flow.run(write, name) for name in "ab"] and None, name="writing")
    (tmp_path / "project").mkdir()
    flow.start(store, "r", files=tmp_path / "project")
    assert [each["step"]["args"] for each in cli(store, "log", "r", "--path", "files/a", "--json").json] == [
        {"name": "a"}
    ]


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
