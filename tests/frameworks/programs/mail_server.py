import dataclasses

import world
from mcp.server import MCPServer

server = MCPServer("trip")


@server.tool()
def weather(city: str) -> dict[str, object]:
    """The forecast."""
    return dataclasses.asdict(world.forecast(city))


@server.tool()
def book(seats: int) -> str:
    """Book seats."""
    return world.reserve(seats)


@server.tool()
def send_email(to: str) -> str:
    """Send the plan."""
    return world.send(to)


server.run()
