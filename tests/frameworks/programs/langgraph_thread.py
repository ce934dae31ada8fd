"""A deep agent on GitStateSaver. It starts, resumes or goes back, in a process each, and prints its last answer."""

import asyncio
import os
import sys

import world
from deepagents import create_deep_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.types import Command

sys.path += os.environ["GITSTATE_PATHS"].split(os.pathsep)
import gitstate
from gitstate.integrations.langgraph import GitStateSaver

folder, api, action = sys.argv[1:]
models = {
    "chat": lambda: ChatOpenAI(model="gpt-test", max_retries=0, use_responses_api=False),
    "responses": lambda: ChatOpenAI(model="gpt-test", max_retries=0, use_responses_api=True),
    "anthropic": lambda: ChatAnthropic(model="claude-test", max_retries=0, max_tokens=100),
}


@tool(response_format="content_and_artifact")
def weather(city: str):
    """The forecast."""
    found = world.forecast(city)
    return str(found), found.day


@tool
def lookup(term: str):
    """Look a term up."""
    return world.define(term)


@tool
def send_email(to: str):
    """Send the plan."""
    return world.send(to)


async def stream(*given):
    async for _ in agent.astream(*given, stream_mode="messages"):
        pass


with gitstate.Store(folder) as store:
    agent = create_deep_agent(
        models[api](),
        [weather, send_email],
        subagents=[{"name": "expert", "description": "An expert.", "system_prompt": "Answer.", "tools": [lookup]}],
        interrupt_on={"send_email": True},
        checkpointer=GitStateSaver(store).record_calls(),
    )
    config = {"configurable": {"thread_id": "trip"}}
    approval = Command(resume={"decisions": [{"type": "approve"}]})
    if action == "start":
        asyncio.run(stream({"messages": [world.PROMPT]}, config))
    elif action == "resume":
        agent.invoke(approval, config)
    else:
        agent.invoke(None, [state for state in agent.get_state_history(config) if "model" in state.next][-1].config)
        asyncio.run(stream(approval, config))
    state = agent.get_state(config).values
    print(state["messages"][-1].text, list(state["files"]))
