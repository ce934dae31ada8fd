"""deepagents, with some files in the graph's state and some on disk."""

import world
from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, FilesystemBackend, StateBackend
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command


def send_email(to: str):
    """Send the plan."""
    return world.send(to)


agent = create_deep_agent(
    ChatOpenAI(model="gpt-test", max_retries=0, use_responses_api=True),
    [send_email],
    backend=CompositeBackend(StateBackend(), {"/disk/": FilesystemBackend(".", virtual_mode=True)}),
    interrupt_on={"send_email": True},
    checkpointer=InMemorySaver(),
)
config = {"configurable": {"thread_id": "1"}}
agent.invoke({"messages": [world.PROMPT]}, config)
state = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
print(state["files"]["/notes.txt"]["content"], state["messages"][-1].text)
