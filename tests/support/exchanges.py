"""Real traffic with model servers, from outside the project, and a server that answers with it."""

import json
import pathlib

import pytest

from gitstate._recording.protocols import read_request
from support.model import Answer

FOLDER = pathlib.Path(__file__).parents[3] / "shared" / "data" / "exchanges"
FILES = ("openai-chat", "openai-responses", "anthropic", "gemini")


def load(name):
    if not FOLDER.is_dir():
        pytest.skip("the recorded exchanges are not beside this checkout")
    return [json.loads(line) for line in (FOLDER / f"{name}.jsonl").read_text().splitlines()]


def tool_results(request):
    return [message.result for message in read_request(request) if message.result]


def answer(exchange):
    headers = {"content-type": exchange["content_type"]}
    return Answer(status=exchange["status"], headers=headers, body=exchange["response"].encode())


def sent(document, status=200):
    return Answer(status=status, body=json.dumps(document).encode())


def streamed(*chunks):
    text = "".join(f"data: {chunk if isinstance(chunk, str) else json.dumps(chunk)}\n\n" for chunk in chunks)
    return Answer(headers={"content-type": "text/event-stream"}, body=text.encode())


def completion(content="hi", finish="stop", usage=None, **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": content, **message}}
    return {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], "usage": usage}


def chunk(finish=None, **delta):
    return {"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
