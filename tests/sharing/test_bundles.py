import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gitstate
from support.cli import cli
from support.git import git
from support.sharing import edit_with_git, every_object, noise, refs, report, step


@pytest.fixture
def file(tmp_path):
    return tmp_path / "run.bundle"


def test_a_bundle_carries_a_whole_run(store, other, file, model, tmp_path):
    run = report.start(store, "r1", {"goal": "bees"})
    assert cli(store, "export", "r1", file, "--json").json["moved"] == refs(run.path)
    assert cli(other, "import", file, "--json").json["run"] == "r1"
    assert refs(other.open("r1").path) == refs(run.path)
    assert report.replay(other, "r1").calls == len(model.requests)
    git(tmp_path, "clone", "--quiet", file, "clone")
    assert (tmp_path / "clone/state/goal.txt").read_text() == "bees\n"


def test_importing_again_updates_the_copy(run, other, file):
    gitstate.export_run(run, file)
    copy = gitstate.import_run(other, file, name="mine").run
    assert gitstate.import_run(other, file, name="mine").moved == {}
    head = step(run, set={"cost": 1})
    gitstate.export_run(run, file)
    assert gitstate.import_run(other, file, name="mine").moved == {"main": head.id}
    assert (other.list(), step(copy, set={"cost": 2}).parents) == (["mine"], [head.id])


def test_bundles_made_by_plain_git(run, other, file, tmp_path):
    step(run, calls=[{"name": "search", "response": "found"}])
    git(run.path, "tag", "--annotate", "--message", "A tag", "v1", "main")
    git(run.path, "bundle", "create", file, "--all")
    assert gitstate.import_run(other, file).run.head().calls()[0].response == "found"

    clone = edit_with_git(run.path, tmp_path / "clone", {"state/goal.txt": b"Stay home\n"})
    git(clone, "bundle", "create", file, "--all")
    copy = gitstate.import_run(other, file, name="edited").run
    assert (copy.head("fix").get("goal"), len(copy.head().calls())) == ("Stay home", 1)

    before, head = run.head(), step(run, set={"cost": 3})
    git(run.path, "bundle", "create", file, f"{before.id}..main")
    with pytest.raises(gitstate.InvalidArgument, match="only the steps after"):
        gitstate.import_run(other, file)
    assert gitstate.import_run(other, file, name="trip").run.head() == head


def test_a_bundle_of_a_shared_remote_is_for_pull(run, store, other, remote, file):
    for one in (run, store.create("zoo")):
        gitstate.push(one, remote)
    git(remote, "bundle", "create", file, "--all")
    with pytest.raises(gitstate.InvalidArgument, match="gitstate pull"):
        gitstate.import_run(other, file)
    gitstate.pull(other, file)
    assert other.list() == ["trip", "zoo"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: b'{"goal": 1}', "not a Git bundle"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
        (lambda data: data.replace(b"\n", b"\r\n"), "converted as text"),
        (lambda data: data.decode("latin-1").encode("utf-16"), "converted as text"),
        (lambda data: data[:40], "cut short"),
        (lambda data: data[:-30], "cut short"),
        (lambda data: data[:-60] + bytes(8) + data[-52:], "damaged"),
        (lambda data: data.replace(b"heads/main", b"heads/side"), "no branch main"),
        (lambda data: data.replace(b"# v2 git bundle\n", b"# v3 git bundle\n@object-format=sha256\n"), "sha256"),
    ],
)
def test_a_file_that_is_no_sound_bundle_leaves_nothing(run, other, file, damage, cause):
    gitstate.export_run(run, file)
    file.write_bytes(damage(file.read_bytes()))
    assert cause in cli(other, "import", file, status=1).err
    assert not other.path.exists()


def test_paths_that_cannot_be_used(run, store, tmp_path):
    assert "No such file" in cli(store, "import", tmp_path / "missing", status=1).err
    assert "gitstate pull" in cli(store, "import", run.path, status=1).err
    assert "no folder" in cli(store, "export", "trip", tmp_path / "missing/x", status=1).err
    assert "not an ordinary file" in cli(store, "export", "trip", tmp_path, status=1).err


def test_an_interrupted_export_keeps_the_earlier_file(run, tmp_path):
    def interrupt(line):
        raise KeyboardInterrupt

    (folder := tmp_path / "out").mkdir()
    (folder / "run.bundle").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        gitstate.export_run(run, folder / "run.bundle", on_progress=interrupt)
    assert (os.listdir(folder), (folder / "run.bundle").read_text()) == (["run.bundle"], "earlier")


def test_all_that_gitstate_writes_passes_the_checks_of_an_import(store, other, file):
    deepest = None
    for _ in range(99):
        deepest = [deepest]
    run = store.create("all", {})
    shapes = {
        "deep": deepest,
        "pages": [{"n": n, "text": noise(300, n)} for n in range(400)] + [noise(20_000), {"in": noise(9000)}],
        "wide": {f"key {n}": noise(200, n) for n in range(300)} | {"large": [noise(9000)], "$bytes": b"\0"},
        "repeats": [noise(100_000)] * 200,
        "k" * 4096: {"\ud800": float("nan"), "A": 1, "a": "\ufeff\r", ".keys": {}, "": []},
    }
    step(run, set=shapes, calls=[{"name": "long", "request": noise(60_000)}])
    step(run, delete=["pages/0", "wide/key 7"], append={"pages": 1})
    leaves = st.none() | st.floats() | st.integers() | st.text() | st.binary()

    @settings(max_examples=30)
    @given(st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)))
    def write(value):
        step(run, set={"any": value})

    write()
    gitstate.export_run(run, file)
    assert gitstate.import_run(other, file).run.head() == run.head()


def test_a_langgraph_thread_goes_on_after_an_import_and_after_cleaning(store, other, file):
    graphs = pytest.importorskip("langgraph.graph")
    from gitstate.integrations.langgraph import GitStateSaver

    def say(where, thread, text):
        builder = graphs.StateGraph(graphs.MessagesState)
        builder.add_node("echo", lambda state: {"messages": [("ai", "ok")]}).set_entry_point("echo")
        graph = builder.compile(checkpointer=GitStateSaver(where))
        state = graph.invoke({"messages": [("user", text)]}, {"configurable": {"thread_id": thread}})
        return [message.content for message in state["messages"]]

    say(store, "t", "hunter2")
    gitstate.export_run(store.open("t"), file)
    gitstate.drop_calls(gitstate.import_run(other, file).run)
    with pytest.warns(UserWarning, match="was pulled or imported"):
        assert say(other, "t", "more") == ["hunter2", "ok", "more", "ok"]
    assert b"hunter2" not in every_object(gitstate.clean_copy(store, "t", "c", redact=["hunter2"]).path)
    assert say(store, "c", "more") == ["[redacted]", "ok", "more", "ok"]
