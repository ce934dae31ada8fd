"""Threads as runs: ordering, several writers, pruning, copying and deleting."""

import concurrent.futures
import subprocess
import sys

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.types import Command

import gitstate
from gitstate.integrations.langgraph import GitStateSaver
from support import graphs
from support.cli import cli
from support.graphs import put, thread, values_of


def test_writes_may_come_before_their_checkpoint(store):
    saver, checkpoint = GitStateSaver(store), empty_checkpoint()
    saver.put_writes(thread(checkpoint_id=checkpoint["id"]), [("log", "early")], "b")
    assert saver.get_tuple(thread()) is None

    config = saver.put(thread(), checkpoint, {}, {})
    saver.put_writes(config, [("log", "late")], "a")
    assert saver.get_tuple(thread()).pending_writes == [("a", "log", "late"), ("b", "log", "early")]


def test_a_repeated_write_is_ignored_but_a_new_resume_value_replaces_the_old(store):
    saver = GitStateSaver(store)
    config = put(saver, {})
    for value in (1, 2):
        saver.put_writes(config, [("log", value), ("__resume__", value)], "task")
    assert saver.get_tuple(config).pending_writes == [("task", "__resume__", 2), ("task", "log", 1)]


def test_a_retried_put_adds_nothing_and_a_changed_one_replaces(store):
    saver, checkpoint = GitStateSaver(store), empty_checkpoint()
    for value in (1, 1, 2):
        saver.put(thread(), {**checkpoint, "channel_values": {"n": value}}, {}, {})
    assert len(store.open("t").log()) == 3
    assert [found.checkpoint["channel_values"] for found in GitStateSaver(store).list(thread())] == [{"n": 2}]


def test_writers_that_race_from_one_checkpoint_all_keep_theirs(store):
    base = put(GitStateSaver(store), {"n": -1})
    savers = [GitStateSaver(gitstate.Store(store.path)) for _ in range(4)]
    assert all(saver.get_tuple(thread()) for saver in savers)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        configs = list(pool.map(lambda n: put(savers[n], {"n": n}, base), range(4)))

    assert [values_of(savers[0], config)["n"] for config in configs] == [0, 1, 2, 3]
    assert list(store.open("t").branches()) == ["main", "fork-1", "fork-2", "fork-3"]


@pytest.mark.parametrize("snapshot_frequency", [4, 1000])
def test_a_pruned_delta_channel_reads_as_before_in_a_copy_and_after_calls_are_dropped(store, snapshot_frequency):
    saver = GitStateSaver(store)
    graph = graphs.deltas(snapshot_frequency).compile(checkpointer=saver)
    graph.invoke({"log": ["a"]}, thread())
    before = graph.invoke({"log": ["b"]}, thread())
    first = list(saver.list(thread()))[-1].config

    saver.prune(["t"])
    saver.copy_thread("t", "copy")
    cli(store, "drop-calls", "t", "--yes")

    assert saver.get_tuple(first) is None
    assert len(store.open("copy").log()) == 2
    for name in ("t", "copy"):
        assert [state.values for state in graph.get_state_history(thread(name))] == [before]
        assert graph.invoke({"log": ["c"]}, thread(name))["log"][:9] == [*before["log"], "c"]


def test_deleting_the_latest_run_goes_back_to_the_one_before_and_rewrites_nothing(store):
    saver = GitStateSaver(store)
    first = put(saver, {"n": 1}, run_id="first")
    second = saver.get_tuple(put(saver, {"n": 2}, first, run_id="second"))
    main = store.open("t").head()

    saver.delete_for_runs(["second"])
    assert values_of(saver) == values_of(GitStateSaver(store)) == {"n": 1}
    assert store.open("t").head() == main

    saver.put(first, second.checkpoint, second.metadata, {})
    assert values_of(GitStateSaver(store)) == {"n": 2}


def test_a_copy_goes_on_by_itself(store):
    saver = GitStateSaver(store)
    graph = graphs.approval().compile(checkpointer=saver)
    graph.invoke({"topic": "tea", "log": ["x" * 3000] * 4}, thread())
    saver.copy_thread("t", "copy")
    saver.delete_thread("t")

    assert graph.invoke(Command(resume="yes"), thread("copy"))["log"][-3:] == ["draft", "yes", "sent"]
    assert store.list() == ["copy"]
    assert store.verify("copy").ok


def test_an_exported_thread_goes_on_in_another_store(store, tmp_path):
    graphs.approval().compile(checkpointer=GitStateSaver(store)).invoke({"log": ["x" * 3000] * 4}, thread())
    gitstate.export_run(store.open("t"), tmp_path / "t.bundle")
    other = gitstate.Store(tmp_path / "other")
    gitstate.import_run(other, tmp_path / "t.bundle")

    graph = graphs.approval().compile(checkpointer=GitStateSaver(other))
    with pytest.warns(UserWarning, match="pulled or imported"):
        assert graph.invoke(Command(resume="yes"), thread())["log"][-3:] == ["draft", "yes", "sent"]


def test_a_cleaned_thread_goes_on_without_the_leak(store):
    graph = graphs.approval().compile(checkpointer=GitStateSaver(store))
    graph.invoke({"log": ["Baker Street"]}, thread())
    cli(store, "clean", "t", "clean", "--redact", "Baker Street")
    assert set(graph.invoke(Command(resume="yes"), thread("clean"))["log"]) == {"[redacted]", "draft", "yes", "sent"}


def test_a_pinned_thread_is_not_deleted(store):
    saver = GitStateSaver(store)
    put(saver, {"n": 1})
    cli(store, "pin", "t")
    with pytest.raises(gitstate.RunBusy):
        saver.delete_thread("t")
    assert values_of(saver) == {"n": 1}


def test_a_thread_deleted_elsewhere_starts_afresh(store):
    saver = GitStateSaver(store)
    put(saver, {"n": 1})
    GitStateSaver(gitstate.Store(store.path)).delete_thread("t")
    assert saver.get_tuple(thread()) is None
    put(saver, {"n": 2})
    assert store.open("t").head().state == {"n": 2}


def test_a_run_that_is_no_thread_is_never_touched(store):
    store.create("t", {"goal": "mine"})
    saver = GitStateSaver(store)
    put(saver, {"n": 1}, thread(7))
    for use in (lambda: put(saver, {}), lambda: saver.delete_thread("t"), lambda: saver.copy_thread("7", "t")):
        with pytest.raises(gitstate.InvalidArgument, match="not a LangGraph thread"):
            use()
    assert [found.config["configurable"]["thread_id"] for found in saver.list(None)] == ["7"]
    assert len(store.open("t").log()) == 1


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda saver: GitStateSaver("runs"), "not a local store"),
        (lambda saver: put(saver, {}, thread("x" * 201)), "cannot name a thread"),
        (lambda saver: saver.prune("abc", strategy="delete"), "takes a list"),
        (lambda saver: saver.prune(["t"], strategy="all"), "keep_latest"),
    ],
)
def test_mistakes_are_explained(store, use, message):
    with pytest.raises(gitstate.InvalidArgument, match=message):
        use(GitStateSaver(store))


def test_a_missing_extra_is_explained(tmp_path):
    script = "import sys; sys.modules['langgraph'] = None; from gitstate._cli.main import main; main()"
    command = [sys.executable, "-c", script, "import-langgraph", "old.sqlite"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert "gitstate-store[langgraph]" in result.stderr and "Traceback" not in result.stderr
