"""A folder on disk, and the tree that it holds."""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Callable, Collection

from gitstate._files.listing import GITSTATE, IGNORED, REPOSITORY, Listing, Node, Selection, Signature, signature
from gitstate._files.paths import PathMap
from gitstate._files.writing import TreeWriter, read_file
from gitstate._format.file_names import NameCheck, refused_names
from gitstate._format.file_trees import (
    EXECUTABLE,
    FOLDER_MODE,
    LINK,
    PLAIN,
    FileEntry,
    FileTrees,
    folder_id,
)
from gitstate._format.objects import BLOB, GitObject, make_object
from gitstate._storage.disk import explained

Notify = Callable[[str], None]

_READS = 3
_SECOND = 10**9
_MOST_NAMED = 8


def listed(paths: Collection[str]) -> str:
    """The first few, for a notice."""
    shown = sorted(paths)[:_MOST_NAMED]
    return ", ".join(shown) + (f" and {len(paths) - len(shown):,} more" if len(paths) > len(shown) else "")


class Folder:
    """Takes snapshots at the cost of what changed, and puts one back. It is for one thread at a time.

    As in Git, a file that `tree` holds stays recorded even if a pattern comes to ignore it.
    """

    def __init__(
        self,
        path: str,
        trees: FileTrees,
        tree: bytes | None,
        selection: Selection,
        notify: Notify,
        scratch: PathMap | None = None,
        *,
        watch: bool = True,
    ) -> None:
        """`scratch` is given for a scratch copy, whose text files name it wherever the record names the original."""
        self.path, self.tree = os.path.realpath(path), tree
        self._trees, self._selection, self._notify, self._scratch = trees, selection, notify, scratch
        self._names, self._watch = NameCheck(trees), watch
        self._is_quiet = scratch is not None
        """What a scratch copy starts without has been said before."""
        self._told: set[str] = set()
        self._written: dict[str, tuple[FileEntry, Signature | None]] = {}
        self._listing = self._new_listing()

    def snapshot(self, *, thorough: bool = False, keep: Callable[[GitObject], None] | None = None) -> bytes:
        """The id of the folder's tree now. New content goes to `keep`, which by default leaves it with the trees."""
        listing, restless = self._listing, list[str]()
        with explained("read", self.path):
            listing.refresh(thorough=thorough)
        for (node, name), status in list(listing.unread.items()):
            try:
                if not self._read(node, name, status, keep or self._trees.add):
                    restless.append(node.prefix + name)
            except FileNotFoundError:
                listing.drop(node, name)
            except OSError as error:
                listing.drop(node, name, f"cannot be read: {error.strerror}")
            listing.unread.pop((node, name), None)
        self._written = {}
        self.tree = self._build(listing.root, self.tree)
        self._tell_left_out(restless)
        return self.tree

    def fill(self, tree: bytes) -> TreeWriter:
        """Write a tree into a new scratch copy."""
        assert self._scratch
        writer = TreeWriter(self._trees, "new", self._scratch.inward.content)
        writer.write(self.path, None, tree, self._names)
        latest = max((status.st_ctime_ns for _, status in writer.written.values()), default=0)
        self._written = {path: (entry, _proof(status, latest)) for path, (entry, status) in writer.written.items()}
        self.tree = tree
        return writer

    def restore(self, tree: bytes) -> None:
        """Change the folder from its last snapshot to `tree`. In the user's folder, store that snapshot first."""
        if tree == self.tree:
            return
        if self._scratch:
            writer, rules = TreeWriter(self._trees, "scratch", self._scratch.inward.content), None
        else:
            writer, rules = TreeWriter(self._trees, "user"), self._selection.rules
        try:
            writer.write(self.path, self.tree, tree, self._names, rules)
        finally:
            for path in writer.changed:
                self._listing.hint(path)
            for path, saved in writer.set_aside.items():
                self._notify(f"{path} held something that is not recorded, and is now {saved}.")
        self.tree = tree
        if writer.spared:  # they must be judged by the patterns again
            self._listing.close()
            self._listing = self._new_listing()

    def left_out(self) -> dict[str, str]:
        """By path, why the last snapshot lacks it. A folder stands for all that it holds."""
        return self._listing.left_out()

    def close(self) -> None:
        self._listing.close()

    def _new_listing(self) -> Listing:
        return Listing(self.path, self._selection, lambda path: self._trees.holds(self.tree, path), watch=self._watch)

    def _read(self, node: Node, name: str, status: os.stat_result, keep: Callable[[GitObject], None]) -> bool:
        """False if the file kept changing while it was read. It is then taken as it was last read."""
        path, member = node.prefix + name, node.files[name]
        entry, known = self._written.get(path, (None, None))
        is_steady = True
        if known != signature(status):
            data, status, is_steady = self._steady_read(path, status)
            blob = make_object(BLOB, self._scratch.outward.content(data) if self._scratch else data, f"files/{path}")
            mode = LINK if stat.S_ISLNK(status.st_mode) else EXECUTABLE if status.st_mode & stat.S_IXUSR else PLAIN
            entry = FileEntry(mode, blob.id)
            if entry != (member.entry or self._trees.find(self.tree, path)):
                if self._holds_secret(blob.data):
                    self._listing.drop(node, name, "holds text that the store redacts")
                    return True
                keep(blob)
            known = _proof(status, self._listing.latest_change.get(status.st_dev, 0)) if is_steady else None
        member.signature = known
        if member.entry != entry:
            member.entry = entry
            node.touch()
        return is_steady

    def _steady_read(self, path: str, status: os.stat_result) -> tuple[bytes, os.stat_result, bool]:
        for _ in range(_READS):
            data, after = read_file(f"{self.path}/{path}", status)
            if signature(after) == signature(status):
                return data, after, True
            if after.st_size > self._selection.limits.file_bytes:
                break
            status = after
        return data, status, False

    def _holds_secret(self, data: bytes) -> bool:
        """A redacted file could not be put back, so such a file is left out whole."""
        redact = self._selection.redact
        return bool(redact and redact(text := data.decode(errors="surrogateescape")) != text)

    def _build(self, node: Node, known: bytes | None) -> bytes:
        """`known` is the tree that this folder had, and which need not be stored again."""
        if node.id is None:
            before = self._trees.folder(known)
            entries = {name: member.entry for name, member in node.files.items() if member.entry}
            for name, inner in node.folders.items():
                entries[name] = FileEntry(FOLDER_MODE, self._build(inner, folder_id(before.get(name))))
            for name, why in refused_names(entries).items():
                self._listing.drop(node, name, why)
                del entries[name]
            node.id = known if known and entries == before else self._trees.add_folder(node.prefix, entries)
        return node.id

    def _tell_left_out(self, restless: list[str]) -> None:
        found, self._listing.newly_left_out = self._listing.newly_left_out, {}
        quiet = (IGNORED, REPOSITORY, GITSTATE)
        news = {f"{path} ({why})" for path, why in found.items() if why not in quiet} - self._told
        if news and not self._is_quiet:
            self._notify(f"Not recorded: {listed(news)}.")
        if restless := [path for path in restless if path not in self._told]:
            self._notify(f"Changed while being read, and recorded as last read: {listed(restless)}.")
        self._told.update(news, restless)
        self._is_quiet = False


def _proof(status: os.stat_result, latest_change: int) -> Signature | None:
    """The file's signature, if every later edit must change it.

    An edit within one tick of the disk's clock may not. So that clock must be known to have moved on before the
    file was read, both by a later time on another file and by our own clock.
    """
    changed = status.st_ctime_ns
    tick = _SECOND // 50 if changed % _SECOND else 2 * _SECOND
    return signature(status) if changed < latest_change and changed + tick < time.time_ns() else None
