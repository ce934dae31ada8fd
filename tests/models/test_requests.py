"""What of a request's URL and body is recorded and matched."""

import json

import openai
import pytest

import gitstate
from gitstate._recording.protocols.credentials import without_credentials
from gitstate._recording.protocols.endpoints import read_endpoint, with_model
from support.exchanges import sent, streamed
from support.one_step import calls, record, stored_text, workflow_of

GEMINI = "/v1beta/models/flash:generateContent"


@pytest.mark.parametrize(
    ("path", "protocol", "named"),
    [
        ("/api/paas/v4/chat/completions", "openai-chat", None),
        ("/openai/deployments/big/chat/completions?api-version=1", "openai-chat", "big"),
        ("/responses", "openai-responses", None),
        ("/anthropic/v1/messages?beta=true", "anthropic", None),
        ("/v1/projects/p/locations/l/publishers/anthropic/models/opus@1:streamRawPredict", "anthropic", "opus@1"),
        ("/v1/projects/p/locations/l/publishers/google/models/flash:streamGenerateContent", "gemini", "flash"),
        ("/v1/messages/count_tokens", "http", None),
        ("/v1/threads/t/messages", "http", None),
        ("/v1beta/models/flash:countTokens", "http", "flash"),
    ],
)
def test_a_path_says_its_protocol(path, protocol, named):
    endpoint = read_endpoint("POST", path)
    assert (endpoint.protocol, endpoint.model, endpoint.name == "llm") == (protocol, named, protocol != "http")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("/openai/deployments/small/chat/completions", "/openai/deployments/big/chat/completions"),
        ("/openai/deployments/small/embeddings", "/openai/deployments/big/embeddings"),
        ("/v1/projects/p/endpoints/1/chat/completions", "/v1/projects/p/endpoints/2/chat/completions"),
        ("/model/haiku/converse", "/model/opus/converse"),
        ("/v1/chat/completions", "/v1/chat/completions?api-version=2"),
        ("/v1/search?q=cats", "/v1/search?q=dogs"),
        ("/v1/files?pageToken=a", "/v1/files?pageToken=b"),
        ("/users/1/orders", "/users/2/orders"),
        (GEMINI, GEMINI.replace("flash", "pro")),
    ],
)
def test_a_fork_that_changes_only_the_url_asks_again(store, model, first, second):
    def asking(path):
        return workflow_of(lambda ctx: ctx.http_client().post(model.origin + path, json={"messages": []}).json())

    model.script(sent(["first"]), sent(["second"]))
    run = asking(first).start(store, "r")
    with pytest.raises(gitstate.ReplayDivergence):
        asking(second).replay(store, "r")
    asking(first).fork(store, "r", at="ask", branch="same")
    asking(second).fork(store, "r", at="ask", branch="other")
    assert [run.head(name).get("outputs/result") for name in ("same", "other")] == [["first"], ["second"]]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("http://a/SECRET/v1/chat/completions", "https://user:SECRET@b/chat/completions"),
        (f"http://a{GEMINI}?key=SECRET", f"http://b/SECRET{GEMINI}?key=other"),
        ("/v1/files?a=SECRET&b=2&access_token=SECRET", "/v1/files?b=2&X-Amz-Signature=SECRET&a=SECRET&sig=1"),
        ("/SECRET/embeddings", "/v1/embeddings"),
    ],
)
def test_hosts_and_keys_are_no_part_of_an_endpoint(first, second):
    assert read_endpoint("POST", first) == read_endpoint("POST", second)
    assert "SECRET" not in str(read_endpoint("POST", first))


def test_a_deployment_in_a_base_url_of_the_built_in_client_counts(store, model):
    record(store, lambda ctx: ctx.llm("?", base_url=f"{model.origin}/openai/deployments/big?api-version=1").text)
    assert calls(store)[0].request["request_url"] == "deployments/big/chat/completions?api-version=1"


def test_a_deployment_in_the_environments_base_url_counts_for_a_fork_and_not_for_a_replay(store, model, monkeypatch):
    def ask(ctx):
        return ctx.llm("?").text

    def answer_of(branch, deployment):
        monkeypatch.setenv("OPENAI_BASE_URL", f"{model.origin}/openai/deployments/{deployment}")
        return workflow_of(ask).fork(store, "r", at="ask", branch=branch).head(branch).get("outputs/result")

    model.script("first", "second")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.origin}/openai/deployments/small")
    assert record(store, ask) == "first"
    assert [answer_of("same", "small"), answer_of("other", "big")] == ["first", "second"]
    assert workflow_of(ask).replay(store, "r").calls == 1


def test_another_model_is_named_where_the_protocol_names_it():
    assert with_model("/v1/messages", {"model": "a"}, "b") == ("/v1/messages", {"model": "b"})
    assert with_model(f"{GEMINI}?alt=sse", {}, "pro") == ("/v1beta/models/pro:generateContent?alt=sse", {})


@pytest.mark.parametrize(
    "body",
    [
        {"tools": [{"server_url": "https://user:SECRET@mcp.example/?page=1&api_key=SECRET"}]},
        {"tools": [{"environment": {"network_policy": {"domain_secrets": [{"name": "N", "value": "SECRET"}]}}}]},
        {"resources": [{"authorization_token": "SECRET"}]},
        {"data_sources": [{"parameters": {"authentication": {"type": "api_key", "key": "SECRET"}}}]},
        {"auth": {"token": "SECRET", "refresh": {"refresh_token": "SECRET", "auth": {"client_secret": "SECRET"}}}},
        {"tools": [{"retrieval": {"authConfig": {"apiKeyConfig": {"apiKeyString": "SECRET"}}}}]},
        {"fallbacks": [{"aws_secret_access_key": "SECRET", "extra_headers": {"X-Odd": "SECRET"}}]},
        {"servers": [{"env": {"SEARCH_KEY": "SECRET"}}]},
        {"input": [{"type": "additional_tools", "tools": [{"authorization": "SECRET"}]}]},
        [{"password": "SECRET"}],
    ],
)
def test_credentials_are_taken_out_at_any_depth(body):
    assert "SECRET" not in json.dumps(without_credentials(body))
    assert "SECRET" in json.dumps(body)


def test_what_a_model_reads_is_left_alone():
    schema = {"properties": {"api_key": {"type": "string"}, "headers": {"type": "object"}}}
    call = {"type": "tool_use", "input": {"password": "a"}}
    body = {
        "max_tokens": 9,
        "token": "ETH",
        "key": "a",
        "tools": [{"input_schema": schema}],
        "messages": [{"content": [call]}],
    }
    assert without_credentials(body) == body


def test_credentials_that_a_server_repeats_are_not_kept(store, model):
    tools = [{"type": "mcp", "server_url": "https://mcp.example/?k=1&auth=URLSECRET", "authorization": "BODYSECRET"}]
    response = {"object": "response", "status": "completed", "output": [], "tools": tools}
    model.script(
        sent(response),
        streamed({"type": "response.completed", "response": response}),
        sent({"error": {"message": "BODYSECRET is wrong for URLSECRET"}}, 424),
    )

    def ask(ctx):
        create = openai.OpenAI(http_client=ctx.http_client(), api_key="k").responses.create
        create(model="m", input="?", tools=tools)
        list(create(model="m", input="?", tools=tools, stream=True))
        with pytest.raises(openai.APIStatusError):
            create(model="m", input="?", tools=tools)

    record(store, ask)
    assert model.requests[0].body["tools"] == tools
    assert "SECRET" not in stored_text(store)
