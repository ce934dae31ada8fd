"""A tool-using agent with no dependency, steered by its environment. Each tool that really runs is noted in ran.txt.

COVERED lists the tools that go through the recorder's routes. SYSTEM, TASK, STOCK, STREAM and EXIT change what it does.
"""

import http.client
import json
import os
import sys
from urllib.parse import urlsplit

get = os.environ.get


def post(url, body):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc)
    headers = {"content-type": "application/json", "authorization": f"Bearer {get('OPENAI_API_KEY', 'none')}"}
    connection.request("POST", parts.path, json.dumps(body), headers)
    response = connection.getresponse()
    if response.status != 200:
        sys.exit(f"HTTP {response.status}: {response.read().decode()}")
    return response


def ask(messages):
    body = {"model": "m", "temperature": 0.9, "messages": messages, "stream": bool(get("STREAM"))}
    response = post(get("OPENAI_BASE_URL") + "/chat/completions", body)
    if not get("STREAM"):
        return json.load(response)["choices"][0]["message"]
    message, calls = {"role": "assistant", "content": ""}, {}
    for line in response:
        if line.startswith(b"data: {"):
            delta = json.loads(line[6:])["choices"][0]["delta"]
            message["content"] += delta.get("content") or ""
            for part in delta.get("tool_calls", ()):
                if "id" in part:
                    calls[part["index"]] = part
                    note(f"saw {part['function']['name']}", "saw.txt")
                else:
                    calls[part["index"]]["function"]["arguments"] += part["function"]["arguments"]
    return {**message, "tool_calls": list(calls.values())} if calls else message


def note(text, file="ran.txt"):
    with open(file, "a") as notes:
        print(text, file=notes)


def run(name, arguments):
    note(name)
    return {"stock": int(get("STOCK", "3"))} if name == "lookup" else f"sent to {arguments['to']}"


def use(name, arguments):
    if name not in get("COVERED", "lookup,send").split(","):
        return run(name, arguments)
    recorder = get("GITSTATE_RECORDER")
    told = json.load(post(recorder + "/tools/begin", {"name": name, "arguments": arguments}))
    if told["action"] == "stop":
        sys.exit(told["message"])
    if told["action"] == "return":
        return told["result"]
    result = run(name, arguments)
    post(recorder + "/tools/end", {"id": told["id"], "result": result}).read()
    return result


def main():
    task = get("TASK") or sys.stdin.read()
    messages = [{"role": "system", "content": get("SYSTEM", "Be brief.")}, {"role": "user", "content": task}]
    while calls := (message := ask(messages)).get("tool_calls"):
        messages.append(message)
        for call in calls:
            result = use(call["function"]["name"], json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
    print(message["content"])
    sys.exit(int(get("EXIT", "0")))


if __name__ == "__main__":
    main()
