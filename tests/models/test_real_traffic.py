"""Every recorded exchange gives a client what it gets without gitstate, live and replayed."""

import json

import anthropic
import httpx2
import openai
import pytest
from anthropic.lib.streaming._beta_messages import accumulate_event
from openai.lib.streaming.chat import ChatCompletionStreamState

import gitstate
from gitstate._cli.transcript import call_lines
from gitstate._recording.protocols import asks_for_tool, read_answer
from gitstate._recording.protocols.sse import STREAM_KEY, is_streamed, unpack
from gitstate._values.tokens import token_usage
from support import exchanges
from support.exchanges import tool_results
from support.one_step import calls, record


def through(client, origin, exchange):
    """What the vendor's SDK makes of the exchange. Gemini's is not installed, so there it is the JSON itself."""
    path, body = exchange["path"], exchange["request"]
    if "enerateContent" in path:
        response = client.post(origin + path, json=body)
        lines = [line[5:] for line in response.text.splitlines() if line.startswith("data:")]
        return [response.status_code, [json.loads(line) for line in lines or [response.text]]]
    options = {"http_client": client, "api_key": "made-up", "max_retries": 0, "timeout": 60}
    if path.endswith("/messages"):
        create = anthropic.Anthropic(base_url=origin, **options).beta.messages.create
    else:
        sdk = openai.OpenAI(
            base_url=origin + path.removesuffix("/responses").removesuffix("/chat/completions"), **options
        )
        create = sdk.responses.create if path.endswith("/responses") else sdk.chat.completions.create
    required = {key: body[key] and [] for key in ("messages", "input") if key in body}
    required |= {key: body[key] for key in ("model", "stream", "max_tokens") if key in body}
    got = []
    try:
        answer = create(**required, extra_body=body)
        got.extend(part.to_dict(mode="json", warnings=False) for part in (answer if body.get("stream") else [answer]))
    except (openai.APIError, anthropic.APIError) as error:
        got.append([type(error).__name__, error.message, error.body])
    return [{k: v for k, v in part.items() if k != "obfuscation"} if isinstance(part, dict) else part for part in got]


def events_of(call):
    return [event for event in unpack(call.response[STREAM_KEY]) if isinstance(event.data, dict)]


def check_assembly(call):
    """Against the SDKs' own assembly of a stream."""
    if call.protocol == "anthropic":
        message, buffers = None, {}
        for event in events_of(call):
            if event.kind != "ping":
                message = accumulate_event(
                    event=event.data, current_snapshot=message, request_headers=httpx2.Headers(), json_bufs=buffers
                )
        theirs = [block.to_dict(mode="json", warnings=False) for block in message.content]
        for ours, block in zip(call.response["content"], theirs, strict=True):
            assert {k: v for k, v in ours.items() if v} == {k: v for k, v in block.items() if v}
    elif call.protocol == "openai-chat" and isinstance(call.response["choices"][0]["message"]["content"], str | None):
        state = ChatCompletionStreamState()
        for event in events_of(call):
            state.handle_chunk(openai.types.chat.ChatCompletionChunk.construct(**event.data))
        theirs, ours = state.current_completion_snapshot.choices[0].message, read_answer(call.response)
        assert ours.text == (theirs.content or "")
        asked = [(one.id, one.function.name, json.loads(one.function.arguments)) for one in theirs.tool_calls or ()]
        assert [(one.id, one.name, one.arguments) for one in ours.tool_calls] == asked


@pytest.mark.parametrize("name", exchanges.FILES)
def test_a_client_gets_what_it_would_without_gitstate(store, model, name):
    traffic = exchanges.load(name)
    model.script(*map(exchanges.answer, traffic + traffic))
    with httpx2.Client(trust_env=False) as client:
        bare = [through(client, model.origin, exchange) for exchange in traffic]
    got = []
    record(
        store, lambda ctx: got.append([through(ctx.http_client(), model.origin, one) for one in traffic]), creative=True
    )
    assert got == [bare, bare]
    assert [request.body for request in model.requests] == [exchange["request"] for exchange in traffic] * 2

    for call in calls(store):
        assert (call.name, call.kind, bool(call.model)) == ("llm", "model", True)
        assert all(result.name or "previous_response_id" in call.request for result in tool_results(call.request))
        shown = "\n".join(call_lines(call, "call", reused=False))
        assert STREAM_KEY not in shown and '"role"' not in shown
        if call.error or not call.complete:
            continue
        said, usage = read_answer(call.response), token_usage(call.response)
        assert all(line.strip() in shown for line in said.text.splitlines() if line.isprintable())
        assert (call.input_tokens, call.output_tokens) == usage[:2]
        counts = call.response.get("usage") or call.response.get("usageMetadata") or {}
        if total := counts.get("total_tokens") or counts.get("totalTokenCount"):
            assert usage.input_tokens + usage.output_tokens == total
        if is_streamed(call.response):
            assert any(map(asks_for_tool, events_of(call))) == bool(said.tool_calls)
            check_assembly(call)


def test_the_built_in_client_reads_every_chat_answer(store, model):
    traffic = exchanges.load("openai-chat")
    model.script(*map(exchanges.answer, traffic))

    def ask(ctx, exchange):
        try:
            if not exchange["request"].get("stream"):
                return ctx.llm("?", retries=0).text is not None
            with ctx.stream("?", retries=0) as stream:
                return "".join(stream) == stream.reply.text
        except gitstate.ModelError:
            return "failed"

    fails = [one["status"] != 200 or "event: error" in one["response"] for one in traffic]
    assert record(store, lambda ctx: [ask(ctx, one) for one in traffic]) == ["failed" if f else True for f in fails]
