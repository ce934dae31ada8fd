"""`gitstate ui` and `gitstate report`, with no browser."""

import os
import re
import time

import httpx
import pytest

import gitstate
from gitstate_daemon.viewer.changes import line_diff
from support.browser import Viewer
from support.cli import cli
from support.git import git

KEY = "sk-" + "proj-" + "Ab3dEf6hIj9kLm2nOp5qRs8tUv1wXy4z" * 2


def asking(prompt):
    return [{"request": {"messages": [{"role": "user", "content": prompt}]}, "response": "Fine."}]


def report_of(store, run, *options):
    file = store.path.parent / "run.html"
    written = cli(store, "report", run, "-o", file, "--json", *options).json
    assert written["bytes"] == file.stat().st_size
    return file.read_text()


@pytest.fixture
def http(viewer):
    with httpx.Client(base_url=viewer.origin, trust_env=False, timeout=30) as client:
        client.headers["authorization"] = f"Bearer {viewer.token}"
        yield client


def test_only_the_empty_page_is_served_without_the_token(http, runs):
    runs.create("private", {"goal": "a private goal"})
    assert "a private goal" in http.get("/viewer/runs").text
    del http.headers["authorization"]
    assert http.get("/viewer/runs").status_code == 401
    page = http.get("/")
    assert "a private goal" not in page.text
    policy = page.headers["content-security-policy"]
    assert policy.startswith("default-src 'none'; script-src 'sha256-") and "unsafe" not in policy


def test_the_token_gives_no_way_to_write(http, runs):
    assert http.post("/v1/runs", json={"name": "written", "state": {}}).status_code == 404
    assert "written" not in runs


@pytest.mark.parametrize(
    ("question", "of"), [("_at", "{}"), ("step", "[1"), ("step", '{"run": 1}'), ("runs", '{"limit": -1}')]
)
def test_a_malformed_question_is_refused(http, question, of):
    answer = http.get(f"/viewer/{question}", params={"of": of})
    assert (answer.status_code, answer.json()["code"]) == (400, "invalid_argument")


def test_a_damaged_run_is_listed_with_the_rest(http, runs):
    runs.create("sound", {})
    git(runs.create("damaged", {}).path, "-c", "core.hooksPath=/dev/null", "update-ref", "-d", "refs/heads/main")
    statuses = {run["name"]: run["status"] for run in http.get("/viewer/runs").json()["runs"]}
    assert (statuses["sound"], statuses["damaged"]) == ("done", "damaged")


def test_ui_opens_the_browser_at_the_step_and_ends_quietly(store, tmp_path):
    step = store.create("trip", {}).commit("main", "plan", set={"a": 1})
    opener, opened = tmp_path / "browser", tmp_path / "opened"
    opener.write_text(f'#!/bin/sh\necho "$1" > {opened}.part && mv {opened}.part {opened}\n')
    opener.chmod(0o700)
    with Viewer(store, "trip@plan", env={**os.environ, "BROWSER": str(opener)}) as viewer:
        while not opened.exists():
            time.sleep(0.02)
        assert opened.read_text().strip() == viewer.at(run="trip", at=step.id)
        assert "Traceback" not in viewer.stop()
        assert viewer.process.returncode == 0
    assert "Did you mean 'trip'?" in cli(store, "ui", "trap", status=1).err


def test_a_likely_credential_stops_the_report(store, tmp_path):
    store.create("trip", {}).commit("main", "ask", calls=asking(f"Use {KEY}"))
    refused = cli(store, "report", "trip", "-o", tmp_path / "run.html", status=1)
    assert "--without-calls" in refused.err and KEY not in refused.err
    assert [file.name for file in tmp_path.iterdir()] == ["runs"]
    assert KEY not in report_of(store, "trip", "--without-calls")
    assert KEY in report_of(store, "trip", "--allow-secrets")


@pytest.mark.parametrize(
    "value",
    ["Words. " * 300 + KEY + " more." * 300, {"api_key": "a1b2c3d4e5f6g7h8i9j0k1l2"}, KEY.encode("utf-16"), {KEY: 1}],
    ids=["long text", "named", "bytes", "key"],
)
def test_a_credential_in_any_form_stops_the_report(store, tmp_path, value):
    store.create("trip", {"items": [value, *range(2000)]}).commit("main", "tidy", delete=["items"])
    assert "seems to hold" in cli(store, "report", "trip", "-o", tmp_path / "run.html", status=1).err


def test_without_calls_no_prompt_is_left_even_in_a_comparison(store):
    run = store.create("trip", {})
    run.commit("v1", "ask", set={"a": 1}, calls=asking("the first prompt"))
    run.commit("v1", "ask", branch="other", set={"a": 2}, calls=asking("the second prompt"))
    assert re.search(r"\+\+\+ b: .*the second prompt", report_of(store, "trip"))
    without = report_of(store, "trip", "--without-calls")
    assert "first prompt" not in without and "second prompt" not in without
    assert str(store.path.parent) not in without


def test_without_calls_a_few_words_in_quotation_marks_are_left_out(store):
    def parse(ctx):
        words = ctx.call("read", lambda: "It weighs okapi zebra tons, they say.").split()
        raise ValueError(f"'weight' isn't a number: {' '.join(words[2:4])!r}")

    with pytest.raises(ValueError, match="okapi"):
        gitstate.workflow(lambda flow: flow.run(gitstate.step(name="parse")(parse)), name="w").start(store, "trip")
    without = report_of(store, "trip", "--without-calls")
    assert "okapi" not in without and "'weight' isn't a number: '[left out]'" in without


def test_a_report_that_cannot_be_written_says_why(store, tmp_path):
    store.create("trip", {})
    assert "There is no folder" in cli(store, "report", "trip", "-o", tmp_path / "no" / "run.html", status=1).err


def test_a_report_grows_as_the_run_does_not_as_its_states_and_prompts_do(store):
    run, messages, sizes = store.create("chat", {"messages": [], "diary": "", "seen": {}}), [], []
    for turn in range(121):
        if turn % 60 == 0:
            sizes.append(len(report_of(store, "chat")))
        messages.append({"role": "user", "content": f"Turn {turn}. " + f"Some words of turn {turn}. " * 20})
        diary = "\n".join(message["content"] for message in messages)
        writes = {"messages": messages, "diary": diary, f"seen/{turn}": turn}
        run.commit("main", "turn", set=writes, calls=[{"request": {"messages": messages}}])
    first_half, second_half = sizes[1] - sizes[0], sizes[2] - sizes[1]
    assert second_half < 1.2 * first_half  # unshared, it would be three times


def test_a_diff_of_long_text_is_short_and_shows_the_change():
    before = "a" * 100_000 + " cat " + "z" * 100_000
    [removed, added] = line_diff(before, before.replace("cat", "dog"))
    assert " cat " in removed[2] and " dog " in added[2] and len(added[2]) < 2100
    rewritten = list(line_diff("old\n" * 50_000, "new\n" * 50_000))
    assert len(rewritten) < 400 and "further on" in rewritten[-1][2]
