"""An answer that no model gave reaches each official SDK, whole and streamed, and reads back as it was given."""

import json

import anthropic
import httpx2
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gitstate
from gitstate import ToolCall
from gitstate._cli.transcript import call_lines
from gitstate._recording.http.background import wait
from gitstate._recording.http.sdk_requests import recorded_outcome
from gitstate._recording.protocols import read_answer, render_response
from gitstate._recording.protocols.endpoints import read_endpoint
from gitstate._recording.protocols.messages import Message, ToolResult
from gitstate._recording.protocols.requests import read_call
from gitstate._recording.protocols.sse import ArrayParser
from support.exchanges import streamed, tool_results
from support.model import Answer
from support.one_step import calls, stored_text, workflow_of

ASKED = [("search", {"q": "é"}), ("search", {})]
HELLO = [{"role": "user", "content": "Hello"}]


def answering(answer, made):
    def respond(request):
        call = read_call(read_endpoint("POST", str(request.url)), json.loads(request.content))
        made.append(gitstate.Call(**{**vars(call), "response": render_response(call, answer)}))
        status, headers, body = recorded_outcome(made[-1].response)
        if not isinstance(body, bytes):
            body = b"".join(event.encode() for event in iter(lambda: wait(body.next()), None))
        return httpx2.Response(status, headers=headers, content=body)

    return httpx2.Client(transport=httpx2.MockTransport(respond))


def strictly(sdk, client):
    return sdk(http_client=client, api_key="k", base_url="http://127.0.0.1/v1", _strict_response_validation=True)


def chat(client, stream):
    completions = strictly(openai.OpenAI, client).chat.completions
    if stream:
        with completions.stream(model="m", messages=HELLO, stream_options={"include_usage": True}) as events:
            message = events.get_final_completion().choices[0].message
    else:
        message = completions.create(model="m", messages=HELLO).choices[0].message
    return message.content or "", [
        (c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()
    ]


def responses(client, stream):
    api = strictly(openai.OpenAI, client).responses
    if stream:
        with api.stream(model="m", input="Hello") as events:
            response = events.get_final_response()
    else:
        response = api.create(model="m", input="Hello")
    asked = [(item.name, json.loads(item.arguments)) for item in response.output if item.type == "function_call"]
    return response.output_text, asked


def messages(client, stream):
    api = strictly(anthropic.Anthropic, client).messages
    if stream:
        with api.stream(model="m", max_tokens=9, messages=HELLO) as events:
            blocks = events.get_final_message().content
    else:
        blocks = api.create(model="m", max_tokens=9, messages=HELLO).content
    text = "".join(block.text for block in blocks if block.type == "text")
    return text, [(block.name, block.input) for block in blocks if block.type == "tool_use"]


def gemini(client, stream):
    """A stream without alt=sse is one JSON array."""
    url = f"http://127.0.0.1/v1beta/models/m:{'streamG' if stream else 'g'}enerateContent"
    body = client.post(url, json={"contents": [{"parts": [{"text": "Hello"}]}]}).json()
    parts = (body[0] if stream else body)["candidates"][0]["content"]["parts"]
    asked = [(part["functionCall"]["name"], part["functionCall"]["args"]) for part in parts if "functionCall" in part]
    return "".join(part.get("text", "") for part in parts), asked


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("ask", [chat, responses, messages, gemini])
def test_a_given_answer_reaches_the_client(ask, stream):
    for text, asked in (("Use\nDecimal.", []), ("", ASKED), ("Looking.", ASKED), ("", [])):
        made = []
        answer = Message("assistant", text, [ToolCall("", *call) for call in asked])
        assert ask(answering(answer, made), stream) == (text, asked)
        said = read_answer(made[0].response)
        assert (said.text, [(call.name, call.arguments) for call in said.tool_calls]) == (text, asked)
        shown = "\n".join(call_lines(made[0], "call", reused=False))
        assert "Hello" in shown and shown.count("calls search") == len(asked) and shown.count("\n") < 12


def test_only_a_chat_call_can_be_given_an_answer():
    call = read_call(read_endpoint("POST", "/v1/embeddings"), {"model": "m", "input": "x"})
    with pytest.raises(gitstate.InvalidArgument, match="no chat protocol"):
        render_response(call, Message("assistant", "x"))


def test_results_are_read_with_their_calls():
    uses = [{"type": "tool_use", "id": id, "name": name, "input": {}} for id, name in ("af", "bg")]
    results = [{"type": "tool_result", "tool_use_id": id, "content": "x", "is_error": id == "a"} for id in "ba"]
    turns = [
        {"role": "assistant", "content": uses},
        {"role": "user", "content": [*results, {"type": "text", "text": "?"}]},
    ]
    assert tool_results({"messages": turns}) == [ToolResult("b", "g", "x"), ToolResult("a", "f", "x", True)]
    for key in ("functionResponse", "function_response"):
        contents = [{"role": "user", "parts": [{key: {"name": "f", "response": {"n": 1}}}]}]
        assert tool_results({"contents": contents}) == [ToolResult("", "f", {"n": 1})]


@given(
    st.lists(st.dictionaries(st.text('a"\\{}[],é'), st.lists(st.text('"\\{}[]\n'), max_size=2)), max_size=3),
    st.integers(1, 9),
)
def test_an_array_is_read_wherever_it_is_cut(chunks, size):
    data, parser = json.dumps(chunks, indent=1, ensure_ascii=False).encode(), ArrayParser()
    events = [event for start in range(0, len(data), size) for event in parser.feed(data[start : start + size])]
    assert [event.data for event in events if event.data != ""] == chunks
    assert events[-1].is_last and json.loads(b"".join(event.encode() for event in events)) == chunks


def spelled(text, **more):
    return {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}, **more}]}


CHUNKS = [spelled("It is hun"), spelled("ter2.", finishReason="STOP"), {"usageMetadata": {"promptTokenCount": 3}}]


@pytest.mark.parametrize(
    ("query", "answer"), [("?alt=sse", streamed(*CHUNKS)), ("", Answer(body=json.dumps(CHUNKS).encode()))]
)
def test_geminis_stream_is_whole_and_redacted_though_its_reader_stops_at_the_finish(tmp_path, model, query, answer):
    def ask(ctx):
        url = f"{model.origin}/v1beta/models/m:streamGenerateContent{query}"
        with ctx.http_client().stream("POST", url, json={"contents": []}) as response:
            return any(b"finishReason" in piece for piece in response.iter_bytes())

    model.script(answer)
    with gitstate.Store(tmp_path / "s", redact="hunter2") as store:
        assert workflow_of(ask).start(store, "r").head().get("outputs/result")
        workflow_of(ask).replay(store, "r")
        [call] = calls(store)
        assert (call.complete, call.input_tokens, read_answer(call.response).text) == (True, 3, "It is [redacted].")
        assert "ter2" not in stored_text(store)
