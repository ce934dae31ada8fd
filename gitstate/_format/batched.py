"""A draft for a running step, which may make many thousands of small changes."""

from __future__ import annotations

from typing import Any

from gitstate._format.draft import Draft
from gitstate._format.nodes import LIST_MARK, WIDE_MARK, Node
from gitstate._format.tree import Tree
from gitstate._values.paths import MISSING, Path, list_index
from gitstate._values.plain import to_plain
from gitstate._values.redaction import Redactor

_MOST_SPLICES = 16
_FEWEST_USES, _MEMBERS_PER_USE = 128, 32
"""A stored container is read whole once it has been used this often, and once for so many of its members."""
_SCALARS = (type(None), bool, float)


class _Object:
    """An object with changes that are yet to be applied. A member that is MISSING is deleted."""

    def __init__(self, base: Node) -> None:
        self.base = base
        self.members: dict[str, Any] = {}
        self.uses_left = _FEWEST_USES


class _List:
    """A list with items that are yet to be replaced or added, by index."""

    def __init__(self, base: Node, length: int) -> None:
        self.base = base
        self.old_length = self.length = length
        self.members: dict[int, Any] = {}
        self.uses_left = _FEWEST_USES


class BatchedDraft(Draft):
    """Collects changes, and rewrites each object and list once, when `root` is read.

    A change that may fail is left to `Draft`, so both give the same states and the same errors.
    """

    def __init__(self, tree: Tree, root: Node, redact: Redactor | None = None) -> None:
        self._pending = _Object(root)
        self._last: tuple[Path, _Object | _List] | None = None
        super().__init__(tree, root, redact)

    @property
    def root(self) -> Node:
        if self._pending.members:
            self.root = self._applied(self._pending, "state")
        return self._pending.base

    @root.setter
    def root(self, node: Node) -> None:
        self._pending, self._last = _Object(node), None

    def get(self, path: Path) -> Any:
        node: Any = self._pending
        for depth, key in enumerate(path):
            if type(node) not in (_Object, _List):
                return Draft(self.tree, node).get(path[depth:])
            node = self._child(node, key)
        return self._loaded(node)

    def set(self, path: Path, value: Any) -> None:
        plain, path = to_plain(value, path, self._redact), self._clean(path)
        parent = self._container(path[:-1], {}) if path else None
        if type(parent) is _Object and parent.members.get(path[-1]) is not MISSING:
            parent.members[path[-1]] = plain
            self._use(parent)
        elif type(parent) is _List and (index := list_index(path[-1])) is not None and index < parent.length:
            parent.members[index] = plain
        else:
            self.put(path, plain)
        self.written[path] = None

    def extend(self, path: Path, items: Any) -> None:
        if not isinstance(items, list | tuple):
            return super().extend(path, items)
        # The path has been checked if it was the last one used, and a number needs no copy.
        is_plain = self._last and self._last[0] == path and len(items) == 1 and _is_small_scalar(items[0])
        new, cleaned = items if is_plain else to_plain(items, path, self._redact), self._clean(path)
        target = self._container(cleaned, [])
        if type(target) is not _List:
            return super().extend(path, items)
        target.members.update(enumerate(new, target.length))
        target.length += len(new)
        self.written[cleaned] = None
        return None

    def delete(self, path: Path) -> None:
        cleaned = self._clean(path)
        parent = self._container(cleaned[:-1], MISSING) if path else None
        if type(parent) is not _Object or self._child(parent, cleaned[-1]) is MISSING:
            return super().delete(path)
        if self.tree.child(parent.base, cleaned[-1]) is MISSING:
            del parent.members[cleaned[-1]]
        else:
            parent.members[cleaned[-1]] = MISSING
        self.written[cleaned] = None
        return None

    def _container(self, path: Path, if_missing: Node) -> _Object | _List | None:
        """What holds the changes at `path`, or None where `Draft` must decide.

        The last one is remembered. Only a change in a container above it can replace it, and that looks up another.
        """
        if self._last and self._last[0] == path:
            return self._last[1]
        self._last = None
        node: _Object | _List = self._pending
        for depth, key in enumerate(path, 1):
            child = self._child(node, key)
            if type(child) not in (_Object, _List):
                if child is MISSING:
                    if if_missing is MISSING or isinstance(node, _List) or key in node.members:
                        return None
                    child = if_missing if depth == len(path) else {}
                child = self.tree.opened(child)
                if not (self.tree.is_object(child) or self.tree.is_list(child)):
                    return None
                child = _Object(child) if self.tree.is_object(child) else _List(child, self.tree.length(child))
                members: dict[Any, Any] = node.members
                members[key if isinstance(node, _Object) else list_index(key)] = child
            node = child
        self._last = path, node
        return node

    def _child(self, node: _Object | _List, key: str) -> Any:
        members: dict[Any, Any] = node.members
        name = key if isinstance(node, _Object) else list_index(key)
        if name in members:
            return members[name]
        self._use(node)
        return self.tree.child(node.base, key)

    def _use(self, node: _Object | _List) -> None:
        """To look one member up costs a whole page, so many look-ups cost more than reading them all."""
        node.uses_left -= 1
        if node.uses_left == 0 and self.tree.mark(node.base) in (WIDE_MARK, LIST_MARK):
            size = node.old_length if isinstance(node, _List) else len(self.tree.keys(node.base))
            if size <= max(len(node.members), _FEWEST_USES) * _MEMBERS_PER_USE:
                node.base = self.tree.load(node.base)
            else:
                node.uses_left = size // _MEMBERS_PER_USE

    def _loaded(self, node: Any) -> Any:
        if type(node) not in (_Object, _List):
            return Draft(self.tree, node).get(())
        value = self._loaded(node.base)
        if type(node) is _List:
            value += [None] * (node.length - node.old_length)
        for name, member in node.members.items():
            if member is MISSING:
                del value[name]
            else:
                value[name] = self._loaded(member)
        return value

    def _applied(self, node: Any, family: str) -> Node:
        tree = self.tree
        if type(node) not in (_Object, _List):
            return node
        if not node.members:
            return node.base
        members = {
            name: self._applied(member, f"{family}/{name}") if type(member) in (_Object, _List) else member
            for name, member in node.members.items()
        }
        if type(node) is _Object:
            return tree.with_members(node.base, members, family)
        added = [members.pop(index) for index in range(node.old_length, node.length)]
        result = node.base
        if len(members) > _MOST_SPLICES:
            items = [members.get(index, item) for index, item in enumerate(tree.items(result))]
            return tree.splice([], 0, 0, items + added, family)
        for index, item in members.items():
            result = tree.splice(result, index, index + 1, [item], family)
        return tree.extend(result, added, family) if added else result


def _is_small_scalar(value: Any) -> bool:
    return type(value) in _SCALARS or (type(value) is int and value.bit_length() < 64)
