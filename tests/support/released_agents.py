"""Agents that the last release runs as a script, `released_agents.py STORE`, and that today's code then takes up."""

import os
import signal
import sys

import anthropic
import openai
import pydantic

import gitstate
from gitstate.integrations.langgraph import GitStateSaver
from support import graphs

MESSAGES = [{"role": "user", "content": "Name a tea."}]


class Verdict(pydantic.BaseModel):
    label: str
    note: str = ""


@gitstate.step
def ask(ctx, topic):
    ctx.append("outputs/notes", ctx.llm(f"{ctx.get('goal')}: {topic}", max_tokens=50).text)


@gitstate.step
def use_sdks(ctx):
    chat = openai.OpenAI(api_key="made-up", http_client=ctx.http_client(), default_query={"api-version": "1"}).chat
    message = chat.completions.create(model="m", messages=MESSAGES, temperature=0).choices[0].message
    again = chat.completions.create(model="m", messages=[*MESSAGES, message, *MESSAGES], stream=True)
    claude = anthropic.Anthropic(api_key="made-up", http_client=ctx.http_client()).messages
    ctx.set("outputs/message", message)
    ctx.set("outputs/streamed", "".join(part.delta.content or "" for chunk in again for part in chunk.choices))
    ctx.set("outputs/claude", claude.create(model="m", messages=MESSAGES, max_tokens=50).content[0].text)
    ctx.set("outputs/verdict", ctx.llm("Judge it.", returns=Verdict).value)


@gitstate.step
def pay(ctx, what):
    ctx.call("pay", lambda what: ctx.deps.append(what), what, effect=True)


@gitstate.workflow(rules={"outputs/notes": "append"})
def order(flow):
    flow.parallel(ask.bind(topic) for topic in ("green", "black"))
    flow.run(use_sdks)
    flow.run(pay, "deposit")
    if flow.wait("approval", ask="Pay the rest?"):
        flow.run(pay, "rest")


def approval(store):
    return graphs.approval().compile(checkpointer=GitStateSaver(store))


def write(path):
    with gitstate.Store(path) as store:
        order.start(store, "waiting", {"goal": "Tea"}, deps=[])
        order.fork(store, "waiting", at="ask#1", branch="coffee", set={"goal": "Coffee"}, deps=[])
        order.start(store, "answered", {"goal": "Tea"}, deps=[]).send("approval", True)
        approval(store).invoke({"log": []}, graphs.thread("thread"))
    run = gitstate.Store(path).create("killed", {"counts": []})
    for number in range(20):
        run.commit("main", "count", append={"counts": number}, calls=[{"name": "next", "response": number}])
    os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    assert not hasattr(gitstate, "RunSummary"), "this is not the last release"
    write(sys.argv[1])
