"""A command that knows nothing of gitstate but its two tool routes: `agent.py chain STEPS`, `agent.py loop TURNS URL`.

The chain exits with 1 if its work is spoilt. In the loop, each turn is a model call and a tool that writes a file.
"""

import json
import os
import socket
import sys


def post(url, body):
    """By hand, since importing an HTTP client would take longer than the whole run."""
    address, _, path = url.removeprefix("http://").partition("/")
    host, port = address.split(":")
    data = json.dumps(body).encode()
    head = f"POST /{path} HTTP/1.1\r\nhost: {address}\r\ncontent-type: application/json\r\nconnection: close\r\n"
    with socket.create_connection((host, int(port))) as connection, connection.makefile("rb") as reply:
        connection.sendall(
            f"{head}authorization: Bearer made-up\r\ncontent-length: {len(data)}\r\n\r\n".encode() + data
        )
        text = reply.read().partition(b"\r\n\r\n")[2].decode()
    return json.JSONDecoder().raw_decode(text, text.index("{"))[0]


def ask(messages, **more):
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    return post(url, {"model": "stand-in", "messages": messages, **more})["choices"][0]["message"]


def save(step, text):
    fetched = post(sys.argv[3] + "/tool", {"step": step})
    with open(f"part-{step}.txt", "w") as file:
        print(text, fetched, file=file)
    return f"Step {step + 1}: {text} {fetched}"


def use(call):
    recorder, arguments = os.environ["GITSTATE_RECORDER"], json.loads(call["function"]["arguments"])
    told = post(recorder + "/tools/begin", {"name": "save", "arguments": arguments, "call_id": call["id"]})
    if told["action"] != "run":
        return told["result"]
    result = save(**arguments)
    post(recorder + "/tools/end", {"id": told["id"], "result": result})
    return result


def loop(turns):
    messages = [{"role": "user", "content": "Step 0: begin."}]
    for _ in range(turns):
        message = ask(messages, tools=[{"type": "function", "function": {"name": "save"}}])
        call = message["tool_calls"][0]
        messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": use(call)}]


def chain(steps):
    work = "begin"
    for step in range(steps):
        work = ask([{"role": "user", "content": f"Step {step}: {work}"}])["content"]
    sys.exit("spoilt" in work)


if __name__ == "__main__":
    {"chain": chain, "loop": loop}[sys.argv[1]](int(sys.argv[2]))
