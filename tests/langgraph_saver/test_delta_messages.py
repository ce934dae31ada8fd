"""A DeltaChannel of messages reads as the list that the graph sees."""

import itertools
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import add_messages
from langgraph.types import Overwrite

import gitstate
from gitstate._store.interface import commit_of, history_of
from gitstate._store.thread_messages import ListedMessages
from gitstate._values import delta_messages
from gitstate.integrations.langgraph import GitStateSaver
from gitstate_daemon.viewer.report import make_report
from support import graphs
from support.cli import cli
from support.graphs import thread


def add_all(messages, writes):
    for write in writes:
        messages = add_messages(messages, write)
    return messages


def talk(store, snapshot_frequency, **more):
    class State(TypedDict):
        messages: Annotated[list, DeltaChannel(add_all, snapshot_frequency=snapshot_frequency)]

    nodes = {
        "greet": lambda s: {"messages": [AIMessage("hello", id="a")]},
        "draft": lambda s: {"messages": [AIMessage("noise", id="b"), AIMessage("draft", id="c", name="writer")]},
        "edit": lambda s: {"messages": AIMessage("final", id="c", name="writer")},
        "tidy": lambda s: {"messages": [RemoveMessage("b")]},
        "close": lambda s: {"messages": [{"role": "assistant", "content": "bye"}]},
    }
    graph = graphs.chain(State, **nodes, **more).compile(checkpointer=GitStateSaver(store))
    graph.invoke({"messages": [("user", "hi")]}, thread(), durability="sync")
    return graph, store.open("t")


@pytest.mark.parametrize("snapshot_frequency", [1, 2, 3, 1000])
def test_every_checkpoint_reads_as_the_graph_sees_it_and_blame_follows_a_message(store, snapshot_frequency):
    graph, run = talk(store, snapshot_frequency)
    seen = [[message.content for message in state.values["messages"]] for state in graph.get_state_history(thread())]
    read = [[message["content"] for message in snapshot.get("messages", [])] for snapshot in run.log()[:-1]]
    assert read == seen and read[0] == ["hi", "hello", "final", "bye"]
    assert run.head().state["messages"] == run.head().get("messages")

    paths = ["messages/0", "messages/1/content", "messages/2/content", "messages/2/name", "messages/3/content"]
    assert [gitstate.blame(run, path).step.name for path in paths] == ["__start__", "greet", "edit", "draft", "close"]
    with pytest.raises(gitstate.PathNotFound, match="0 to 3"):
        gitstate.blame(run, "messages/4/content")


def test_the_commands_read_it_too_and_the_stored_form_stays_in_reach(store):
    _, run = talk(store, 1000)
    assert "final" in cli(store, "show", "t", "messages/2/content").out
    assert "greet" in cli(store, "blame", "t", "messages/1/content").out
    assert run.head().get("messages/$writes/1/0/content") == "hello"


@pytest.mark.parametrize("snapshot_frequency", [2, 3, 1000])
def test_a_diff_of_any_two_checkpoints_is_that_of_their_lists(store, snapshot_frequency):
    graph, run = talk(store, snapshot_frequency)
    past = next(state for state in graph.get_state_history(thread()) if state.next == ("edit",))
    graph.invoke(None, graph.update_state(past.config, {"messages": [AIMessage("hi there", id="a")]}, "draft"))
    snapshots = list(dict.fromkeys(run.log()[::-1] + run.log("fork-1")[::-1]))
    plain = store.create("plain", {})
    copies = [plain.commit("main", "copy", state=snapshot.state) for snapshot in snapshots]
    for (a, copy_a), (b, copy_b) in itertools.permutations(zip(snapshots, copies, strict=True), 2):
        assert run.diff(a, b) == plain.diff(copy_a, copy_b)
    tree = history_of(run).tree()
    deltas = ListedMessages(tree)
    for snapshot in sorted(snapshots, key=lambda snapshot: snapshot.number):  # the two branches by turns
        assert tree.load(deltas.state(history_of(run).state(commit_of(snapshot)))) == snapshot.state


def test_diff_compare_and_grep_speak_of_the_list(store):
    graph, _ = talk(store, 1000)
    assert [change["path"] for change in cli(store, "diff", "t@edit", "--json", status=1).json] == [
        "messages/3/content"
    ]
    assert "$writes" not in cli(store, "diff", "t@tidy", "--ignore-ids", status=1).out
    assert "messages/1/content" in cli(store, "grep", "hello", "t").out
    for name, text in (("a", "yes"), ("b", "no")):
        graph.checkpointer.copy_thread("t", name)
        graph.update_state(thread(name), {"messages": [AIMessage(text, id="z")]}, "close")
    found = gitstate.compare(store.open("a"), store.open("b")).first
    assert found.paths == ["messages"] and "yes" in found.diff
    assert "$writes" not in found.diff and "final" not in found.diff


def test_a_report_reads_each_write_once(store, monkeypatch):
    more = {f"say{n}": lambda s, n=n: {"messages": [AIMessage(f"line {n}")]} for n in range(15)}
    _, run = talk(store, 1000, **more)
    read, as_message = [], delta_messages._as_message
    monkeypatch.setattr(delta_messages, "_as_message", lambda item: read.append(item) or as_message(item))
    assert b"line 14" in make_report(run)
    assert [item["content"] for item in read if type(item) is dict].count("line 0") == 1


def test_an_overwrite_replaces_the_list(store):
    _, run = talk(store, 1000, anew=lambda s: {"messages": Overwrite([AIMessage("summary")])})
    assert [message["content"] for message in run.head().get("messages")] == ["summary"]
    assert gitstate.blame(run, "messages/0/content").step.name == "anew"


def test_a_channel_of_anything_else_is_not_guessed_at(store):
    graphs.deltas().compile(checkpointer=GitStateSaver(store)).invoke({"log": ["a"]}, thread())
    assert store.open("t").head().get("log") == {"$writes": [["a"], ["left 1"], ["right 1"], ["join 3"]]}
