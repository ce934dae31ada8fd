import asyncio

import world
from pydantic import BaseModel
from pydantic_ai import Agent, FunctionToolset, ModelRetry, RunContext, ToolReturn


class Plan(BaseModel):
    answer: str


def email(to: str):
    """Send the plan."""
    return ToolReturn(world.send(to), metadata={"queued": (1, 2)})


def lookup(term: str):
    """Look a term up."""
    return world.define(term)


model = "openai-responses:gpt-test" if world.MODE == "stream" else "openai-chat:gpt-test"
agent = Agent(model, output_type=Plan, toolsets=[FunctionToolset([email]).prefixed("send")])


@agent.instructions
def skies(context: RunContext[dict]):
    return f"So far: {context.deps}"


@agent.tool
def weather(context: RunContext[dict], city: str):
    """The forecast."""
    found = world.forecast(city)
    context.deps["sky"] = found.sky
    return found


@agent.tool_plain
async def book(seats: int):
    """Book seats."""
    try:
        return world.reserve(seats)
    except world.SoldOut as error:
        raise ModelRetry(str(error)) from error


@agent.tool_plain
async def expert(request: str):
    """Ask an expert."""
    world.ran("expert")
    return (await Agent(model, tools=[lookup]).run(request)).output


async def stream():
    async with agent.run_stream(world.PROMPT, deps={}) as result:
        return result, await result.get_output()


if world.MODE == "stream":
    result, plan = asyncio.run(stream())
else:
    result = agent.run_sync(world.PROMPT, deps={})
    plan = result.output
parts = [part for message in result.all_messages() for part in message.parts if part.part_kind == "tool-return"]
print([part.metadata for part in parts])
print([part.content.day.year for part in parts if isinstance(part.content, world.Forecast)])
print(plan.answer)
