"""The names that files/ may hold: none that leads out of a folder, or into Git's own, on any file system."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping

from gitstate._format.file_trees import DEEPEST_PATH, FOLDER_MODE, LINK, FileEntry, FileTrees, bad_file, name_bytes

MOST_ENTRIES = 1_000_000
"""In one snapshot. A few small folders can list one another so often that they would fill any disk."""

# macOS skips these characters in a name, and Windows skips trailing dots and spaces and what follows a colon.
_SKIPPED = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_GIT = re.compile(r"(?:\A|\\)(?:\.git|git~1)[. ]*(?:[:\\]|\Z)", re.IGNORECASE)
_MODULES = re.compile(r"(?:\A|\\)(?:\.gitmodules|(?:gitmod|gi7eba)~[0-9])[. ]*(?::|\Z)", re.IGNORECASE)
_ATTRIBUTES = re.compile(r"\A(?:\.gitattributes|(?:gitatt|gi7d29)~[0-9])[. ]*(?::|\Z)", re.IGNORECASE)
_SUSPECT = re.compile(r"\A\.|[~\\]|[^\0-\x7f]")


def refused_names(entries: Mapping[str, FileEntry]) -> dict[str, str]:
    """The members of one folder that may not be stored or written, each with the reason."""
    refused = {name: why for name in filter(_SUSPECT.search, entries) if (why := _problem(name, entries[name].mode))}
    refused |= {name: "has a name of over 255 bytes" for name in entries if len(name) > 63 and _is_long(name)}
    if links := [name for name, entry in entries.items() if entry.mode == LINK]:
        folders = {_folded(name) for name, entry in entries.items() if entry.is_folder}
        clashing = (name for name in links if _folded(name) in folders)
        refused |= dict.fromkeys(clashing, "is a link whose name differs from a folder's only in case")
    return refused


def is_git_folder(name: str) -> bool:
    return bool(_GIT.search(_SKIPPED.sub("", name)))


def _problem(name: str, mode: int) -> str | None:
    seen = _SKIPPED.sub("", name)
    if seen in (".", ".."):
        return "would lead out of its folder"
    if is_git_folder(name):
        return "could be taken for Git's own folder"
    if (mode in (FOLDER_MODE, LINK) and _MODULES.search(seen)) or (mode == FOLDER_MODE and _ATTRIBUTES.search(seen)):
        return "has a name that Git allows only for a plain file"
    return None


def _is_long(name: str) -> bool:
    return len(name_bytes(name)) > 255


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", _SKIPPED.sub("", name).casefold())


class NameCheck:
    """Checks whole trees of files. Each folder is read once, however many snapshots share it."""

    def __init__(self, trees: FileTrees) -> None:
        self._trees = trees
        self._checked: dict[bytes, tuple[int, int]] = {}

    def check(self, root: bytes, prefix: str = "") -> tuple[int, int]:
        """Raises `CorruptRun` at a name that is refused. Gives the number of entries below, and how deep they go."""
        depth = prefix.count("/")
        if root not in self._checked and depth <= DEEPEST_PATH:
            entries = self._trees.folder(root)
            for name, why in refused_names(entries).items():
                raise bad_file(prefix + name, why)
            below = [self.check(entry.id, f"{prefix}{name}/") for name, entry in entries.items() if entry.is_folder]
            height = max((height + 1 for _, height in below), default=0)
            self._checked[root] = len(entries) + sum(count for count, _ in below), height
        count, height = self._checked.get(root, (0, 0))
        if depth + height > DEEPEST_PATH:
            raise bad_file(prefix[:80], f"is nested more than {DEEPEST_PATH} folders deep")
        if count > MOST_ENTRIES:
            raise bad_file(prefix[:80] or ".", f"unfolds to more than {MOST_ENTRIES:,} files")
        return count, height
