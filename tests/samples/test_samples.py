"""The samples, from the bundles that ship with them."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import cli
from support.git import git

SAMPLES = Path(__file__).parents[2] / "sample_runs"
NAMES = sorted(path.parent.name for path in SAMPLES.glob("*/input.json") if path.parent.name != "three_agents")


def flow(name):
    return SAMPLES / name / "workflow.py"


def imported(store, name):
    cli(store, "import", SAMPLES / name / "run.bundle")
    return store.open(name)


def start(store, name):
    cli(store, "run", flow(name), "--id", name, "--input", SAMPLES / name / "input.json")
    return store.open(name)


@pytest.mark.parametrize("name", NAMES)
def test_a_sample_replays_with_no_model(store, model, name):
    run = imported(store, name)
    cli(store, "replay", name, flow(name))
    assert (run.status(), model.requests) == ("done", [])
    given = json.loads((SAMPLES / name / "input.json").read_text())
    assert {key: run.log()[-1].get(key) for key in given} == given


@pytest.mark.parametrize("name", NAMES)
def test_a_bundle_tells_nothing_of_the_machine_and_its_model_is_named(store, name):
    run = imported(store, name)
    stored = git(run.path, "cat-file", "--batch-all-objects", "--batch")
    assert re.findall(r"/(?:home|root|tmp|Users|var|work)/|127\.0\.0\.1|localhost:", stored) == []
    models = {call.model for snapshot in run.log() for call in snapshot.calls() if call.kind == "model"}
    assert len(models) == (name != "invoices")
    assert all(model in (SAMPLES / "README.md").read_text() for model in models)


def test_the_coder_names_its_model_and_no_path_but_a_temporary_folder(store):
    run = imported(store, "coder")
    stored = git(run.path, "cat-file", "--batch-all-objects", "--batch")
    [path] = re.findall(r"/(?:home|root|tmp|Users|usr|var|work)/[^\s\"]*|127\.0\.0\.1|localhost:", stored)
    assert re.fullmatch(r"/tmp/tmp\.\w+/coder", path)
    [model] = {call.model for snapshot in run.log() for call in snapshot.calls()}
    assert model in (SAMPLES / "README.md").read_text()


def test_the_coder_was_recorded_from_the_code_that_ships(store):
    """A replay runs the recorded files, so it would not notice an edit to these."""
    start = imported(store, "coder").at("v1")
    shipped = {file.name: file.read_bytes() for file in (SAMPLES / "coder/project").iterdir() if file.is_file()}
    assert {path: start.read_file(path) for path in start.files()} == shipped
    assert b"import gitstate" not in shipped["agent.py"]


def test_the_first_commands_of_the_samples_page_work_in_any_folder(model, tmp_path):
    clone = tmp_path / "a clone"
    shutil.copytree(SAMPLES, clone / "sample_runs")
    commands = re.search(r"```sh\n(.*?)```", (SAMPLES / "README.md").read_text(), re.DOTALL)[1]
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "OPENAI_BASE_URL": model.url}
    done = subprocess.run(["sh", "-ec", commands], cwd=clone, env=env, capture_output=True, text=True)
    said = done.stdout + done.stderr
    assert (done.returncode, said.count("replays exactly"), model.requests) == (0, 2, []), said
    assert "warning" not in said
    assert not list(clone.rglob("dates.py"))


def test_the_recorded_refund_came_after_its_approval(store):
    steps = [snapshot.step for snapshot in reversed(imported(store, "support").log())]
    [paid] = [index for index, step in enumerate(steps) if any(call.get("effect") for call in step.calls)]
    assert [step.kind for step in steps[paid - 2 : paid]] == ["wait", "answer"]


def test_a_declined_refund_pays_nothing(store, model):
    model.script(*(json.dumps({"tool": tool, "order": "A-1042"}) for tool in ("find_order", "refund")), "Sorry.")
    run = start(store, "support")
    assert run.status() == "waiting"
    run.send("approval", {"approved": False})
    cli(store, "resume", "support", flow("support"))
    assert list(run.head().get("outputs")) == ["case", "reply"]
    assert "declined" in model.prompts[-1]


def test_the_recorded_notice_was_revised_until_it_passed(store):
    run = imported(store, "notice")
    assert "revise" in [snapshot.step.name for snapshot in run.log()]
    assert run.head().get("decisions/0/value") is True


def test_a_notice_that_never_passes_is_not_published(store, model):
    assert start(store, "notice").head().get("decisions/0/value") is False
    assert len(model.requests) == 4


def test_the_invoices_add_up(store):
    outputs = start(store, "invoices").head().get("outputs")
    assert (outputs["owed"], len(outputs["suppliers"]), len(outputs["errors"])) == (484, 2, 1)


def test_the_demo_tells_its_story_and_leaves_nothing_behind(tmp_path):
    done = subprocess.run([sys.executable, SAMPLES / "demo.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.index("quarter(3) is 3: WRONG") < done.stdout.index("quarter(3) is 1: ok")
    assert "+def quarter(month): return (month + 2) // 3" in done.stdout
    assert "warning" not in done.stdout
    assert "+Launch in 2036" in done.stdout
    assert "We owe 484" in done.stdout
    assert list(tmp_path.iterdir()) == []
