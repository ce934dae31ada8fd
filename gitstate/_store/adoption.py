"""Adoption: a commit that gives a branch exactly the state, files and settings of another snapshot."""

from __future__ import annotations

from dataclasses import replace

from gitstate._format.commits import Commit
from gitstate._format.file_trees import NewFiles
from gitstate._store.answers import Inbox
from gitstate._store.call_log import CallLog
from gitstate._store.history import History
from gitstate._values.records import StepMeta, StepRecord


def adopt(history: History, log: CallLog, head: Commit, record: StepRecord, source: str, chosen: Commit) -> Commit:
    """`chosen` was reached through the branch `source`. If it is that branch's head, its queued answers come along."""
    tree, state = history.tree(), history.state(chosen)
    writes = history.changed_paths(tree, history.readable_state(head), state)
    meta: StepMeta = history.plain(record.meta)
    is_other_head = source != record.branch and history.heads().get(source) == chosen.id
    if is_other_head and (queued := Inbox(history, log, source).unaddressed()):
        meta["answers"] = queued
    step = replace(record, merge={"branches": [source]}, writes=writes, meta=meta)
    parents = [head] if head.id == chosen.id else [head, chosen]
    return history.write(tree, parents, state, step, history.settings(chosen), files=NewFiles(history.files_id(chosen)))
