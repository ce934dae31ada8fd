import os
import pathlib
from unittest import mock

import pytest

import gitstate
from gitstate._analysis.outcomes import departures
from support.cli import cli
from support.commands import AGENT, clean_environment, shop
from support.model import Answer

CHECK = ["--check-command", "grep -q 'Done.*3'"]


@pytest.fixture(autouse=True)
def project(model, tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    model.respond = shop
    with mock.patch.dict(os.environ, clean_environment(model), clear=True):
        yield


def record(store, *options, **environ):
    with mock.patch.dict(os.environ, environ):
        cli(store, "record", "--id", "r", *options, "--", *AGENT)
    return store.open("r")


def ran():
    return pathlib.Path("ran.txt").read_text().split()


def test_a_bad_answer_is_found_and_no_tool_runs(store, model):
    model.script(Answer(tool_calls=[("lookup", {"item": "tea"})]), Answer(tool_calls=[("send", {"to": "bob"})]))
    run = record(store)
    check = ["--check-command", "! grep -q bob"]
    found = cli(store, "why", "r", *check, "--json", "--", *AGENT, status=1).json
    assert (found["verdict"], found["snapshot"]) == ("undecided", None)
    assert "--run-tools send" in found["reason"]

    shown = cli(store, "why", "r", *check, "--stub-tool", 'send="sent"', "--", *AGENT)
    assert "r was lost at model#2" in shown.out
    assert '  recorded  → send(to="bob")\n  rescuing  → send(to="ann")\n' in shown.out
    assert (ran(), list(run.branches())) == (["lookup", "send"], ["main", "rescued"])
    cli(store, "replay", "r", "--branch", "rescued", "--", *AGENT)


def test_a_bad_result_is_looked_for_only_with_consent_and_in_a_copy_of_the_files(store):
    run = record(store, "--files", STOCK="0")
    found = gitstate.why(AGENT, run, check_command=CHECK[1], budget=3)
    assert (found.verdict, found.calls) == ("undecided", 3)
    found = gitstate.why(AGENT, run, check_command=f"grep -q send ran.txt && {CHECK[1]}", run_tools="all")
    assert (found.step, found.recorded.value, found.rescuing.value) == ("lookup", {"stock": 0}, {"stock": 3})
    assert ran() == ["lookup", "send"]
    assert run.head("rescued").read_file("ran.txt") == b"lookup\nsend\n"


def test_an_answer_is_streamed_to_the_command_and_the_branch_replays(store, model):
    with mock.patch.dict(os.environ, STREAM="1"):
        run = record(store)
        fork = ["fork", "r", "--at", "model#2", "--branch", "b", "--answer", "No need to write."]
        assert "made, 0 reused, 1 edited." in cli(store, *fork, "--", *AGENT).err
        cli(store, "replay", "r", "--branch", "b", "--", *AGENT)
    assert (run.head("b").get("outputs/stdout"), len(model.requests)) == ("No need to write.\n", 3)
    assert gitstate.compare(run, run.head("b")).decisive.cause == "edit"


def test_an_answer_that_asks_for_a_tool_still_needs_consent(store):
    run = record(store)
    asking = '{"tool_calls": [{"name": "send", "arguments": {"to": "%s"}}]}'
    fork = ["fork", "r", "--at", "main:model#2", "--branch", "b", "--answer"]
    assert "--run-tools send" in cli(store, *fork, asking % "bob", "--", *AGENT, status=1).err
    assert "gone past it" in cli(store, *fork, asking % "eve", "--run-tools", "send", "--", *AGENT, status=1).err
    assert ran() == ["lookup", "send"]
    cli(store, *fork, asking % "bob", "--run-tools", "send", "--", *AGENT)
    assert run.head("b").get("tools/send") == "sent to bob"


def test_a_result_is_given_to_a_covered_tool_only(store):
    run = record(store, COVERED="lookup")
    fork = ["fork", "r", "--branch", "b", "--result", '{"stock": 9}', "--run-tools", "send", "--at"]
    assert "not covered" in cli(store, *fork, "send", "--", *AGENT, status=1).err
    cli(store, *fork, "lookup", "--", *AGENT)
    assert run.head("b").get("outputs/answer") == 'Done: {"stock": 9}'
    assert (gitstate.compare(run, run.head("b")).first.cause, ran().count("lookup")) == ("edit", 1)


def test_eval_reuses_tools_and_runs_a_recorded_command_only_when_told(store, model):
    record(store)
    with mock.patch.dict(os.environ, SYSTEM="Be kind."):
        found = cli(store, "eval", *CHECK, "--run-tools", "all", "--json", "--", *AGENT).json
    assert ([case["outcome"] for case in found["cases"]], found["calls"], ran()) == (["passes"], 3, ["lookup", "send"])
    assert "Give the agent" in cli(store, "eval", "r", status=2).err
    assert f"r runs: {' '.join(AGENT)}" in cli(store, "eval", "r", "--recorded-command").err


def test_a_long_argument_is_no_departure_from_a_single_passing_run(store, model):
    for name, item in (("a", "a tin of the green tea that was in stock last week"), ("b", "green tea"), ("c", "tea")):
        model.script(Answer(tool_calls=[("lookup", {"item": item})]), "Done.")
        cli(store, "record", "--id", name, "--", *AGENT)
    wordy, short, other = (store.open(name).head() for name in "abc")
    assert list(departures(wordy, [other])) == []
    assert next(departures(short, [other])).record.name == "model"


def test_drift_takes_a_command_in_python_too(store):
    report = gitstate.drift(AGENT, n=2, store=store, run_tools="lookup")
    assert (list(report.runs.values()), report.final_states) == (["done", "done"], 1)
    assert ran() == ["lookup", "send", "lookup"]
    with pytest.raises(gitstate.InvalidArgument, match="state= is not for a command"):
        gitstate.drift(AGENT, {"goal": "Go."})
