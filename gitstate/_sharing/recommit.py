"""Making a commit again, in another place or with other content, with the time that it first had."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from gitstate._format.commits import Commit, make_commit
from gitstate._format.objects import COMMIT, GitObject, make_object

_STAMP = re.compile(rb"> \d+ \+0000\n")
_ESCAPE = re.compile(r"\\(?:\\|u([0-9a-f]{4}))")


def recommit(
    old: Commit,
    tree: bytes,
    parents: Sequence[Commit],
    subject: str,
    trailers: Iterable[tuple[str, str]],
    agent: str = "gitstate",
    version: int = 1,
    email: str = "",
) -> GitObject:
    data = make_commit(tree, parents, subject, agent, trailers, max(version, old.version), email).data
    return make_object(COMMIT, _STAMP.sub(b"> %d +0000\n" % old.time, data, count=2), "commit")


def subject_of(commit: Commit) -> str:
    """The text that its subject was made from, with the escapes undone."""
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "\\", commit.subject)
