"""Which of a remote's or a bundle's branches make up which run."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from gitstate._errors import CorruptRun, InvalidArgument
from gitstate._format.names import branch_ref, ref_branch
from gitstate._sharing.workspace import Heads
from gitstate._store.history import CALLS_BRANCH, MAIN, check_branch
from gitstate._values.paths import brief

# A long name runs on through folders whose names end in "+".
_RUN_FOLDER = re.compile(r"(?:[^/]*\+/)*[^/]*/")
_NOT_IN_A_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\\ud800-\udfff]|\.\.|@\{|(?:\A|/)(?:[./]|\Z)|\.lock(?:/|\Z)|\.\Z")


class Shelf(NamedTuple):
    """The branches of one run, as they are spelt below `refs/heads/<prefix>`."""

    prefix: str
    """The run's name and a slash; or "" in a repository that is one run."""
    refs: dict[str, bytes]

    @property
    def name(self) -> str:
        return ref_branch(self.prefix.removesuffix("/"))

    def heads(self) -> Heads:
        """Raises CorruptRun for a name that no branch could have."""
        return {branch: self.refs[ref] for branch, ref in self.spellings().items()}

    def spellings(self) -> dict[str, str]:
        """Each branch's ref. One made with git, like "fix/typo", may not be spelt as gitstate would."""
        spellings: dict[str, str] = {}
        for ref in self.refs:
            branch = ref if ref == CALLS_BRANCH else _checked_branch(ref)
            if spellings.setdefault(branch, ref) != ref:
                raise CorruptRun(f"The branches {brief(spellings[branch])} and {brief(ref)} have one name, decoded.")
        return spellings


def run_prefix(name: str) -> str:
    return branch_ref(name) + "/"


def shelves(refs: Mapping[str, bytes]) -> dict[str, Shelf]:
    """By prefix. A folder with a main branch is a run; all other branches go on the shelf "", main or no main."""
    found: dict[str, Shelf] = {}
    for ref, id in refs.items():
        folder = _RUN_FOLDER.match(ref)
        prefix = folder[0] if folder and folder[0] + MAIN in refs else ""
        found.setdefault(prefix, Shelf(prefix, {})).refs[ref.removeprefix(prefix)] = id
    return found


def parse_heads(listing: str, folder: str = "refs/heads/") -> dict[str, bytes]:
    """The refs below `folder`, from lines of an id and a ref."""
    lines = re.findall(rf"(?m)^([0-9a-f]{{40}})[ \t]{folder}(.+)$", listing)
    return {ref: bytes.fromhex(id) for id, ref in lines}


def _checked_branch(ref: str) -> str:
    if _NOT_IN_A_REF.search(ref):
        raise CorruptRun(f"Git allows no branch named {brief(ref)}.")
    try:
        return check_branch(ref_branch(ref))
    except InvalidArgument as error:
        raise CorruptRun(error.message) from None
