"""The tests run on an editable install, which would hide a package or a file that the wheel lacks."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SETUP = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def test_every_source_file_is_listed_for_the_wheel():
    shipped = set()
    for package in SETUP["packages"]:
        top, *inner = package.split(".")
        folder = ROOT.joinpath(SETUP["package-dir"][top], *inner)
        patterns = ["*.py", *SETUP["package-data"]["*"], *SETUP["package-data"].get(package, ())]
        shipped.update(file for pattern in patterns for file in folder.glob(pattern))
    present = {file for folder in SETUP["package-dir"].values() for file in (ROOT / folder).rglob("*")}
    assert {file for file in present - shipped if file.is_file() and file.suffix != ".pyc"} == set()


@pytest.mark.parametrize("use", ["main()", "gitstate.Store()", "gitstate.connect()"])
def test_the_first_use_on_windows_says_to_use_wsl(use):
    script = f"import sys, httpx, gitstate; from gitstate._cli.main import main; sys.platform = 'win32'; {use}"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 1 and "inside WSL" in result.stderr.splitlines()[-1]
