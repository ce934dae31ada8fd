"""The proxy: streams, retries, errors, other endpoints, keys, and where it forwards."""

import json
import socket
import subprocess
import threading

import pytest

import gitstate
from gitstate._commands.upstreams import find_upstreams
from gitstate._recording.http import direct
from gitstate._recording.protocols.sse import EventParser
from support.commands import KEY, step_names
from support.exchanges import FILES, answer, load
from support.model import Answer, mock_model

HI = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}


@pytest.fixture(params=[True, False], ids=["direct", "shared"])
def either_client(request, monkeypatch):
    """The proxy reaches a server in its own thread where it can, and else through the shared client."""
    if not request.param:
        monkeypatch.setattr(direct.Pool, "request", lambda *_: None)


def read_until(response, word):
    while word not in (line := response.readline()):
        assert line


def meaning(kind, body):
    return list(EventParser().feed(body + b"\n\n")) if "event-stream" in kind else json.loads(body)


@pytest.mark.parametrize("protocol", FILES)
def test_real_traffic_passes_through_and_replays(recording, replaying, model, store, protocol):
    exchanges = load(protocol)

    def send_all(client, read=lambda kind, body: body):
        for exchange in exchanges:
            status, body = client.post(exchange["path"], exchange["request"], "VENDOR_URL")
            kind, sent = exchange["content_type"], exchange["response"].encode()
            assert (status, read(kind, body)) == (exchange["status"], read(kind, sent)), exchange["source"]

    model.script(*map(answer, exchanges))
    with recording(upstreams=[f"VENDOR_URL={model.origin}"]) as client:
        send_all(client)
    assert [(request.path, request.body) for request in model.requests] == [
        (e["path"], e["request"]) for e in exchanges
    ]
    names = step_names(store.open("r"))
    assert names.count("model") == len(exchanges) and len(names) > len(exchanges) + 5, "tools have steps too"
    with replaying(run_tools=["all"]) as client:
        send_all(client, meaning)
    assert client.outcome.error is None and len(model.requests) == len(exchanges)


@pytest.mark.usefixtures("either_client")
def test_chunks_pass_at_once_and_the_step_is_there_before_the_last(recording, model, store):
    model.script(Answer("one two", hold=(hold := threading.Event())))
    with recording() as client:
        response = client.stream(HI).getresponse()
        read_until(response, b"two")
        assert step_names(store.open("r")) == []
        hold.set()
        read_until(response, b"[DONE]")
        assert store.open("r").head().get("outputs/answer") == "one two"


@pytest.mark.usefixtures("either_client")
def test_a_client_that_hangs_up_mid_stream_leaves_what_it_got(recording, replaying, model, store):
    def leave_early(client):
        response = client.stream(HI).getresponse()
        read_until(response, b"two")
        response.close()
        client.hang_up()
        assert client.chat("next")["content"] == "then"

    model.script(Answer("one two", hold=threading.Event()), "then")
    with recording() as client:
        leave_early(client)
    left = store.open("r").at("model#1")
    assert (left.get("outputs/answer"), left.calls()[0].complete) == ("one two", False)
    with replaying() as client:
        leave_early(client)
    assert client.outcome.error is None


@pytest.mark.usefixtures("either_client")
def test_a_stream_that_breaks_breaks_again(recording, replaying, model):
    model.script(Answer("one two", drop=True))
    for execution in (recording, replaying):
        with execution() as client, pytest.raises(Exception, match="IncompleteRead"):
            client.stream(HI).getresponse().read()
        assert client.outcome.error is None


@pytest.mark.usefixtures("either_client")
def test_a_client_that_gives_up_waiting_and_tries_again_makes_one_step(recording, model, store):
    arrived = threading.Event()
    model.respond = lambda body: "quick" if arrived.is_set() else arrived.set() or Answer("slow", delay=170)
    with recording() as client:
        connection = client.open(client.execution.base_urls["OPENAI_BASE_URL"] + "/chat/completions", HI)
        assert arrived.wait(60)
        connection.close()
        assert client.chat("hi")["content"] == "quick"
    assert step_names(store.open("r")) == ["model", "exit"]


def test_an_sdks_retries_make_one_step(recording, replaying, model, store):
    openai = pytest.importorskip("openai")

    def work(client):
        with openai.OpenAI(base_url=client.execution.base_urls["OPENAI_BASE_URL"], api_key=KEY) as sdk:
            assert sdk.chat.completions.create(**HI).choices[0].message.content == "at last"
            with pytest.raises(openai.RateLimitError, match="slow down"):
                sdk.chat.completions.create(**HI, seed=1)
            with pytest.raises(openai.BadRequestError, match="too long"):
                sdk.chat.completions.create(**HI, seed=2)

    busy = Answer("slow down", status=429, headers={"retry-after-ms": "1"})
    model.script(busy, busy, "at last", busy, busy, busy, Answer("too long", status=400))
    with recording() as client:
        work(client)
    steps = [snapshot.step for snapshot in reversed(store.open("r").log())][1:-1]
    assert [(step.kind, step.meta.get("attempts")) for step in steps] == [
        ("step", None),
        ("failure", 3),
        ("failure", None),
    ]
    with replaying() as client:
        work(client)
    assert client.outcome.error is None and len(model.requests) == 7


@pytest.mark.usefixtures("either_client")
def test_an_upstream_that_is_down_is_a_502_that_replays(recording, replaying):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with recording(upstreams=[f"OPENAI_BASE_URL=http://127.0.0.1:{unused.getsockname()[1]}/v1"]) as client:
            refused = client.chat("hi", status=502)
    assert "connection to the model server failed" in refused["error"]["message"]
    assert "failed" in client.outcome.notices[0]
    with replaying() as client:
        assert client.chat("hi", status=502) == refused


def test_other_endpoints_are_kept_as_they_are_and_a_change_needs_consent(recording, forking, model, store):
    audio = bytes(range(256))

    model.script(Answer(body=audio, headers={"content-type": "audio/mpeg"}), Answer(body=b'{"data": []}'))
    model.script(Answer(body=b"{}"))
    with recording() as client:
        client.post("/audio/speech", {"model": "tts", "input": "hi"})
        client.post("/models?limit=2", None, method="GET")
        client.post("/batches", {"file": "a"})
    assert step_names(store.open("r")) == ["model", "GET models", "batches", "exit"]
    with forking("model") as client:
        assert client.post("/audio/speech", {"model": "tts", "input": "hi"}) == (200, audio)
        assert json.loads(client.post("/models?limit=2", None, method="GET")[1]) == {"data": []}
        assert client.post("/batches", {"file": "b"})[0] == 400
    assert client.outcome.error.details["tools"] == ["batches"] and len(model.requests) == 3


def test_a_request_of_50_megabytes_is_recorded_and_replays(recording, replaying, model, store):
    model.respond, text = lambda body: "seen", "a long line of text\n" * 2_500_000
    for execution in (recording, replaying):
        with execution() as client:
            assert client.chat(text)["content"] == "seen"
        assert (client.outcome.error, client.outcome.incomplete) == (None, None)
    assert len(model.requests) == 1


def test_a_request_that_cannot_be_stored_still_passes_and_replays(recording, replaying):
    deep = json.loads("[" * 150 + "]" * 150)
    with recording() as client:
        said = client.chat("hi", extra=deep, temperature="warm")
    assert "digest" in client.outcome.notices[0]
    with replaying() as client:
        assert client.chat("hi", extra=deep, temperature="warm") == said


@pytest.mark.usefixtures("either_client")
def test_no_key_reaches_the_store(recording, model, store):
    other = "from-a-file-91c2e7"
    model.script(f"Your key is {KEY}", Answer(f"Incorrect key {other}", status=401), "fine")
    with recording() as client:
        assert KEY in client.chat("hi")["content"]
        client.chat(f"I hold {other}", status=401, headers={"x-api-key": other, "cookie": "c00kie-crumbs"})
        client.post("/chat/completions?key=query-secret-55", HI)
        client.tool("env", {"of": KEY}, f"OPENAI_API_KEY={KEY}")
        secrets = [KEY, other, "c00kie-crumbs", "query-secret-55", client.execution.recorder_url.rpartition("/")[2]]
    store.close()
    dump = ["git", "--git-dir", store.open("r").path, "cat-file", "--batch-all-objects", "--batch"]
    stored = subprocess.run(dump, capture_output=True, check=True).stdout
    assert b"I hold [redacted]" in stored
    assert [secret for secret in secrets if secret.encode() in stored] == []


@pytest.mark.usefixtures("either_client")
def test_it_serves_only_its_own_path_and_forwards_only_to_the_upstream(recording, model):
    with recording() as client, mock_model() as elsewhere:
        base = client.execution.base_urls["OPENAI_BASE_URL"]
        origin = "/".join(base.split("/")[:3])
        assert client.open(f"{origin}/{'0' * 32}/0/v1/chat/completions", HI).getresponse().status == 404
        assert client.post("/../admin", HI)[0] == 400
        assert model.requests == []
        moved = [f"{model.origin}/v2/chat/completions", f"{elsewhere.url}/chat/completions"]
        model.script(*(Answer(status=307, headers={"location": url}) for url in moved))
        assert client.post("/chat/completions", HI)[0] == 307
        assert (model.requests[1].path, elsewhere.requests) == ("/v2/chat/completions", [])


def test_each_variable_leads_where_it_did_or_else_to_its_vendor():
    def urls(environ, *added, target="/x", **options):
        return {name: found.url(target) for name, found in find_upstreams(environ, added, **options).items()}

    assert urls({}) == {
        "OPENAI_BASE_URL": "https://api.openai.com/v1/x",
        "OPENAI_API_BASE": "https://api.openai.com/v1/x",
        "ANTHROPIC_BASE_URL": "https://api.anthropic.com/v1/x",
        "GOOGLE_GEMINI_BASE_URL": "https://generativelanguage.googleapis.com/v1beta/x",
    }
    assert urls({}, target="/v1/messages")["ANTHROPIC_BASE_URL"] == "https://api.anthropic.com/v1/messages"
    assert urls({"OPENAI_BASE_URL": "http://own.test/v1/"})["OPENAI_API_BASE"] == "http://own.test/v1/x"
    assert urls({"AZURE": "https://a.test/?v=1"}, "AZURE", target="/x?b=2")["AZURE"] == "https://a.test/x?v=1&b=2"
    assert urls({"PATH": "/bin"}, recorded=["PATH", "LD_PRELOAD", "MY_URL"]).keys() - urls({}).keys() == {"MY_URL"}
    with pytest.raises(gitstate.InvalidArgument, match="OPENAI_BASE_URL does not hold a base URL"):
        urls({"OPENAI_BASE_URL": "localhost:8000"})


def test_a_bad_request_to_a_tool_route_names_its_cause(recording, store):
    with recording() as client:
        assert "needs a name" in client.route("/tools/begin", status=400, arguments={})["error"]["message"]
        assert "No running tool" in client.route("/tools/end", status=400, id="x", result=1)["error"]["message"]
        assert "/tools/begin" in client.route("/tools", status=404)["error"]["message"]
        assert client.open(client.execution.recorder_url + "/tools/begin", b"[").getresponse().status == 400
    assert store.open("r").status() == "done"
