import world
from smolagents import CodeAgent, OpenAIModel, Tool, ToolCallingAgent, tool


@tool
def weather(city: str) -> object:
    """The forecast.

    Args:
        city: Where.
    """
    return world.forecast(city)


class Book(Tool):
    name, description, output_type = "book", "Book seats.", "string"
    inputs = {"seats": {"type": "integer", "description": "How many."}}  # noqa: RUF012

    def forward(self, seats):
        return world.reserve(seats)


@tool
def lookup(term: str) -> dict:
    """Look a term up.

    Args:
        term: What.
    """
    return world.define(term)


@tool
def send_email(to: str) -> str:
    """Send the plan.

    Args:
        to: Whom.
    """
    return world.send(to)


model = OpenAIModel("gpt-test")
expert = ToolCallingAgent([lookup], model, name="expert", description="An expert.", verbosity_level=-1)
kind = CodeAgent if world.MODE == "code" else ToolCallingAgent
agent = kind(
    [weather, Book(), send_email],
    model,
    managed_agents=[expert],
    verbosity_level=-1,
    stream_outputs=world.MODE == "code",
)
answer = agent.run(world.PROMPT)
print()  # streaming leaves a line open
print([weather("Nice").day.year])
print(answer)
