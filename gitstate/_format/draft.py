"""A state in the middle of being changed: set, append, delete and JSON Patch."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gitstate._errors import InvalidArgument, InvalidState
from gitstate._format.nodes import Node
from gitstate._format.tree import Tree
from gitstate._values.paths import MISSING, Path, brief, describe_path, format_path, is_within, list_index, parse_path
from gitstate._values.plain import invalid_at, to_plain, type_name
from gitstate._values.redaction import Redactor
from gitstate._values.tagged import dumps

_OPERATIONS = {
    "add": "value",
    "replace": "value",
    "test": "value",
    "copy": "from",
    "move": "from",
    "remove": "path",
}


class Draft:
    """Each change applies whole or raises and leaves the draft as it was."""

    def __init__(self, tree: Tree, root: Node, redact: Redactor | None = None) -> None:
        self.tree = tree
        self.root = root
        self.written: dict[Path, None] = {}
        self._redact = redact
        self._held: dict[str, Node] | None = None

    def get(self, path: Path) -> Any:
        """A copy of the value at `path`, or MISSING."""
        node = self.tree.at(self.root, path)
        loaded = self.tree.load(node)
        return to_plain(loaded) if loaded is node and node is not MISSING else loaded

    def set(self, path: Path, value: Any) -> None:
        self.put(self._clean(path), to_plain(value, path, self._redact))

    def set_each(self, values: Iterable[tuple[Path, Any]]) -> None:
        """As `set` for each in turn, but neighbours in one object cost one rewrite of it."""
        for parent, group in itertools.groupby(values, lambda pair: pair[0][:-1] if pair[0] else None):
            pairs = list(group)
            if parent is None or len(pairs) == 1 or not self._takes_members(self._clean(parent)):
                for path, value in pairs:
                    self.set(path, value)
            else:
                members = {self._clean(path)[-1]: to_plain(value, path, self._redact) for path, value in pairs}
                self._put_members(self._clean(parent), members)

    def set_and_extend(self, values: Iterable[tuple[Path, Any]], additions: Iterable[tuple[Path, Any]]) -> None:
        """As `set_each` and then `extend` for each, but the top level is rewritten once."""
        self._held = {}
        try:
            self.set_each(values)
            for path, items in additions:
                self.extend(path, items)
        finally:
            self._put_held()
            self._held = None

    def _put_held(self) -> None:
        if self._held:
            self.root, self._held = self.tree.with_members(self.root, self._held, _family(())), {}

    def _takes_members(self, path: Path) -> bool:
        self._put_held()
        node = self.tree.at(self.root, path)
        return node is MISSING or self.tree.is_object(node)

    def _put_members(self, path: Path, members: Mapping[str, Node]) -> None:
        def changed(old: Node) -> Node:
            return self.tree.with_members({} if old is MISSING else old, members, _family(path))

        self._change(path, changed, [(*path, key) for key in members])

    def put(self, path: Path, node: Node) -> None:
        """Set a value that is already plain or stored. MISSING removes whatever is there."""
        if not path and not self.tree.is_object(node):
            raise InvalidState("A state must be a JSON object.", "Put the value under a key.", path="")
        self._change(path, lambda old: node)

    def extend(self, path: Path, items: Any) -> None:
        if not isinstance(items, list | tuple):
            raise invalid_at(path, f"cannot be extended by {brief(items)}", "Give a list, or append one item.")
        new = to_plain(items, path, self._redact)
        path = self._clean(path)

        def extended(old: Node) -> Node:
            old = [] if old is MISSING else self.tree.opened(old)
            if not self.tree.is_list(old):
                raise invalid_at(path, f"is {self._describe(old)}, not a list", "Set it instead.")
            return self.tree.extend(old, new, _family(path))

        self._change(path, extended)

    def delete(self, path: Path) -> None:
        path = self._clean(path)
        self._existing(path)
        self.put(path, MISSING)

    def patch(self, operations: Any) -> None:
        """Apply RFC 6902."""
        if not isinstance(operations, list | tuple):
            raise InvalidState("A patch must be a list of operations.", _PATCH_HINT)
        before = self.root, dict(self.written)
        copies = _Copies(lambda: len(dumps(self.tree.load(before[0]))))
        for number, operation in enumerate(operations, 1):
            try:
                self._operate(operation, copies)
            except (InvalidState, InvalidArgument) as error:
                self.root, self.written = before
                message = f"Operation {number} of the patch failed. {error.message}"
                raise InvalidState(message, error.hint, **error.details) from None

    def _operate(self, operation: Any, copies: _Copies) -> None:
        name = operation.get("op") if isinstance(operation, Mapping) else None
        if not isinstance(name, str) or name not in _OPERATIONS:
            raise InvalidState(f"Its 'op' must be one of {', '.join(_OPERATIONS)}.", _PATCH_HINT)
        for field in ("path", _OPERATIONS[name]):
            if field not in operation:
                raise InvalidState(f"It has no {field!r}.", _PATCH_HINT)
        path = self._clean(parse_path(operation["path"]))
        if name in ("add", "replace"):
            copies.added.append(operation["value"])
        if name == "remove":
            self.delete(path)
        elif name == "test":
            if not _json_equal(self.tree.load(self._existing(path)), to_plain(operation["value"], path)):
                raise invalid_at(path, "is not what the test expects", "Read the state and patch again.")
        elif name == "replace":
            self._existing(path)
            self.set(path, operation["value"])
        elif name == "add":
            self._add(path, operation["value"])
        else:
            source = parse_path(operation["from"])
            value = self.tree.load(self._existing(source))
            if name == "copy":
                copies.count(source, value)
                self._add(path, value)
            elif not is_within(path, source):
                self.delete(source)
                self._add(path, value)
            elif path != source:
                raise invalid_at(source, "cannot be moved into itself", "Copy it instead.")

    def _add(self, path: Path, value: Any) -> None:
        parent = self.tree.opened(self._existing(path[:-1]))
        if not path or not self.tree.is_list(parent):
            self.set(path, value)
            return
        end = self.tree.length(parent)
        index = end if path[-1] == "-" else list_index(path[-1])
        if index is None or index > end:
            raise _no_item(path, end)
        item = to_plain(value, path, self._redact)
        self._change(path[:-1], lambda old: self.tree.splice(old, index, index, [item], _family(path[:-1])))

    def _change(self, path: Path, change: Callable[[Node], Node], within: Sequence[Path] = ()) -> None:
        """`within` lists the paths written, if they are only some of those below `path`."""
        tree, held = self.tree, self._held
        if held is not None and path and tree.mark(self.root) == "":
            chain, top = [self.root, held[path[0]] if path[0] in held else tree.child(self.root, path[0])], 1
        else:
            self._put_held()
            chain, top = [self.root], 0
        for key in path[top:]:
            chain[-1] = {} if chain[-1] is MISSING else tree.opened(chain[-1])
            chain.append(tree.child(chain[-1], key))
        node, written = change(chain.pop()), path
        for depth in reversed(range(top, len(path))):
            parent, key, family = chain[depth], path[depth], _family(path[:depth])
            if tree.is_object(parent):
                node = tree.with_members(parent, {key: node}, family)
            elif not tree.is_list(parent):
                problem = f"is {self._describe(parent)}, so it cannot hold {brief(key)}"
                raise invalid_at(path[:depth], problem, "Replace it with an object first.")
            else:
                index, end = list_index(key), tree.length(parent)
                if index is None or index >= end:
                    raise _no_item(path[: depth + 1], end)
                written = path[:depth] if node is MISSING else written  # the later items all move
                node = tree.splice(parent, index, index + 1, [] if node is MISSING else [node], family)
        if top and held is not None:
            held[path[0]] = node
        else:
            self.root = node
        self.written.update(dict.fromkeys(within or [written]))

    def _clean(self, path: Path) -> Path:
        return tuple(map(self._redact, path)) if self._redact else path

    def _existing(self, path: Path) -> Node:
        node = self.tree.at(self.root, path)
        if node is MISSING:
            raise InvalidState(
                f"The state has nothing at {describe_path(path)}.", "Check the path.", path=format_path(path)
            )
        return node

    def _describe(self, node: Node) -> str:
        return "an object" if self.tree.is_object(node) else type_name(self.tree.load(node))


class _Copies:
    """Bounds what one patch copies. A value that is copied into itself doubles each time, and would fill any memory."""

    _FREE, _MOST = 1 << 20, 256 << 20

    def __init__(self, state_size: Callable[[], int]) -> None:
        self.added: list[Any] = []
        self._state_size = functools.cache(state_size)
        self._added_size = self._copied = 0

    def count(self, source: Path, value: Any) -> None:
        size = len(dumps(value))
        self._copied += size
        while size > self._FREE and self.added:
            self._added_size += len(dumps(to_plain(self.added.pop())))
        if self._copied > self._MOST:
            raise invalid_at(source, f"takes the patch's copies past {self._MOST >> 20} MiB", "Copy less.")
        if size > self._FREE and size > self._FREE + 2 * (self._state_size() + self._added_size):
            problem = "has grown by copying to far more than the state and the patch held together"
            raise invalid_at(source, problem, "Do not copy a value into itself again and again.")


_PATCH_HINT = 'A patch looks like [{"op": "add", "path": "/goal", "value": "..."}].'


def _family(path: Path) -> str:
    return "/".join(("state", *path))


def _no_item(path: Path, length: int) -> InvalidState:
    problem = f"is a list of length {length}, with no item {brief(path[-1])}"
    return invalid_at(path[:-1], problem, "Give an index within it, or append.")


def _json_equal(one: Any, other: Any) -> bool:
    """Equality as RFC 6902 defines it: 1 equals 1.0, but not true."""
    if type(one) is dict and type(other) is dict:
        return one.keys() == other.keys() and all(_json_equal(one[key], other[key]) for key in one)
    if type(one) is list and type(other) is list:
        return len(one) == len(other) and all(map(_json_equal, one, other))
    return (one == other or (one != one and other != other)) and (type(one) is bool) == (type(other) is bool)
