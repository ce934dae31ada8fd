"""Stands between an MCP client and a server over stdio, and makes the server's tools covered ones.

Every message passes as it is, except a `tools/call` that the recorder answers or refuses.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from typing import IO, Any

from gitstate._commands.adapters import recorder
from gitstate._commands.adapters.calls import ask, finish

_INTERNAL_ERROR = -32603


class Relay:
    """The messages of one session. `prefix` is what the client puts before each tool's name for the model."""

    def __init__(self, server: IO[bytes], client: IO[bytes], prefix: str) -> None:
        self._server, self._client, self._prefix = server, client, prefix
        self._writing = {server: threading.Lock(), client: threading.Lock()}
        # By JSON-RPC id, as JSON text: 1 and "1" are different ids.
        self._listings: set[str] = set()
        self._open: dict[str, Any] = {}

    def from_client(self, lines: IO[bytes]) -> None:
        calls: list[threading.Thread] = []
        for message, line in _messages(lines):
            method, params = message.get("method"), message.get("params")
            if method == "tools/call":
                # The recorder may hold one call back, and the others must not wait for it.
                calls = [
                    *filter(threading.Thread.is_alive, calls),
                    threading.Thread(target=self._call, args=(message, line), daemon=True),
                ]
                calls[-1].start()
                continue
            if method == "tools/list":
                self._listings.add(json.dumps(message.get("id")))
            elif method == "notifications/cancelled" and isinstance(params, dict):
                self._end(json.dumps(params.get("requestId")), {"error": {"message": "The call was cancelled."}})
            self._write(self._server, line)
        for call in calls:
            call.join()
        with contextlib.suppress(OSError):
            self._server.close()

    def from_server(self, lines: IO[bytes]) -> None:
        for message, line in _messages(lines):
            key, result = json.dumps(message.get("id")), message.get("result")
            if "method" not in message:  # the server's own requests have ids of their own
                self._end(key, message)
                if key in self._listings and isinstance(result, dict) and isinstance(result.get("tools"), list):
                    self._listings.discard(key)
                    names = [tool.get("name") for tool in result["tools"] if isinstance(tool, dict)]
                    recorder.report(tools=[f"{self._prefix}{name}" for name in names])
            self._write(self._client, line)
        for key in list(self._open):
            self._end(key, {"error": {"message": "The MCP server ended during the call."}})

    def _call(self, message: dict[str, Any], line: bytes) -> None:
        params = message["params"] if isinstance(message.get("params"), dict) else {}
        arguments = params.get("arguments") or {}
        if "inputResponses" in params:  # a second round, after the server asked for more
            arguments = {"arguments": arguments, "inputResponses": params["inputResponses"]}
        try:
            reply = ask({"name": f"{self._prefix}{params.get('name')}", "arguments": arguments, "via": "mcp"})
        except recorder.Stopped as stop:
            reply = {"action": "raise", "error": {"message": stop.message}}
        if reply["action"] == "run":
            self._open[json.dumps(message.get("id"))] = reply.get("id")
            self._write(self._server, line)
        else:
            response = {"jsonrpc": "2.0", "id": message.get("id"), **_response(reply)}
            self._write(self._client, json.dumps(response).encode() + b"\n")

    def _end(self, key: str, response: dict[str, Any]) -> None:
        call = self._open.pop(key, None)
        if call is None:
            return
        error = response.get("error")
        if isinstance(error, dict):
            record = {"type": "McpError", "message": str(error.get("message"))}
            finish({"id": call, "error": record, "python": {"mcp_error": error}})
        else:
            finish({"id": call, "result": response.get("result"), "python": {"mcp_result": True}})

    def _write(self, pipe: IO[bytes], line: bytes) -> None:
        with self._writing[pipe], contextlib.suppress(OSError, ValueError):  # either side may have left
            pipe.write(line)
            pipe.flush()


def _messages(lines: IO[bytes]) -> Iterator[tuple[dict[str, Any], bytes]]:
    """Each message and its line. A batch is taken apart, so that no call in it reaches the server unasked."""
    for line in lines:
        try:
            document = json.loads(line.decode("utf-8-sig", errors="replace"))
        except (ValueError, RecursionError):
            document = None
        if isinstance(document, list) and document and all(isinstance(member, dict) for member in document):
            yield from ((member, json.dumps(member).encode() + b"\n") for member in document)
        else:
            yield document if isinstance(document, dict) else {}, line


def _response(reply: dict[str, Any]) -> dict[str, Any]:
    """A recorded outcome as JSON-RPC. A result that a person gave becomes the content of an MCP result."""
    details, result = reply.get("python") or {}, reply.get("result")
    if reply["action"] == "raise":
        error = {"code": _INTERNAL_ERROR, "message": str(reply["error"].get("message"))}
        return {"error": {**error, **details.get("mcp_error", {})}}
    if details.get("mcp_result") or (isinstance(result, dict) and isinstance(result.get("content"), list)):
        return {"result": result}
    text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    structured = result if isinstance(result, dict) else {"result": result}
    content = [{"type": "text", "text": text}]
    return {"result": {"resultType": "complete", "content": content, "structuredContent": structured}}


def wrap(command: Sequence[str], prefix: str = "") -> int:
    """Run the server until it ends, and give its exit status. Outside a recording this process becomes the server."""
    if not recorder.address():
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the server would inherit that
            signal.signal(number, signal.SIG_DFL)
        os.execvp(command[0], list(command))
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert server.stdin and server.stdout
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: server.send_signal(received))
    # Not sys.stdin: the interpreter aborts if a thread is reading that when it exits.
    requests = os.fdopen(0, "rb", closefd=False)
    with os.fdopen(1, "wb", closefd=False) as responses, server.stdout:
        relay = Relay(server.stdin, responses, prefix)
        threading.Thread(target=relay.from_client, args=(requests,), daemon=True).start()
        relay.from_server(server.stdout)
    status = server.wait()
    return status if status >= 0 else 128 - status
