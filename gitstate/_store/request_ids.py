"""Request ids, by which a write that is sent again finds the commit that it made the first time."""

from __future__ import annotations

import itertools
import re
import secrets
from collections.abc import Iterator

from gitstate._format.commits import Commit, printable

_DATED = re.compile(r"after-v([0-9]{1,15})-[0-9a-f]{32}")


def dated_request(base_number: int) -> str:
    """A new request id that says which snapshot it came after, so that no older commit is searched for it."""
    return f"after-v{base_number}-{secrets.token_hex(16)}"


class Requests:
    """Each `History` has one. It remembers the ids that it has passed, so a further search reads only new commits."""

    def __init__(self) -> None:
        self._by_branch: dict[str, tuple[bytes, dict[str, bytes]]] = {}

    def find(self, request_id: str, branch: str, head: bytes, lineage: Iterator[Commit]) -> bytes | None:
        """The commit that was made on this branch with that id. `lineage` is that of `head`, newest first."""
        own = printable(branch)
        if dated := _DATED.fullmatch(request_id):
            since = itertools.takewhile(lambda commit: commit.number > int(dated[1]), lineage)
            made = (c.id for c in since if (c.trailer("Request-Id"), c.trailer("Branch")) == (request_id, own))
            return next(made, None)
        indexed, requests = self._by_branch.get(branch, (b"", {}))
        found: dict[str, bytes] = {}
        for commit in lineage:
            if commit.id == indexed:
                requests.update(found)
                break
            if commit.trailer("Branch") == own and (request := commit.trailer("Request-Id")):
                found[request] = commit.id
        else:
            requests = found
        self._by_branch[branch] = head, requests
        return requests.get(printable(request_id))
