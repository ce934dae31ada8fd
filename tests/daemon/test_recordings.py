"""A service that is running already records and replays through the daemon."""

import time
from types import SimpleNamespace

import gitstate
from support.commands import Client, step_names
from support.daemon import Daemon
from support.model import Answer


def opened(http, model, run, status=201, **fields):
    urls = {"OPENAI_BASE_URL": model.url, "ANTHROPIC_BASE_URL": model.origin, "GOOGLE_GEMINI_BASE_URL": model.origin}
    response = http.post("/v1/recordings", json={"run": run, "upstreams": urls, **fields})
    assert response.status_code == status, response.text
    return response.json()


def serve_one(recording, item="tea", stock=3):
    client = Client(SimpleNamespace(base_urls=recording["base_urls"], recorder_url=recording["recorder"]))
    try:
        client.chat("Is there tea?")
        return client.tool("lookup", {"item": item}, stock)
    finally:
        client.hang_up()


def close(http, recording, **fields):
    return http.post(f"/v1/recordings/{recording['id']}/close", json=fields).json()


def test_a_service_records_and_replays(http, direct, model, name):
    model.script(Answer(tool_calls=[("lookup", {"item": "tea"})]))
    recording = opened(http, model, name, labels={"customer": "acme"}, request_id="a")
    assert opened(http, model, name, labels={"customer": "acme"}, request_id="a") == recording
    assert opened(http, model, name, status=409)["code"] == "run_exists"
    serve_one(recording)
    run = direct.open(name)
    assert (run.status(), step_names(run)) == ("running", ["model", "lookup"])
    closed = close(http, recording, output="3 in stock")
    assert (closed["status"], closed["calls"], closed["error"]) == ("done", 2, None)
    assert close(http, recording, status="failed") == closed
    assert run.head().get("outputs/stdout") == "3 in stock"

    replay = opened(http, model, name, mode="replay")
    assert serve_one(replay, stock=99) == 3
    assert close(http, replay)["error"] is None
    replay = opened(http, model, name, mode="replay")
    assert serve_one(replay, item="rum")["action"] == "stop"
    assert '+item: "rum"' in close(http, replay)["error"]["details"]["diff"]
    assert len(model.requests) == 1 and run.head().id == closed["head"]
    assert http.post("/v1/recordings/unknown/close", json={}).status_code == 404


def test_a_recording_that_nobody_closes_ends_as_failed(http, direct, model, name):
    opened(http, model, name, idle_seconds=0.05)
    deadline = time.monotonic() + 60
    while direct.open(name).status() == "running" and time.monotonic() < deadline:
        time.sleep(0.05)
    assert "went unused" in direct.open(name).summary().error["message"]


def test_a_daemon_that_stops_keeps_what_was_recorded(tmp_path, model):
    with Daemon(tmp_path) as daemon:
        serve_one(opened(daemon.http(), model, "r"))
        assert (daemon.stop(), daemon.log) == (0, "")
    with gitstate.Store(tmp_path) as store:
        assert step_names(store.open("r")) == ["model", "lookup"]
        assert "daemon stopped" in store.open("r").summary().error["message"]
