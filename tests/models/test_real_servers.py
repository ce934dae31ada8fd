"""What real servers do that the protocol's documentation does not say."""

import json
import ssl
import sys
import types
import warnings

import anthropic
import certifi
import httpx
import httpx2
import openai
import pydantic
import pytest

import gitstate
from gitstate._recording.chat import adapting
from gitstate._recording.http import background, retries
from support.exchanges import chunk, completion, sent, streamed
from support.model import Answer
from support.one_step import calls, record, workflow_of


@pytest.fixture(autouse=True)
def nothing_learned(monkeypatch):
    monkeypatch.setattr(adapting, "_learned", {})
    monkeypatch.setattr(adapting, "_warned", set())
    monkeypatch.setattr(retries, "FIRST_DELAY", 0.001)


def refused(message):
    return sent({"error": {"message": message}}, 400)


def whole_stream(ctx):
    with ctx.stream("?") as stream:
        return {"pieces": list(stream), "text": stream.reply.text, "message": stream.reply.message}


@pytest.mark.parametrize(
    "complaint",
    [
        "Unsupported value: 'temperature' does not support 0 with this model. Only the default (1) value is supported.",
        "Unsupported parameter: 'temperature' is not supported with this model.",
        "`temperature` is deprecated for this model.",
        "invalid temperature: only 1 is allowed for this model",
    ],
)
def test_a_reasoning_model_is_adapted_to_once(store, model, complaint):
    def respond(body):
        if body["model"] == "thinker" and "max_tokens" in body:
            return refused("'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.")
        return refused(complaint) if body["model"] == "thinker" and "temperature" in body else "fine"

    def ask(ctx):
        options = {"model": "thinker", "max_tokens": 9}
        return [ctx.llm("a", **options).text, "".join(ctx.stream("b", **options)), ctx.llm("c", model="other").text]

    model.respond = respond
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        assert record(store, ask) == ["fine"] * 3
    assert ["'thinker' refuses temperature=0" in str(warning.message) for warning in warned] == [True]
    assert model.prompts == ["a", "a", "a", "b", "c"]
    assert model.requests[3].body["max_completion_tokens"] == 9
    assert [call.temperature for call in calls(store)] == [None, None, 0]
    adapting._learned.clear()
    workflow_of(ask).replay(store, "r")


def test_a_temperature_that_is_out_of_range_is_not_dropped(store, model):
    model.script(refused("Invalid 'temperature': decimal above maximum value."))
    with pytest.raises(gitstate.ModelError, match="above maximum"):
        workflow_of(lambda ctx: ctx.llm("?", temperature=3).text, creative=True).start(store, "r")
    assert len(model.requests) == 1


class Node(pydantic.BaseModel):
    default: str = "leaf"
    kids: list["Node"]


def test_a_schema_has_a_root_type_and_is_made_strict_for_a_server_that_demands_it(store, model):
    model.script(refused("response_format.json_schema.strict: Field required"), *['{"kids": []}'] * 2)
    assert record(store, lambda ctx: [ctx.llm(text, returns=Node).value.kids for text in "ab"]) == [[], []]
    loose, *strict = (request.body["response_format"]["json_schema"] for request in model.requests)
    assert (loose["schema"]["type"], "strict" in loose) == ("object", False)
    for described in strict:
        assert described["strict"]
        for node in (described["schema"], described["schema"]["$defs"]["Node"]):
            assert (node["required"], node["additionalProperties"]) == (["default", "kids"], False)
            assert "default" not in node["properties"]["default"]


def test_a_refusal_is_no_answer(store, model):
    refusal = sent(completion(None, refusal="I cannot."))
    model.script(refusal, streamed(chunk(refusal="I "), chunk("stop", refusal="cannot."), "[DONE]"), refusal)

    def ask(ctx):
        stream = ctx.stream("?")
        replies = [ctx.llm("?"), list(stream) or stream.reply]
        with pytest.raises(gitstate.ModelError, match="refused to answer: 'I cannot"):
            ctx.llm("?", returns=Node)
        return [[reply.text, reply.refusal] for reply in replies]

    assert record(store, ask) == [["", "I cannot."]] * 2


def test_thinking_that_is_counted_only_in_the_total_is_output(store, model):
    model.script(sent(completion(usage={"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 1015})))
    assert record(store, lambda ctx: ctx.llm("?").output_tokens) == 1005
    assert store.open("r").summary().reasoning_tokens == 1000


def half_an_answer(**more):
    response = completion("half an ans", "error")
    response["choices"][0] |= more
    return response


@pytest.mark.parametrize(
    "failure", [{"error": {"code": 502, "message": "Died"}}, half_an_answer(error={"code": "429"})]
)
def test_an_error_inside_a_200_is_retried_if_it_may_pass(store, model, failure):
    model.script(sent(failure), "fine")
    assert record(store, lambda ctx: ctx.llm("?").text) == "fine"


@pytest.mark.parametrize(
    ("failure", "ask"),
    [
        (sent(half_an_answer()), lambda ctx: ctx.llm("?").text),
        (sent({"error": {"code": 402, "message": "No credit"}}), lambda ctx: ctx.llm("?").text),
        (streamed(chunk(content="half"), chunk("error"), "[DONE]"), lambda ctx: "".join(ctx.stream("?"))),
        (
            sent({"error": {"message": "Died"}}),
            lambda ctx: sdk(ctx).create(model="m", messages=[]).choices[0].message.content,
        ),
    ],
)
def test_an_error_inside_a_200_is_not_reused_by_a_resume(store, model, failure, ask):
    model.script(failure, "fine")
    with pytest.raises((gitstate.ModelError, TypeError)):
        workflow_of(ask).start(store, "r")
    assert workflow_of(ask).resume(store, "r").head().get("outputs/result") == "fine"


def sdk(ctx):
    return openai.OpenAI(http_client=ctx.http_client(), api_key="k").chat.completions


@pytest.mark.parametrize("message", ["Too long. " * 200, "目" * 200_000], ids=["long", "huge"])
def test_a_long_error_keeps_its_code(store, model, message):
    model.script(sent({"error": {"message": message, "code": "context_length_exceeded", "param": "messages"}}, 400))

    def ask(ctx):
        with pytest.raises(openai.BadRequestError) as caught:
            sdk(ctx).create(model="m", messages=[])
        return [caught.value.code, caught.value.param, caught.value.body["message"]]

    *details, kept = record(store, ask)
    assert details == ["context_length_exceeded", "messages"]
    assert kept == message if len(message) < 5000 else kept == message[:1000]


@pytest.mark.parametrize(("status", "body"), [(204, b""), (201, b'{"id": 1}'), (202, b"[]")])
def test_a_status_other_than_200_reaches_the_client(store, model, status, body):
    model.script(Answer(status=status, body=body))

    def ask(ctx):
        response = ctx.http_client().post(f"{model.url}/jobs", json={})
        return [response.status_code, response.content]

    assert record(store, ask) == [status, body]


def thinking(text):
    return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}


def test_content_that_streams_as_blocks_and_as_text(store, model):
    parts = ["", [thinking("h")], [thinking("m"), {"type": "text", "text": "It"}], " is", " 4"]
    model.script(streamed(*(chunk(content=part) for part in parts), chunk("stop"), "[DONE]"))
    got = record(store, whole_stream)
    assert (got["pieces"], got["text"]) == (["It", " is", " 4"], "It is 4")
    assert got["message"]["content"] == [thinking("hm"), {"type": "text", "text": "It is 4"}]


def test_signed_reasoning_and_citations_survive_a_stream(store, model):
    def detail(**fields):
        return {"type": "reasoning.text", "index": 0, **fields}

    sealed, cited = {"type": "reasoning.encrypted", "data": "abc"}, [{"type": "url_citation", "n": n} for n in (1, 2)]
    details = [detail(text="Fir"), detail(text="st"), detail(signature="S1"), detail(text="Next"), sealed, sealed]
    chunks = [chunk(reasoning_details=[one]) for one in details] + [chunk(annotations=[one]) for one in cited]
    model.script(streamed(*chunks, chunk("stop", content="ok", reasoning_details=[], annotations=[]), "[DONE]"))
    message = record(store, whole_stream)["message"]
    assert message["reasoning_details"] == [detail(text="First", signature="S1"), detail(text="Next"), sealed, sealed]
    assert message["annotations"] == cited


def part(arguments, name=None, **more):
    return {**more, "function": {"name": name, "arguments": arguments}}


ONE, TWO = '{"n": 1}', '{"n": 2}'


@pytest.mark.parametrize(
    "parts",
    [
        [part(ONE, "f", index=0, id="a"), part(TWO, "f", index=0, id="b")],
        [part("", "f", index=0, id="a"), part(ONE, index=0), part("", "f", index=0, id="b"), part(TWO, index=0)],
        [part("{", "f", id="a"), part("{", "f", id="b"), part(ONE[1:], id="a"), part(TWO[1:], id="b")],
        [
            part("{", "f", index=0, id="a"),
            part("{", "f", index=1, id="b"),
            part(ONE[1:], index=0),
            part(TWO[1:], index=1),
        ],
        [part(ONE, "f"), part(TWO, "f")],
        [part(ONE, "f", index=None, id=""), part("", "f", index=None, id=""), part(TWO, index=None)],
        [part(ONE, "f", index=0, id="same"), part(TWO, "f", index=1, id="same")],
        [part('{"n"', "f", index=0, id="a"), part(": 1}", "f", index=0, id="a"), part(TWO, "f", index=0, id="b")],
        [part('{"n"', "f", index=0, id="a"), part(": 1}", index=0, id="x"), part(TWO, "f", index=1, id="b")],
    ],
)
def test_parallel_tool_calls_stay_apart_however_they_are_numbered(store, model, parts):
    model.script(streamed(*(chunk(tool_calls=[one]) for one in parts), chunk("tool_calls"), "[DONE]"))
    asked = record(store, whole_stream)["message"]["tool_calls"]
    assert [one["function"] for one in asked] == [{"name": "f", "arguments": text} for text in (ONE, TWO)]


@pytest.mark.parametrize("name", ["httpx", "httpx2", "requests"])
def test_a_rebuilt_http_error_has_its_response(store, model, name):
    library = pytest.importorskip(name)
    model.script(
        Answer(status=429, body='{"why": "später"}'.encode(), headers={"retry-after": "7", "set-cookie": "a=b"})
    )

    def ask(ctx):
        try:
            ctx.call("get", lambda: library.get(f"{model.url}/thing").raise_for_status())
        except Exception as error:
            response = error.response
            return [response.status_code, response.json(), response.headers["retry-after"], str(error.request.url)]

    assert record(store, ask) == [429, {"why": "später"}, "7", f"{model.url}/thing"]
    assert "a=b" not in json.dumps(calls(store)[0].error)


def test_a_workflow_that_caught_an_sdks_error_reads_its_response_on_resume(store, model):
    model.script(Answer("No such model", status=404))
    ask, seen = gitstate.step(name="ask")(lambda ctx: sdk(ctx).create(model="m", messages=[])), []

    @gitstate.workflow
    def careful(flow):
        try:
            flow.run(ask)
        except openai.NotFoundError as error:
            seen.append((error.response.status_code, error.response.json()["error"]["message"], error.request.method))
        flow.wait("go")

    careful.start(store, "r").send("go", True)
    careful.resume(store, "r")
    assert seen == [(404, "No such model", "POST")] * 2


def test_one_client_serves_sdks_built_on_httpx_and_on_httpx2(store, model, monkeypatch):
    monkeypatch.setitem(sys.modules, "groq._base_client", types.SimpleNamespace(httpx=httpx))
    model.script("new", "old")
    request = {"model": "m", "max_tokens": 9, "messages": []}

    def ask(ctx):
        client = ctx.http_client()
        answer = anthropic.Anthropic(http_client=client, api_key="k").messages.create(**request)
        # As an SDK built on httpx does it.
        url = httpx.URL(f"{model.url}/chat/completions")
        response = client.send(client.build_request("POST", url, json=request, timeout=client.timeout))
        assert (
            isinstance(client, httpx.Client) and isinstance(client, httpx2.Client) and type(response) is httpx.Response
        )
        return [answer.content[0].text, response.json()["choices"][0]["message"]["content"]]

    assert record(store, ask) == ["new", "old"]


@pytest.mark.parametrize("has_truststore", [True, False])
def test_the_systems_certificates_are_trusted_beside_certifis(monkeypatch, has_truststore):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    loaded = []
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda *_: loaded.append("system"))
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda _, cafile, *rest, **more: loaded.append(cafile))
    if not has_truststore:
        monkeypatch.setattr(background.importlib.util, "find_spec", lambda name: None)
    context = background.trusted_certificates()
    assert (context.verify_mode, context.check_hostname, loaded[-1]) == (ssl.CERT_REQUIRED, True, certifi.where())
    assert type(context).__module__.startswith("truststore") if has_truststore else loaded[0] == "system"
