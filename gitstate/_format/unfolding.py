"""How large a tree is once every repeat in it is spelt out.

A few small folders can list one another so often that reading them would fill any memory. A real state repeats
itself too, so a tree may unfold to a fixed allowance plus a multiple of its distinct bytes.
"""

from __future__ import annotations

from gitstate._format.file_trees import members
from gitstate._format.nodes import FILES, Reader, inside, malformed
from gitstate._format.objects import BLOB, TREE
from gitstate._values.plain import MAX_DEPTH

ENTRY_WEIGHT = 1024
_FACTOR = 16
_DEEPEST_FOLDER = 3 * MAX_DEPTH + 2


class Unfolding:
    """Measures trees, reading each object once however often it is listed."""

    def __init__(self, read: Reader) -> None:
        self._read = read
        self.sizes: dict[bytes, int] = {}
        self.distinct = 0

    def excess(self, tree: bytes) -> int:
        """By how many bytes the tree passes the multiple of all the distinct bytes seen so far."""
        return max(self._size(tree, True, 0) - _FACTOR * self.distinct, 0)

    def _size(self, id: bytes, is_folder: bool, depth: int, in_files: bool = False) -> int:
        if id not in self.sizes:
            if depth > _DEEPEST_FOLDER:
                raise malformed("", "is nested too deep")
            data = self._read(id, TREE if is_folder else BLOB)
            size = len(data)
            self.distinct += ENTRY_WEIGHT + size
            for name, (inner, is_inner_folder) in members(data, in_files=in_files).items() if is_folder else ():
                if inner not in self.sizes:
                    with inside(name):
                        self._size(inner, is_inner_folder, depth + 1, in_files or (depth, name) == (0, FILES))
                size += ENTRY_WEIGHT + self.sizes[inner]
            self.sizes[id] = size
        return self.sizes[id]
