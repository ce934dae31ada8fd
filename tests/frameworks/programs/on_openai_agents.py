import asyncio
import dataclasses
import json

import world
from agents import Agent, FunctionTool, RunContextWrapper, Runner, function_tool, set_default_openai_api


@dataclasses.dataclass
class Trip:
    skies: list


@function_tool
def weather(context: RunContextWrapper[Trip], city: str):
    """The forecast."""
    found = world.forecast(city)
    context.context.skies.append(found.sky)
    return found


@function_tool(failure_error_function=lambda context, error: f"{error!r} ({error.seats})")
async def book(seats: int):
    """Book seats."""
    return world.reserve(seats)


@function_tool
def lookup(term: str):
    """Look a term up."""
    return world.define(term)


async def send(context, arguments):
    return world.send(json.loads(arguments)["to"])


send_email = FunctionTool("send_email", "Send.", {"type": "object", "properties": {"to": {"type": "string"}}}, send)
expert = Agent(name="expert", model="gpt-test", tools=[lookup]).as_tool("expert", "Ask an expert.")
mailer = Agent(name="mailer", model="gpt-test", tools=[send_email])
agent = Agent(
    name="planner",
    model="gpt-test",
    instructions=lambda context, agent: f"Skies so far: {context.context.skies}",
    tools=[weather, book, expert],
    handoffs=[mailer],
)


async def stream():
    result = Runner.run_streamed(agent, world.PROMPT, context=Trip([]))
    print(len([event async for event in result.stream_events() if event.type == "run_item_stream_event"]))
    return result


if world.MODE == "stream":
    result = asyncio.run(stream())
else:
    set_default_openai_api("chat_completions")
    result = Runner.run_sync(agent, world.PROMPT, context=Trip([]))
outputs = [item.output for item in result.new_items if item.type == "tool_call_output_item"]
print([output.day.year for output in outputs if isinstance(output, world.Forecast)])
print(result.final_output)
