"""A DeltaChannel of messages reads as the list that the graph sees."""

from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import add_messages
from langgraph.types import Overwrite

import gitstate
from gitstate.integrations.langgraph import GitStateSaver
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


def test_an_overwrite_replaces_the_list(store):
    _, run = talk(store, 1000, anew=lambda s: {"messages": Overwrite([AIMessage("summary")])})
    assert [message["content"] for message in run.head().get("messages")] == ["summary"]
    assert gitstate.blame(run, "messages/0/content").step.name == "anew"


def test_a_channel_of_anything_else_is_not_guessed_at(store):
    graphs.deltas().compile(checkpointer=GitStateSaver(store)).invoke({"log": ["a"]}, thread())
    assert store.open("t").head().get("log") == {"$writes": [["a"], ["left 1"], ["right 1"], ["join 3"]]}
