"""Recorded commands in tests: a real child with a clean environment, or a client in this process."""

import contextlib
import http.client
import json
import os
import pathlib
import sys
from urllib.parse import urlsplit

from gitstate._commands.child import Ended
from support.model import Answer

AGENT = [sys.executable, "-SI", str(pathlib.Path(__file__).with_name("mail_agent.py"))]
KEY = "made-up-key-7f3a91"


def clean_environment(model, **more):
    """Every vendor's variable leads to the mock, so no test can reach a vendor."""
    urls = {"OPENAI_BASE_URL": model.url, "ANTHROPIC_BASE_URL": model.origin, "GOOGLE_GEMINI_BASE_URL": model.origin}
    return {"PATH": os.environ["PATH"], "OPENAI_API_KEY": KEY, "TASK": "Tell Ann the stock.", **urls, **more}


def shop(body):
    """A model that looks the stock up, mails it, and says what it found."""
    results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
    if len(results) < 2:
        return Answer(tool_calls=[[("lookup", {"item": "tea"}), ("send", {"to": "ann"})][len(results)]])
    return f"Done: {results[0]}"


def step_names(run, branch="main"):
    return [snapshot.step.name for snapshot in reversed(run.log(branch))][1:]


class Client:
    """Stands in for a command: talks to an execution's proxy from this process."""

    def __init__(self, execution):
        self.execution = execution
        self.outcome = None
        self._connections = []

    def open(self, url, body, method="POST", headers=None):
        parts = urlsplit(url)
        connection = http.client.HTTPConnection(parts.netloc, timeout=60)
        self._connections.append(connection)
        content = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        sent = {"content-type": "application/json", "authorization": f"Bearer {KEY}", **(headers or {})}
        connection.request(method, parts.path + (f"?{parts.query}" if parts.query else ""), content, sent)
        return connection

    def post(self, path, body, variable="OPENAI_BASE_URL", **options):
        response = self.open(self.execution.base_urls[variable] + path, body, **options).getresponse()
        return response.status, response.read()

    def stream(self, body):
        return self.open(self.execution.base_urls["OPENAI_BASE_URL"] + "/chat/completions", {**body, "stream": True})

    def chat(self, *messages, status=200, headers=None, **settings):
        messages = [{"role": "user", "content": each} if isinstance(each, str) else each for each in messages]
        found, body = self.post("/chat/completions", {"model": "m", "messages": messages, **settings}, headers=headers)
        assert found == status, body
        return json.loads(body)["choices"][0]["message"] if status == 200 else json.loads(body)

    def route(self, path, status=200, **body):
        response = self.open(self.execution.recorder_url + path, body).getresponse()
        document = json.load(response)
        assert response.status == status, document
        return document

    def begin(self, name, arguments, **more):
        return self.route("/tools/begin", name=name, arguments=arguments, **more)

    def tool(self, name, arguments, result, **more):
        """What the agent gets: `result` if the tool is let run."""
        told = self.begin(name, arguments, **more)
        if told["action"] == "run":
            self.route("/tools/end", id=told["id"], result=result)
        return result if told["action"] == "run" else told.get("result", told)

    def hang_up(self):
        for connection in self._connections:
            connection.close()


@contextlib.contextmanager
def client_of(execution):
    """Afterwards the client has the `outcome`."""
    client = Client(execution)
    with execution:
        try:
            yield client
        finally:
            client.hang_up()
        client.outcome = execution.finish(Ended(0, None, "", "", b"", False))
