"""Summaries, queries and marks, embedded and through the daemon."""

import pytest

import gitstate

CALL = {"kind": "model", "model": "gpt-4o", "input_tokens": 1000, "output_tokens": 100, "response": "In stock."}


def test_an_agent_asks_gets_its_answer_and_fails(either, direct, name):
    labels = {"test": name, "odd &": "a=b&c %2F é"}
    run = either.create(name, labels=labels)
    asked = run.set_status("waiting", name="approval", ask={"refund": b"\x10"})
    [found] = either.find(status="waiting", ready=False, labels=labels)
    assert found == run.summary() == direct.open(name).summary()
    assert [(wait.id, wait.ask) for wait in found.waits] == [(asked.id, {"refund": b"\x10"})]
    run.send("approval", True, to=asked.id)
    with pytest.raises(gitstate.QuestionClosed):
        run.send("approval", False, to=asked.id)
    assert [found.waits[0].answer for found in either.find(ready=True, labels=labels)] == [True]
    run.commit("main", "refund", set={"paid": True})
    assert (run.status(), run.waits()) == ("done", [])
    failure = run.set_status("failed", error="The bank is down.", request_id="once")
    assert run.set_status("failed", error="The bank is down.", request_id="once").id == failure.id
    assert [found.error["message"] for found in either.find(status=("failed",), labels=labels)] == ["The bank is down."]
    run.set_status("done")
    assert either.find(status="failed", labels=labels) == either.find(status=[]) == []


@pytest.mark.parametrize(
    ("status", "options"),
    [("running", {}), ("done", {"ask": 1}), ("waiting", {"error": "x"}), ("failed", {"error": 1})],
)
def test_a_mark_that_makes_no_sense_is_refused(either, name, status, options):
    run = either.create(name)
    with pytest.raises(gitstate.InvalidArgument):
        run.set_status(status, **options)
    assert run.head().number == 1


def test_the_routes_serve_any_language(http, name):
    assert http.post("/v1/runs", json={"name": name, "labels": {"test": name}}).status_code == 201
    http.post(f"/v1/runs/{name}/commit", json={"base": "main", "step": "check", "calls": [CALL]})
    assert http.post(f"/v1/runs/{name}/status", json={"status": "waiting", "ask": "Ship it?"}).status_code == 200
    mine = {"label": f"test={name}"}
    [summary] = http.get("/v1/summaries", params={**mine, "status": ["waiting", "failed"]}).json()
    assert summary == http.get(f"/v1/runs/{name}/summary").json() and summary["waits"][0]["ask"] == "Ship it?"
    [group] = http.get("/v1/usage", params={**mine, "by": "step"}).json()["groups"]
    assert (group["name"], group["cost"]) == ("check", pytest.approx(0.0035))
    [match] = http.get("/v1/grep", params={"run": name, "text": "stock"}).json()
    assert (match["step"], match["part"], match["before"]) == ("check", "call", "In ")
    for query in ("summaries?status=lost", "summaries?label=x", "usage?by=x", "grep?text=", "grep?text=x&run=absent"):
        refused = http.get(f"/v1/{query}")
        assert 400 <= refused.status_code < 500 and refused.json()["message"]
