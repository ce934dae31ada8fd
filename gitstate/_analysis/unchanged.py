"""Passing quickly over the commits that surely left a path alone, by their trailers and the bytes of their folders."""

from __future__ import annotations

import re

from gitstate._format import lists
from gitstate._format.commits import Commit
from gitstate._format.names import HASH_MARK, unescape
from gitstate._format.nodes import FOLDER, LIST_MARK, Stored
from gitstate._format.objects import TREE
from gitstate._store.history import History
from gitstate._values.paths import MISSING, Path, format_path, list_index

_ID_BYTES = 20
_WRITES = re.compile(r"^Writes: (.*)$", re.MULTILINE)
# A commit message lists at most this many paths, each cut to this length.
_MOST_LISTED, _LONGEST_LISTED = 8, 200


def skip_unchanged(history: History, commit: Commit, path: Path) -> Commit:
    """The newest commit from `commit` back that may have written or moved the value at `path`."""
    if commit.by_hand or not path:
        return commit
    route, text = _route(history, commit, path), format_path(path)
    while len(commit.parents) == 1 and commit.kind == "step":
        writes = _listed_writes(commit)
        if writes is None or any(written == text or written.startswith(f"{text}/") for written in writes):
            break
        parent = history.commit(commit.parents[0])
        if parent.by_hand or not _holds(history, parent, route):
            break
        commit = parent
    return commit


def _listed_writes(commit: Commit) -> list[str] | None:
    """None if the message may have left out, cut or escaped a path."""
    writes = _WRITES.findall(commit.message.partition("\n")[2])
    is_exact = len(writes) < _MOST_LISTED and all(len(path) < _LONGEST_LISTED and "\\" not in path for path in writes)
    return writes if is_exact else None


def _route(history: History, commit: Commit, path: Path) -> list[tuple[bytes, bytes]]:
    """The entries that lead from a commit's tree towards `path`: how each begins in its folder, and its id."""
    tree, node = history.tree(), history.state(commit)
    steps = [("state", node)]
    for key in path:
        mark, index = tree.mark(node), list_index(key)
        if mark == LIST_MARK and index is not None:
            while found := [part for part in lists.parts(tree.objects, node) if part.offset <= index]:
                node, index = found[-1].node, index - found[-1].offset
                steps.append((found[-1].stem, node))
                if not found[-1].is_group:
                    break
            if tree.at(history.state(commit), path) is MISSING:
                return []
            break
        members = tree.objects.folder(node.id) if mark == "" else {}
        stem = next(
            (stem for stem in members if stem[0] != "." and HASH_MARK not in stem and unescape(stem) == key), None
        )
        if stem is None:
            break
        node = members[stem]
        steps.append((stem, node))
    return [(_entry_start(stem, node), node.id) for stem, node in steps]


def _entry_start(stem: str, node: Stored) -> bytes:
    return f"{'40000' if node.kind == FOLDER else '100644'} {stem}{node.kind}\0".encode()


def _holds(history: History, commit: Commit, route: list[tuple[bytes, bytes]]) -> bool:
    """Whether the commit has the same id at any point of the route, and so the same value at its end."""
    id = commit.tree
    for start, known in route:
        data = history.repository.read(id, TREE)
        at = data.find(start) + len(start)
        if at < len(start):
            return False
        if (id := data[at : at + _ID_BYTES]) == known:
            return True
    return False
