"""The examples in the README and the manual run as they stand."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.git import GIT_ENV

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("sample_runs/**/*.md"))]
PYTHON = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)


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


def test_the_tutorial_can_be_followed(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    (tmp_path / "trip.py").write_text(PYTHON.search(page)[1])
    commands = "".join(re.findall(r"^```sh\n(.*?)^```$", page, re.MULTILINE | re.DOTALL))
    env = {**GIT_ENV, "PATH": f"{Path(sys.executable).parent}:{GIT_ENV['PATH']}", "GITSTATE_STORE": ""}
    result = subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert {"120", "they differ", "booked for 240"} <= set(result.stdout.splitlines())
    assert "0 calls made, 2 reused" in result.stdout + result.stderr
