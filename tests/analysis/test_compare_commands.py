"""Compare and drift on recorded commands."""

import itertools
import os
import sys
from unittest import mock

import gitstate
from support.cli import cli
from support.commands import AGENT, clean_environment
from support.model import Answer


def test_the_answer_that_asked_for_another_item_is_decisive(store, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    numbers = itertools.count()

    def respond(body):
        results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
        asked = [("lookup", {"item": "tea"}), ("send", {"to": to})][len(results) :][:1]
        return Answer(f"Let me put it in way {next(numbers)} this time.", tool_calls=asked)

    model.respond = respond
    for name, to in {"good": "ann", "fine": "ann", "bad": "bob"}.items():  # noqa: B007
        with mock.patch.dict(os.environ, clean_environment(model), clear=True):
            cli(store, "record", "--id", name, "--", *AGENT)
    good, fine, bad = map(store.open, ("good", "fine", "bad"))
    assert gitstate.compare(good, fine).decisive is None
    found = gitstate.compare(good, bad)
    assert (found.first.label, found.decisive.label, found.decisive.cause) == ("model#1", "model#2", "model_answer")
    assert gitstate.drift([good, fine, bad], outcome="tools/send").suspects[0].label == "model#2"
    assert [each.label for each in gitstate.compare(good, bad, path="tools/lookup").differences] == ["model#1"]


CONVERSATIONS = """
import json, os, sys, urllib.request
for topic in sys.argv[1:]:
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": topic}]}).encode()
    url, headers = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"content-type": "application/json"}
    urllib.request.urlopen(urllib.request.Request(url, body, headers)).read()
"""


def test_conversations_may_run_in_any_order(store, model):
    model.respond = lambda body: body["messages"][0]["content"].upper()
    for name, topics in {"a": ["tea", "milk"], "b": ["milk", "tea"]}.items():
        with mock.patch.dict(os.environ, clean_environment(model), clear=True):
            cli(store, "record", "--id", name, "--", sys.executable, "-SIc", CONVERSATIONS, *topics)
    assert "No step differs" in cli(store, "compare", "a", "b").out
