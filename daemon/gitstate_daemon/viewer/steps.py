"""A step as a row of the graph, and in full."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from gitstate._analysis.results import StepRef
from gitstate._analysis.steps import Source, Step
from gitstate._commands.steps import ANSWER, EXIT_CODE, TOOLS
from gitstate._errors import GitStateError
from gitstate._format.commits import Commit
from gitstate._format.nodes import Node
from gitstate._recording.protocols.messages import as_object
from gitstate._store.call_log import LogEntry
from gitstate._store.files import step_differences, trees_of
from gitstate._store.interface import commit_of
from gitstate._store.snapshot import Snapshot
from gitstate._values.paths import MISSING, Path, format_path, overlap, parse_path
from gitstate._values.records import CURRENT_STEP, CallSummary, StepRecord, own_arguments
from gitstate_daemon.viewer import conflicts
from gitstate_daemon.viewer.call_view import CallView
from gitstate_daemon.viewer.changes import changes
from gitstate_daemon.viewer.file_view import file_changes
from gitstate_daemon.viewer.outlines import Document, Outliner, error_text, preview
from gitstate_daemon.viewer.turns import Conversation, MessageLists, context_change, turns_of

_MOST_WRITES_IN_ROW = 4
_FARTHEST_LOOK_BACK = 100
_TOKENS = ("input_tokens", "output_tokens")
_STALE_READ = ("step", "branch", "path", "changed_by", "changed_on")
_REMARKS = {
    "uncovered": "No adapter covers this tool, so its step was read from the conversation.",
    "timed_out": "Nobody answered in time, so the wait took its default.",
    "incomplete": "The recording is incomplete. {}",
    "patch": "From here on the workflow has the patch {}.",
    "reason": "The reason given: {}",
    "left_out": "Left out of the recorded files: {}.",
}


class StepReader:
    """Makes the documents of one run's steps. A request has one, and so has a report.

    `censor` is given every value of a step's record before the page gets it.
    """

    def __init__(self, head: Snapshot, show: Outliner, censor: Callable[[Any], Any] = lambda value: value) -> None:
        self.source, self.show, self.censor = Source(head), show, censor
        self.find: Callable[[str], LogEntry | None] = self.source.log.find
        self.files = trees_of(self.source.history)
        self._tree, self._lists = self.source.tree, MessageLists(self.source.tree, self.source.deltas)
        self.is_command = "command" in self.source.history.settings(commit_of(head)).origin
        self.step = functools.lru_cache(2 * _FARTHEST_LOOK_BACK)(lambda id: Step(self.source, self.source.commit(id)))
        self.call = functools.lru_cache(16)(lambda id: CallView(self.source, self.find(id)))

    def mention(self, step: StepRef) -> Document:
        """Enough to name a step and link to it."""
        # A fan-out's arguments are only those of its branches over again.
        label = self._label(None if step.kind == "merge" else step.args)
        names = {"id": step.snapshot, "name": step.name, "kind": step.kind, "branch": step.branch}
        return {**names, "number": step.number, "label": label}

    def row(self, step: Step) -> Document:
        record, commit = step.record, step.commit
        error = self._error(step)
        flags = {
            "failed": error is not None,
            "edited": any(call.get("edit") for call in record.calls),
            "stale": len((record.merge or {}).get("stale_reads", ())),
        }
        return {
            "id": commit.id.hex(),
            "name": record.name,
            "kind": record.kind,
            "branch": record.branch,
            "number": commit.number,
            "label": self._label(own_arguments(record)),
            "parents": [parent.hex() for parent in commit.parents],
            "note": self._note(step) if error is None else preview(error),
            **_present(flags),
        }

    def details(self, step: Step) -> Document:
        """What is empty is left out."""
        record, commit, tree, show = step.record, step.commit, self._tree, self.show
        document = {
            "time": commit.time,
            "agent": record.agent,
            "position": record.position,
            "checkpoint": _checkpoint(record),
            "creative": record.creative,
            "reads": record.reads,
            "flow_reads": _texts(record.meta.get("flow_reads")),
            "calls": list(map(call_summary, record.calls)),
            "lacks_calls": not all(self.find(call["id"]) for call in record.calls),
            "tokens": _tokens(record),
            "error": (self._error(step) or "")[:2000],
            "remarks": self._remarks(record),
            "merge": record.merge and _merge(record.merge),
            "conflicts": conflicts.of_failure(step) if record.kind == "failure" else None,
            "record": [[name, show.value(tree, value)] for name, value in self.record_values(step).items()],
        }
        try:
            document["state"] = show.value(tree, self.source.history.state(commit) if commit.by_hand else step.after)
            before, after = self.listed(step.before), self.listed(step.after)
            document |= changes(tree, before, after, show)
            document["listed"] = None if after == step.after else show.value(tree, after)
            document["conversation"] = self._conversation(step)
            document["files"] = self._files(commit)
        except GitStateError as error:  # a malformed edit by hand must not hide the rest of the step
            document["problem"] = {"message": error.message, "hint": error.hint}
        return self.row(step) | _present(document)

    def listed(self, state: Node) -> Node:
        """The state in which changes are shown. A thread's has each DeltaChannel of messages as a list."""
        return self.source.deltas.state(state) if self.source.is_thread else state

    def record_values(self, step: Step) -> dict[str, Any]:
        """The values that a step holds beside its state."""
        record = step.record
        entry = self.find(str(record.meta["traceback"])) if "traceback" in record.meta else None
        values = {
            "traceback": entry and self.source.log.body(entry, "traceback"),
            "ask": record.meta.get("ask"),
            "arguments": own_arguments(record) or None,
            "returned": None if record.merge else record.returned,
        }
        return {name: self.censor(value) for name, value in values.items() if value is not None}

    def call_document(self, step: Step, id: str) -> Document:
        calls = [call["id"] for call in step.record.calls if call["kind"] == "model"]
        before = calls[: calls.index(id)] if id in calls else []
        if id in calls and not before:
            earlier = (_model_calls(each) for each in self._in_thread(step))
            before = next(filter(None, itertools.islice(earlier, 1, None)), [])
        previous = self.call(before[-1]) if before and self.find(before[-1]) else None
        return self.call(id).document(self.show, previous, is_same_thread=step.conversation is not None)

    def messages(self, step: Step, path: Path) -> Conversation:
        return Conversation([], self._lists.items(self._tree.at(step.after, path)), [])

    def _in_thread(self, step: Step) -> Iterator[Step]:
        """The step and those before it, but not those of a command's other conversations."""
        thread = step.conversation
        for _ in range(_FARTHEST_LOOK_BACK):
            if thread is None or step.conversation == thread:
                yield step
            if not step.commit.parents:
                return
            step = self.step(step.commit.parents[-1 if step.record.kind == "adopt" else 0])

    def _conversation(self, step: Step) -> Document | None:
        """For a command, its latest model call and the tools' `results` since; else a list of messages in the state."""
        results: list[Document] = []
        for earlier in self._in_thread(step) if self.is_command else ():
            if calls := _model_calls(earlier):
                found = {"at": earlier.commit.id.hex(), "call": calls[-1], "results": results[::-1]}
                return found if self.find(calls[-1]) else None
            results += [
                {"at": earlier.commit.id.hex(), "call": call["id"], "name": call["name"]}
                for call in earlier.record.calls
            ]
        if (path := self._message_list(step)) is None:
            return None
        tree, now, before = self._tree, self.messages(step, path), self._tree.at(step.before, path)
        old = Conversation([], self._lists.items(before), [])
        change = context_change(tree, old, now, is_same_thread=True)
        return {"path": format_path(path), "turns": self.show.turns(tree, now), "change": change}

    def _message_list(self, step: Step) -> Path | None:
        """Of several, the one that the step wrote."""
        paths = [] if self.is_command else self._lists.within(step.after)
        return min(paths, key=lambda path: not _wrote(step, path), default=None)

    def _files(self, commit: Commit) -> Document | None:
        if (root := self.source.history.files_id(commit)) is None:
            return None
        found = step_differences(self.source.history, commit)
        return file_changes(self.files, found, with_lines=bool(commit.parents)) | self.show.folder(self.files, root)

    def _label(self, arguments: Any) -> str:
        return preview(list(self.censor(arguments).values())) if type(arguments) is dict else ""

    def _error(self, step: Step) -> str | None:
        """A command goes on after a tool has raised, so that is an ordinary step which wrote the error."""
        error: Any = step.record.error
        if not error and self.is_command and step.writes == [(TOOLS, step.record.name)]:
            error = self._tree.load(self._tree.at(step.after, (*step.writes[0], "error")))
            error = error if type(error) is dict and error.keys() == {"type", "message"} else None
        return str(self.censor(error_text(error))) if error else None

    def _note(self, step: Step) -> str:
        record = step.record
        if record.kind == "wait":
            ask = self.censor(record.meta.get("ask"))
            return "asleep" if record.meta.get("sleep") else "asked" if ask is None else f"asked: {preview(ask)}"
        if record.kind == "answer":
            how = "timed out" if record.meta.get("timed_out") else "answered"
            return "woke" if record.meta.get("sleep") else f"{how}: {preview(self.censor(record.returned))}"
        if record.kind == "cancel":
            return preview(record.meta.get("reason", "cancelled"))
        if said := self._said(step):
            return said
        if record.kind == "start":
            return "the first state"
        writes = [path or "the whole state" for path in record.writes if path != CURRENT_STEP]
        files = itertools.islice(step_differences(self.source.history, step.commit), _MOST_WRITES_IN_ROW + 1)
        writes += [f"files/{file.path}" for file in files]
        if writes:
            return preview(writes[:_MOST_WRITES_IN_ROW] + ["…"] * (len(writes) > _MOST_WRITES_IN_ROW))
        return "changed nothing" if record.returned is None else f"returned: {preview(self.censor(record.returned))}"

    def _said(self, step: Step) -> str:
        """The answer, result or message that the step added."""
        tree = self._tree
        if self.is_command and step.record.position and step.writes:
            value = tree.load(tree.at(step.after, path := step.writes[0]))
            if path == ANSWER and type(value) is dict and type(value.get("tool_calls")) is list:
                return _spoken(value.get("text"), value["tool_calls"])
            return "" if value is MISSING else "exit status " * (path == EXIT_CODE) + preview(value)
        if (found := self._message_list(step)) is None or not _wrote(step, found):
            return ""
        items = self.messages(step, found).items
        last = turns_of(tree.load(tree.child(items, str(tree.length(items) - 1))))
        return "".join(f"{turn['role']}: {_spoken(turn['text'], turn.get('calls', []))}" for turn in last[-1:])

    def _remarks(self, record: StepRecord) -> list[str]:
        meta: Mapping[str, Any] = record.meta
        return [remark.format(preview(meta[key], 500)) for key, remark in _REMARKS.items() if meta.get(key)]


def _wrote(step: Step, path: Path) -> bool:
    return any(overlap(path, written) for written in step.writes)


def _checkpoint(record: StepRecord) -> Document | None:
    """What names a LangGraph checkpoint in a config."""
    saved = as_object(record.meta.get("langgraph"))
    id = as_object(saved.get("checkpoint")).get("id")
    return {"checkpoint_ns": str(saved.get("ns", "")), "checkpoint_id": str(id)} if id else None


def _model_calls(step: Step) -> list[str]:
    return [call["id"] for call in step.record.calls if call["kind"] == "model"]


def _spoken(text: Any, calls: list[Any]) -> str:
    names = preview([call.get("name") for call in calls if type(call) is dict])
    return preview(" ".join(filter(None, [preview(text or ""), names and f"→ {names}"])))


def _present(document: Document) -> Document:
    return {name: value for name, value in document.items() if value}


def _tokens(record: StepRecord) -> int:
    """Those that were paid for: a reused call cost none."""
    counts = (call.get(way) for call in record.calls if not call.get("reused") for way in _TOKENS)
    return sum(count for count in counts if type(count) is int)


def _texts(items: Any) -> list[str]:
    """A run may come from anyone, so the page is given text wherever it expects text."""
    return list(map(str, items)) if type(items) is list else []


def call_summary(summary: CallSummary) -> Document:
    call: Mapping[str, Any] = summary
    temperature = call.get("temperature")
    return {
        **{name: str(call[name]) for name in ("id", "kind", "name", "model", "after") if name in call},
        **{name: call[name] for name in _TOKENS if type(call.get(name)) is int},
        **{name: True for name in ("effect", "reused", "edit") if call.get(name)},
        **({} if temperature is None else {"temperature": preview(temperature).removesuffix(".0")}),
    }


def _merge(merge: Mapping[str, Any]) -> Document:
    return {
        "branches": _texts(merge.get("branches")),
        "rules": [[path, str(rule), parse_path(path)] for path, rule in merge.get("rules", {}).items()],
        "resolved": _texts(merge.get("resolved")),
        "stale_reads": [{name: str(read.get(name)) for name in _STALE_READ} for read in merge.get("stale_reads", ())],
    }
