"""Which files a folder holds, and which of them may have changed. No file but .gitignore is read here."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import TypeAlias

from gitstate._errors import InvalidArgument
from gitstate._files.events import Events
from gitstate._files.ignore import IGNORE_FILE, Rules, ignores_itself, read_patterns
from gitstate._files.limits import Limits, limits_in_force, megabytes
from gitstate._format.file_trees import DEEPEST_PATH, FileEntry
from gitstate._values.redaction import Redactor

Signature: TypeAlias = tuple[int, int, int, int, int]

# Why a path is left out. The first three need no notice.
IGNORED, REPOSITORY, GITSTATE = "ignored", "a repository's own folder", "gitstate's own"
ENV_FILE = "a .env file"
_ENV_FILE = re.compile(r"\.env(?:\.(?!(?:.*\.)?(?:example|sample|template|dist)\Z).*)?|.*\.env|\.envrc", re.DOTALL)
_OWN_NAME = re.compile(r"\.gitstate|\.gitstate-writing|.*\.gitstate-saved(?:-[0-9]+)?", re.DOTALL)
_WORTH_WATCHING = 200


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which of a folder's files are recorded, beyond what its own .gitignore files say."""

    store: str
    rules: Rules
    tracked: Collection[str] = ()
    """What the project's Git tracks although it is ignored, with the folders that lead to it."""
    redact: Redactor | None = None
    limits: Limits = field(default_factory=limits_in_force)


def signature(status: os.stat_result) -> Signature:
    """No program can set the change time, so an edit shows even if the size and the modification time are kept."""
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino, status.st_mode


def _own_output() -> set[tuple[int, int]]:
    """After `> log.txt`, that file would differ in every run, and replacing it would cut off the output."""
    found = set()
    for fd in (1, 2):
        with contextlib.suppress(OSError):
            status = os.fstat(fd)
            found.add((status.st_dev, status.st_ino))
    return found


class Member:
    """A file or a link. `signature` is what it had when `entry` was read, or None if that proves nothing."""

    __slots__ = ("entry", "signature", "size")

    def __init__(self) -> None:
        self.entry: FileEntry | None = None
        self.signature: Signature | None = None
        self.size = 0


class Node:
    """A folder. `id` is its tree's, and None once anything below it may have changed."""

    __slots__ = ("files", "folders", "id", "is_gone", "is_ignored", "left_out", "parent", "prefix", "rules")

    def __init__(self, parent: Node | None, prefix: str) -> None:
        self.parent, self.prefix = parent, prefix
        self.files: dict[str, Member] = {}
        self.folders: dict[str, Node] = {}
        self.left_out: dict[str, str] = {}
        self.rules = Rules()
        self.id: bytes | None = None
        self.is_gone = self.is_ignored = False

    def touch(self) -> None:
        node: Node | None = self
        while node and node.id:
            node.id, node = None, node.parent

    def walk(self) -> Iterator[Node]:
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += node.folders.values()


class Listing:
    """Kept up to date by change events where those are reliable, and otherwise by the status of every file."""

    def __init__(self, path: str, selection: Selection, holds: Callable[[str], bool], *, watch: bool) -> None:
        """`holds` says whether the last snapshot has a path, which then stays recorded whatever the patterns say."""
        self._path, self._rules, self._limits = path + "/", selection.rules, selection.limits
        self._store, self._tracked, self._holds = os.path.realpath(selection.store), selection.tracked, holds
        self._own_output = _own_output()
        self._events: Events | None = None
        self._may_watch = watch
        self._watched: dict[int, Node] = {}
        self._hinted: set[tuple[Node, str]] = set()
        self._linked: set[tuple[Node, str]] = set()
        """Files with several hard links: a write through another one brings no event here."""
        self._count = self._bytes = 0
        self._spare = 0, 0
        self._is_whole = False
        self.root = Node(None, "")
        self.unread: dict[tuple[Node, str], os.stat_result] = {}
        self.newly_left_out: dict[str, str] = {}
        self.latest_change: dict[int, int] = {}
        """By device, a time that its clock is known to have reached."""

    def refresh(self, *, thorough: bool = False) -> None:
        if self._may_watch and not self._events and self._is_large():
            self._start_watching()
        changed = self._events.take() if self._events else None
        was_whole, self._is_whole = self._is_whole, False
        self._spare = self._count, self._bytes  # until the end, what was moved may count at both its places
        if changed is None or thorough or not was_whole or not self._follow(changed):
            self._hinted.clear()
            self._visit(self.root, os.lstat(self._path), read_patterns(self._path + IGNORE_FILE))
        self._spare = 0, 0
        self._check_size()
        self._is_whole = True

    def hint(self, path: str) -> None:
        """Look at this path next time, even if it lies in a folder that is left out now."""
        node, (*folders, name) = self.root, path.split("/")
        for folder in folders:
            if folder not in node.folders:
                name = folder
                break
            node = node.folders[folder]
        self._hinted.add((node, name))

    def left_out(self) -> dict[str, str]:
        return {node.prefix + name: why for node in self.root.walk() for name, why in node.left_out.items()}

    def close(self) -> None:
        events, self._events, self._may_watch = self._events, None, False
        if events:
            events.close()

    def _is_tracked(self, path: str) -> bool:
        return path in self._tracked or self._holds(path)

    def _is_large(self) -> bool:
        """A small folder is quick to look through, and a user may have only so many watchers."""
        if self._is_whole:
            return self._count > _WORTH_WATCHING
        count = 0
        for _, folders, files in os.walk(self._path):
            folders[:] = [name for name in folders if not name.startswith(".")]
            if (count := count + len(folders) + len(files)) > _WORTH_WATCHING:
                return True
        return False

    def _start_watching(self) -> None:
        self._may_watch = self._is_whole = False
        with contextlib.suppress(OSError):
            self._events = Events()

    def _follow(self, changed: set[tuple[int, str]]) -> bool:
        """False if the events do not tell the whole story."""
        places = self._hinted | {(self._watched[number], name) for number, name in changed if number in self._watched}
        if any(name == IGNORE_FILE for _, name in places) or not self._is_root_watched():
            return False
        self._hinted, linked = set(), set(self._linked)
        for node, name in sorted(places | linked, key=lambda place: len(place[0].prefix)):
            if not node.is_gone:
                if (node, name) in places and name in node.files:
                    node.files[name].signature = None
                self._look(node, name)
        return self._linked <= linked

    def _is_root_watched(self) -> bool:
        return self._watched.get(self._watch(self.root, os.lstat(self._path))) is self.root

    def _watch(self, node: Node, status: os.stat_result) -> int:
        try:
            return self._events.watch(self._path + node.prefix, status.st_dev) if self._events else -1
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return -1  # its parent's events will tell of it
        except OSError:
            self.close()
            return -1

    def _visit(self, node: Node, status: os.stat_result, patterns: bytes) -> None:
        self._watched[self._watch(node, status)] = node
        self._watched.pop(-1, None)
        node.rules = (node.parent.rules if node.parent else self._rules).within(node.prefix, patterns)
        names = os.listdir(self._path + node.prefix)
        for name in {*node.files, *node.folders, *node.left_out}.difference(names):
            self.drop(node, name)
        for name in names:
            self._look(node, name)

    def _look(self, node: Node, name: str) -> None:
        try:
            status = os.lstat(self._path + node.prefix + name)
            if reason := self._reason(node, name, status):
                self.drop(node, name, reason)
            elif stat.S_ISDIR(status.st_mode):
                self._look_at_folder(node, name, status)
            else:
                self._look_at_file(node, name, status)
        except (FileNotFoundError, NotADirectoryError):
            self.drop(node, name)
        except OSError as error:
            self.drop(node, name, f"cannot be read: {error.strerror}")

    def _reason(self, node: Node, name: str, status: os.stat_result) -> str | None:
        path, is_folder = node.prefix + name, stat.S_ISDIR(status.st_mode)
        if name == ".git":
            return REPOSITORY
        if (".gitstate" in name and _OWN_NAME.fullmatch(name)) or (is_folder and self._path + path == self._store):
            return GITSTATE
        if (status.st_dev, status.st_ino) in self._own_output:
            return "this command's own output"
        if ".env" in name and not is_folder and _ENV_FILE.fullmatch(name):
            return ENV_FILE
        is_known = not is_folder and (member := node.files.get(name)) and member.entry
        if not is_known and (node.is_ignored or node.rules.ignores(path, is_folder)) and not self._is_tracked(path):
            return IGNORED
        if is_folder:
            return f"more than {DEEPEST_PATH} folders deep" if path.count("/") >= DEEPEST_PATH else None
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            return "not a file, a link or a folder"
        return f"over {megabytes(self._limits.file_bytes)}" if status.st_size > self._limits.file_bytes else None

    def _look_at_folder(self, node: Node, name: str, status: os.stat_result) -> None:
        path = node.prefix + name
        patterns = read_patterns(f"{self._path}{path}/{IGNORE_FILE}")
        if ignores_itself(patterns) and not self._is_tracked(path):
            self.drop(node, name, IGNORED)
            return
        if name not in node.folders:
            self.drop(node, name)
            node.folders[name] = Node(node, path + "/")
            node.touch()
            self._count += 1
            self._check_size()
        node.folders[name].is_ignored = node.is_ignored or node.rules.ignores(path, True)
        self._visit(node.folders[name], status, patterns)

    def _look_at_file(self, node: Node, name: str, status: os.stat_result) -> None:
        member = node.files.get(name)
        if member is None:
            self.drop(node, name)
            member = node.files[name] = Member()
            self._count += 1
            self._check_size()
        if status.st_nlink > 1:
            self._linked.add((node, name))
        if member.signature != signature(status):
            self._bytes, member.size = self._bytes + status.st_size - member.size, status.st_size
            self.unread[node, name] = status
            self.latest_change[status.st_dev] = max(status.st_ctime_ns, self.latest_change.get(status.st_dev, 0))

    def drop(self, node: Node, name: str, reason: str | None = None) -> None:
        """The name has gone, or is left out for this reason."""
        if node.left_out.pop(name, None) != reason and reason:
            self.newly_left_out[node.prefix + name] = reason
        if reason:
            node.left_out[name] = reason
        if member := node.files.pop(name, None):
            self._count, self._bytes = self._count - 1, self._bytes - member.size
            self._linked.discard((node, name))
            self.unread.pop((node, name), None)
            node.touch()
        if folder := node.folders.pop(name, None):
            for inner in [*folder.files, *folder.folders]:
                self.drop(folder, inner)
            folder.is_gone, self._count = True, self._count - 1
            node.touch()

    def _check_size(self) -> None:
        files, size = self._spare
        if self._count > self._limits.files + files or self._bytes > self._limits.folder_bytes + size:
            raise self._too_large()

    def _too_large(self) -> InvalidArgument:
        limits = self._limits
        by_count = self._count > limits.files
        weights = Counter({name: 1 if by_count else member.size for name, member in self.root.files.items()})
        for node in self.root.walk():
            if node.prefix:
                weight = len(node.files) + 1 if by_count else sum(member.size for member in node.files.values())
                weights[node.prefix.partition("/")[0] + "/"] += weight
        heaviest = ", ".join(
            f"{name!r} ({f'{weight:,} files' if by_count else megabytes(weight)})"
            for name, weight in weights.most_common(5)
        )
        size = f"{limits.files:,} files" if by_count else megabytes(limits.folder_bytes)
        return InvalidArgument(
            f"The folder {self._path[:-1]} holds more than {size}. The heaviest paths so far are {heaviest}.",
            "Work in the project's own folder, list what need not be recorded in .gitignore, "
            f"or raise ${'GITSTATE_MAX_FILES' if by_count else 'GITSTATE_MAX_FOLDER_MB'}.",
            heaviest=[name for name, _ in weights.most_common(5)],
        )
