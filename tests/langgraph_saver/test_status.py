"""A thread's status, checked against what LangGraph itself says of it."""

import datetime
import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

import gitstate
from gitstate import Wait
from gitstate.integrations.langgraph import GitStateSaver
from support.cli import cli

CONFIG = {"configurable": {"thread_id": "t"}}


class State(TypedDict):
    notes: Annotated[list, operator.add]


def quiet(state):
    return None


def asks(*questions):
    return lambda state: {"notes": [interrupt(question) for question in questions]}


def fails(state):
    raise ValueError("It's down.\nTry later.")


def graph(store, a=quiet, b=quiet, defer=False, **options):
    """a and b side by side, then c."""
    built = StateGraph(State).add_node("a", a).add_node("b", b).add_node("c", quiet, defer=defer)
    built.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "c")
    return built.compile(checkpointer=store and GitStateSaver(store), **options)


def standing(store, name="t"):
    run = store.open(name)
    [summary] = [found for found in store.find() if found.name == name]
    assert (summary.status, summary.waits) == (run.status(), run.waits())
    return run.status(), run.waits()


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_thread_waits_for_each_open_interrupt_and_does_not_expire(store, durability):
    app = graph(store, asks({"refund": 10}), asks("first", "second"))
    asked = app.invoke({"notes": []}, CONFIG, durability=durability)["__interrupt__"]
    assert standing(store) == ("waiting", [Wait("a", {"refund": 10}), Wait("b", "first")])
    ids = [wait.id for wait in store.open("t").waits()]
    assert set(ids) == {question.id for question in asked}
    app.invoke(Command(resume=dict.fromkeys(ids, True)), CONFIG, durability=durability)
    assert standing(store) == ("waiting", [Wait("b", "second")])
    app.checkpointer.copy_thread("t", "copy")
    assert standing(store, "copy") == standing(store)
    gitstate.drop_calls(store.open("t"))
    assert gitstate.expire(store, datetime.timedelta(0)) == []
    app.invoke(Command(resume={store.open("t").waits()[0].id: True}), CONFIG, durability=durability)
    assert standing(store) == ("done", [])
    assert gitstate.expire(store, datetime.timedelta(0)) == ["t"]


def test_a_crashed_thread_has_failed_until_a_retry_gets_further(store):
    with pytest.raises(ValueError):
        graph(store, fails).invoke({"notes": []}, CONFIG)
    assert standing(store) == ("failed", [])
    assert store.open("t").summary().error == {"type": "ValueError", "message": "It's down.\nTry later."}
    graph(store, asks("ok?")).invoke(None, CONFIG)
    assert standing(store) == ("waiting", [Wait("a", "ok?")])
    with pytest.raises(ValueError):
        graph(store, lambda state: fails(interrupt("ok?"))).invoke(Command(resume=True), CONFIG)
    assert standing(store) == ("failed", [])
    graph(store).invoke(None, CONFIG)
    assert standing(store) == ("done", [])


def test_a_failed_thread_with_an_open_question_does_not_expire(store):
    graph(store, asks("ok?"), asks("and?")).invoke({"notes": []}, CONFIG)
    saver = GitStateSaver(store)
    saver.put_writes(saver.get_tuple(CONFIG).config, [("__error__", OSError("gone"))], "another task")
    assert standing(store) == ("failed", [Wait("a", "ok?"), Wait("b", "and?")])
    assert gitstate.expire(store, datetime.timedelta(0)) == []


@pytest.mark.parametrize("defer", [False, True])
@pytest.mark.parametrize("options", [{"interrupt_before": ["a"]}, {"interrupt_before": "c"}, {"interrupt_after": "b"}])
def test_a_breakpoint_waits_at_the_next_nodes(store, options, defer):
    app = graph(store, defer=defer, **{name: list(nodes) for name, nodes in options.items()})
    app.invoke({"notes": []}, CONFIG)
    assert standing(store) == ("waiting", [Wait(node, None) for node in app.get_state(CONFIG).next])
    app.invoke(None, CONFIG)
    assert standing(store) == ("done", [])


def test_a_breakpoint_before_sent_tasks_waits_and_a_join_that_never_fills_does_not(store):
    built = StateGraph(State).add_node("a", quiet).add_node("never", quiet).add_node("c", quiet)
    built.add_conditional_edges(START, lambda state: [Send("a", 1), Send("a", 2)]).add_edge(["a", "never"], "c")
    app = built.compile(checkpointer=GitStateSaver(store), interrupt_before=["a"])
    app.invoke({"notes": []}, CONFIG)
    assert standing(store) == ("waiting", [Wait("a", None)])
    assert "next is a (no question is open)" in cli(store, "ls").out
    app.invoke(None, CONFIG)
    assert standing(store) == ("done", [])


def test_a_subgraph_and_a_fork_speak_for_the_thread(store):
    app = graph(store, graph(None, b=asks("inner?")))
    app.invoke({"notes": []}, CONFIG)
    assert standing(store) == ("waiting", [Wait("a", "inner?")])
    stopped = app.get_state(CONFIG).parent_config
    app.invoke(Command(resume=True), CONFIG)
    assert standing(store) == ("done", [])
    app.invoke({"notes": ["again"]}, stopped)
    assert standing(store) == ("waiting", [Wait("a", "inner?")])
    app.checkpointer.prune(["t"])
    assert standing(store) == ("waiting", [Wait("a", "inner?")])


def test_the_functional_api_waits_and_ends(store):
    @task
    def ask():
        return interrupt("ok?")

    @entrypoint(checkpointer=GitStateSaver(store))
    def main(given):
        return ask().result()

    main.invoke(1, CONFIG)
    assert [wait.ask for wait in standing(store)[1]] == ["ok?"]
    main.invoke(Command(resume=True), CONFIG)
    assert standing(store) == ("done", [])


def test_a_sent_tasks_question_has_its_nodes_name(store):
    built = StateGraph(State).add_node("a", asks("one")).add_node("b", asks("two"))
    built.add_conditional_edges(START, lambda state: [Send("b", state), Send("a", state)])
    built.compile(checkpointer=GitStateSaver(store)).invoke({"notes": []}, CONFIG)
    assert standing(store) == ("waiting", [Wait("b", "two"), Wait("a", "one")])
