"""What one thread has locked and moved, from taking a run's lock until giving it back."""

from __future__ import annotations

from collections.abc import Sequence

from gitstate._format.objects import GitObject
from gitstate._storage import disk
from gitstate._storage.failpoints import Point, reach
from gitstate._storage.journal import Journal
from gitstate._storage.refs import Refs
from gitstate._storage.writer import Move, Writer


class Transaction:
    """Collects moves of branches, and writes them with one sync. A `Repository` makes one under the run's lock."""

    def __init__(self, root: str, writer: Writer, refs: Refs) -> None:
        self._root, self._writer, self._refs = root, writer, refs
        self.heads: dict[str, bytes | None] = {}
        """Of the locked branches, with the moves so far."""
        self.objects: dict[bytes, GitObject] = {}
        """Those that are not written yet."""
        self._moves: list[Move] = []
        try:
            self._journal = writer.begin()
        except OSError as error:
            raise disk.storage_error(error, "write to", root) from error

    def lock(self, ref: str) -> bytes | None:
        """Lock a branch until `close`, and give its head."""
        if ref not in self.heads:
            try:
                self.heads[ref] = self._refs.lock_branch(ref, beside=self.heads)
            except OSError as error:
                raise disk.storage_error(error, "write to", self._root) from error
            reach(Point.REF_LOCKED)
        return self.heads[ref]

    def move(self, ref: str, id: bytes, objects: Sequence[GitObject]) -> None:
        old = self._moves.pop().old if self._moves and self._moves[-1].ref == ref else self.heads[ref]
        self._moves.append(Move(ref, old, id))
        self.heads[ref] = id
        for object in objects:
            self.objects[object.id] = object

    def write(self) -> list[GitObject]:
        """Make the moves so far durable and visible, and give their objects."""
        moves, objects = self._moves, list(self.objects.values())
        self._moves, self.objects = [], {}
        if moves:
            try:
                self._journal = self._journal or Journal.create(self._root)
                self._writer.commit(self._journal, moves, objects)
            except OSError as error:
                raise disk.storage_error(error, "write to", self._root) from error
        return objects

    def close(self) -> None:
        """Raises nothing, since a commit that has been made must not look failed."""
        for ref in self.heads:
            self._refs.unlock_branch(ref)
        if self._journal:
            self._journal.close()
