"""LangGraph graphs that the checkpointer's tests share, in this process and in others."""

import operator
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Send, interrupt


def thread(name="t", **more):
    return {"configurable": {"thread_id": name, **more}}


def put(saver, values, config=None, **metadata):
    """Store a checkpoint that holds `values`, after the one that `config` names."""
    checkpoint = {**empty_checkpoint(), "channel_values": values, "channel_versions": dict.fromkeys(values, 1)}
    return saver.put(config or thread(checkpoint_ns=""), checkpoint, metadata, checkpoint["channel_versions"])


def values_of(saver, config=None):
    return saver.get_tuple(config or thread()).checkpoint["channel_values"]


def chain(schema, **nodes):
    builder = StateGraph(schema).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes)))


class Log(TypedDict, total=False):
    topic: str
    log: Annotated[list, operator.add]


def chat():
    def answer(state):
        return {"messages": [AIMessage(f"You said {state['messages'][-1].content}", id=f"a{len(state['messages'])}")]}

    return chain(MessagesState, answer=answer)


def essay():
    return chain(Log, plan=lambda s: {"log": [f"plan {s['topic']}"]}, write=lambda s: {"log": [f"write {s['topic']}"]})


def approval():
    """Waits for an answer inside a subgraph."""
    inner = chain(Log, draft=lambda s: {"log": ["draft"]}, ask=lambda s: {"log": [interrupt("Send it?")]})
    return chain(Log, review=inner.compile(), send=lambda s: {"log": ["sent"]})


def fan_out():
    builder = chain(Log, plan=lambda s: {"log": ["plan"]}).add_node("work", lambda n: {"log": [n]})
    return builder.add_conditional_edges("plan", lambda s: [Send("work", n) for n in range(4)]).add_edge("work", END)


def concatenate(items, writes):
    return [*items, *(item for write in writes for item in write)]


def deltas(snapshot_frequency=1000):
    class Deltas(TypedDict):
        log: Annotated[list, DeltaChannel(concatenate, snapshot_frequency=snapshot_frequency)]

    builder = StateGraph(Deltas)
    for name in ("left", "right", "join"):
        builder.add_node(name, lambda s, name=name: {"log": [f"{name} {len(s['log'])}"]})
    return builder.add_edge(START, "left").add_edge(START, "right").add_edge(["left", "right"], "join")
