"""What a checkpoint's commit says happened. LangGraph does not tell a saver, so it is worked out."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from langgraph.checkpoint.serde.types import TASKS

from gitstate._format.names import MAX_NAME_LENGTH
from gitstate._format.nodes import Node
from gitstate._format.tree import Tree

_NAMED_BY_SOURCE = {"input": "input", "update": "update_state", "fork": "fork"}
_START = "__start__"

Seen = Mapping[str, Mapping[str, Any]]


def tell(tree: Tree, source: Any, seen: Seen, seen_before: Seen, before: Mapping[str, Node]) -> tuple[str, list[str]]:
    """The step's name, and the channels that its nodes were given."""
    if isinstance(source, str) and source in _NAMED_BY_SOURCE:
        return _NAMED_BY_SOURCE[source], []
    ran = {node for node, versions in seen.items() if versions and versions != seen_before.get(node)}
    triggered = {node for node in ran if not node.startswith("__")}
    sent = _sent_to(tree, before.get(TASKS, []))
    reads = [channel for channel in before if channel not in (TASKS, _START)] if triggered else []
    reads += [TASKS] if sent else []
    reads += [_START] if _START in ran and _START in before else []
    name = ", ".join(sorted(triggered | sent)) or (_START if _START in ran else "checkpoint")
    return name if len(name) <= MAX_NAME_LENGTH else name[: MAX_NAME_LENGTH - 1] + "…", reads


def _sent_to(tree: Tree, sends: Node) -> set[str]:
    nodes = (tree.load(tree.at(send, ("$args", "0"))) for send in (tree.items(sends) if tree.is_list(sends) else ()))
    return {node for node in nodes if type(node) is str}
