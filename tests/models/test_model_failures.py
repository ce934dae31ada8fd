import asyncio
import email.utils
import threading
import time

import pytest

import gitstate
from gitstate._recording.chat import client as chat
from gitstate._recording.http import background, retries
from support.model import Answer, MockModel
from support.one_step import calls, record, stored_text, workflow_of


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_DELAY", 0.001)


def ask(ctx):
    return ctx.llm("?").text


def test_passing_failures_are_retried_and_make_one_record(store, model):
    model.script(Answer(status=503), Answer(drop=True), Answer(status=429, headers={"retry-after": "0.2"}), "fine")
    assert record(store, ask) == "fine"
    [call] = calls(store)
    assert len(model.requests) == 4
    assert call.seconds >= 0.2


def test_delays_grow_obey_the_server_and_are_capped(monkeypatch):
    monkeypatch.undo()
    assert 0.375 <= retries.delay(0, {}) <= 0.5 < retries.delay(1, {}) <= 1
    assert 6 <= retries.delay(5000, {}) <= 8
    assert retries.delay(0, {"retry-after-ms": "250", "retry-after": "1"}) == 0.25
    assert retries.delay(0, {"retry-after": "86400"}) == retries.delay(0, {"retry-after": "inf"}) == 60
    assert 20 < retries.delay(0, {"retry-after": email.utils.formatdate(time.time() + 30, usegmt=True)}) <= 30
    assert all(0 < retries.delay(0, {"retry-after": odd}) <= 0.5 for odd in ("soon", "-1", "nan", ""))


@pytest.mark.parametrize(
    ("answer", "attempts", "message"),
    [
        (Answer("Bad key", status=401), 1, "answered 401: Bad key. Check the key"),
        (Answer(status=404, body=b'{"detail": "Not Found"}'), 1, "404: Not Found.*ends in /v1"),
        (Answer("Unsupported: temperature", status=400), 1, "temperature=None"),
        (Answer("insufficient_quota", status=429), 1, "quota"),
        (Answer(status=502, body=b"<h1>Bad\ngateway</h1>"), 4, "Bad gateway.*attempt 4"),
        (Answer(drop=True), 4, "connection to the model server failed"),
    ],
)
def test_a_failure_is_explained_and_a_resume_asks_again(store, model, answer, attempts, message):
    model.script(*[answer] * attempts, "fine")
    with pytest.raises(gitstate.ModelError, match=message):
        workflow_of(ask).start(store, "r")
    assert len(model.requests) == attempts
    assert workflow_of(ask).resume(store, "r").head().get("outputs/result") == "fine"


def test_a_failure_that_the_step_caught_replays(store, model):
    model.script(Answer("Too long. " * 1000, status=400), "shorter")

    def fall_back(ctx):
        try:
            return ctx.llm("long").text
        except gitstate.ModelError as error:
            return [error.status, str(error), ctx.llm("short").text]

    assert record(store, fall_back)[::2] == [400, "shorter"]


def test_a_slow_server_times_out(store, model):
    model.script(Answer("late", delay=60))
    with pytest.raises(gitstate.ModelError, match="did not answer in time"):
        record(store, lambda ctx: ctx.llm("?", timeout=0.05, retries=0))


def test_a_step_that_times_out_stops_waiting_for_its_call(store, model):
    model.script(Answer("late", delay=600))
    left = threading.Event()

    def stuck(ctx):
        try:
            ctx.llm("?")
        finally:
            left.set()

    with pytest.raises(gitstate.StepTimeout):
        record(store, stuck, timeout=0.3)
    assert left.wait(30)


def test_a_cancelled_call_leaves_the_client_usable(store, model):
    model.respond = lambda body: Answer("fine", delay=600 * (body["messages"][0]["content"] == "slow"))

    async def impatient(ctx):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.allm("slow"), 0.1)
        return (await ctx.allm("quick")).text

    assert workflow_of(impatient).start(store, "r").head().get("outputs/result") == "fine"


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("OPENAI_BASE_URL", "", "Set OPENAI_API_KEY to use OpenAI, or OPENAI_BASE_URL"),
        ("OPENAI_BASE_URL", "localhost:8000", "not an http or https address"),
        ("OPENAI_BASE_URL", "http://127.0.0.1:port", "not an http or https address"),
        ("OPENAI_API_KEY", "two\nlines", "stray characters"),
        ("OPENAI_API_KEY", "“quoted”", "stray characters"),
        ("GITSTATE_MODEL", "", "Set GITSTATE_MODEL"),
    ],
)
def test_a_bad_setting_is_named(store, model, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(gitstate.GitStateError, match=message):
        record(store, ask)


def test_a_missing_certificate_file_is_named(store, model, monkeypatch, tmp_path):
    monkeypatch.setattr(background, "_made", {})
    monkeypatch.setenv("OPENAI_BASE_URL", model.url.replace("http:", "https:"))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    with pytest.raises(gitstate.ModelError, match="SSL_CERT_FILE"):
        record(store, ask)


def test_a_key_alone_means_the_default_server(store, model, monkeypatch):
    monkeypatch.setattr(chat, "OPENAI_URL", model.url)
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("OPENAI_API_KEY", "pasted-key\r\n")
    record(store, ask)
    assert model.requests[0].headers["authorization"] == "Bearer pasted-key"


def test_the_environments_key_is_not_sent_to_another_server(store, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-the-usual-server")
    other = MockModel()
    try:
        record(store, lambda ctx: ctx.llm("?", base_url=other.url + "/").text)
    finally:
        other.stop()
    assert "authorization" not in other.requests[0].headers


def test_no_credential_host_or_query_is_stored(store, model):
    secrets = ["plainkey", "teamtoken", "querysecret", "127.0.0.1", "x-team-token"]
    url = f"{model.url}?code=querysecret"
    options = {"api_key": "plainkey", "headers": {"X-Team-Token": "teamtoken"}, "base_url": url}
    model.script("fine", Answer(f"Bad key plainkey, teamtoken at {url}", status=401))

    def twice(ctx):
        for prompt in ("first", "second"):
            ctx.llm(prompt, **options)

    with pytest.raises(gitstate.ModelError, match="Bad key"):
        record(store, twice)
    assert model.requests[0].path == "/v1/chat/completions?code=querysecret"
    assert model.requests[0].headers["x-team-token"] == "teamtoken"
    stored = stored_text(store)
    assert "Bad key" in stored
    assert [secret for secret in secrets if secret in stored.lower()] == []
