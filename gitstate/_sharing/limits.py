"""What gitstate's own writes guarantee and a forged commit does not: sizes, depths and the one true layout.

Each object is examined once, however many snapshots share it.
"""

from __future__ import annotations

import re
from typing import Any

from gitstate._errors import CorruptRun
from gitstate._format import lists
from gitstate._format.commits import Commit, printable
from gitstate._format.entries import STATUS
from gitstate._format.nodes import FOLDER, KEY_ORDER, LIST_MARK, WIDE_MARK, Stored, inside, malformed
from gitstate._format.pages import join_lines
from gitstate._format.unfolding import Unfolding
from gitstate._store.history import History, state_folder
from gitstate._values.plain import MAX_DEPTH, to_plain
from gitstate._values.tagged import dumps

_FREE_UNFOLDING = 256 << 20
_HASH = re.compile("[0-9a-f]{40}")


class Limits:
    def __init__(self, history: History) -> None:
        self._history = history
        self._tree = history.tree()
        self._unfolding = Unfolding(history.repository.read)
        self._unfolded = 0
        self._heights: dict[Stored, int] = {}
        self._pages: dict[tuple[Stored, str], int] = {}
        self._rewritten: set[Stored] = set()
        self._rewritten_bytes = 0

    def check_size(self, commit: Commit) -> None:
        excess = self._unfolding.excess(commit.tree)
        if self._unfolded + excess > _FREE_UNFOLDING:
            raise CorruptRun("Its tree repeats a few files so often that it unfolds far beyond its own size.")
        if excess and self._is_read_whole(commit):
            self._unfolded += excess

    def _is_read_whole(self, commit: Commit) -> bool:
        """Such commits share one allowance, or a thousand of them would cost it a thousand times."""
        if commit.by_hand or commit.trailer("Slot"):
            return commit.by_hand
        history, parent = self._history, self._history.parent(commit)
        return parent is None or parent.by_hand or history.files(parent)["run"] != history.files(commit)["run"]

    def check_values(self, commit: Commit, *, is_head: bool) -> None:
        """Needs `check_size` and the format's audit first. An edit made with git is checked when it is read."""
        if commit.kind == STATUS.name and commit.trailer("Slot"):
            self._check_status(commit)
        if commit.by_hand or commit.trailer("Slot"):
            return
        self._check_record(commit)
        state = self._history.files(commit)["state"]
        if state == state_folder(self._history.tree(), {}):
            return
        with inside("state"):
            if self._height(state) > MAX_DEPTH:
                raise malformed("", f"is nested more than {MAX_DEPTH} deep")
            if is_head:
                self._check_cuts(state)

    def _check_record(self, commit: Commit) -> None:
        """History is walked by trailers and explained by step.json, so the two must agree."""
        if _nesting(self._tree.load(self._history.files(commit)["step"])) > 2 * MAX_DEPTH:
            raise malformed("step.json", "is nested too deep")
        step = self._history.step(commit)
        said = (commit.kind, commit.trailer("Branch"), commit.trailer("Position"))
        if said != tuple(map(printable, (step.kind, step.branch, step.position))):
            raise malformed("step.json", "disagrees with the commit's trailers")
        if step.kind in ("merge", "adopt") and not commit.parents:
            raise malformed("step.json", "records a merge in a commit with no parents")

    def _check_status(self, entry: Commit) -> None:
        """Listing a store's runs reads these, so a forged one must not get in."""
        fields = self._tree.load(self._tree.objects.folder(entry.tree).get("entry"))
        waits = fields.get("waits", []) if type(fields) is dict else None
        if type(waits) is not list or not all(type(id) is str and _HASH.fullmatch(id) for id in waits):
            raise malformed("entry.json", "is not a workflow's status")

    def _height(self, node: Stored) -> int:
        """How deep a value nests. On the way, each file and narrow object must be as gitstate would write it."""
        if node not in self._heights:
            mark, fresh = self._tree.mark(node), self._history.tree()
            if mark is None:
                value = to_plain(self._tree.load(node))
                height, expected = _nesting(value), fresh.store(value)
            elif mark == "":
                members = self._tree.members(node)
                to_plain(dict.fromkeys(members))
                height = 1 + max(self._member_heights(node), default=0)
                expected = fresh.store_object(members, "") if members else fresh.store({})
            elif mark in (LIST_MARK, WIDE_MARK):
                height, expected = 1 + self._paged_height(node, mark), node
            else:
                raise malformed("", "is cut as only the text of a call may be")
            if expected != node:
                raise _not_canonical()
            self._heights[node] = height
        return self._heights[node]

    def _member_heights(self, folder: Stored) -> list[int]:
        heights = []
        for stem, node in self._tree.objects.folder(folder.id).items():
            if stem != KEY_ORDER:
                with inside(stem + node.kind):
                    heights.append(self._height(node))
        return heights

    def _paged_height(self, node: Stored, mark: str) -> int:
        """That of the highest item in a page, or in a folder of pages."""
        if (node, mark) not in self._pages:
            heights = [0]
            if node.kind != FOLDER:
                items = self._tree.load(node)
                if type(items) is not list or join_lines(list(map(dumps, items))) != self._tree.objects.blob(node.id):
                    raise _not_canonical()
                heights = [_nesting(to_plain(items if mark == LIST_MARK else dict(items))) - 1]
            elif mark == LIST_MARK:
                for part in lists.parts(self._tree.objects, node):
                    with inside(part.stem + part.node.kind):
                        heights.append(self._height(part.node) if part.is_item else self._paged_height(part.node, mark))
            elif self._tree.mark(node) == WIDE_MARK:
                for stem, bucket in self._tree.objects.folder(node.id).items():
                    if stem not in (WIDE_MARK, KEY_ORDER):
                        with inside(stem + bucket.kind):
                            heights.append(self._paged_height(bucket, mark))
            else:
                heights = [self._height(node) - 1]
            self._pages[node, mark] = max(heights)
        return self._pages[node, mark]

    def _check_cuts(self, node: Stored) -> None:
        """Write long lists and wide objects afresh, to see that they are cut into pages at the right places.

        That costs their whole size, not what changed, so it stops once it has cost as much as all other checks.
        """
        if node.kind != FOLDER or node in self._rewritten:
            return
        self._rewritten.add(node)
        if not self._tree.mark(node):
            for stem, member in self._tree.objects.folder(node.id).items():
                with inside(stem):
                    self._check_cuts(member)
        elif self._rewritten_bytes + self._unfolding.sizes[node.id] <= 2 * self._unfolding.distinct:
            self._rewritten_bytes += self._unfolding.sizes[node.id]
            fresh = self._history.tree()
            if fresh.store(fresh.load(node)) != node:
                raise _not_canonical()


def _nesting(value: Any) -> int:
    if type(value) not in (dict, list):
        return 0
    return 1 + max(map(_nesting, value.values() if type(value) is dict else value), default=0)


def _not_canonical() -> Exception:
    return malformed("", "is not laid out as gitstate would write its value")
