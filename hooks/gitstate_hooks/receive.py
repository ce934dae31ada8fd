"""The pre-receive hook of a shared remote: the checks of `gitstate pull`, made before a push is accepted."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping

from gitstate._errors import CorruptRun, GitStateError, InvalidArgument, PolicyViolation
from gitstate._format.commits import printable
from gitstate._sharing.git import git, require
from gitstate._sharing.refs import Shelf, parse_heads, shelves
from gitstate._sharing.validate import check_history
from gitstate._sharing.workspace import Workspace, settings_at, temporary_workspace
from gitstate._store.history import MAIN

_NOTHING = bytes(20)
_CORRECT_IT = "Nothing was accepted. Correct it with `git commit --amend` or in a new commit, and push again."


def check_push(repository: str, quarantine: str | None, updates: Mapping[str, bytes]) -> None:
    """`updates` are the branches' new commits. Git keeps a push's objects in `quarantine` until it is accepted."""
    listing = git(repository, "for-each-ref", "--format=%(objectname) %(refname)", "refs/heads")
    before = parse_heads(require(listing, "list the branches"))
    with temporary_workspace() as workspace:
        for folder in filter(None, (f"{repository}/objects", quarantine)):
            workspace.borrow(folder)
        for ref, id in updates.items():
            _check_forward(workspace, ref, before.get(ref), id)
        old = shelves(before)
        for prefix, shelf in shelves({**before, **updates}).items():
            if (held := old.get(prefix, Shelf(prefix, {}))).refs != shelf.refs:
                _check_run(workspace, shelf, held)


def _check_forward(workspace: Workspace, ref: str, old: bytes | None, new: bytes) -> None:
    if new == _NOTHING:
        raise PolicyViolation(
            f"Refusing to delete the branch {ref!r}, which would lose history.",
            "If it must go, ask the owner of this repository.",
        )
    if old and not git(workspace.root, "merge-base", "--is-ancestor", old.hex(), new.hex()).ok:
        raise PolicyViolation(
            f"Refusing to rewind the branch {ref!r}, which would lose history.",
            "Pull and merge first, or push under a new branch name.",
        )


def _check_run(workspace: Workspace, shelf: Shelf, held: Shelf) -> None:
    if MAIN not in shelf.refs:
        stray = next(ref for ref, id in shelf.refs.items() if held.refs.get(ref) != id)
        raise InvalidArgument(
            f"The branch {stray!r} belongs to no run here.",
            "Push it as RUN/BRANCH, as in `git push origin HEAD:refs/heads/trip/fix`. A new run starts with RUN/main.",
        )
    if not shelf.prefix and MAIN in held.refs and settings_at(workspace.history(""), held.refs[MAIN]) is None:
        return  # the repository's own main, with a README perhaps, and its branches
    try:
        check_history(workspace, shelf.name, shelf.heads(), held.heads() if MAIN in held.refs else {})
    except CorruptRun as error:
        raise CorruptRun(error.message, _CORRECT_IT) from None


def main() -> int:
    lines = os.fsdecode(sys.stdin.buffer.read()).split("\n")
    updates = parse_heads("\n".join(line.partition(" ")[2] for line in lines))
    try:
        check_push(os.path.abspath(os.environ.get("GIT_DIR", ".")), os.environ.get("GIT_QUARANTINE_PATH"), updates)
    except GitStateError as error:
        sys.stderr.writelines(f"gitstate: {printable(text)}\n" for text in (error.message, error.hint) if text)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
