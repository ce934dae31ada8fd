"""The tests run on an editable install, which would hide a package or a file that the wheel lacks."""

import tomllib
from pathlib import Path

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
