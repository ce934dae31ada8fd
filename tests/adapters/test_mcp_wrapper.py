"""`gitstate wrap-mcp`, on the bytes that a client and a server exchange."""

import json
import signal
import subprocess
import sys

from support.cli import cli, cli_process, command_line

SERVER = """
import json, sys
print("not JSON", flush=True)
for line in sys.stdin:
    message = json.loads(line)
    if message["method"] == "tools/list":
        reply = {"result": {"tools": [{"name": "send"}]}}
    elif message["params"]["arguments"]["to"] == "crash":
        sys.exit(7)
    elif message["params"]["arguments"]["to"] == "nobody":
        reply = {"error": {"code": -32602, "message": "no such person", "data": [1]}}
    else:
        print("ran", file=sys.stderr)
        reply = {"result": {"content": [{"type": "text", "text": "sent"}]}}
    print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
"""
WRAP = ["wrap-mcp", "--prefix", "mail_", "--", sys.executable, "-c", SERVER]


def send(id, to):
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "send", "arguments": {"to": to}}}


def session(*messages, status=0):
    done = cli_process(None, *WRAP, input="".join(json.dumps(message) + "\r\n" for message in messages), status=status)
    first, *lines = sorted(done.out.splitlines())
    assert first == "not JSON"
    return {reply.pop("id"): reply for reply in map(json.loads, lines)}, done.err.count("ran")


def test_calls_are_recorded_then_answered_or_refused_without_the_server(routes):
    recorded, ran = session({"id": 0, "method": "tools/list"}, send(1, "ann"), send("1", "nobody"))
    assert ran == 1 and routes.reported("tools") == ["mail_send"]
    routes.rewind()
    replayed, ran = session(send(5, "nobody"), [send(6, "ann"), send(7, "bob")])
    assert (replayed[6], replayed[5], ran) == (recorded[1], recorded["1"], 0)
    assert replayed[7]["error"]["message"] == "mail_send has no record"


def test_a_result_that_a_person_gave_becomes_content(routes):
    routes.begun, routes.ended = [{"name": "mail_send", "arguments": {"to": "ann"}}], {0: {"result": "bounced"}}
    routes.rewind()
    assert session(send(1, "ann"))[0][1]["result"]["content"] == [{"type": "text", "text": "bounced"}]


def test_a_server_that_dies_ends_its_call_and_gives_its_status(routes):
    assert session(send(1, "crash"), status=7) == ({}, 0)
    assert routes.ended[0]["error"]["message"] == "The MCP server ended during the call."


def test_a_signal_reaches_the_server_while_the_client_is_still_there(routes):
    with subprocess.Popen(command_line(None, *WRAP), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as wrapper:
        wrapper.stdout.readline()
        wrapper.terminate()
        assert wrapper.wait(60) == 128 + signal.SIGTERM


def test_outside_a_recording_it_only_runs_the_server(monkeypatch):
    monkeypatch.delenv("GITSTATE_RECORDER", raising=False)
    assert session(send(1, "ann"))[1] == 1


def test_a_server_that_is_not_there_is_named(routes):
    assert "'no-such-server' could not be started" in cli(None, "wrap-mcp", "--", "no-such-server", status=None).err
