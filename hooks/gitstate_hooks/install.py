"""Giving a shared remote, or a run that plain Git made, the hooks that keep its history."""

from __future__ import annotations

import os
import pathlib
import shlex
import sys

from gitstate._errors import InvalidArgument
from gitstate._sharing.git import git, require
from gitstate._storage import disk
from gitstate_hooks.guard import GUARD, MARK

_RULES = ("receive.denyNonFastForwards", "receive.denyDeletes", "receive.fsckObjects")

_PRE_RECEIVE = """\
#!/bin/sh
{mark} Checks the commits that are pushed here.
python={python}
if [ ! -x "$python" ]; then
	printf 'gitstate: cannot check this push, since %s cannot be run.\\n' "$python" >&2
	echo 'gitstate: Ask the owner of this repository to run `gitstate hooks install` on it again.' >&2
	exit 1
fi
exec "$python" -P -m gitstate_hooks.receive
"""


def install_hooks(repository: str | os.PathLike[str]) -> list[pathlib.Path]:
    """Make a bare repository refuse rewinds, deletions and malformed runs. Gives the hooks' paths.

    It can be run again, and never replaces a hook that gitstate did not write.
    """
    root = os.path.abspath(repository)
    _check_bare(root)
    folder = f"{root}/hooks"
    own = git(root, "config", "--local", "core.hooksPath").output.strip()
    if own and os.path.realpath(os.path.join(root, own)) != os.path.realpath(folder):
        raise InvalidArgument(
            f"The configuration of {root!r} takes its hooks from {own!r}, which other repositories may share.",
            "Unset its core.hooksPath, and install again.",
        )
    hooks = {
        "reference-transaction": GUARD,
        "pre-receive": os.fsencode(_PRE_RECEIVE.format(mark=MARK, python=shlex.quote(sys.executable))),
    }
    with disk.explained("write to", folder):
        for name in hooks:
            _check_ours(f"{folder}/{name}")
        os.makedirs(folder, exist_ok=True)
        for name, script in hooks.items():
            disk.write(f"{folder}/.{name}.new", script, mode=0o777, synced=True)
            os.replace(f"{folder}/.{name}.new", f"{folder}/{name}")
    settings = dict.fromkeys(_RULES, "true")
    if _is_overruled(root):
        settings["core.hooksPath"] = folder
    for name, value in settings.items():
        require(git(root, "config", "--local", name, value), "change the repository's configuration")
    return [pathlib.Path(folder, name) for name in hooks]


def _check_bare(root: str) -> None:
    if os.path.exists(f"{root}/.git") or git(root, "rev-parse", "--is-bare-repository").output.strip() != "true":
        raise InvalidArgument(
            f"{root!r} is not a bare Git repository.",
            "Give the folder of a run, or of a remote made with `git init --bare`, on the machine that holds it.",
        )


def _check_ours(path: str) -> None:
    script = disk.read(path)
    if script is not None and MARK.encode() not in script:
        raise InvalidArgument(
            f"There is already a hook {path!r}, and gitstate did not write it.",
            "Nothing was changed. Move it aside, or have it pass its input to `python -m gitstate_hooks.receive`.",
        )


def _is_overruled(root: str) -> bool:
    """Whether the user's or the system's configuration would have git look for hooks elsewhere."""
    scopes = ("--global", "--system")
    return any(git(root, "config", scope, "--includes", "core.hooksPath", as_user=True).ok for scope in scopes)
