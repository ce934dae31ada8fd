"""A checkpoint's step.json: all of the checkpoint that is not state, and what happened on the way to it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias, cast

from langgraph.checkpoint.base import Checkpoint
from langgraph.checkpoint.serde.types import TASKS

from gitstate._format.names import MAX_NAME_LENGTH
from gitstate._format.nodes import Node
from gitstate._format.tree import Tree
from gitstate._values.paths import MISSING, format_path
from gitstate._values.plain import to_plain
from gitstate._values.records import StepRecord
from gitstate.integrations.langgraph._channels import is_routing
from gitstate.integrations.langgraph._codec import Codec
from gitstate.integrations.langgraph._index import AGENT, META

# Ids and counters. They hold nothing of the user's, and a redaction that matched one would break the thread.
_BOOKKEEPING = frozenset({"v", "id", "ts", "channel_versions", "versions_seen", "updated_channels"})
_NAMED_BY_SOURCE = {"input": "input", "update": "update_state", "fork": "fork"}
_START = "__start__"

Record: TypeAlias = dict[str, Any]
Nodes: TypeAlias = Mapping[str, Node]


def describe(codec: Codec, checkpoint: Checkpoint, metadata: Mapping[str, Any], previous: Record | None) -> Record:
    versions, routing = checkpoint["channel_versions"], {}
    old_versions = previous["checkpoint"]["channel_versions"] if previous else {}
    for channel, value in checkpoint["channel_values"].items():
        if not is_routing(channel):
            continue
        # A join hands over its live set, which later nodes may have added to while this put was queued.
        unwritten = channel in versions and versions[channel] == old_versions.get(channel)
        kept = previous["routing"].get(channel, MISSING) if previous and unwritten else MISSING
        routing[channel] = codec.dump(value, (channel,)) if kept is MISSING else kept
    fields = {
        key: to_plain(value) if key in _BOOKKEEPING else codec.dump(value, (key,))
        for key, value in checkpoint.items()
        if key != "channel_values"
    }
    return {"checkpoint": fields, "routing": routing, "metadata": codec.dump(metadata, ("metadata",))}


def rebuild(codec: Codec, record: Record, values: dict[str, Any]) -> Checkpoint:
    routing = {channel: codec.load(plain, (channel,)) for channel, plain in record["routing"].items()}
    fields = {
        key: plain if key in _BOOKKEEPING else codec.load(plain, (key,)) for key, plain in record["checkpoint"].items()
    }
    return cast(Checkpoint, {**fields, "channel_values": values | routing})


def caller_of(ns: str, metadata: Mapping[str, Any]) -> tuple[str, str] | None:
    """The namespace and id of the checkpoint from which a subgraph was called."""
    parents = metadata.get("parents")
    if not ns or not isinstance(parents, dict) or not parents:
        return None
    outer = max(parents, key=len)
    return outer, str(parents[outer])


def make_step(
    tree: Tree, source: Any, previous: Record | None, record: Record, before: Nodes, after: Nodes
) -> StepRecord:
    if name := _NAMED_BY_SOURCE.get(str(source)):
        reads: list[str] = []
        updated = ()
    else:
        name, reads = _nodes_run(tree, previous, record, before if previous else {})
        updated = record["checkpoint"].get("updated_channels") or ()
    writes = [
        channel
        for channel in sorted(before.keys() | after.keys())
        if channel in updated or not tree.same(before.get(channel, MISSING), after.get(channel, MISSING))
    ]
    reads, writes = ([format_path((channel,)) for channel in channels] for channels in (reads, writes))
    return StepRecord(name=name, agent=AGENT, reads=reads, writes=writes, meta={META: record})


def _nodes_run(tree: Tree, previous: Record | None, record: Record, before: Nodes) -> tuple[str, list[str]]:
    """Their names, and the channels that they were offered. LangGraph tells a saver neither."""
    seen = record["checkpoint"].get("versions_seen", {})
    seen_before = previous["checkpoint"].get("versions_seen", {}) if previous else {}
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
