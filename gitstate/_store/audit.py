"""Checking that commits follow the format. Each object is read once, however many snapshots share it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from gitstate._errors import CorruptRun, InvalidArgument, InvalidState
from gitstate._format import lists, wide
from gitstate._format.commits import Commit, place_after
from gitstate._format.entries import FILES
from gitstate._format.file_names import NameCheck
from gitstate._format.file_trees import FileTrees, files_in, members
from gitstate._format.nodes import FOLDER, LIST_MARK, TEXT_MARK, WIDE_MARK, Stored, inside, malformed
from gitstate._format.objects import BLOB, TREE
from gitstate._format.pages import parse_items, split_lines
from gitstate._store.history import CALLS_BRANCH, MAIN, History, state_folder
from gitstate._store.schemas import check_state
from gitstate._values.plain import MAX_DEPTH

_DEEPEST_FOLDER = 3 * MAX_DEPTH
_ENTRY_BYTES = 64

# A few small folders can list one another so often that the value would fill any memory.
_LARGEST_VALUE = 16 << 30
# Writing a state afresh proves that its id is the one that every machine would give it.
_LARGEST_REWRITTEN = 64 << 20


def history_problems(history: History, heads: Mapping[str, bytes], trusted: Iterable[bytes] = ()) -> Iterator[str]:
    """What is wrong with the commits that `heads` (by ref) reach, short of the `trusted` ones and their past.

    Raises UnsupportedFormat on meeting a newer format. An edit made with git that breaks the format counts
    only while it is a head, since the way to correct it is a new commit.
    """
    audit = _Audit(history, set(heads.values()), heads.get(MAIN))
    seen = {commit.id for commit in history.walk(trusted)}
    reported = set()
    for ref in sorted(heads, key=lambda ref: (ref != MAIN, ref)):
        pending = [heads[ref]]
        while pending:
            id = pending.pop()
            if id in seen:
                continue
            seen.add(id)
            try:
                commit = history.commit(id)
                pending += commit.parents
                audit.check(commit, is_call=ref == CALLS_BRANCH)
            except (CorruptRun, InvalidState, InvalidArgument) as error:
                if error.message not in reported:
                    reported.add(error.message)
                    yield f"Commit {id.hex()[:12]} on {ref}: {error.message}"


class _Audit:
    def __init__(self, history: History, heads: set[bytes], main: bytes | None) -> None:
        self._history, self._heads, self._main = history, heads, main
        self._tree = history.tree()
        self._uuid: str | None = None
        self._sizes: dict[Stored, int] = {}
        self._lengths: dict[Stored, int] = {}
        self._present: dict[bytes, int] = {}
        self._names = NameCheck(FileTrees(history.repository.read))

    def check(self, commit: Commit, *, is_call: bool) -> None:
        if files := files_in(self._history.repository.read, commit.tree):
            self._names.check(files)
            _refuse_if_vast(self._check_present(files, 1, in_files=True))
        if commit.by_hand:
            _refuse_if_vast(self._check_present(commit.tree, 0))
            if commit.id in self._heads and not is_call:
                self._history.state(commit)
                self._check_uuid(commit)
        elif is_call and files:
            self._check_files_entry(commit)
        elif is_call:
            self._check_value(Stored(FOLDER, commit.tree), 0)
        else:
            self._check_snapshot(commit)
        parents = [self._history.commit(id) for id in commit.parents]
        if (commit.depth, commit.number) != place_after(parents):
            raise CorruptRun("Its number does not follow from its parents'.")

    def _check_files_entry(self, commit: Commit) -> None:
        parts = self._tree.objects.folder(commit.tree)
        if commit.kind != FILES.name or commit.version < FILES.version or parts.keys() != {"entry", "files"}:
            raise malformed("files", "is in an entry that may hold none")
        self._check_value(parts["entry"], 1)

    def _check_snapshot(self, commit: Commit) -> None:
        history = self._history
        self._check_uuid(commit)
        history.step(commit)
        if commit.version != history.settings(commit).format:
            raise malformed("run.json", "gives another format version than the commit's seal")
        state = history.files(commit)["state"]
        with inside("state"):
            size = self._check_value(state, 0)
            if not self._tree.is_object(state):
                raise malformed("", "must be an object's folder")
            if commit.id == self._main and size <= _LARGEST_REWRITTEN:
                tree = history.tree()
                if state_folder(tree, tree.load(state)) != state:
                    raise malformed("", "is not laid out as gitstate would write its value")
        if schema := history.settings(commit).schema:
            parent = history.parent(commit)
            if parent and not parent.by_hand and history.files(parent)["run"] == history.files(commit)["run"]:
                check_state(schema, history.tree(), state, valid=history.state(parent))
            else:
                check_state(schema, history.tree(), state)

    def _check_uuid(self, commit: Commit) -> None:
        uuid = self._history.settings(commit).uuid
        self._uuid = self._uuid or uuid
        if uuid != self._uuid:
            raise CorruptRun(f"It belongs to another run, whose UUID is {uuid!r}.")

    def _check_value(self, node: Stored, depth: int) -> int:
        """Returns about how many bytes the value takes when it is loaded."""
        if node not in self._sizes:
            if depth > _DEEPEST_FOLDER:
                raise malformed("", "is nested too deep")
            if node.kind == FOLDER:
                self._sizes[node] = _refuse_if_vast(self._check_folder(node, depth))
            else:
                self._tree.load(node)
                self._sizes[node] = len(self._tree.objects.blob(node.id))
        return self._sizes[node]

    def _check_folder(self, folder: Stored, depth: int) -> int:
        files, mark = self._tree.objects.folder(folder.id), self._tree.mark(folder)
        size = 0
        for stem, node in files.items():
            if node in self._sizes:
                size += _ENTRY_BYTES + self._sizes[node]
                continue
            with inside(stem + node.kind):
                size += _ENTRY_BYTES + self._check_value(node, depth + 1)
                if mark == WIDE_MARK and node.kind != FOLDER and not stem.startswith("."):
                    wide.pairs(parse_items(self._tree.objects.blob(node.id)))
        if mark in (LIST_MARK, TEXT_MARK):
            self._length(folder)
        elif not mark:
            self._tree.members(folder)
        return size

    def _length(self, node: Stored) -> int:
        """The items in a page or a folder of pages, each of which must be named for those before it."""
        if node not in self._lengths:
            length = 0
            if node.kind != FOLDER:
                length = len(split_lines(self._tree.objects.blob(node.id)))
            for part in lists.parts(self._tree.objects, node) if node.kind == FOLDER else ():
                with inside(part.stem + part.node.kind):
                    if part.offset != length:
                        raise malformed("", f"should be numbered {length}, after the items before it")
                    length += 1 if part.is_item else self._length(part.node)
            self._lengths[node] = length
        return self._lengths[node]

    def _check_present(self, tree: bytes, depth: int, *, in_files: bool = False) -> int:
        """Read every object below a tree, whatever its shape. Returns its size when checked out."""
        if tree not in self._present:
            if depth > _DEEPEST_FOLDER:
                raise malformed("", "is nested too deep")
            read, size = self._history.repository.read, 0
            for id, is_folder in members(read(tree, TREE), in_files=in_files).values():
                if is_folder:
                    self._check_present(id, depth + 1, in_files=in_files)
                elif id not in self._present:
                    self._present[id] = len(read(id, BLOB))
                size += _ENTRY_BYTES + self._present[id]
            self._present[tree] = size
        return self._present[tree]


def _refuse_if_vast(size: int) -> int:
    if size > _LARGEST_VALUE:
        raise malformed("", f"unfolds to more than {_LARGEST_VALUE >> 30} GB")
    return size
