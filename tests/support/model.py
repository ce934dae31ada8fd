"""A model server on loopback that speaks the OpenAI chat protocol, and Anthropic's under /v1/messages.

    with mock_model() as model:                       # or the `model` fixture
        model.script("Paris", Answer(status=429), Answer(tool_calls=[("search", {"q": "x"})]))
        model.respond = lambda body: "used once the script runs out"
        model.requests[0].body["messages"]

With neither, the answer is a pure function of the request: three short lines, or JSON that fits the schema asked for.
"""

import collections
import contextlib
import hashlib
import json
import os
import re
import socket
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from unittest import mock

MODEL = "mock-model"


@dataclass
class Answer:
    text: str | None = None
    tool_calls: list[tuple[str, Any]] = field(default_factory=list)
    """Each tool's name and arguments. Arguments given as a string are sent as they are."""
    chunks: list[str] | None = None
    """How a stream cuts the text; by default, after each word."""
    finish_reason: str | None = None
    status: int = 200
    """Any other status sends an error whose message is `text`."""
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None
    """Sent instead of all the above."""
    delay: float = 0
    hold: threading.Event | None = None
    """A stream stays open after its text until this is set or the server stops."""
    drop: bool = False
    """Cut the connection: before the answer, or after a stream's text."""

    def __post_init__(self):
        if self.chunks is None:
            self.chunks = re.findall(r"\S+\s*|\s+", self.text or "")
        else:
            self.text = "".join(self.chunks)


@dataclass
class Request:
    path: str
    headers: dict[str, str]
    body: Any
    port: int
    """The client's port: requests that share it shared a connection."""


class MockModel:
    def __init__(self):
        self.requests = []
        self.respond = default_answer
        self.stopping = threading.Event()
        self._script = collections.deque()
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self._server.connections = set()
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/v1"
        self.env = {"OPENAI_BASE_URL": self.url, "GITSTATE_MODEL": MODEL}
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True)
        self._thread.start()

    def script(self, *answers):
        """Queue answers, as text or `Answer`s, for the next requests."""
        self._script.extend(answers)

    @property
    def prompts(self):
        """The last message of each request."""
        return [request.body["messages"][-1]["content"] for request in self.requests]

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            answer = self._script.popleft() if self._script else None
        answer = self.respond(request.body) if answer is None else answer
        return answer if isinstance(answer, Answer) else Answer(answer)

    def stop(self):
        self.stopping.set()
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._thread.join()


@contextlib.contextmanager
def mock_model():
    """A running server that this process and its children use by default. Real keys are hidden meanwhile."""
    model = MockModel()
    try:
        with mock.patch.dict(os.environ, model.env, no_proxy="127.0.0.1,localhost"):
            for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
                os.environ.pop(name, None)
            os.environ["ANTHROPIC_BASE_URL"] = model.origin
            yield model
    finally:
        model.stop()


def default_answer(body):
    schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
    if schema:
        return json.dumps(_example(schema, schema.get("$defs", {})))
    digest = hashlib.sha256(json.dumps([body.get("model"), body.get("messages")]).encode()).hexdigest()[:8]
    return "\n".join(f"{place} point {digest}" for place in ("First", "Second", "Third"))


def _example(schema, definitions):
    if "$ref" in schema:
        return _example(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        return _example(schema["anyOf"][0], definitions)
    if "enum" in schema or "const" in schema:
        return schema["enum"][0] if "enum" in schema else schema["const"]
    if schema.get("type") == "object":
        return {name: _example(part, definitions) for name, part in schema.get("properties", {}).items()}
    if schema.get("type") == "array":
        return [_example(schema.get("items", {}), definitions)] * max(1, schema.get("minItems", 1))
    return {"integer": 1, "number": 1.5, "boolean": True, "null": None}.get(schema.get("type"), "example")


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with contextlib.suppress(ConnectionError):  # a client may leave at any time
            super().handle()
        self.server.connections.discard(self.connection)

    def log_message(self, *args):
        pass

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = json.loads(data) if "json" in self.headers.get("content-type", "") and data else {}
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = self.server.model.answer(Request(self.path, headers, body, self.client_address[1]))
        self.server.model.stopping.wait(answer.delay)
        protocol = _Anthropic if self.path.partition("?")[0].endswith("/messages") else _OpenAI
        if answer.body is not None:
            self.send(answer, answer.body)
        elif answer.status != 200:
            self.send(answer, json.dumps({"error": {"type": "mock_error", "message": answer.text or "no"}}).encode())
        elif body.get("stream"):
            self.stream(answer, protocol(body, answer))
        elif answer.drop:
            self.close_connection = True
        else:
            self.send(answer, json.dumps(protocol(body, answer).whole()).encode())

    do_GET = do_POST

    def start(self, answer, headers):
        self.send_response(answer.status)
        for name, value in {**headers, **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def send(self, answer, data):
        self.start(answer, {"content-type": "application/json", "content-length": str(len(data))})
        self.wfile.write(data)

    def stream(self, answer, protocol):
        self.start(answer, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in protocol.opening():
            self.chunk(event)
        while answer.hold and not answer.hold.wait(0.01) and not self.server.model.stopping.is_set():
            pass
        if answer.drop:
            self.close_connection = True
            return
        for event in (*protocol.closing(), ""):
            self.chunk(event)

    def chunk(self, text):
        data = text.encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


class _Protocol:
    def __init__(self, body, answer):
        self.body, self.answer = body, answer
        self.input_tokens = sum(len(str(message.get("content")).split()) for message in body.get("messages", []))
        self.output_tokens = len(answer.chunks) + len(answer.tool_calls)
        self.tools = [
            (f"call_{number}", name, arguments if isinstance(arguments, str) else json.dumps(arguments))
            for number, (name, arguments) in enumerate(answer.tool_calls, 1)
        ]


class _OpenAI(_Protocol):
    def __init__(self, body, answer):
        super().__init__(body, answer)
        self.head = {"id": f"chatcmpl-{os.urandom(6).hex()}", "created": int(time.time()), "model": body.get("model")}
        self.reason = answer.finish_reason or ("tool_calls" if self.tools else "stop")
        self.usage = {
            "prompt_tokens": self.input_tokens,
            "completion_tokens": self.output_tokens,
            "total_tokens": self.input_tokens + self.output_tokens,
        }

    def whole(self):
        message = {"role": "assistant", "content": self.answer.text}
        if self.tools:
            message["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
                for id, name, arguments in self.tools
            ]
        choice = {"index": 0, "message": message, "finish_reason": self.reason}
        return {**self.head, "object": "chat.completion", "choices": [choice], "usage": self.usage}

    def event(self, **fields):
        return f"data: {json.dumps({**self.head, 'object': 'chat.completion.chunk', **fields})}\n\n"

    def delta(self, delta, reason=None):
        return self.event(choices=[{"index": 0, "delta": delta, "finish_reason": reason}])

    def opening(self):
        yield self.delta({"role": "assistant", "content": ""})
        for text in self.answer.chunks:
            yield self.delta({"content": text})

    def closing(self):
        for index, (id, name, arguments) in enumerate(self.tools):
            function = {"name": name, "arguments": arguments[:3]}
            yield self.delta({"tool_calls": [{"index": index, "id": id, "type": "function", "function": function}]})
            yield self.delta({"tool_calls": [{"index": index, "function": {"arguments": arguments[3:]}}]})
        yield self.delta({}, self.reason)
        if (self.body.get("stream_options") or {}).get("include_usage"):
            yield self.event(choices=[], usage=self.usage)
        yield "data: [DONE]\n\n"


class _Anthropic(_Protocol):
    def __init__(self, body, answer):
        super().__init__(body, answer)
        self.head = {"id": f"msg_{os.urandom(6).hex()}", "type": "message", "role": "assistant", "model": body["model"]}
        self.stop = {"stop_reason": "tool_use" if self.tools else "end_turn", "stop_sequence": None}

    def whole(self):
        content = [{"type": "text", "text": self.answer.text or ""}]
        content += [{"type": "tool_use", "id": i, "name": name, "input": json.loads(a)} for i, name, a in self.tools]
        usage = {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens}
        return {**self.head, "content": content, **self.stop, "usage": usage}

    def event(self, kind, **fields):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"

    def opening(self):
        usage = {"input_tokens": self.input_tokens, "output_tokens": 1}
        yield self.event("message_start", message={**self.head, "content": [], "stop_reason": None, "usage": usage})
        yield self.event("content_block_start", index=0, content_block={"type": "text", "text": ""})
        yield self.event("ping")
        for text in self.answer.chunks:
            yield self.event("content_block_delta", index=0, delta={"type": "text_delta", "text": text})

    def closing(self):
        yield self.event("content_block_stop", index=0)
        for index, (id, name, arguments) in enumerate(self.tools, 1):
            block = {"type": "tool_use", "id": id, "name": name, "input": {}}
            yield self.event("content_block_start", index=index, content_block=block)
            for part in (arguments[:3], arguments[3:]):
                delta = {"type": "input_json_delta", "partial_json": part}
                yield self.event("content_block_delta", index=index, delta=delta)
            yield self.event("content_block_stop", index=index)
        yield self.event("message_delta", delta=self.stop, usage={"output_tokens": self.output_tokens})
        yield self.event("message_stop")
