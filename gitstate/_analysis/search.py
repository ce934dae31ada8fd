"""Finding text in a run: in its states, files, steps and calls, on every branch.

A conversation repeats itself in every request, so a call's text is reported where it first appears. A state's is
reported at each step that writes it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from gitstate._errors import InvalidArgument
from gitstate._format.commits import Commit
from gitstate._format.diff import differences
from gitstate._format.entries import ANSWER, CALL, STATUS, TRACEBACK, WRITES
from gitstate._format.file_trees import FileTrees
from gitstate._format.nodes import FOLDER, LIST_MARK, TEXT_MARK, WIDE_MARK, Stored
from gitstate._store.history import CALLS_BRANCH
from gitstate._store.interface import call_log_of, history_of
from gitstate._store.run import Run
from gitstate._store.thread_messages import ListedMessages, in_thread
from gitstate._values.labels import labels_in
from gitstate._values.paths import MISSING, Path, brief, format_path, parse_path
from gitstate._values.records import CURRENT_STEP, own_arguments

Part: TypeAlias = Literal["label", "state", "file", "step", "call", "log"]

LONGEST_TEXT = 10_000
_AROUND = 60
_MARKS = (LIST_MARK, TEXT_MARK, WIDE_MARK)
_ENTRY_KINDS = {kind.name for kind in (ANSWER, CALL, STATUS, TRACEBACK, WRITES)}


@dataclass(frozen=True, kw_only=True)
class GrepMatch:
    """One place that holds the text. `before` and `after` are what surrounds its first occurrence there."""

    run: str
    snapshot: str | None
    """None for a label, and for what belongs to no snapshot: a queued answer, or a call of an unfinished attempt."""
    step: str | None
    part: Part
    path: str
    """Within the part: a path of the state, a file's path and line, or a place in a record or a call."""
    call: str | None
    before: str
    text: str
    after: str


def search_pattern(text: str, *, ignore_case: bool = False) -> re.Pattern[str]:
    if not text or len(text) > LONGEST_TEXT:
        raise InvalidArgument(f"Cannot search for {brief(text)}.", f"Give 1 to {LONGEST_TEXT:,} characters.")
    return re.compile(re.escape(text), re.IGNORECASE if ignore_case else 0)


def search(run: Run, text: str, *, ignore_case: bool = False) -> Iterator[GrepMatch]:
    """The places that hold `text`, oldest first. They are found as they are asked for."""
    return _Search(run, search_pattern(text, ignore_case=ignore_case)).matches()


_Found: TypeAlias = tuple[str, re.Match[str]]


def _is_searched(value: object) -> bool:
    return type(value) in (str, float) or (type(value) is int and value.bit_length() <= 1024)


class _Search:
    def __init__(self, run: Run, pattern: re.Pattern[str]) -> None:
        self._history, self._log, self._pattern = history_of(run), call_log_of(run), pattern
        self._find = self._log.finder()
        self._tree = self._history.tree()
        self._deltas: ListedMessages | None = None
        self._objects_seen: set[bytes] = set()
        self._texts_seen: set[int] = set()
        self._entries_seen: set[str] = set()

    def matches(self) -> Iterator[GrepMatch]:
        history = self._history
        commits = history.oldest_first(list(history.heads().values()))
        for commit in commits[:1]:
            if in_thread(history, commit):
                self._deltas = ListedMessages(self._tree)
            for name, value in labels_in(history.settings(commit).origin).items():
                if found := self._pattern.search(f"{name}={value}"):
                    yield self._match(None, None, "label", (name, found))
        for commit in commits:
            yield from self._in_snapshot(commit)
        tip = history.repository.head(CALLS_BRANCH)
        for commit in history.oldest_first([tip] if tip else []):
            if commit.kind in _ENTRY_KINDS:
                yield from self._in_entry(commit.trailer("Id"), None, None)

    def _in_snapshot(self, commit: Commit) -> Iterator[GrepMatch]:
        history = self._history
        step = history.step(commit)
        for call in step.calls:
            yield from self._in_entry(call["id"], commit, step.name)
        record = {
            "name": step.name if commit.parents else None,
            "args": own_arguments(step),
            "ask": step.meta.get("ask"),
            "returned": step.returned,
            "error": step.error,
            "reason": step.meta.get("reason"),
        }
        for field, value in record.items():
            for found in self._in_value(value, (field,)):
                self._texts_seen.add(hash(found[1].string))
                yield self._match(commit, step.name, "step", found)
        if len(commit.parents) < 2:  # what a merge or an adoption brings is found where it was written
            parent = history.parent(commit)
            yield from (self._match(commit, step.name, "state", found) for found in self._in_state(parent, commit))
            yield from (self._match(commit, step.name, "file", found) for found in self._in_files(parent, commit))
        elif step.merge and step.merge.get("resolved"):
            tree, state = history.tree(), history.state(commit)
            for path in map(parse_path, step.merge["resolved"]):
                found_there = self._in_value(tree.load(tree.at(state, path)), path)
                yield from (self._match(commit, step.name, "state", found) for found in found_there)

    def _in_state(self, parent: Commit | None, commit: Commit) -> Iterator[_Found]:
        tree = self._tree if self._deltas else self._history.tree()
        before, after = map(self._history.readable_state, (parent, commit))
        if self._deltas:
            before, after = self._deltas.state(before), self._deltas.state(after)
        for path, old, new in differences(tree, before, after):
            if new is MISSING or path == (CURRENT_STEP,):
                continue
            if old is MISSING and not path[-1].isdigit() and (found := self._pattern.search(path[-1])):
                yield format_path(path), found
            yield from self._in_value(tree.load(new), path)

    def _in_files(self, parent: Commit | None, commit: Commit) -> Iterator[_Found]:
        """The lines that the step added to text files."""
        history, trees = self._history, FileTrees(self._history.repository.read)
        for path, old, new in trees.differences(parent and history.files_id(parent), history.files_id(commit)):
            data = trees.content(new) if new else b""
            if b"\0" not in data and self._pattern.search(text := data.decode(errors="replace")):
                earlier = set(trees.content(old).decode(errors="replace").split("\n")) if old else set()
                for number, line in enumerate(text.split("\n"), 1):
                    if line not in earlier and (found := self._pattern.search(line)):
                        yield f"{path}:{number}", found

    def _in_entry(self, id: str, commit: Commit | None, step: str | None) -> Iterator[GrepMatch]:
        if id in self._entries_seen or not (entry := self._find(id)):
            return
        self._entries_seen.add(id)
        tree, fields, is_call = self._history.tree(), self._log.fields(entry), entry.kind == CALL.name
        values = {"name": fields.get("name") if fields.get("kind") != "model" else None, "error": fields.get("error")}
        for name, node in tree.objects.folder(entry.tree).items():
            if name not in ("entry", "files") and self._holds_new_text(node):
                values[name] = tree.load(node)
        for name, value in values.items():
            for found in self._in_value(value, (name,) if is_call else (entry.kind, name)):
                if (text := hash(found[1].string)) not in self._texts_seen:
                    self._texts_seen.add(text)
                    yield self._match(commit, step, "call" if is_call else "log", found, id if is_call else None)

    def _holds_new_text(self, body: Stored) -> bool:
        """Reads only the files that no earlier entry had, so a long conversation costs what each call added to it."""
        tree, pending, holds = self._history.tree(), [body], False
        while pending:
            if (node := pending.pop()).id in self._objects_seen:
                continue
            self._objects_seen.add(node.id)
            if node.kind == FOLDER and (mark := tree.mark(node)) != TEXT_MARK:
                pending += [member for stem, member in tree.objects.folder(node.id).items() if stem not in _MARKS]
                texts = (self._pattern.search(key) for key in (tree.keys(node) if mark == "" else ()))
            else:
                texts = (found for _, found in self._in_value(tree.load(node), ()))
            holds = holds or any(found and hash(found.string) not in self._texts_seen for found in texts)
        return holds

    def _in_value(self, value: Any, path: Path) -> Iterator[_Found]:
        """Text, numbers and keys."""
        if type(value) is dict:
            for key, member in value.items():
                if found := self._pattern.search(key):
                    yield format_path((*path, key)), found
                yield from self._in_value(member, (*path, key))
        elif type(value) is list:
            for index, item in enumerate(value):
                yield from self._in_value(item, (*path, str(index)))
        elif _is_searched(value) and (found := self._pattern.search(str(value))):
            yield format_path(path), found

    def _match(
        self, commit: Commit | None, step: str | None, part: Part, found: _Found, call: str | None = None
    ) -> GrepMatch:
        path, hit = found
        start, end, whole = hit.start(), hit.end(), hit.string
        return GrepMatch(
            run=self._history.name,
            snapshot=commit.id.hex() if commit else None,
            step=step,
            part=part,
            path=path,
            call=call,
            before=("…" if start > _AROUND else "") + whole[max(start - _AROUND, 0) : start],
            text=hit[0],
            after=whole[end : end + _AROUND] + ("…" if len(whole) > end + _AROUND else ""),
        )
