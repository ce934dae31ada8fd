import os

import world
from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel


class Outcome(BaseModel):
    """How it went."""

    sent: bool


@tool
def send_email(to: str):
    """Send the plan."""
    return world.send(to) if interrupt({"send to": to}) == "yes" else "not sent"


model = ChatOpenAI(model="gpt-test", max_retries=0)
agent = create_agent(model, [send_email], checkpointer=InMemorySaver(), response_format=Outcome)
config = {"configurable": {"thread_id": "1"}}
print(agent.invoke({"messages": [world.PROMPT]}, config)["__interrupt__"][0].value)
print(repr(agent.invoke(Command(resume=os.environ.get("APPROVE", "yes")), config)["structured_response"]))
