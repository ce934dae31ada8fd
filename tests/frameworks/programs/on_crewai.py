import asyncio

import world
from crewai import LLM, Agent, Crew, Task
from crewai.tools import BaseTool, tool


@tool("Weather")
def weather(city: str):
    """The forecast."""
    return world.forecast(city)


class Book(BaseTool):
    name: str = "book"
    description: str = "Book seats."

    def _run(self, seats: int):
        return world.reserve(seats)


class Lookup(BaseTool):
    name: str = "lookup"
    description: str = "Look a term up."

    async def _run(self, term: str):
        return world.define(term)


@tool("Send Email")
async def send_email(to: str):
    """Send the plan."""
    return world.send(to)


llm = LLM(model="openai/gpt-test", stream=world.MODE == "stream")
tools = [weather, Book(), send_email]
planner = Agent(role="planner", goal="Plan.", backstory="None.", llm=llm, tools=tools, allow_delegation=True)
expert = Agent(role="expert", goal="Answer.", backstory="None.", llm=llm, tools=[Lookup()])
crew = Crew(agents=[planner, expert], tasks=[Task(description=world.PROMPT, expected_output="A plan.", agent=planner)])
answer = asyncio.run(crew.akickoff()) if world.MODE == "stream" else crew.kickoff()
print([weather.run(city="Nice").day.year])
print(answer.raw)
