import asyncio

import world
from agents import Agent, Runner, function_tool


@function_tool(timeout=3)
async def slow():
    """Never ends."""
    world.ran("slow")
    await asyncio.sleep(600)


@function_tool(needs_approval=True)
def send_email(to: str):
    """Send the plan."""
    return world.send(to)


agent = Agent("planner", model="gpt-test", tools=[slow, send_email])
result = Runner.run_sync(agent, world.PROMPT)
state, [question] = result.to_state(), result.interruptions
print("asked:", question.name)
state.approve(question)
print(Runner.run_sync(agent, state).final_output)
