"""A throwaway repository that borrows other repositories' objects.

Every transfer goes through one. Git then never reads a run's own configuration or hooks, and whatever arrives
stays out of the store until it has been checked.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import IO

from gitstate._errors import CorruptRun
from gitstate._format.commits import parse_commit
from gitstate._format.metadata import Settings
from gitstate._format.names import branch_ref, ref_branch
from gitstate._format.objects import COMMIT
from gitstate._sharing.git import Progress, git, require
from gitstate._storage import disk, layout
from gitstate._storage.repository import Repository
from gitstate._store.history import CALLS_BRANCH, History

Heads = dict[str, bytes]
"""Commits by the name of their branch as gitstate shows it, the call log among them."""


def heads_of(history: History, *, with_calls: bool = True) -> Heads:
    heads = {ref_branch(ref): id for ref, id in history.repository.heads().items() if ref != CALLS_BRANCH}
    # Read last, since a step's calls are written before the step: no head can then lack its calls.
    calls = history.repository.head(CALLS_BRANCH) if with_calls else None
    return {**heads, CALLS_BRANCH: calls} if calls else heads


def stop_at_malformed_heads(history: History, heads: Heads) -> None:
    """Every receiver would refuse the whole run for one such edit."""
    for branch, id in heads.items():
        if branch != CALLS_BRANCH and (commit := history.commit(id)).by_hand:
            history.state(commit)


def branch_refs(heads: Heads) -> dict[str, bytes]:
    return {f"refs/heads/{branch_ref(branch)}": id for branch, id in heads.items()}


def make_repository(root: str, refs: Mapping[str, bytes]) -> None:
    for folder in layout.FOLDERS:
        os.mkdir(f"{root}/{folder}")
    disk.write(f"{root}/HEAD", layout.HEAD)
    disk.write(f"{root}/config", layout.CONFIG)
    write_refs(root, refs)


def write_refs(root: str, refs: Mapping[str, bytes]) -> None:
    """All in one file, where names that differ only by case stay apart on any disk."""
    lines = [b"%s %s\n" % (refs[name].hex().encode(), os.fsencode(name)) for name in sorted(refs, key=os.fsencode)]
    disk.write(f"{root}/packed-refs", b"".join([b"# pack-refs with: sorted \n", *lines]))


class Workspace:
    def __init__(self, root: str) -> None:
        self.root = root
        self._lenders: list[str] = []
        make_repository(root, {})
        os.mkdir(f"{root}/objects/info")

    def borrow(self, objects_folder: str | os.PathLike[str]) -> None:
        self._lenders.append(os.path.abspath(objects_folder))
        disk.write(f"{self.root}/objects/info/alternates", os.fsencode("\n".join([*self._lenders, ""])))
        # Open handles are renewed when this folder changes.
        disk.stamp(f"{self.root}/objects/pack")

    def borrow_run(self, history: History) -> Heads:
        """Returns the run's heads, which a fetch will also tell the remote that it need not send."""
        heads = heads_of(history)
        self.borrow(history.repository.path / "objects")
        write_refs(self.root, {f"refs/held/{number}": id for number, id in enumerate(heads.values())})
        return heads

    def history(self, name: str, heads: Heads | None = None) -> History:
        """A view of all that is here or borrowed, with `heads` as its branches if they are given."""
        if heads is not None:
            write_refs(self.root, branch_refs(heads))
        return History(Repository(self.root), name)

    def lacking(self, ids: Iterable[bytes]) -> set[bytes]:
        listing = git(self.root, "cat-file", "--batch-check", stdin=[id.hex() for id in ids])
        lines = require(listing, "look for commits").splitlines()
        return {bytes.fromhex(line[:40]) for line in lines if line.endswith(" missing")}

    def pack(
        self, wanted: Iterable[bytes], held: Iterable[bytes], into: str | IO[bytes], on_progress: Progress | None = None
    ) -> None:
        """Pack what `wanted` reach and `held` do not, into a folder of packs or onto the end of a file."""
        revisions = [*(id.hex() for id in wanted), *(f"^{id.hex()}" for id in held)]
        command = ["pack-objects", "--revs", "--non-empty", "--delta-base-offset", "--all-progress"]
        if isinstance(into, str):
            outcome = git(self.root, *command, f"{into}/pack", stdin=revisions, on_progress=on_progress)
        else:
            outcome = git(self.root, *command, "--stdout", stdin=revisions, stdout=into, on_progress=on_progress)
        require(outcome, "pack the run")


@contextlib.contextmanager
def temporary_workspace() -> Iterator[Workspace]:
    """Outside the store, which may be read-only."""
    with disk.explained("write to", tempfile.gettempdir()), tempfile.TemporaryDirectory(prefix="gitstate-") as root:
        yield Workspace(root)


@contextlib.contextmanager
def staged_workspace(store: str) -> Iterator[Workspace]:
    """Inside the store, where what a killed process leaves is reclaimed."""
    existed = os.path.exists(store)
    try:
        with disk.explained("write to", store), layout.staging(store) as root:
            yield Workspace(root)
    finally:
        if not existed:
            disk.remove_if_empty(store)


def settings_at(history: History, id: bytes) -> Settings | None:
    """A commit's run.json, or None if it has none. Its parents need not be there."""
    try:
        return history.settings(parse_commit(id, history.repository.read(id, COMMIT)))
    except CorruptRun:
        return None
