"""A loop of one's own, which runs one tool as a tool and the other as a bare function."""

import world
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI


@tool
def weather(city: str):
    """The forecast."""
    return world.forecast(city)


@tool
def send_email(to: str):
    """Send the plan."""
    return world.send(to)


model, messages = ChatOpenAI(model="gpt-test", max_retries=0).bind_tools([weather, send_email]), [world.PROMPT]
while (answer := model.invoke(messages)).tool_calls:
    [call] = answer.tool_calls
    result = weather.invoke(call["args"]) if call["name"] == "weather" else send_email.func(**call["args"])
    messages += [answer, {"role": "tool", "tool_call_id": call["id"], "content": str(result)}]
