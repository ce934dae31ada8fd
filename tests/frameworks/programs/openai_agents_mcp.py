"""An MCP server's tools, which the adapter covers whether or not the wrapper does too."""

import asyncio
import json
import os
import sys

import world
from agents import Agent, Runner
from agents.mcp import MCPServerStdio


async def main():
    wrapper = json.loads(os.environ["WRAP_MCP"]) if world.MODE == "wrapped" else []
    command, *arguments = [*wrapper, sys.executable, "mail_server.py"]
    parameters = {"command": command, "args": arguments, "env": {"TOOL_LOG": os.environ["TOOL_LOG"]}}
    async with MCPServerStdio(parameters, client_session_timeout_seconds=300) as server:
        print((await Runner.run(Agent("planner", model="gpt-test", mcp_servers=[server]), world.PROMPT)).final_output)


asyncio.run(main())
