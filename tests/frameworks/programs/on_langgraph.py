import asyncio
from typing import Annotated

import world
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, tool
from langchain_openai import ChatOpenAI
from langgraph.prebuilt import InjectedState, ToolNode, create_react_agent
from langgraph.types import Command

model = ChatOpenAI(model="gpt-test", max_retries=0, use_responses_api=False)


@tool(response_format="content_and_artifact")
def weather(city: str, state: Annotated[dict, InjectedState]):
    """The forecast."""
    found = world.forecast(city)
    return str(found), found


class Book(BaseTool):
    name: str = "book"
    description: str = "Book seats."

    def _run(self, seats: int, run_manager=None):
        return world.reserve(seats)


@tool
def lookup(term: str):
    """Look a term up."""
    return world.define(term)


@tool
def send_email(to: str, call_id: Annotated[str, InjectedToolCallId]):
    """Send the plan."""
    return Command(update={"messages": [ToolMessage(world.send(to), tool_call_id=call_id)]})


@tool("expert")
async def async_expert(request: str):
    """Ask an expert."""
    world.ran("expert")
    return (await create_agent(model, [lookup]).ainvoke({"messages": [request]}))["messages"][-1].content


@wrap_tool_call
def explain(request, handler):
    try:
        return handler(request)
    except world.SoldOut as error:
        return ToolMessage(f"{error} ({error.seats})", tool_call_id=request.tool_call["id"])


async def stream(agent):
    events = [event async for event in agent.astream_events({"messages": [world.PROMPT]})]
    print(sorted({event["name"] for event in events if event["event"] == "on_tool_end"} - {"lookup"}))
    return events[-1]["data"]["output"]


if world.MODE == "deepagents":
    from deepagents import create_deep_agent

    expert = {"name": "expert", "description": "An expert.", "system_prompt": "Answer.", "tools": [lookup]}
    agent = create_deep_agent(model, [weather, Book(), send_email], subagents=[expert], middleware=[explain])
    state = agent.invoke({"messages": [world.PROMPT]})
    print({path: file["content"] for path, file in state["files"].items()})
else:
    tools = ToolNode([weather, Book(), async_expert, send_email], handle_tool_errors=(world.SoldOut,))
    state = asyncio.run(stream(create_react_agent(model, tools)))
print([message.artifact.day.year for message in state["messages"] if getattr(message, "artifact", None)])
print(state["messages"][-1].content)
