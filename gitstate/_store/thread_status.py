"""How a LangGraph thread stands, read from its latest checkpoint and that checkpoint's pending writes.

A graph reports no status, and this needs no LangGraph: it reads the plain values that `GitStateSaver` stores.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from gitstate._errors import CorruptRun
from gitstate._format.commits import Commit
from gitstate._store.call_log import CallLog, slot_for
from gitstate._store.history import MAIN, History
from gitstate._values.paths import MISSING
from gitstate._values.records import ErrorRecord, Wait

_PRUNED_BRANCH = "langgraph-pruned"
_INTERRUPT, _ERROR, _RESUME, _START, _SENDS = "__interrupt__", "__error__", "__resume__", "__start__", "__pregel_tasks"
_EXCEPTION = re.compile(r"([\w.]{1,200})\((.*)\)", re.DOTALL)
_SENT = re.compile(r"~__pregel_push, (\d{1,10})(?:, 0+)?")
_STRING = r"""(?:'(?:[^'\\\n]|\\[\\'ntr])*+'|"(?:[^"\\\n]|\\[\\ntr])*+")"""
_TEXTS = re.compile(f"{_STRING}(?:, {_STRING})?")


def is_thread(history: History, head: Commit) -> bool:
    return "langgraph" in history.settings(head).origin


def thread_report(history: History, log: CallLog, branch: str) -> dict[str, Any]:
    """As a runner's report, with `questions` in place of the hashes of waits. Main stands for the whole thread."""
    try:
        return _report(history, log, branch)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        message = f"Thread {history.name!r} holds a checkpoint that is not in the form that LangGraph's are stored in."
        raise CorruptRun(message, "Restore the run from a copy.") from error


def _report(history: History, log: CallLog, branch: str) -> dict[str, Any]:
    if not (latest := latest_checkpoint(history, branch)):
        return {"status": "done"}
    commit, record = latest
    questions, errors = list[Wait](), list[ErrorRecord]()
    for path, writes in _last_writes(log, record):
        node = _node_at(history, commit, path)
        if _ERROR in writes:
            errors.append(_error(writes[_ERROR]))
        elif _INTERRUPT in writes:
            # An interrupt in a task of the functional API is written again by each task that called it.
            asked = {question.id for question in questions if question.id}
            questions += [question for question in _questions(node, writes[_INTERRUPT]) if question.id not in asked]
    if errors:  # the siblings of a task that raised are cancelled
        return {
            "status": "failed",
            "error": min(errors, key=lambda error: error["type"] == "CancelledError"),
            "questions": questions,
        }
    # A breakpoint leaves no write, and so looks like a graph that is in a node or was killed there.
    questions = questions or [Wait(node, None) for node in dict.fromkeys(next_nodes(history, commit, record))]
    return {"status": "waiting", "questions": questions} if questions else {"status": "done"}


def latest_checkpoint(history: History, branch: str) -> tuple[Commit, dict[str, Any]] | None:
    """Ids grow with time, and LangGraph goes on from the root graph's greatest, on whichever branch it is."""
    heads = history.heads()
    pruned = set()
    if listing := heads.pop(_PRUNED_BRANCH, None):
        pruned = set(map(tuple, history.tree().load(history.state(history.commit(listing))).get("checkpoints", ())))
    tips = []
    for id in heads.values() if branch == MAIN else [history.head(branch).id]:
        for commit in history.lineage(history.commit(id), follow_adopted=True):
            record = None if commit.by_hand else history.step(commit).meta.get("langgraph")
            if record and record["ns"] and branch == MAIN:
                break
            if record and (record["ns"], record["checkpoint"]["id"]) not in pruned:
                tips.append((commit, record))
                break
    return max(tips, key=lambda tip: (tip[1]["checkpoint"]["id"], tip[0].depth), default=None)


def _last_writes(log: CallLog, record: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The path and the writes of each task that stopped short. A later try's writes replace an earlier one's."""
    tasks = {}
    for entry in log.in_slot(slot_for("langgraph", record["ns"], record["checkpoint"]["id"])):
        fields = log.fields(entry)
        if set(fields["channels"].values()) != {_RESUME}:
            tasks[fields["path"], fields["task"]] = list(fields["channels"].values()), entry
    for (path, _), (channels, entry) in sorted(tasks.items()):
        # A copied or imported task has all its tries in one entry, and has finished if it wrote to a channel.
        if {_ERROR, _INTERRUPT, _RESUME}.issuperset(channels):
            yield path, dict(zip(channels, log.body(entry, "values"), strict=True))


def _node_at(history: History, commit: Commit, path: str) -> str:
    """A task's path names its node, or the place of its `Send` among the checkpoint's."""
    if sent := _SENT.fullmatch(path):
        tree = history.tree()
        target = tree.load(tree.at(history.state(commit), (_SENDS, str(int(sent[1])), "$args", "0")))
        if type(target) is str:
            return target
    return path.partition("__pregel_pull, ")[2] or "interrupt"


def _questions(node: str, interrupts: Any) -> Iterator[Wait]:
    for interrupt in interrupts if type(interrupts) is list else [interrupts]:
        fields = interrupt if type(interrupt) is dict and "value" in interrupt else {"value": interrupt}
        if "$serialized" in (interrupt if type(interrupt) is dict else ()):  # encrypted: only the graph can read it
            fields = {"value": None}
        yield Wait(node, fields["value"], id=str(fields.get("id", "")))


def _error(stored: Any) -> ErrorRecord:
    """LangGraph keeps an exception's repr."""
    if type(stored) is not str:
        return {"type": "Error", "message": "A node raised an error that only the graph's serializer can read."}
    if not (call := _EXCEPTION.fullmatch(stored)):
        return {"type": "Error", "message": stored}
    if not (_TEXTS.fullmatch(call[2]) and call[2].isprintable()):
        return {"type": call[1], "message": call[2]}
    # gitstate's own errors have two arguments, a message and a hint.
    return {"type": call[1], "message": " ".join(ast.literal_eval(f"[{call[2]}]")).rstrip()}


def next_nodes(history: History, commit: Commit, record: dict[str, Any]) -> Iterator[str]:
    """The nodes that the checkpoint has triggered and that have not run."""
    tree, state = history.tree(), history.state(commit)
    versions, seen = record["checkpoint"].get("channel_versions", {}), record["checkpoint"].get("versions_seen", {})

    def is_new(channel: str, node: str) -> bool:
        return channel in versions and versions[channel] != seen.get(node, {}).get(channel)

    for channel, value in record["routing"].items():
        kind, _, rest = channel.partition(":")
        sources, _, node = rest.rpartition(":")
        if is_new(channel, node) and (kind != "join" or _arrivals(value) >= len(sources.split("+"))):
            yield node
    sends = tree.child(state, _SENDS)
    for send in tree.items(sends) if tree.is_list(sends) else ():
        target = tree.load(tree.at(send, ("$args", "0")))
        yield target if type(target) is str else _SENDS
    # An entrypoint of the functional API is triggered by the input, under its own name.
    if tree.child(state, _START) is not MISSING and all(is_new(_START, node) for node in (_START, *seen)):
        yield _START


def _arrivals(join: Any) -> int:
    """How many of a join's sources have finished. A deferred node's join is a pair that starts with them."""
    arrived = join[0] if type(join) is list and join else join
    return len(arrived.get("$arg", ())) if type(arrived) is dict else 0
