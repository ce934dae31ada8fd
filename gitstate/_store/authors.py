"""Who forked, answered, adopted or cancelled: the agent that the caller names, else the user's Git identity."""

from __future__ import annotations

import functools
import os
import re
import subprocess
from typing import NamedTuple

from gitstate._format.names import MAX_NAME_LENGTH, check_name
from gitstate._values.records import StepMeta

_IDENTITY = re.compile(r"(.+) <(.*)> \d+ [+-]\d+\n")


class Author(NamedTuple):
    name: str = "gitstate"
    email: str = ""

    @property
    def meta(self) -> StepMeta:
        return {"email": self.email} if self.email else {}


def author(agent: str | None) -> Author:
    if agent is not None:
        return Author(check_name(agent, "an agent"))
    settings = tuple(item for item in os.environ.items() if item[0].startswith(("GIT_", "HOME", "XDG_CONFIG_HOME")))
    try:
        return _git_identity(os.getcwd(), settings)
    except (OSError, subprocess.SubprocessError):  # no git, or no working folder
        return Author()


@functools.lru_cache(maxsize=8)
def _git_identity(folder: str, settings: object) -> Author:
    """What `git commit` would write in that folder, short of guessing from the host's name."""
    command = ["git", "-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT"]
    said = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, check=False)
    found = _IDENTITY.fullmatch(said.stdout.decode(errors="replace"))
    return Author(found[1][:MAX_NAME_LENGTH], found[2][:MAX_NAME_LENGTH]) if found else Author()
