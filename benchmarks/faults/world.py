"""A stand-in model and a stand-in tool, on one local server. Only this server knows where the fault is.

Every answer is worded anew. A step spoils the work if it is the culprit and its fault strikes, and passes on any
spoiling that it was given. One step in six also gives a label that varies at random and has no bearing.
"""

from __future__ import annotations

import json
import random
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

SPOILT = "spoilt"
_WORDS = [
    "plain",
    "brief",
    "careful",
    "useful",
    "steady",
    "honest",
    "modest",
    "tidy",
    "quick",
    "solid",
    "sound",
    "fair",
    "clear",
    "calm",
    "apt",
    "neat",
]


@dataclass
class Fault:
    step: int
    kind: str
    """"model" or "tool": whose call at that step goes wrong."""
    shows: bool
    """Whether it shows in a short value. If not, it is one word of prose until the last step."""
    chance: float = 1.0
    """That it strikes the next time."""
    random: random.Random = field(default_factory=random.Random)
    calls: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def outcome(self, kind: str, step: int, given: str) -> dict[str, Any]:
        with self.lock:
            self.calls += kind == "model"
            is_bad = SPOILT in given or ((kind, step) == (self.kind, self.step) and self.random.random() < self.chance)
            words = self.random.choices(_WORDS, k=8)
            mood = self.random.choice(["dry", "warm", "curt"]) if step % 6 == 2 else "even"
        if is_bad and not self.shows:
            words[3] = SPOILT
        grade = SPOILT if is_bad and self.shows else "good"
        return {"note": f"This is {' and '.join(words)}.", "grade": grade, "mood": mood}


class World(ThreadingHTTPServer):
    fault: Fault
    request_queue_size = 128

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1
    server: World

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        answer = self.server.fault.outcome("tool", body["step"], "") if self.path == "/tool" else self._chat(body)
        data = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _chat(self, body: dict[str, Any]) -> dict[str, Any]:
        prompt = body["messages"][-1]["content"]
        step = int(re.findall(r"Step (\d+)", prompt)[0])
        message = {"role": "assistant", "content": json.dumps(self.server.fault.outcome("model", step, prompt))}
        if body.get("tools"):
            function = {"name": "save", "arguments": json.dumps({"step": step, "text": message["content"]})}
            call = {"id": f"call_{random.getrandbits(96):024x}", "type": "function", "function": function}
            message = {"role": "assistant", "content": None, "tool_calls": [call]}
        return {
            "id": f"chatcmpl-{random.getrandbits(96):024x}",
            "object": "chat.completion",
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 20, "completion_tokens": 20, "total_tokens": 40},
        }

    def log_message(self, *words: object) -> None:
        pass


@contextmanager
def serving() -> Iterator[World]:
    with World(("127.0.0.1", 0), _Handler) as world:
        threading.Thread(target=world.serve_forever, daemon=True).start()
        try:
            yield world
        finally:
            world.shutdown()
