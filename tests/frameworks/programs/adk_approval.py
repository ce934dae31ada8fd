import asyncio

import world
from google.adk.agents import Agent
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool
from google.genai import types


def send_email(to: str):
    """Send the plan."""
    return world.send(to)


async def main():
    agent = Agent(name="planner", model="gemini-2.5-flash", tools=[FunctionTool(send_email, require_confirmation=True)])
    runner = InMemoryRunner(agent, app_name="trip")
    session = await runner.session_service.create_session(app_name="trip", user_id="ann")

    async def say(**part):
        message = types.Content(role="user", parts=[types.Part(**part)])
        return [event async for event in runner.run_async(user_id="ann", session_id=session.id, new_message=message)]

    question = [call for event in await say(text=world.PROMPT) for call in event.get_function_calls()][-1]
    print("asked:", question.args["originalFunctionCall"]["name"])
    answer = types.FunctionResponse(id=question.id, name=question.name, response={"confirmed": True})
    print((await say(function_response=answer))[-1].content.parts[0].text)


asyncio.run(main())
