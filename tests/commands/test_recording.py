"""record, replay, fork and drift of a real child process, from the command line."""

import os
import sys
from unittest import mock

import pytest

import gitstate
from support.cli import cli
from support.commands import AGENT, KEY, clean_environment, shop, step_names
from support.git import git
from support.model import Answer

STEPS = ["model", "lookup", "model", "send", "model", "exit"]


@pytest.fixture
def agent(store, model, tmp_path, monkeypatch):
    """Runs `gitstate WORDS -- AGENT`. The result also has the tools that `ran`, and how often the model was `asked`."""
    model.respond = shop
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0, **variables):
        ran, before = tmp_path / "ran.txt", len(model.requests)
        ran.write_text("")
        with mock.patch.dict(os.environ, clean_environment(model, **variables), clear=True):
            result = cli(store, *words, "--", *AGENT, status=status)
        result.ran, result.asked = ran.read_text().split(), len(model.requests) - before
        return result

    return run


@pytest.mark.parametrize("stream", ["", "1"])
def test_a_recording_replays_with_no_model_and_no_tool(agent, store, model, stream, capfd):
    recorded = agent("record", "--id", "r", "--label", "team=shop", STREAM=stream)
    assert "3 model calls and 2 tool calls (temperature 0.9)" in recorded.err
    assert model.requests[0].headers["authorization"] == f"Bearer {KEY}"
    run, said = store.open("r"), 'Done: {"stock": 3}'
    assert step_names(run) == STEPS
    assert run.head().state == {
        "current_step": "exit",
        "outputs": {"answer": said, "exit_code": 0, "stdout": said + "\n"},
        "tools": {"lookup": {"stock": 3}, "send": "sent to ann"},
    }
    assert (run.status(), run.summary().labels) == ("done", {"team": "shop"})
    refs = git(run.path, "for-each-ref")

    replayed = agent("replay", "r", STREAM=stream, OPENAI_API_KEY="another-key-123")
    assert (replayed.ran, replayed.asked) == ([], 0)
    assert capfd.readouterr().out == f"{said}\n" * 2
    assert git(run.path, "for-each-ref") == refs


def test_a_replay_needs_no_key(store, model):
    command, environ = ["sh", "-c", 'test -n "$OPENAI_API_KEY" -a -z "$GEMINI_API_KEY"'], clean_environment(model)
    for words in (["record", "--id", "r"], ["replay", "r", "--run-tools", "all"]):
        with mock.patch.dict(os.environ, environ, clear=True):
            cli(store, *words, "--", *command)
        environ.pop("OPENAI_API_KEY", None)


def test_a_failure_is_recorded_and_replays_only_with_its_exit_status(agent, store):
    assert "so the run is failed" in agent("record", "--id", "r", EXIT="3", status=3).err
    assert store.open("r").summary().error == {"type": "CommandFailed", "message": "The command exited with 3."}
    agent("replay", "r", EXIT="3")
    assert "exits with 0, and was recorded to exit with 3" in agent("replay", "r", status=1).err
    gitstate.drop_calls(store.open("r"))
    assert store.open("r").status() == "failed"
    assert agent("replay", "r", "--json", status=1).json["error"]["code"] == "call_not_found"


def test_an_uncovered_tool_has_its_step_and_runs_again_only_with_consent(agent, store):
    assert "--run-tools send" in agent("record", "--id", "r", COVERED="lookup").err
    run = store.open("r")
    assert step_names(run) == STEPS
    assert [(call.request, call.response) for call in run.at("send").calls()] == [({"to": "ann"}, '"sent to ann"')]
    stopped = agent("replay", "r", COVERED="lookup", status=1)
    assert stopped.ran == [] and "asks for 'send'" in stopped.err
    assert "cannot answer" in agent("replay", "r", "--stub-tool", "send", COVERED="lookup", status=1).err
    assert agent("replay", "r", "--run-tools", "all", COVERED="lookup").ran == ["send"]


def test_a_mismatch_shows_the_diff_and_a_mask_that_works(agent, store):
    agent("record", "--id", "r", SYSTEM="Be brief.\nCurrent Date: 2031-04-09")
    today = {"SYSTEM": "Be brief.\nCurrent Date: 2031-05-10"}
    stopped = agent("replay", "r", "--json", status=1, **today)
    assert '+messages/0/content: "Current Date: 2031-05-10"' in stopped.err and stopped.asked == 0
    [mask] = stopped.json["error"]["details"]["masks"]
    assert mask == r"Current Date: \d+-\d+-\d+"
    agent("replay", "r", "--mask", mask, **today)
    (store.path / "masks.txt").write_text(f"# dates\r\n\r\n{mask}\r\n", encoding="utf-16")
    agent("replay", "r", **today)


def test_a_fork_with_a_new_prompt_reuses_the_tools_and_replays(agent, store):
    agent("record", "--id", "r")
    main = store.open("r").head()
    early = agent("fork", "r", "--at", "model#2", "--branch", "b", SYSTEM="Be kind.", status=1)
    assert "--at model#1" in early.err and list(store.open("r").branches()) == ["main"]
    forked = agent("fork", "r", "--at", "model#1", "--branch", "b", SYSTEM="Be kind.", STOCK="9")
    assert (forked.ran, forked.asked) == ([], 3)
    run = store.open("r")
    assert run.head() == main and step_names(run, "b") == ["fork at model", *STEPS]
    assert gitstate.compare(main, run.head("b")).first.cause == "prompt"
    assert agent("replay", "r", "--branch", "b", SYSTEM="Be kind.").asked == 0
    assert "already has a branch" in agent("fork", "r", "--at", "model#1", "--branch", "b", status=1).err


def test_a_fork_runs_consented_tools_only_past_its_point(agent, store):
    agent("record", "--id", "r")
    unchanged = agent("fork", "r", "--at", "lookup", "--branch", "same", "--json")
    assert (unchanged.json["calls_made"], unchanged.json["calls_reused"]) == (0, 4)
    assert agent("fork", "r", "--at", "model#2", "--branch", "late", "--run-tools", "all").ran == ["send"]
    forked = agent("fork", "r", "--at", "lookup", "--branch", "b", "--run-tools", "lookup", STOCK="9")
    assert (forked.ran, forked.asked) == (["lookup"], 2)
    run = store.open("r")
    assert gitstate.compare(run, run.head("b")).first.cause == "tool_result"


def test_a_fork_that_stopped_for_consent_goes_on_under_its_name(agent, store, model):
    agent("record", "--id", "r")
    fork = ("fork", "r", "--at", "model#2", "--branch", "b", "--fresh")
    model.script(Answer(tool_calls=[("send", {"to": "bob"})]))
    stopped = agent(*fork, status=1)
    assert stopped.ran == [] and "'send' would run" in stopped.err and store.open("r").status("b") == "failed"
    again = agent(*fork, "--run-tools", "send")
    assert (again.ran, again.asked) == (["send"], 1)
    run = store.open("r")
    assert run.head("b").get("tools/send") == "sent to bob"
    assert gitstate.compare(run, run.head("b")).first.cause == "model_answer"
    assert agent("replay", "r", "--branch", "b").ran == []


def test_no_part_of_a_live_stream_asks_for_an_uncovered_tool_without_consent(agent, tmp_path):
    agent("record", "--id", "r", STREAM="1", COVERED="lookup")
    (tmp_path / "saw.txt").unlink()
    stopped = agent("fork", "r", "--at", "model#1", "--branch", "b", "--fresh", STREAM="1", COVERED="lookup", status=1)
    assert (stopped.ran, stopped.asked) == ([], 2)
    assert (tmp_path / "saw.txt").read_text() == "saw lookup\n"


@pytest.mark.parametrize(("stub", "result"), [("send", "sent to ann"), ('send="queued"', "queued")])
def test_a_stub_answers_whatever_the_arguments(agent, store, model, stub, result):
    agent("record", "--id", "r")
    model.script(Answer(tool_calls=[("send", {"to": "bob"})]))
    assert agent("fork", "r", "--at", "model#2", "--branch", "b", "--fresh", "--stub-tool", stub).ran == []
    snapshot = store.open("r").at("b:send")
    assert [(call.request, call.response) for call in snapshot.calls()] == [({"to": "bob"}, result)]
    agent("replay", "r", "--branch", "b")


def test_another_model_gets_the_requests_past_the_fork_point(agent, store, model):
    agent("record", "--id", "r")
    forked = agent("fork", "r", "--at", "model#2", "--branch", "b", "--model", "large")
    assert forked.ran == [] and [request.body["model"] for request in model.requests[3:]] == ["large", "large"]
    run = store.open("r")
    assert gitstate.compare(run, run.head("b")).first.cause == "model_settings"
    assert agent("replay", "r", "--branch", "b").asked == 0
    assert agent("replay", "r", "--branch", "b", "--mask", "brief").asked == 0


def test_drift_runs_each_tool_once_and_names_the_step_that_varies(agent, model):
    model.respond = lambda body: shop(body) if len(body["messages"]) < 5 else f"Done {len(model.requests)}"
    drifted = agent("drift", "-n", "3", "--json", status=1)
    assert (drifted.ran, drifted.asked) == (["lookup", "send"], 9)
    verdicts = [(step["name"], step["verdict"]) for step in drifted.json["steps"]]
    assert verdicts == list(zip(STEPS, [*["stable"] * 4, "source", "downstream"], strict=True))
    assert agent("replay", list(drifted.json["runs"])[-1]).asked == 0


def test_a_command_with_no_calls_is_told_how_to_make_them_seen(store, model):
    with mock.patch.dict(os.environ, clean_environment(model), clear=True):
        result = cli(store, "record", sys.executable, "-SIc", "pass", "--json")
    assert "made no call" in result.err and "--upstream" in result.err
    assert step_names(store.open(store.list()[0])) == ["exit"]


def test_the_agent_must_be_of_the_kind_that_made_the_run(agent, store):
    agent("record", "--id", "r")
    store.create("plain")
    assert "after --" in cli(store, "replay", "r", "agent.py", status=2).err
    assert "only in a fork" in cli(store, "resume", "r", "agent.py", status=2).err
    assert "not the recording of a command" in agent("replay", "plain", status=1).err
    assert "--set is for a FLOW" in agent("fork", "r", "--at", "send", "--branch", "b", "--set", "a=1", status=2).err
    assert "--mask is for" in cli(store, "replay", "plain", "flow.py", "--mask", "x", status=2).err
    assert "not a regular expression" in agent("replay", "r", "--mask", "(", status=1).err
    assert agent("record", "--id", "r", status=1).ran == []


def test_the_other_commands_work_on_a_recording(agent, store, tmp_path):
    agent("record", "--id", "r")
    assert "Tell Ann the stock." in cli(store, "show", "r@model#2", "--calls").out
    assert cli(store, "blame", "r", "tools/send", "--json").json["step"]["name"] == "send"
    for words in (["log", "r"], ["ls"], ["du"], ["verify"], ["report", "r", "-o", "r.html"]):
        assert "remain" not in cli(store, *words).err
    cli(store, "clean", "r", "cleaned", "--redact", "Ann")
    assert agent("replay", "cleaned", TASK="Tell [redacted] the stock.").asked == 0
    cli(store, "clean", "r", "last", "--without-history")
    assert store.open("last").status() == "done"
    git(tmp_path, "init", "--bare", "remote.git")
    cli(store, "push", "r", "remote.git")
    cli(store, "pull", "remote.git", "r", "--as", "pulled")
    assert agent("replay", "pulled").asked == 0
    for words in (["push", "r", "remote.git", "--as", "bare"], ["export", "r", "r.bundle"], ["report", "r", "-o", "x"]):
        assert "answers, the tools' arguments and results" in cli(store, *words, "--without-calls").err
    assert "remain" in cli(store, "drop-calls", "r", "--yes").err
    for words in (["replay", "r"], ["fork", "r", "--at", "model#2", "--branch", "b"]):
        assert "cannot be replayed or forked without them" in cli(store, *words, "--", *AGENT, status=1).err
