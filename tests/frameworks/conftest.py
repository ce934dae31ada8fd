"""Real agents under the real command, against a scripted model that speaks all four protocols."""

import json
import os
import shutil
import socketserver
import threading
from pathlib import Path

import pytest

from gitstate._recording.protocols import render_response
from gitstate._recording.protocols.endpoints import read_endpoint
from gitstate._recording.protocols.messages import Message, ToolCall
from gitstate._recording.protocols.requests import read_call
from gitstate._recording.protocols.sse import STREAM_KEY, content_type, is_streamed, unpack
from support.cli import cli_process, command_line
from support.environments import OFFLINE, environment
from support.model import Answer, MockModel

PROGRAMS = Path(__file__).parent / "programs"


class ScriptedModel(MockModel):
    """A turn is text, or a list of (tool, arguments). Call ids are new each time, as a real model's are."""

    def answer(self, request):
        self.requests.append(request)
        if not self._script:
            return Answer("The script has run out.", status=400)
        turn = self._script.popleft()
        calls = [] if isinstance(turn, str) else [ToolCall("", name, arguments) for name, arguments in turn]
        call = read_call(read_endpoint("POST", self.origin + request.path), request.body)
        response = render_response(call, Message("assistant", "" if calls else turn, calls))
        if not is_streamed(response):
            return Answer(body=json.dumps(response).encode())
        body = b"".join(event.encode() for event in unpack(response[STREAM_KEY]))
        return Answer(body=body, headers={"content-type": content_type(response)})


class Trap(socketserver.BaseRequestHandler):
    """The agents' HTTP proxy. It forwards nothing, and notes what was meant for another host."""

    def handle(self):
        self.server.caught.append(self.request.recv(200).partition(b"\r")[0])


class Bench:
    """A folder with the programs, a store and a model. Each command notes what it reached."""

    def __init__(self, folder, model, trap):
        self.folder, self.model, self.store = folder / "work", model, folder / "runs"
        self._log, self._trap = folder / "tools.log", trap
        shutil.copytree(PROGRAMS, self.folder, ignore=shutil.ignore_patterns("__pycache__"))
        proxy = f"http://127.0.0.1:{trap.server_address[1]}"
        self.env = {
            **OFFLINE,
            **dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"], "made-up-key"),
            **dict.fromkeys(["OPENAI_BASE_URL", "OPENAI_API_BASE"], model.url),
            **dict.fromkeys(["ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"], model.origin),
            **dict.fromkeys(["http_proxy", "https_proxy"], proxy),
            "no_proxy": "127.0.0.1",
            "HOME": str(folder),
            "PATH": os.environ["PATH"],
            "TOOL_LOG": str(self._log),
            "WRAP_MCP": json.dumps(command_line(None, "wrap-mcp", "--")),
        }

    def program(self, name, script, *arguments):
        if name != "node":
            return ["--", environment(name) / "bin/python", script, *arguments]
        (self.folder / "node_modules").symlink_to(environment(name) / "node_modules")
        return ["--", "node", script, *arguments]

    def gitstate(self, *arguments, turns=(), status=0, **env):
        """The result also has `tools`, the sorted names of those that really ran, and `calls`, the model's count."""
        self._log.write_text("")
        self.model.requests.clear()
        self.model._script.clear()
        self.model.script(*turns)
        result = cli_process(self.store, *arguments, status=status, cwd=self.folder, env={**self.env, **env})
        result.tools, result.calls = sorted(self._log.read_text().split()), len(self.model.requests)
        assert self._trap.caught == []
        return result


@pytest.fixture
def bench(tmp_path):
    model = ScriptedModel()
    with socketserver.TCPServer(("127.0.0.1", 0), Trap) as trap:
        trap.caught = []
        threading.Thread(target=trap.serve_forever, args=(0.05,), daemon=True).start()
        yield Bench(tmp_path, model, trap)
        trap.shutdown()
    model.stop()
