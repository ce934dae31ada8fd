"""A loop of one's own on each vendor's SDK. Its tools are those of an MCP server, behind `gitstate wrap-mcp`."""

import asyncio
import json
import os
import sys

import world
from mcp import Client, StdioServerParameters


async def on_openai(tools, call):
    import openai

    client, items = openai.AsyncOpenAI(), [{"role": "user", "content": world.PROMPT}]
    offered = [{"type": "function", "name": tool.name, "parameters": tool.input_schema} for tool in tools]
    while True:
        async with client.responses.stream(model="gpt-test", input=items, tools=offered) as stream:
            response = await stream.get_final_response()
        asked = [item for item in response.output if item.type == "function_call"]
        if not asked:
            return response.output_text
        for item in asked:
            output = await call(item.name, json.loads(item.arguments))
            items.append(item.model_dump(include={"type", "call_id", "name", "arguments"}))
            items.append({"type": "function_call_output", "call_id": item.call_id, "output": output})


async def on_anthropic(tools, call):
    import anthropic

    client, messages = anthropic.Anthropic(), [{"role": "user", "content": world.PROMPT}]
    offered = [{"name": tool.name, "input_schema": tool.input_schema} for tool in tools]
    while True:
        with client.messages.stream(model="claude-test", max_tokens=100, messages=messages, tools=offered) as stream:
            message = stream.get_final_message()
        asked = [block for block in message.content if block.type == "tool_use"]
        if not asked:
            return message.content[0].text
        outputs = await asyncio.gather(*(call(block.name, block.input) for block in asked))
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": output}
            for block, output in zip(asked, outputs, strict=True)
        ]
        messages += [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]


async def on_gemini(tools, call):
    from google import genai

    client = genai.Client()
    offered = [{"name": tool.name, "parameters_json_schema": tool.input_schema} for tool in tools]
    chat = client.aio.chats.create(model="gemini-test", config={"tools": [{"function_declarations": offered}]})
    response = await chat.send_message(world.PROMPT)
    while response.function_calls:
        part = genai.types.Part.from_function_response
        results = [part(name=f.name, response={"output": await call(f.name, f.args)}) for f in response.function_calls]
        response = await chat.send_message(results)
    return response.text


async def main():
    command, *arguments = [*json.loads(os.environ["WRAP_MCP"]), sys.executable, "mail_server.py"]
    passed = {name: os.environ[name] for name in ("TOOL_LOG", "SKY") if name in os.environ}
    async with Client(StdioServerParameters(command=command, args=arguments, env=passed)) as server:

        async def call(name, arguments):
            result = await server.call_tool(name, arguments)
            if name == "weather":
                print([int(result.structured_content["day"][:4])])
            return f"failed: {result.content[0].text}" if result.is_error else result.content[0].text

        print(await globals()[f"on_{world.MODE}"]((await server.list_tools()).tools, call))


asyncio.run(main())
