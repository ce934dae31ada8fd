"""The examples in the README and the manual run as they stand."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import gitstate
from support.cli import cli
from support.git import GIT_ENV

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("sample_runs/**/*.md"))]
PYTHON = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)

SHELL = re.compile(r"^```sh\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if PYTHON.search(page.read_text())], ids=name)
def test_the_python_examples_run(page, model, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(PYTHON.findall(page.read_text())))
    result = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


AGENT = """
import json, os, urllib.request

def ask(text):
    body = json.dumps({"model": "small", "messages": [{"role": "user", "content": text}]}).encode()
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    request.add_header("Content-Type", "application/json")
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]

print(ask("Reply: " + ask("Decide: " + ask("Read the ticket."))))
"""


def test_the_readme_takes_an_agent_from_record_to_why(model, tmp_path):
    decisions = iter(["deny"])  # only the recorded run decides wrongly

    def stand_in(body):
        prompt = body["messages"][-1]["content"]
        if prompt.startswith("Requirement"):
            return "PASS" if "Refunded" in prompt else "FAIL"
        if prompt.startswith("Decide"):
            return next(decisions, "refund")
        return {"Reply: refund": "Refunded.", "Reply: deny": "Sorry."}.get(prompt, "A broken kettle.")

    model.respond = stand_in
    (tmp_path / "agent.py").write_text(AGENT)
    [commands] = [block for block in SHELL.findall((ROOT / "README.md").read_text()) if "gitstate record" in block]
    said = follow(commands, tmp_path, OPENAI_BASE_URL=model.url)
    assert "ticket replays exactly: 3 model calls" in said
    assert "ticket was lost at model#2" in said

    again = ["why", "ticket", "--branch", "rescued", "--judge", "refunded", "--json", "--", sys.executable]
    assert cli(tmp_path / ".gitstate", *again, tmp_path / "agent.py").json["verdict"] == "not_reproduced"


def follow(commands, folder, **variables):
    """Run a page's commands as a reader would, and give all that they print."""
    env = {"PATH": f"{Path(sys.executable).parent}:{GIT_ENV['PATH']}", "HOME": str(folder), **variables}
    result = subprocess.run(["sh", "-ec", commands], cwd=folder, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_the_tutorial_can_be_followed(model, tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    (tmp_path / "trip.py").write_text(PYTHON.search(page)[1])
    said = follow("".join(SHELL.findall(page)), tmp_path, CHECKOUT=str(ROOT), OPENAI_BASE_URL=model.url)
    assert "quarter(3) is 1: ok" in said and model.requests == []
    assert {"120", "they differ", "booked for 240"} <= set(said.splitlines())
    assert "0 calls made, 2 reused" in said


def test_the_recipes_for_plain_git_can_be_followed(tmp_path):
    def recipe(page, word):
        [block] = [block for block in SHELL.findall((ROOT / "docs" / page).read_text()) if word in block]
        return block

    with gitstate.Store(tmp_path / ".gitstate") as store:
        run = store.create("trip", {"goal": "Plan a trip", "cost": 0})
        run.commit("main", "book", set={"cost": 90, "outputs/hotel": "The Inn"}, agent="booker")
        said = follow(recipe("debugging.md", "GIT_DIR"), tmp_path).splitlines()
        assert "The Inn" in said and said.count(f"{run.head().id[:7]} book") == 5

        (tmp_path / ".gitconfig").write_text("[user]\nname = Editor\nemail = editor@example.com\n")
        follow(recipe("sharing.md", "git clone"), tmp_path)
        edit = run.head("fix").step
        assert (edit.kind, edit.agent, edit.writes) == ("manual", "Editor", ["goal"])
        assert run.merge("fix").get("goal") == "Plan a cheap trip"
