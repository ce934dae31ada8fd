"""The files of a merge. Changes to different files combine; two different changes to one file conflict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gitstate._errors import InvalidArgument
from gitstate._format.commits import Commit
from gitstate._format.file_trees import PLAIN, FileEntry, FileTrees, NewFiles
from gitstate._format.nodes import FILES
from gitstate._store.ancestry import Ancestry
from gitstate._store.files import file_value
from gitstate._store.history import History
from gitstate._values.paths import MISSING, Path, brief, format_path
from gitstate._values.plain import utf8
from gitstate._values.records import Conflict

FILE_CONFLICT = "the file was changed in more than one way"


class FileMerge:
    """Worked out but not committed. Conflicts and resolutions name a file as `files/PATH`."""

    def __init__(
        self, history: History, sides: Sequence[tuple[str, Commit]], ancestry: Ancestry, settled: Mapping[Path, Any]
    ) -> None:
        self._history, self._trees = history, FileTrees(history.repository.read)
        self._roots = [(name, history.files_id(commit)) for name, commit in sides]
        self._shared: dict[tuple[bytes, ...], bytes | None] = {}
        self.conflicts: list[Conflict] = []
        self.resolved: list[Path] = []
        merged = self._roots[0][1]
        clashes: dict[str, bytes | None] = {}
        for number, (_, root) in enumerate(self._roots[1:], 1):
            if root not in (merged, None):
                base = self._shared_files(ancestry.bases(number))
                merged, paths = self._trees.merge(base, merged, root)
                clashes = dict.fromkeys(paths, base) | clashes
        for path, base in sorted(clashes.items()):
            if (named := (FILES, *path.split("/"))) in settled:
                merged = self._trees.edit(merged, {path: self._resolution(merged, path, settled[named])})
                self.resolved.append(named)
            else:
                self.conflicts.append(self._conflict(path, base))
        self.files: NewFiles = self._trees.new_files(merged)

    def _shared_files(self, bases: list[Commit]) -> bytes | None:
        """With several bases, their own merge, as for state."""
        stack = [bases]
        while stack:  # criss-crosses may be stacked far deeper than Python recurses
            commits = stack[-1]
            ancestry = Ancestry(self._history, commits)
            below = [ancestry.bases(number) for number in range(1, len(commits))]
            if unmerged := [some for some in below if _key(some) not in self._shared]:
                stack += unmerged
                continue
            merged = self._history.files_id(commits[0]) if commits else None
            for commit, some in zip(commits[1:], below, strict=True):
                base = self._shared[_key(some)]
                merged, clashes = self._trees.merge(base, merged, self._history.files_id(commit))
                if clashes:  # neither base's version may pass for the unchanged one
                    merged = self._trees.edit(merged, {path: self._trees.find(base, path) for path in clashes})
            self._shared[_key(stack.pop())] = merged
        return self._shared[_key(bases)]

    def _resolution(self, root: bytes | None, path: str, value: Any) -> FileEntry | None:
        if value is MISSING:
            return None
        if type(value) not in (str, bytes):
            raise InvalidArgument(f"The file {path!r} cannot hold {brief(value)}.", "Resolve it with text or bytes.")
        kept = self._trees.find(root, path)
        mode = kept.mode if kept and not kept.is_folder else PLAIN
        return self._trees.add_file(path, utf8(value) if type(value) is str else value, mode)

    def _conflict(self, path: str, base: bytes | None) -> Conflict:
        before = self._trees.find(base, path)
        sides = ((name, self._trees.find(root, path)) for name, root in self._roots if root)
        values = {name: file_value(self._trees, entry) for name, entry in sides if entry != before}
        named = format_path((FILES, *path.split("/")))
        return Conflict(named, file_value(self._trees, before), values, FILE_CONFLICT)


def _key(commits: Sequence[Commit]) -> tuple[bytes, ...]:
    return tuple(commit.id for commit in commits)
