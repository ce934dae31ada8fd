"""Deleted, cancelled and foreign threads, and what a saver says of values and files that it cannot take."""

import asyncio
import contextlib
import dataclasses
import sqlite3
import sys
import time

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Command, Send, interrupt

import gitstate
from gitstate.integrations.langgraph import GitStateSaver
from support import graphs
from support.cli import cli
from support.graphs import put, thread, values_of

DELETIONS = {
    "here": lambda store, saver: saver.delete_thread("t"),
    "elsewhere": lambda store, saver: gitstate.Store(store.path).remove("t"),
}


@pytest.mark.parametrize("delete", DELETIONS)
@pytest.mark.parametrize("is_made_again", [False, True])
def test_a_late_write_does_not_bring_a_deleted_thread_back(store, delete, is_made_again):
    saver = GitStateSaver(store)
    old = put(saver, {"n": "old"})
    DELETIONS[delete](store, saver)
    if is_made_again:
        put(GitStateSaver(gitstate.Store(store.path)), {"n": "new"})
    parents = {"": old["configurable"]["checkpoint_id"]}
    for write in (
        lambda: put(saver, {"n": "late"}, old),
        lambda: saver.put_writes(old, [("n", "late")], "task"),
        lambda: put(saver, {"n": "late"}, thread(checkpoint_ns="inner:1"), parents=parents),
    ):
        with pytest.raises(gitstate.RunNotFound, match="was deleted"):
            write()
    assert store.list() == ["t"] * is_made_again
    assert [found.checkpoint["channel_values"] for found in saver.list(None)] == [{"n": "new"}] * is_made_again


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("delete", DELETIONS)
def test_a_graph_whose_thread_is_deleted_under_it_fails_and_the_name_can_be_used_again(store, delete, durability):
    saver = GitStateSaver(store)
    graph = graphs.essay().compile(checkpointer=saver)
    graph.invoke({"topic": "tea"}, thread())
    builder = graphs.chain(graphs.Log, forget=lambda s: DELETIONS[delete](store, saver), after=graph.builder.compile())
    with pytest.raises(gitstate.RunNotFound):
        builder.compile(checkpointer=saver).invoke({"log": ["secret"]}, thread(), durability=durability)
    assert store.list() == []
    assert graph.invoke({"topic": "rum"}, thread(), durability=durability)["log"] == ["plan rum", "write rum"]


def test_a_cancelled_thread_reads_but_does_not_go_on(store):
    saver = GitStateSaver(store)
    graph = graphs.approval().compile(checkpointer=saver)
    graph.invoke({"log": ["a"]}, thread())
    run, state = store.open("t"), graph.get_state(thread())
    run.cancel("wrong customer")
    heads = run.branches()
    for go_on in (
        lambda: graph.invoke(Command(resume="yes"), thread()),
        lambda: graphs.approval().compile(checkpointer=GitStateSaver(store)).invoke({"log": []}, thread()),
        lambda: graph.invoke(None, state.parent_config),
        lambda: graph.update_state(thread(), {"log": ["b"]}),
        lambda: saver.put_writes(state.config, [("log", ["b"])], "task"),
    ):
        with pytest.raises(gitstate.RunCancelled, match="wrong customer"):
            go_on()
    assert (run.status(), run.branches(), graph.get_state(thread())) == ("cancelled", heads, state)
    saver.copy_thread("t", "copy")
    assert graph.invoke(Command(resume="yes"), thread("copy"))["log"][-1] == "sent"


@pytest.mark.parametrize("made_by", ["LangGraph thread", "recorded a command"])
def test_only_a_workflows_run_takes_an_answer_or_a_workflow(store, made_by):
    if made_by == "LangGraph thread":
        graphs.chain(graphs.Log, ask=lambda s: interrupt("Go?")).compile(GitStateSaver(store)).invoke({}, thread())
    else:
        cli(store, "record", "--id", "t", "--", "true")
    flow, run = gitstate.workflow(lambda flow: flow.wait("ask"), name="other"), store.open("t")
    heads = run.branches()
    for wrong in (
        lambda: run.send("ask", True),
        lambda: flow.resume(store, "t"),
        lambda: flow.replay(store, "t"),
        lambda: flow.fork(store, "t", at="v2", branch="b"),
    ):
        with pytest.raises(gitstate.InvalidArgument, match=made_by):
            wrong()
    assert run.branches() == heads


def test_a_graph_that_is_cancelled_while_it_runs_stops(store):
    ran = []
    builder = graphs.chain(graphs.Log, first=lambda s: store.open("t").cancel("stop"), second=ran.append)
    with pytest.raises(gitstate.RunCancelled):
        builder.compile(checkpointer=GitStateSaver(store)).invoke({}, thread(), durability="sync")
    assert (ran, store.open("t").status()) == ([], "cancelled")


class SlowAtTheTop(GitStateSaver):
    def put(self, config, *rest):
        time.sleep(0 if config["configurable"]["checkpoint_ns"] else 0.03)
        return super().put(config, *rest)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_subgraphs_branch_starts_from_its_callers_commit(store, is_async):
    builder = graphs.chain(graphs.Log, before=lambda s: {"topic": "tea"}, inner=graphs.essay().compile())
    graph = builder.compile(checkpointer=SlowAtTheTop(store))
    asyncio.run(graph.ainvoke({}, thread())) if is_async else graph.invoke({}, thread())
    run = store.open("t")
    [branch] = set(run.branches()) - {"main"}
    names = [snapshot.step.name for snapshot in run.log(branch)]
    assert names == ["write", "plan", "__start__", "input", "before", "__start__", "input", "start"]


@dataclasses.dataclass
class Job:
    files: list


@pytest.mark.parametrize(
    ("item", "path"),
    [
        (sys.stdout, "items/2"),
        ({"job": Job([1, sys.stdout])}, "items/2/job/files/1"),
        (AIMessage("hi", additional_kwargs={"raw": sys.stdout}), "items/2/additional_kwargs/raw"),
        (Send("node", {"file": sys.stdout}), "items/2/arg/file"),
    ],
)
def test_what_cannot_be_serialized_is_named_by_its_path(store, item, path):
    saver = GitStateSaver(store)
    config = put(saver, {"items": ["a", "b"]})
    for write in (
        lambda: put(saver, {"items": ["a", "b", item]}, config),
        lambda: saver.put_writes(config, [("items", ["a", "b", item])], "task"),
    ):
        with pytest.raises(gitstate.InvalidState) as refusal:
            write()
        assert refusal.value.details["path"] == path


def test_a_file_of_the_oldest_sqlite_saver_is_named_as_such(store, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "old.sqlite")) as database, database:
        database.execute("CREATE TABLE checkpoints (thread_id, thread_ts, parent_ts, checkpoint, metadata)")
        database.execute("INSERT INTO checkpoints VALUES ('t', '1', NULL, '{}', '{}')")
    error = cli(store, "import-langgraph", str(tmp_path / "old.sqlite"), status=1).err
    assert "thread_ts" in error and "update_state" in error and "no such column" not in error


def test_reading_an_imported_thread_warns_once_unless_the_serializer_is_strict(store, tmp_path):
    put(GitStateSaver(store), {"n": 1})
    gitstate.export_run(store.open("t"), tmp_path / "t.bundle")
    with gitstate.Store(tmp_path / "other") as other:
        gitstate.import_run(other, tmp_path / "t.bundle")
        assert values_of(GitStateSaver(other, serde=JsonPlusSerializer(allowed_msgpack_modules=None))) == {"n": 1}
        with pytest.warns(UserWarning, match="LANGGRAPH_STRICT_MSGPACK"):
            values_of(GitStateSaver(other))
        assert values_of(GitStateSaver(other)) == values_of(GitStateSaver(store)) == {"n": 1}
