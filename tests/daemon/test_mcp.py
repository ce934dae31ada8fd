"""`gitstate mcp`, driven by the SDK's own client."""

import asyncio
import importlib.util
import json
import os

import pytest

from support.cli import cli
from support.daemon import GITSTATE

mcp = pytest.importorskip("mcp")


def converse(server, conversation):
    async def main():
        async with mcp.Client(server) as client:

            async def call(tool, fails=False, **arguments):
                result = await client.call_tool(tool, arguments)
                assert result.is_error == fails, result
                assert json.loads(result.content[0].text) == result.structured_content
                return result.structured_content

            await conversation(client, call)

    asyncio.run(main())


@pytest.fixture
def server(store):
    from gitstate_daemon.mcp_server import make_server

    return make_server(store, "tester")


def test_an_agent_works_on_a_run_over_stdio(store):
    async def conversation(client, call):
        await call("create", run="trip", state={"goal": "Plan", "notes": []}, rules={"notes": "append"})
        assert await call("list_runs") == {"runs": ["trip"]}
        read = await call("read", run="trip", path="goal")
        assert read["value"] == "Plan"
        await call("branch", run="trip", name="hotel")
        for branch in ("hotel", "main"):
            arguments = {"run": "trip", "branch": branch}
            made = await call("commit", **arguments, base=read["id"], step="note", append={"notes": branch})
            await call("decide", run="trip", base=made["id"], name=branch, value="yes", why="It is cheap.")
        stale = await call("commit", fails=True, run="trip", base=read["id"], step="late", set={"goal": "x"})
        assert stale["code"] == "stale_snapshot" and stale["hint"]
        await call("merge", run="trip", branches=["hotel"])
        page = await call("log", run="trip", limit=4)
        rest = await call("log", run="trip", cursor=page["cursor"])
        assert [entry["step"] for entry in (page["snapshots"][0], rest["snapshots"][-1])] == ["merge", "start"]
        assert "notes/0" in [c["path"] for c in (await call("diff", run="trip", old="v1", new="main"))["changes"]]

    arguments = [*GITSTATE[1:], "--store", str(store.path), "mcp", "--agent", "planner"]
    converse(mcp.StdioServerParameters(command=GITSTATE[0], args=arguments, env=dict(os.environ)), conversation)
    head = store.open("trip").head()
    assert (head.step.agent, head.get("notes")) == ("planner", ["main", "hotel"])
    assert [decision["name"] for decision in head.get("decisions")] == ["main", "hotel"]


def test_each_tool_and_argument_is_described_and_in_the_manual(server, request):
    manual = (request.config.rootpath / "docs/daemon.md").read_text()

    async def conversation(client, call):
        tools = (await client.list_tools()).tools
        reading = {tool.name for tool in tools if tool.annotations.read_only_hint}
        assert reading == {"list_runs", "read", "log", "diff", "calls", "blame", "compare"}
        for tool in tools:
            assert tool.description and f"| `{tool.name}` |" in manual
            assert all(argument["description"] for argument in tool.input_schema["properties"].values())

    converse(server, conversation)


def test_conflicts_supersession_retries_and_limits(store, server):
    run = store.create("r", {"a": 0, "big": {"x": "x" * 60_000, "y": "y" * 60_000}})
    run.commit("v1", "side", branch="side", set={"a": b"\0"})
    run.commit("v1", "main", set={"a": 2})

    async def conversation(client, call):
        preview = await call("merge", run="r", branches=["side"], preview=True)
        refused = await call("merge", fails=True, run="r", branches=["side"])
        assert preview["conflicts"] == refused["details"]["conflicts"]
        head = await call("merge", run="r", branches=["side"], resolutions={"a": {"$bytes": "AQ=="}})
        assert (await call("read", run="r", path="a"))["value"] == {"$bytes": "AQ=="}
        once = {"run": "r", "base": head["id"], "name": "db", "value": "12", "why": "", "request_id": "1"}
        head = await call("decide", **once)
        assert await call("decide", **once) == head
        again = {"run": "r", "base": head["id"], "name": "db", "value": {"kind": "other"}}
        assert (await call("decide", fails=True, **again, why=""))["code"] == "policy_violation"
        await call("decide", **again, why="It outgrew the first.")
        assert (await call("read", fails=True, run="r", path="big"))["details"]["keys"] == ["x", "y"]
        edit = {"run": "r", "base": "main", "step": "s", "delete": ["decisions/0"]}
        assert (await call("commit", fails=True, **edit))["code"] == "policy_violation"
        assert "no changes" in (await call("commit", fails=True, run="r", base="main", step="s"))["message"]

    converse(server, conversation)
    assert (run.head().get("a"), run.head().get("decisions/1/supersedes")) == (b"\x01", "12")


def test_without_the_extra_it_says_what_to_install(store, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "gitstate-store[mcp]" in cli(store, "mcp", status=1).err


def test_nothing_that_a_model_sends_is_dropped_or_loses_decisions(store, server):
    async def conversation(client, call):
        for rules in ({"decisions": "last"}, {"/decisions": "first"}, {"": "last"}):
            assert "lose decisions" in (await call("create", fails=True, run="r", rules=rules))["message"]
        base = (await call("create", run="r", rules={"*": "last"}))["id"]
        refusal = await call("commit", fails=True, run="r", base=base, step="s", set={"a": 1}, extend={"b": [1]})
        assert "no argument 'extend'" in refusal["message"]
        for branch in ("main", "side"):
            await call("decide", run="r", base=base, name=branch, value=1, why="", branch=branch)
        await call("merge", fails=True, run="r", branches=["side"], resolutions={"decisions": []})
        await call("merge", run="r", branches=["side"])

    converse(server, conversation)
    assert [entry["name"] for entry in store.open("r").head().get("decisions")] == ["main", "side"]
    assert store.open("r").head().get("a", None) is None


def test_an_agent_finds_why_two_runs_differ(store, server):
    prompt = [{"role": "system", "content": "x" * 500_000}, {"role": "user", "content": "Which queue?"}]
    for name, queue in (("good", "billing"), ("bad", "sales")):
        call = {"name": "llm", "request": {"model": "m", "messages": prompt}, "response": queue}
        store.create(name).commit("main", "triage", set={"queue": queue}, calls=[call, {"name": "log", "request": 1}])

    async def conversation(client, call):
        first = (await call("compare", run="good", other_run="bad"))["first"]
        assert (first["step"], first["cause"]) == ("triage", "model_answer")
        blamed = await call("blame", run="bad", path="queue")
        assert (blamed["value"], blamed["step"]["snapshot"]) == ("sales", first["b"]["snapshot"])
        shown = await call("calls", run="bad", revision=blamed["step"]["snapshot"])
        model, tool = shown["calls"]
        assert (model["messages"][1]["text"], model["answer"]["text"], tool["request"]) == ("Which queue?", "sales", 1)
        assert "characters left out" in model["messages"][0]["text"] and len(json.dumps(shown)) < 60_000
        assert (await call("calls", run="bad", messages=0))["calls"][0]["earlier_messages"] == 2
        assert (await call("blame", fails=True, run="bad", path="nothing"))["code"] == "path_not_found"

    converse(server, conversation)
