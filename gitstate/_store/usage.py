"""Where a run's bytes are, and giving back those that nothing needs."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from gitstate._errors import CorruptRun, InvalidArgument
from gitstate._format.commits import Commit
from gitstate._format.file_trees import FOLDER_MODE, FileEntry, decode_folder, files_in
from gitstate._format.nodes import FOLDER, Stored
from gitstate._format.objects import TREE, decode_tree
from gitstate._storage import collection, sizes
from gitstate._store.history import CALLS_BRANCH, History
from gitstate._values.paths import Path, brief, format_path


@dataclass(frozen=True, kw_only=True)
class Usage:
    """Bytes on disk, compressed, over the whole history. Data that two paths share counts for one of them."""

    total: int
    """The run's folder: the parts below, with indexes, the journal and whatever `gc` would drop."""
    state: int
    calls: int
    steps: int
    """The commits, and the record of each step."""
    paths: dict[str, int]
    """`state` by path, largest first. A path's figure includes those of the paths below it."""
    files: int = 0
    file_paths: dict[str, int] = field(default_factory=dict)
    """`files` by path, as `paths` has the state."""


def collect(history: History) -> int:
    root = str(history.repository.path)
    before = sizes.folder_bytes(root)
    collection.collect(history.repository)
    return max(0, before - sizes.folder_bytes(root))


def usage(history: History, depth: int) -> Usage:
    if type(depth) is not int or not 0 <= depth <= 100:
        raise InvalidArgument(f"depth= is {brief(depth)}.", "Give a whole number from 0 to 100.")
    root = str(history.repository.path)
    heads, calls_head = history.heads(), history.repository.head(CALLS_BRANCH)
    tally = _Tally(history, sizes.object_bytes(root), depth)
    state = steps = calls = files = 0
    for commit in history.walk(heads.values()):
        if folder := decode_tree(history.repository.read(commit.tree, TREE)).get("state"):
            state += tally.by_path(folder.id, folder.is_folder, ())
        files += tally.files_of(commit)
        steps += tally.whole(commit.id, False) + tally.whole(commit.tree, True)
    for commit in history.walk([calls_head] if calls_head else []):
        files += tally.files_of(commit)
        calls += tally.whole(commit.id, False) + tally.whole(commit.tree, True)
    paths = {format_path(path): size for path, size in tally.paths.most_common() if path}
    return Usage(
        total=sizes.folder_bytes(root),
        state=state,
        calls=calls,
        steps=steps,
        paths=paths,
        files=files,
        file_paths=dict(tally.file_paths.most_common()),
    )


class _Tally:
    """Each method returns the bytes of the objects that it is the first to meet."""

    def __init__(self, history: History, stored: dict[bytes, int], depth: int) -> None:
        self._read, self._tree = history.repository.read, history.tree()
        self._stored, self._depth = stored, depth
        self._seen: set[bytes] = set()
        self.paths: Counter[Path] = Counter()
        self.file_paths: Counter[str] = Counter()

    def files_of(self, commit: Commit) -> int:
        root = files_in(self._read, commit.tree)
        pending: list[tuple[Path, FileEntry]] = [((), FileEntry(FOLDER_MODE, root))] if root else []
        size = 0
        while pending:
            path, entry = pending.pop()
            if entry.id not in self._seen:
                self._seen.add(entry.id)
                size += (own := self._stored.get(entry.id, 0))
                self.file_paths.update({"/".join(path[: end + 1]): own for end in range(min(len(path), self._depth))})
                inner = decode_folder(self._read(entry.id, TREE)) if entry.is_folder else {}
                pending += (((*path, name), member) for name, member in inner.items())
        return size

    def whole(self, id: bytes, is_folder: bool) -> int:
        size, pending = 0, [(id, is_folder)]
        while pending:
            id, is_folder = pending.pop()
            if id not in self._seen:
                self._seen.add(id)
                size += self._stored.get(id, 0)
                pending += decode_tree(self._read(id, TREE)).values() if is_folder else ()
        return size

    def by_path(self, id: bytes, is_folder: bool, path: Path) -> int:
        size = 0
        if is_folder and len(path) < self._depth and id not in self._seen:
            for key, member in self._members(Stored(FOLDER, id)).items():
                size += self.by_path(member.id, member.kind == FOLDER, (*path, key))
        size += self.whole(id, is_folder)
        self.paths[path] += size
        return size

    def _members(self, folder: Stored) -> dict[str, Stored]:
        """Empty for a list or a wide object, whose members share pages, and for a malformed edit."""
        try:
            return {} if self._tree.mark(folder) else self._tree.members(folder)
        except CorruptRun:
            return {}
