import world
from pydantic_ai import Agent


def send_email(to: str):
    """Send the plan."""
    return world.send(to)


print(Agent("openai-chat:gpt-test", output_type=send_email).run_sync(world.PROMPT).output)
