"""What copying a run does to its branches, and how that is told from damage.

Copying over an older copy deletes nothing, so a branch's old file may stay and hide the newer value in packed-refs.
Git and many archivers keep no empty folder, so a run whose branches are all packed may arrive without refs/.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from gitstate._errors import CorruptRun
from gitstate._format.commits import Commit, parse_commit
from gitstate._format.objects import COMMIT
from gitstate._storage import loose
from gitstate._storage.packs import Packs
from gitstate._storage.recovery import Move
from gitstate._storage.refs import Refs

ReadAny = Callable[[bytes], tuple[int, bytes]]


def find(root: str, refs: Refs, read: ReadAny) -> dict[str, Move]:
    """The branches whose file is older than packed-refs, and names an ancestor of the commit there.

    A branch that somebody moved back on purpose has the newer file.
    """
    found = {}
    with suppress(FileNotFoundError):
        packed_at = _written_at(f"{root}/packed-refs")
        for ref in refs.loose_names():
            with suppress(FileNotFoundError, CorruptRun):
                if _written_at(refs.path(ref)) < packed_at:
                    old, new = refs.read_loose(ref), refs.read_packed(ref)
                    if old and new and old != new and _is_ancestor(read, old, new):
                        found[ref] = Move(new, {old})
    return found


def lacks_only_empty_folders(root: str, refs: Refs, read: ReadAny) -> bool:
    """For a run without refs/: whether packed-refs reaches every commit, so that no branch's file was lost."""
    with suppress(CorruptRun):
        if refs.read_packed("main"):
            reached = {commit.id for commit in _ancestry(read, refs.read_all_packed().values(), 0)}
            return all(id in reached or read(id)[0] != COMMIT for id in {*loose.ids(root), *Packs(root).ids()})
    return False


def _written_at(path: str) -> int:
    status = os.stat(path)
    return min(status.st_mtime_ns, status.st_ctime_ns)


def _is_ancestor(read: ReadAny, old: bytes, new: bytes) -> bool:
    depth = parse_commit(old, read(old)[1]).depth
    return any(commit.id == old for commit in _ancestry(read, [new], depth))


def _ancestry(read: ReadAny, tips: Iterable[bytes], least_depth: int) -> Iterator[Commit]:
    stack, seen = list(tips), set()
    while stack:
        if (id := stack.pop()) not in seen:
            seen.add(id)
            yield (commit := parse_commit(id, read(id)[1]))
            if commit.by_hand or commit.depth > least_depth:
                stack += commit.parents
