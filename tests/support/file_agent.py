"""A coding agent with one tool, a shell. It asks gitstate before each command if $COVERED is set."""

import json
import os
import subprocess
import urllib.request


def post(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)


def ask(messages):
    body = {"model": "m", "messages": messages, "stream": "STREAM" in os.environ}
    with post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body) as answer:
        if not body["stream"]:
            return json.load(answer)["choices"][0]["message"]
        events = [json.loads(line[5:]) for line in answer if line.startswith(b"data: {")]
    pieces = (choice["delta"].get("content") or "" for event in events for choice in event["choices"])
    return {"role": "assistant", "content": "".join(pieces)}


def shell(command):
    def run():
        return subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout

    if "COVERED" not in os.environ:
        return run()
    recorder = os.environ["GITSTATE_RECORDER"]
    told = json.load(post(recorder + "/tools/begin", {"name": "shell", "arguments": {"command": command}}))
    if told["action"] != "run":
        return told["result"]
    post(recorder + "/tools/end", {"id": told["id"], "result": (result := run())}).close()
    return result


messages = [{"role": "user", "content": f"Work in {os.environ['PWD']}."}]
while (message := ask(messages))["content"] != "done":
    messages.append(message)
    for call in message.get("tool_calls") or ():
        result = shell(json.loads(call["function"]["arguments"])["command"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    if not message.get("tool_calls"):
        messages.append({"role": "user", "content": shell(message["content"])})
