"""Writing a tree of files into a folder.

Every name is checked first, and each is opened relative to its folder's descriptor without following a link. So
nothing is written outside the folder, whatever the tree holds and whatever is in the folder already.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import stat
from collections.abc import Callable
from typing import Literal

from gitstate._errors import InvalidArgument
from gitstate._files.ignore import IGNORE_FILE, Rules
from gitstate._format.file_names import NameCheck
from gitstate._format.file_trees import EXECUTABLE, LINK, FileEntry, FileTrees, bad_file, folder_id
from gitstate._format.objects import BLOB, make_object
from gitstate._storage import disk

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW
_WRITING = ".gitstate-writing"


class TreeWriter:
    """One change of a folder from one tree to another.

    `kind` says what becomes of something that is in the way and that the old tree does not hold. In a `new` folder
    it is an error, in a `scratch` copy it is removed, and in the `user`'s folder it is renamed and so kept.
    """

    def __init__(
        self,
        trees: FileTrees,
        kind: Literal["new", "scratch", "user"],
        convert: Callable[[bytes], bytes] = lambda data: data,
    ) -> None:
        self._trees, self._kind, self._convert = trees, kind, convert
        self.written: dict[str, tuple[FileEntry, os.stat_result]] = {}
        self.changed: list[str] = []
        self.converted: list[str] = []
        self.links: list[str] = []
        self.set_aside: dict[str, str] = {}
        self.spared: list[str] = []
        """Paths in the user's folder that were not removed, since the new tree's patterns ignore them."""

    def write(self, path: str, old: bytes | None, new: bytes, names: NameCheck, rules: Rules | None = None) -> None:
        names.check(new)
        with disk.explained("write to", path):
            fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
            try:
                self._change_folder(fd, "", old, new, rules)
            finally:
                os.close(fd)

    def _change_folder(self, fd: int, prefix: str, old: bytes | None, new: bytes | None, rules: Rules | None) -> None:
        before, after = self._trees.folder(old), self._trees.folder(new)
        if rules and (patterns := after.get(IGNORE_FILE)) and not patterns.is_folder:
            rules = rules.within(prefix, self._trees.content(patterns))
        # Removals come first, for file systems on which two names that differ in case are one.
        for name in sorted({name for name, _ in before.items() ^ after.items()}, key=lambda n: (n in after, n)):
            path, was, now = prefix + name, before.get(name), after.get(name)
            if was and not now and rules and rules.ignores(path, was.is_folder):
                self.spared.append(path)
            elif now and now.is_folder:
                self._enter(fd, name, path, self._make_folder(fd, name, path, was), now.id, rules)
            else:
                self._change_file(fd, name, path, was, now, rules)
        if self._kind == "user":
            disk.sync(fd)

    def _enter(self, fd: int, name: str, path: str, old: bytes | None, new: bytes | None, rules: Rules | None) -> None:
        inner = os.open(name, _FOLDER, dir_fd=fd)
        try:
            self._change_folder(inner, path + "/", old, new, rules)
        finally:
            os.close(inner)

    def _make_folder(self, fd: int, name: str, path: str, was: FileEntry | None) -> bytes | None:
        """Gives the tree that the folder holds now."""
        if status := self._status(fd, name, path):
            if stat.S_ISDIR(status.st_mode):
                return folder_id(was)
            self._clear(fd, name, path, status, was)
        os.mkdir(name, dir_fd=fd)
        self.changed.append(path)
        return None

    def _change_file(
        self, fd: int, name: str, path: str, was: FileEntry | None, now: FileEntry | None, rules: Rules | None
    ) -> None:
        self.changed.append(path)
        status = self._status(fd, name, path)
        if status and stat.S_ISDIR(status.st_mode) and was and was.is_folder:
            self._enter(fd, name, path, was.id, None, rules)
            with contextlib.suppress(OSError):  # it still holds files that are not recorded
                os.rmdir(name, dir_fd=fd)
                status = None
        if not now:
            if status and (self._kind == "scratch" or self._holds(fd, name, status, was)):
                self._clear(fd, name, path, status, was)
        elif self._kind != "user":
            if status:
                self._clear(fd, name, path, status, was)
            self._create(fd, name, path, now, None)
        else:
            # By a rename, so that a kill leaves the old file or the new one.
            with contextlib.suppress(FileNotFoundError):
                os.unlink(_WRITING, dir_fd=fd)
            self._create(fd, _WRITING, path, now, status)
            if status and not any(self._holds(fd, name, status, entry) for entry in (was, now)):
                self._move_aside(fd, name, path)
            os.rename(_WRITING, name, src_dir_fd=fd, dst_dir_fd=fd)

    def _status(self, fd: int, name: str, path: str) -> os.stat_result | None:
        try:
            status = os.lstat(name, dir_fd=fd)
        except FileNotFoundError:
            return None
        if self._kind == "new":
            raise InvalidArgument(
                f"{path!r} cannot be written, because this disk takes its name for that of another file.",
                "Use a disk that tells upper case from lower.",
            )
        return status

    def _holds(self, fd: int, name: str, status: os.stat_result, entry: FileEntry | None) -> bool:
        """Whether the file is, at this moment, one that the run has."""
        if entry is None or not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return False
        try:
            return make_object(BLOB, read_file(name, status, fd)[0]).id == entry.id
        except OSError:
            return False

    def _clear(self, fd: int, name: str, path: str, status: os.stat_result, was: FileEntry | None) -> None:
        if self._kind == "user" and not self._holds(fd, name, status, was):
            self._move_aside(fd, name, path)
        elif stat.S_ISDIR(status.st_mode):
            shutil.rmtree(name, dir_fd=fd)
        else:
            os.unlink(name, dir_fd=fd)

    def _move_aside(self, fd: int, name: str, path: str) -> None:
        endings = (".gitstate-saved" + f"-{number}" * (number > 1) for number in itertools.count(1))
        taken, stem = set(os.listdir(fd)), os.fsdecode(os.fsencode(name)[:220])
        free = next(stem + ending for ending in endings if stem + ending not in taken)
        os.rename(name, free, src_dir_fd=fd, dst_dir_fd=fd)
        self.set_aside[path] = path.removesuffix(name) + free

    def _create(self, fd: int, name: str, path: str, entry: FileEntry, replaced: os.stat_result | None) -> None:
        stored = self._trees.content(entry)
        if (data := self._convert(stored)) is not stored:
            self.converted.append(path)
        if entry.mode == LINK:
            if not data or b"\0" in data:
                raise bad_file(path, "is a link to no possible path")
            os.symlink(data, name, dir_fd=fd)
            self.links.append(path)
            return
        file = os.open(name, _NEW_FILE, 0o777 if entry.mode == EXECUTABLE else 0o666, dir_fd=fd)
        try:
            if replaced and stat.S_ISREG(replaced.st_mode):  # a private file stays private
                allowed = replaced.st_mode & 0o666
                os.fchmod(file, allowed | (allowed & 0o444) >> 2 if entry.mode == EXECUTABLE else allowed)
            disk.write_at(file, data, 0)
            if self._kind == "user":
                disk.sync(file)
            self.written[path] = entry, os.fstat(file)
        finally:
            os.close(file)


def read_file(path: str, status: os.stat_result, folder: int | None = None) -> tuple[bytes, os.stat_result]:
    """A link's target, or a file's bytes up to one past the size that `status` gives; and its status afterwards."""
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(os.fsencode(path), dir_fd=folder), os.lstat(path, dir_fd=folder)
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        data = os.read(fd, status.st_size + 1)
        while len(data) < status.st_size and (more := os.read(fd, status.st_size + 1 - len(data))):
            data += more
        return data, os.fstat(fd)
    finally:
        os.close(fd)
