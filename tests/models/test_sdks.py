"""The official clients, against the mock server."""

import itertools
import json
import threading

import anthropic
import openai
import pytest

import gitstate
from gitstate._recording.protocols import read_exchange
from gitstate._recording.protocols.messages import Message, ToolCall
from support.model import Answer
from support.one_step import calls, record, stored_text, workflow_of

REQUEST = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Capital?"}]}
SOON = {"retry-after-ms": "1"}


class Sdk:
    def __init__(self, module, url):
        self.module, self.url = module, url

    def create(self, http_client, *, asynchronous=False, max_retries=2, **request):
        name = "Async" * asynchronous + ("OpenAI" if self.module is openai else "Anthropic")
        options = {"api_key": "plainkey", "default_query": {"code": "querysecret"}, "max_retries": max_retries}
        client = getattr(self.module, name)(http_client=http_client, base_url=self.url, **options)
        return (client.chat.completions if self.module is openai else client.messages).create(**REQUEST, **request)

    def text(self, answer):
        return answer.choices[0].message.content if self.module is openai else answer.content[0].text

    def piece(self, event):
        if self.module is openai:
            return event.choices[0].delta.content
        return getattr(getattr(event, "delta", None), "text", None)


@pytest.fixture(params=[openai, anthropic], ids=["openai", "anthropic"])
def sdk(request, model):
    return Sdk(request.param, model.url if request.param is openai else model.origin)


def plain(sdk):
    return lambda ctx: sdk.text(sdk.create(ctx.http_client()))


def plain_async(sdk):
    async def ask(ctx):
        return sdk.text(await sdk.create(ctx.ahttp_client(), asynchronous=True))

    return ask


def streamed(sdk):
    return lambda ctx: "|".join(filter(None, map(sdk.piece, sdk.create(ctx.http_client(), stream=True))))


def streamed_async(sdk):
    async def ask(ctx):
        stream = await sdk.create(ctx.ahttp_client(), asynchronous=True, stream=True)
        return "|".join([piece async for event in stream if (piece := sdk.piece(event))])

    return ask


@pytest.mark.parametrize(
    ("way", "result"), [(plain, "Paris"), (plain_async, "Paris"), (streamed, "Par|is"), (streamed_async, "Par|is")]
)
def test_recorded_and_replayed_with_no_request(store, model, sdk, way, result):
    model.script(Answer(chunks=["Par", "is"], tool_calls=[("mark", {"city": "Paris"})]))
    assert record(store, way(sdk)) == result
    [request], [call] = model.requests, calls(store)
    assert (call.request, call.model, call.temperature, call.complete) == (request.body, "m", None, True)
    exchange = read_exchange(call)
    assert exchange.seen == [Message("user", "Capital?")]
    assert exchange.said == Message("assistant", "Paris", [ToolCall("call_1", "mark", {"city": "Paris"})])


def test_the_base_url_is_no_part_of_the_match(store, model, sdk):
    record(store, plain(sdk))
    elsewhere = Sdk(sdk.module, f"{model.origin}/gateway")
    assert workflow_of(plain(elsewhere)).replay(store, "r").calls == 1
    assert len(model.requests) == 1


def test_held_to_the_temperature_policy(store, model, sdk):
    def ask(ctx):
        return sdk.text(sdk.create(ctx.http_client(), max_retries=0, extra_body={"temperature": 0.9}))

    with pytest.raises(gitstate.PolicyViolation):
        workflow_of(ask).start(store, "refused")
    assert model.requests == []
    record(store, ask, creative=True)
    assert (calls(store)[0].temperature, calls(store)[0].input_tokens) == (0.9, 1)


def test_a_changed_request_diverges_and_is_not_sent(store, model, sdk):
    record(store, plain(sdk))
    changed = workflow_of(lambda ctx: sdk.text(sdk.create(ctx.http_client(), max_retries=0, extra_body={"seed": 1})))
    with pytest.raises(gitstate.ReplayDivergence):
        changed.replay(store, "r")
    assert len(model.requests) == 1


def test_the_sdks_retries_make_one_record(store, model, sdk):
    model.script(Answer(status=429, headers=SOON), Answer(status=500, headers=SOON), "Paris")
    assert record(store, plain(sdk)) == "Paris"
    assert (len(model.requests), len(calls(store))) == (3, 1)


@pytest.mark.parametrize(
    ("answers", "error"),
    [
        ([Answer("Too long", status=400)], "BadRequestError"),
        ([Answer("é" * 9000, status=429, headers=SOON)] * 2, "RateLimitError"),
        ([Answer(drop=True)] * 2, "APIConnectionError"),
    ],
)
def test_an_error_that_the_step_caught_replays_as_the_sdks_own(store, model, sdk, answers, error):
    model.script(*answers, "Paris")

    def ask(ctx):
        client = ctx.http_client()
        with pytest.raises(sdk.module.APIError) as first:
            sdk.create(client, max_retries=1)
        return [first.typename, str(first.value), sdk.text(sdk.create(client))]

    assert record(store, ask)[::2] == [error, "Paris"]
    assert len(model.requests) == len(answers) + 1


def test_a_resume_asks_again_and_no_secret_was_stored(store, model, sdk):
    model.script(Answer(f"Bad key plainkey at {model.url}?code=querysecret", status=401), "Paris")
    with pytest.raises(sdk.module.AuthenticationError):
        workflow_of(plain(sdk)).start(store, "r")
    assert workflow_of(plain(sdk)).resume(store, "r").head().get("outputs/result") == "Paris"
    assert "plainkey" in str(model.requests[0].headers)
    stored = stored_text(store)
    assert "Bad key" in stored
    assert [secret for secret in ("plainkey", "querysecret", "127.0.0.1", "stainless") if secret in stored] == []


def test_a_credential_in_the_body_is_sent_but_not_stored(store, model, sdk):
    extra = {
        "mcp_servers": [{"name": "crm", "authorization_token": "bodysecret"}],
        "tools": [{"type": "mcp", "headers": {"X-Key": "bodysecret"}}],
    }

    def ask(ctx):
        sdk.create(ctx.http_client(), extra_body=extra)
        ctx.llm("?", extra_body=extra)

    record(store, ask)
    assert [str(request.body).count("bodysecret") for request in model.requests] == [2, 2]
    assert "bodysecret" not in stored_text(store)


def test_a_stream_left_early_is_marked_incomplete(store, model, sdk):
    model.script(Answer(chunks=["a", "b", "c"], hold=threading.Event()))

    def ask(ctx):
        return list(itertools.islice(filter(None, map(sdk.piece, sdk.create(ctx.http_client(), stream=True))), 2))

    assert record(store, ask) == ["a", "b"]
    [call] = calls(store)
    assert (call.complete, read_exchange(call).said.text) == (False, "ab")


def test_anthropics_stream_helper(store, model):
    def ask(ctx):
        with anthropic.Anthropic(http_client=ctx.http_client(), api_key="k").messages.stream(**REQUEST) as stream:
            return [list(stream.text_stream), stream.get_final_message().usage.output_tokens]

    model.script("It is Paris")
    assert record(store, ask) == [["It ", "is ", "Paris"], 3]
    assert (calls(store)[0].input_tokens, calls(store)[0].output_tokens) == (1, 3)


def test_openais_other_endpoints(store, model):
    message = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Paris"}]}
    events = [{"type": "response.output_text.delta", "delta": text} for text in ("Par", "is")]
    events += [{"type": "response.completed", "response": {"status": "completed", "output": [message]}}]
    stream = "".join(f"data: {json.dumps({**event, 'sequence_number': n})}\n\n" for n, event in enumerate(events))
    model.script(
        Answer(body=stream.encode(), headers={"content-type": "text/event-stream"}),
        Answer(body=b'{"data": [{"embedding": [0.5], "index": 0}]}'),
        Answer(body=b'{"id": "file-1"}'),
        Answer(body=b"\xff\x00", headers={"content-type": "application/octet-stream"}),
    )

    def ask(ctx):
        with openai.OpenAI(http_client=ctx.http_client(), api_key="k", base_url=model.url) as client:
            return [
                [event.sequence_number for event in client.responses.create(model="m", input="?", stream=True)],
                client.embeddings.create(model="e", input="x").data[0].embedding,
                client.files.create(file=("a.txt", b"hello"), purpose="batch").id,
                client.files.content("file-1").content,
            ]

    assert record(store, ask) == [[0, 1, 2], [0.5], "file-1", b"\xff\x00"]
    assert [call.name for call in calls(store)] == ["llm", "embeddings", "files", "GET files/file-1/content"]
    assert (len(model.requests), read_exchange(calls(store)[0]).said.text) == (4, "Paris")
