"""Real graphs behave as they do under LangGraph's own saver, and leave a history that reads well."""

import asyncio
import os
import pathlib
import subprocess
import sys

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.types import Command, Overwrite, interrupt

import gitstate
from gitstate.integrations.langgraph import GitStateSaver
from support import graphs
from support.git import git
from support.graphs import thread


def seen_by_user(graph):
    return [
        (state.values, state.next, state.metadata.get("source"), [ask.value for ask in state.interrupts])
        for state in graph.get_state_history(thread())
    ]


def talk(graph, durability):
    for number in range(2):
        graph.invoke({"messages": [HumanMessage("hi", id=f"h{number}")]}, thread(), durability=durability)
    graph.update_state(thread(), {"messages": [HumanMessage("edited", id="h0")]})


def approve(graph, durability):
    graph.invoke({"log": []}, thread(), durability=durability)
    graph.invoke(Command(resume="yes"), thread(), durability=durability)


def travel(graph, durability):
    for word in ("one", "two"):
        graph.invoke({"log": [word]}, thread(), durability=durability)
    past = list(graph.get_state_history(thread()))[1]
    graph.invoke(None, past.config, durability=durability)
    graph.invoke(None, graph.update_state(past.config, {"log": ["edit"]}, as_node=list(graph.nodes)[1]))
    graph.invoke({"log": ["three"]}, thread(), durability=durability)
    graph.invoke({"log": Overwrite(["anew"])}, thread(), durability=durability)


def stumble(graph, durability):
    for given in ({"log": ["a"]}, Command(resume="yes", update={"log": ["aside"]}), {"log": ["b"]}, {"log": ["c"]}):
        graph.invoke(given, thread(), durability=durability)
    graph.update_state(thread(), None, as_node="__copy__")
    graph.invoke(None, thread(), durability=durability)
    graph.invoke(Command(resume="no"), thread(), durability=durability)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize(
    ("build", "use"),
    [
        (graphs.chat, talk),
        (graphs.approval, approve),
        (graphs.fan_out, travel),
        (graphs.deltas, travel),
        (lambda: graphs.deltas(snapshot_frequency=4), travel),
        (lambda: graphs.deltas().add_node("ask", lambda s: {"log": [interrupt("?")]}).add_edge("left", "ask"), stumble),
    ],
    ids=["messages", "subgraph", "send", "delta", "delta-snapshots", "delta-interrupts"],
)
def test_the_history_equals_that_of_the_in_memory_saver(store, build, use, durability):
    ours, theirs = (build().compile(checkpointer=saver) for saver in (GitStateSaver(store), InMemorySaver()))
    use(ours, durability)
    use(theirs, durability)

    reopened = build().compile(checkpointer=GitStateSaver(gitstate.Store(store.path)))
    assert seen_by_user(reopened) == seen_by_user(theirs)
    assert reopened.get_state(thread()).values == theirs.get_state(thread()).values
    assert store.verify("t").ok


def test_commits_are_named_for_nodes_and_the_state_is_readable(store):
    graphs.chat().compile(checkpointer=GitStateSaver(store)).invoke({"messages": [("user", "hello")]}, thread())
    run = store.open("t")

    assert git(run.path, "log", "--format=%s").split() == ["answer", "__start__", "input", "start"]
    assert "You said hello" in git(run.path, "diff", "main~", "main", "--", "state")
    assert list(run.head().state) == ["messages"]
    assert run.head().get("messages/1/content") == "You said hello"
    assert (run.head().step.reads, run.head().step.writes) == (["messages"], ["messages"])
    assert gitstate.blame(run, "messages/1").step.name == "answer"


def test_sent_tasks_name_their_commit(store):
    graphs.fan_out().compile(checkpointer=GitStateSaver(store)).invoke({"log": []}, thread())
    assert [snapshot.step.name for snapshot in store.open("t").log(limit=2)] == ["work", "plan"]


def test_compare_names_the_node_where_two_threads_part(store):
    drafts = iter(["one", "other"])
    builder = graphs.chain(graphs.Log, plan=lambda s: {"log": ["plan"]}, write=lambda s: {"log": [next(drafts)]})
    graph = builder.compile(checkpointer=GitStateSaver(store))
    for name in "ab":
        graph.invoke({"topic": "tea"}, thread(name))
    assert [found.step for found in gitstate.compare(store.open("a"), store.open("b")).differences] == ["write"]


def test_time_travel_makes_a_branch_and_leaves_main(store):
    graph = graphs.essay().compile(checkpointer=GitStateSaver(store))
    graph.invoke({"topic": "tea"}, thread())
    run = store.open("t")
    main = run.head()
    past = next(state for state in graph.get_state_history(thread()) if state.next == ("write",))

    graph.invoke(None, graph.update_state(past.config, {"topic": "rum"}))

    assert list(run.branches()) == ["main", "fork-1"]
    assert run.head() == main
    assert run.head("fork-1").get("log") == graph.get_state(thread()).values["log"] == ["plan tea", "write rum"]

    run.adopt("fork-1")
    graph.invoke({"topic": "gin"}, thread())
    assert run.head().get("log") == ["plan tea", "write rum", "plan gin", "write gin"]


def test_a_new_process_resumes_an_interrupt_inside_a_subgraph(store):
    script = (
        "import os, sys, gitstate; from support import graphs\n"
        "from gitstate.integrations.langgraph import GitStateSaver\n"
        "graph = graphs.approval().compile(checkpointer=GitStateSaver(gitstate.Store(sys.argv[1])))\n"
        "graph.invoke({'log': []}, graphs.thread()); os._exit(0)"
    )
    tests = pathlib.Path(graphs.__file__).parents[1]
    subprocess.run([sys.executable, "-c", script, store.path], env={**os.environ, "PYTHONPATH": str(tests)}, check=True)
    graph = graphs.approval().compile(checkpointer=GitStateSaver(store))

    assert graph.get_state(thread(), subgraphs=True).tasks[0].state.values == {"log": ["draft"]}
    assert graph.invoke(Command(resume="yes"), thread()) == {"log": ["draft", "yes", "sent"]}
    [subgraph] = [name for name in store.open("t").branches() if name != "main"]
    assert subgraph.startswith("review.")
    assert store.open("t").head(subgraph).step.name == "ask"


def test_finished_tasks_do_not_run_again_on_resume(store):
    ran = []

    @task
    def double(number):
        ran.append(number)
        return number * 2

    @entrypoint(checkpointer=GitStateSaver(store))
    def flow(number):
        return double(number).result() + interrupt("Add what?")

    flow.invoke(4, thread())
    assert (flow.invoke(Command(resume=1), thread()), ran) == (9, [4])


def test_async_graphs_run_side_by_side_and_sync_calls_work_inside_the_loop(store):
    graph = graphs.deltas().compile(checkpointer=GitStateSaver(store))

    async def main():
        results = await asyncio.gather(*(graph.ainvoke({"log": [name]}, thread(name)) for name in "abc"))
        assert graph.get_state(thread("b")).values == (await graph.aget_state(thread("b"))).values == results[1]
        return graph.invoke({"log": []}, thread("c"))

    assert asyncio.run(main())["log"] == ["c", "left 1", "right 1", "join 3", "left 4", "right 4", "join 6"]
