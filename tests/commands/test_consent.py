"""Ways to a tool other than an ordinary answer."""

import http.client
import json

import pytest

import gitstate
from gitstate._commands import running
from gitstate._recording.edits import Edit
from support.commands import shop
from support.model import Answer

CALL = {"type": "function_call", "call_id": "c", "name": "send", "arguments": "{}"}
CHAT_CALLS = {"tool_calls": [{"id": "c", "function": {"name": "send", "arguments": "{}"}}]}


@pytest.mark.parametrize(
    ("method", "answer"),
    [
        ("GET", {"status": "completed", "output": [CALL]}),
        ("GET", {"status": "requires_action", "required_action": {"submit_tool_outputs": CHAT_CALLS}}),
        ("POST", {"candidates": [{}, {"content": {"parts": [{"functionCall": {"name": "send"}}]}}]}),
        ("POST", {"outputs": [{"arguments": {}, "name": "send", "type": "function_call"}]}),
    ],
)
def test_an_answer_that_asks_for_a_tool_is_withheld_however_it_comes(recording, replaying, model, method, answer):
    model.respond = lambda body: Answer(body=json.dumps(answer).encode())

    def status(execution):
        with execution as client:
            found, _ = client.post("/jobs/1", {"model": "m"} if method == "POST" else None, method=method)
        return found, client.outcome.error and client.outcome.error.details["tools"]

    assert status(recording()) == (200, None)
    assert status(replaying()) == (400, ["send"])
    assert status(replaying(run_tools=["send"])) == (200, None)


@pytest.mark.parametrize(
    "servers",
    [
        {"tools": [{"type": "mcp", "server_label": "mail", "require_approval": "never"}]},
        {"mcp_servers": [{"type": "url", "name": "mail"}]},
        {"tools": [{"mcpServers": [{"name": "mail"}]}]},
    ],
)
def test_a_vendor_is_not_let_run_mcp_tools_again_unasked(recording, forking, model, servers):
    with recording() as client:
        client.chat("Mail Ann.", **servers)

    def requests_sent(branch, status, **more):
        before = len(model.requests)
        with forking("model#1", branch, **more) as agent:
            agent.chat("Mail Ann.", status=status, **servers)
        return len(model.requests) - before

    assert requests_sent("reused", 200) == requests_sent("refused", 400, fresh=True) == 0
    assert requests_sent("allowed", 200, fresh=True, run_tools=["mail"]) == 1


def test_a_stream_in_an_unknown_protocol_stops_short_of_its_tool_call(recording, forking, model):
    events = [{"delta": "I will."}, {"delta": CALL}]
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    model.respond = lambda _: Answer(body=body, headers={"content-type": "text/event-stream"})
    with recording() as client:
        assert client.post("/interactions", {"model": "m"}) == (200, body)
    with forking("model#1", fresh=True) as client, pytest.raises(http.client.IncompleteRead) as cut:
        client.post("/interactions", {"model": "m"})
    assert b"I will." in cut.value.partial and b"send" not in cut.value.partial


def test_a_command_that_made_no_call_is_not_run_again_unasked(store, options, tmp_path):
    sent = tmp_path / "sent"
    command = ["sh", "-c", 'printf x >> "$0"', str(sent)]
    run = running.record(store, "r", command, options(quiet=True)).run
    for again in (
        lambda given: running.replay(store, run, command, given),
        lambda given: running.fork(store, run, command, given, at="exit", branch="b"),
        lambda given: running.record(store, "next", command, given, source=run.head()),
    ):
        sent.write_text("")
        with pytest.raises(gitstate.EffectBlocked, match="holds no call"):
            again(options(quiet=True))
        assert again(options(quiet=True, run_tools=["all"])).error is None and sent.read_text() == "x"


def test_tool_calls_in_a_code_fence_are_not_taken_for_text(recording, forking):
    tools = [{"type": "function", "function": {"name": "send"}}]
    with recording() as client:
        client.chat("Go.", tools=tools)
    fenced = Edit("model", f"```json\n{json.dumps(CHAT_CALLS)}\n```")
    with pytest.raises(gitstate.InvalidArgument, match="not valid JSON"), forking("model#1", edit=fenced):
        pass


def test_a_misspelt_tool_is_named_before_anything_runs(recording, replaying, forking):
    with recording() as client:
        client.tool("send_email", {}, "sent")
    warned = []
    with forking("send_email", run_tools=["all", "refund"], stubs={"send_mail": "no"}, warn=warned.append):
        assert warned == ["--stub-tool names 'send_mail', which the run never called. Did you mean 'send_email'?"]
    with replaying(run_tools=["send_email", "sendEmail"]) as client:
        pass
    assert client.outcome.notices == [
        "--run-tools names 'sendEmail', which the run never called. Did you mean 'send_email'?"
    ]


def test_a_refusal_names_the_uncovered_tools_that_are_still_to_come(recording, replaying, model):
    model.respond = shop
    with recording() as client:
        messages = ["Go."]
        while calls := (answer := client.chat(*messages)).get("tool_calls"):
            messages += [answer, {"role": "tool", "tool_call_id": calls[0]["id"], "content": "ok"}]
    with replaying() as client:
        client.chat("Go.", status=400)
    assert "--run-tools lookup, " in client.outcome.error.hint and "the same: send. " in client.outcome.error.hint
