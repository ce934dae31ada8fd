"""Recording the calls of a graph's nodes, and reusing them."""

import asyncio
import functools
import operator
import os
import pathlib
import subprocess
import sys

import pytest
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, RetryPolicy, Send, interrupt

import gitstate
from gitstate.integrations.langgraph import GitStateSaver
from support import graphs
from support.cli import cli
from support.graphs import Log, chain, thread
from support.mail_graph import World

MAIL = {"messages": [("user", "mail ann")]}


@pytest.fixture
def world():
    return World()


def recorded(builder, store, **options):
    """Each has a saver of its own, and so knows only what is on the disk."""
    return builder.compile(checkpointer=GitStateSaver(store).record_calls(**options))


def before(graph, node, name="t"):
    return [state for state in graph.get_state_history(thread(name)) if node in state.next][-1].config


def listed(run, branch="main"):
    steps = [snapshot.step for snapshot in reversed(run.log(branch))]
    return [(step.name, call["name"], "reused" in call) for step in steps for call in step.calls]


async def drain(stream):
    return [item async for item in stream]


WAYS = {
    "invoke": lambda graph, *given: graph.invoke(*given),
    "ainvoke": lambda graph, *given: asyncio.run(graph.ainvoke(*given)),
    "tokens": lambda graph, *given: list(graph.stream(*given, stream_mode="messages")),
    "async tokens": lambda graph, *given: asyncio.run(drain(graph.astream(*given, stream_mode="messages"))),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("node_streams", [False, True])
def test_time_travel_reuses_every_unchanged_call(store, world, way, node_streams):
    builder = world.agent(node_streams and (lambda given: functools.reduce(operator.add, world.model.stream(given))))
    graph = recorded(builder, store)
    WAYS[way](graph, MAIL, thread())
    first = graph.get_state(thread()).values["messages"]
    given = WAYS[way](recorded(builder, store), None, before(graph, "agent"))

    assert (world.asked, world.sent) == (["mail ann", "queued"], ["ann"])
    again = graph.get_state(thread()).values["messages"]
    assert [(m.content, getattr(m, "tool_calls", None)) for m in again] == [
        (m.content, getattr(m, "tool_calls", None)) for m in first
    ]
    if "tokens" in way:
        assert "".join(message.content for message, _ in given) == "queued" + first[-1].content
    run, calls = store.open("t"), [("agent", "llm"), ("tools", "send_mail"), ("agent", "llm")]
    assert listed(run) == [(*call, False) for call in calls]
    assert listed(run, "fork-1") == [(*call, True) for call in calls]
    assert (run.summary().calls, run.summary().input_tokens, run.summary().output_tokens) == (2, 20, 6)


def test_an_async_node_that_streams_is_recorded(store, world):
    async def answer(state):
        return {"log": ["".join([chunk.content async for chunk in world.model.astream("hi")])]}

    graph = recorded(chain(Log, answer=answer), store)
    first = asyncio.run(graph.ainvoke({}, thread()))
    assert (asyncio.run(graph.ainvoke(None, before(graph, "answer"))), world.asked) == (first, ["hi"])


def test_show_and_compare_read_the_calls(store, world):
    graph = recorded(world.agent(), store)
    graph.invoke(MAIL, thread("a"))
    world.receipt = "bounced"
    graph.invoke(MAIL, thread("b"))
    graph.invoke({"messages": [("user", "hi")]}, thread("c"))
    graph.invoke({"messages": [("user", "hi")]}, thread("d"))

    shown = cli(store, "show", "a", "--calls").out
    assert all(text in shown for text in ("mail ann", "send_mail", "queued", "answer 1", "small"))
    assert "langchain" not in shown
    first = [gitstate.compare(store.open(a), store.open(b)).differences[0] for a, b in ("ab", "cd")]
    assert [(found.step, found.cause) for found in first] == [("tools", "tool_result"), ("agent", "model_answer")]
    assert store.verify("a").ok


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_later_turn_makes_the_same_call_anew_and_a_reworded_one_does_not(store, world, durability):
    graph = recorded(world.agent(), store)
    graph.invoke(MAIL, thread(), durability=durability)
    finished = graph.get_state(thread()).config
    graph.invoke(MAIL, thread(), durability=durability)
    assert world.sent == ["ann", "ann"]
    for _ in range(2):
        graph.invoke({"messages": [("user", "mail ann please")]}, finished, durability=durability)
    assert (world.sent, world.asked.count("mail ann please")) == (["ann", "ann"], 1)
    graph.invoke({"messages": [("user", "mail bob")]}, finished, durability=durability)
    graph.invoke(MAIL, thread(), durability=durability)
    assert world.sent == ["ann", "ann", "bob", "ann"]
    assert [name for _, name, _ in listed(store.open("t"))] == ["llm", "send_mail", "llm"] * 2


def test_fresh_asks_the_model_again_and_run_again_runs_the_tool(store, world):
    graph = recorded(world.agent(), store)
    graph.invoke(MAIL, thread())
    past = before(graph, "agent")["configurable"]
    graph.invoke(None, {"configurable": {**past, "gitstate_fresh": True}})
    assert (len(world.asked), world.sent) == (4, ["ann"])
    recorded(world.agent(), store, run_again=["send_mail"]).invoke(None, {"configurable": past})
    assert (len(world.asked), world.sent) == (4, ["ann", "ann"])


def mail_then_ask(world):
    def node(state):
        draft = world.model.invoke("draft").content
        world.send_mail.invoke({"to": draft})
        return {"log": [draft, interrupt("Again?"), world.send_mail.invoke({"to": draft})]}

    return chain(Log, node=node)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("in_subgraph", [False, True])
def test_a_resume_repeats_nothing_from_before_the_interrupt(store, world, durability, in_subgraph):
    builder = chain(Log, outer=mail_then_ask(world).compile()) if in_subgraph else mail_then_ask(world)
    recorded(builder, store).invoke({}, thread(), durability=durability)
    GitStateSaver(store).copy_thread("t", "copy")
    cli(store, "clean", "t", "clean", "--redact", "Again")
    for name in ("t", "copy", "clean"):
        del world.sent[:]
        done = recorded(builder, store).invoke(Command(resume="yes"), thread(name), durability=durability)
        assert (done["log"], world.asked, world.sent) == (["answer 0", "yes", "queued"], ["draft"], ["answer 0"])
        assert [call.name for call in store.open(name).head().calls()] == ["llm", "send_mail", "send_mail"]


def test_a_subgraphs_finished_step_does_not_answer_a_later_one(store, world):
    def send(state):
        world.send_mail.invoke({"to": "ann"})

    builder = chain(Log, outer=chain(Log, first=send, ask=lambda s: {"log": [interrupt("?")]}, second=send).compile())
    graph = recorded(builder, store)
    graph.invoke({}, thread())
    recorded(builder, store).invoke(Command(resume="yes"), thread())
    assert world.sent == ["ann", "ann"]
    [inner] = set(store.open("t").branches()) - {"main"}
    assert [step for step, _, _ in listed(store.open("t"), inner)] == ["first", "second"]

    graph.invoke(None, before(graph, "outer"))
    assert (graph.invoke(Command(resume="no"), thread())["log"], world.sent) == (["no"], ["ann", "ann"])


def test_parallel_tasks_each_get_one_record(store, world):
    builder = chain(Log, plan=lambda s: {}).add_node("work", lambda to: {"log": [world.send_mail.invoke({"to": to})]})
    builder.add_conditional_edges("plan", lambda s: [Send("work", to) for to in s["topic"]])
    graph = recorded(builder, store)
    graph.invoke({"topic": "aab"}, thread())
    assert listed(store.open("t")) == [("work", "send_mail", False)] * 3
    graph.invoke(None, graph.update_state(before(graph, "plan"), {"topic": "aaac"}))
    assert sorted(world.sent) == list("aaabc")


def test_a_tool_that_asks_is_reused_only_for_the_same_answer(store, world):
    @tool
    def pay(amount: int) -> str:
        """Pay, if a person agrees."""
        return world.send_mail.func(f"{amount} {interrupt('Pay?')}")

    builder = chain(Log, node=lambda s: {"log": [pay.invoke({"amount": 5}), interrupt("Note?")]})
    graph = recorded(builder, store)
    for round, answer in enumerate(["yes", "yes", "half"]):
        asked = graph.invoke(None, before(graph, "node")) if round else graph.invoke({}, thread())
        assert asked["__interrupt__"][0].value == "Pay?"
        assert recorded(builder, store).invoke(Command(resume=answer), thread())["__interrupt__"][0].value == "Note?"
        assert recorded(builder, store).invoke(Command(resume="note"), thread())["log"] == ["queued", "note"]
    assert world.sent == ["5 yes", "5 half"]


def test_a_retry_asks_the_model_again_and_repeats_no_tool(store, world):
    def node(state):
        world.send_mail.invoke({"to": "ann"})
        if world.model.invoke("json").content == "answer 0":
            raise ConnectionError("unusable")

    builder = StateGraph(Log).add_node(node, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    recorded(builder.add_edge(START, "node"), store).invoke({}, thread())
    assert (world.asked, world.sent) == (["json", "json"], ["ann"])


def test_tasks_of_the_functional_api_are_recorded(store, world):
    @task
    def draft():
        return world.model.invoke("draft").content

    @entrypoint(checkpointer=GitStateSaver(store).record_calls())
    def flow(_):
        return [world.send_mail.invoke({"to": draft().result()}), interrupt("?")]

    flow.invoke({}, thread())
    assert (flow.invoke(Command(resume=1), thread()), world.sent) == (["queued", 1], ["answer 0"])
    assert sorted(name for _, name, _ in listed(store.open("t"))) == ["llm", "send_mail"]


KILLED = """
import os, sys, gitstate
from gitstate.integrations.langgraph import GitStateSaver
from support.graphs import thread
from support.mail_graph import World
world = World()
world.sent = type("Dying", (list,), {"append": lambda *_: os._exit(9)})()
graph = world.agent().compile(checkpointer=GitStateSaver(gitstate.Store(sys.argv[1])).record_calls())
graph.invoke({"messages": [("user", "mail ann")]}, thread(), durability="sync")
"""


def test_a_tool_that_a_kill_cut_short_waits_for_a_persons_word(store, world):
    tests = str(pathlib.Path(graphs.__file__).parents[1])
    killed = subprocess.run([sys.executable, "-c", KILLED, store.path], env={**os.environ, "PYTHONPATH": tests})
    assert killed.returncode == 9
    graph = recorded(world.agent(), store)
    graph.checkpointer.copy_thread("t", "copy")
    for config in (thread(), before(graph, "agent")):
        with pytest.raises(gitstate.EffectBlocked, match="outcome is unknown") as blocked:
            graph.invoke(None, config)
    assert store.open("t").summary().error == {"type": "EffectBlocked", "message": str(blocked.value)}

    [effect] = cli(store, "effects", "t", "--json").json
    cli(store, "effects", "t", "--done", effect["id"], "--result", '"arrived"')
    assert (graph.invoke(None, thread())["messages"][2].content, world.sent) == ("arrived", [])
    graph.invoke(None, thread("copy", gitstate_allow_effects=True))
    assert world.sent == ["ann"]


def test_a_step_whose_checkpoints_were_lost_is_not_made_twice(store, world):
    class Losing(GitStateSaver):
        def put(self, config, checkpoint, metadata, versions):
            return super().put(config, checkpoint, metadata, versions) if metadata["step"] < 0 else config

    world.agent().compile(checkpointer=Losing(store).record_calls()).invoke(MAIL, thread())
    assert len(recorded(world.agent(), store).invoke(None, thread())["messages"]) == 4
    assert (len(world.asked), world.sent) == (2, ["ann"])


def test_other_savers_and_plain_calls_are_left_alone(store, world):
    recorded(world.agent(), store)
    graph = world.agent().compile(checkpointer=GitStateSaver(store))
    graph.invoke(MAIL, thread())
    graph.invoke(None, before(graph, "agent"))
    world.send_mail.invoke({"to": world.model.invoke("hi").content})
    assert (len(world.sent), listed(store.open("t"))) == (3, [])


def test_redactions_apply_to_calls(tmp_path, world):
    with gitstate.Store(tmp_path / "redacting", redact=["ann"]) as store:
        recorded(world.agent(), store).invoke(MAIL, thread())
        calls = [call for snapshot in store.open("t").log() for call in snapshot.calls()]
        assert len(calls) == 3 and "ann" not in repr(calls)


@pytest.mark.parametrize("node", ["agent", "tools"])
def test_time_travel_does_not_repeat_a_tool_whose_record_was_dropped(store, world, node):
    graph = recorded(world.agent(), store)
    graph.invoke(MAIL, thread("t"))
    gitstate.drop_calls(store.open("t"))
    graph.invoke(MAIL, thread("t"))
    assert world.sent == ["ann", "ann"]  # another turn

    past = before(graph, node)
    for config in (past, thread("t")):  # the second resumes the branch that the first began
        with pytest.raises(gitstate.EffectBlocked, match="lacks the record"):
            recorded(world.agent(), store).invoke(None, config)
    assert len(world.sent) == 2
    graph.invoke(None, {"configurable": {"thread_id": "t", "gitstate_allow_effects": True}})
    assert len(world.sent) == 3


def test_a_dropped_call_that_is_behind_the_graph_holds_nothing_back(store, world):
    def chat(state):
        return {"log": [world.send_mail.invoke({"to": interrupt("To whom?")})]}

    graph = recorded(StateGraph(Log).add_node(chat).add_edge(START, "chat").add_edge("chat", "chat"), store)
    graph.invoke({"log": []}, thread("t"))
    for _ in range(2):
        graph.invoke(Command(resume="ann"), thread("t"))
        gitstate.drop_calls(store.open("t"))
    assert world.sent == ["ann", "ann"]


def test_a_cleaned_copy_does_not_repeat_a_tool_whose_arguments_were_redacted(store, world):
    address = ["ann@example.com"]

    def offer(state):
        return {"log": [world.send_mail.invoke({"to": address[0]}), interrupt("Next?")]}

    graph = recorded(StateGraph(Log).add_node(offer).add_edge(START, "offer"), store)
    graph.invoke({"log": []}, thread("t"))
    cli(store, "clean", "t", "clean", "--redact", "ann@")
    with pytest.raises(gitstate.EffectBlocked, match="redacted"):
        graph.invoke(Command(resume="yes"), thread("clean"))
    address[0] = "bob@example.org"
    graph.invoke(Command(resume="yes"), thread("clean"))
    assert world.sent == ["ann@example.com", "bob@example.org"]


def test_the_copy_that_begins_time_travel_is_no_difference(store, world):
    graph = recorded(world.agent(), store)
    graph.invoke({"messages": [("user", "hello")]}, thread("t"))
    graph.invoke(None, {"configurable": {**before(graph, "agent")["configurable"], "gitstate_fresh": True}})
    run = store.open("t")
    assert gitstate.compare(run, run.head("fork-1")).first.cause == "model_answer"


def test_settling_an_effect_says_how_a_thread_goes_on(store, world):
    @tool
    def pay() -> str:
        """Pay."""
        raise TimeoutError

    builder = StateGraph(Log).add_node("bill", lambda state: {"log": [pay.invoke({})]}).add_edge(START, "bill")
    with pytest.raises(TimeoutError):
        recorded(builder, store).invoke({"log": []}, thread("t"))
    row = cli(store, "effects", "t").out.splitlines()[1].split()
    assert row[1:] == ["pay", "bill"]
    assert "invoking the graph" in cli(store, "effects", "t", "--done", row[0], "--result", '"paid"').err
    assert recorded(builder, store).invoke(None, thread("t")) == {"log": ["paid"]}
