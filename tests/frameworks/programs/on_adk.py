import asyncio
import dataclasses

import world
from google.adk.agents import Agent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.runners import InMemoryRunner
from google.adk.tools import ToolContext
from google.adk.tools.agent_tool import AgentTool
from google.genai import types


def weather(city: str, tool_context: ToolContext):
    """The forecast."""
    found = world.forecast(city)
    tool_context.state["sky"], tool_context.state["day"] = found.sky, found.day
    return {**dataclasses.asdict(found), "day": str(found.day)}


async def book(seats: int):
    """Book seats."""
    return world.reserve(seats)


def lookup(term: str):
    """Look a term up."""
    return world.define(term)


def send_email(to: str):
    """Send the plan."""
    return world.send(to)


def explain(tool, args, tool_context, error):
    return {"error": str(error), "seats": error.seats}


if world.MODE == "litellm":
    from google.adk.models.lite_llm import LiteLlm

    model, streaming = LiteLlm(model="openai/gpt-test"), StreamingMode.NONE
else:
    model, streaming = "gemini-2.5-flash", StreamingMode.SSE
agent = Agent(
    name="planner",
    model=model,
    instruction="The sky is {sky?}.",
    tools=[weather, book, AgentTool(Agent(name="expert", model=model, tools=[lookup]))],
    sub_agents=[Agent(name="mailer", model=model, tools=[send_email])],
    on_tool_error_callback=explain,
)


async def main():
    runner = InMemoryRunner(agent, app_name="trip")
    session = await runner.session_service.create_session(app_name="trip", user_id="ann")
    events = runner.run_async(
        user_id="ann",
        session_id=session.id,
        new_message=types.Content(role="user", parts=[types.Part(text=world.PROMPT)]),
        run_config=RunConfig(streaming_mode=streaming),
    )
    last = [event async for event in events][-1]
    session = await runner.session_service.get_session(app_name="trip", user_id="ann", session_id=session.id)
    print([session.state["day"].year])
    print(last.content.parts[0].text)


asyncio.run(main())
