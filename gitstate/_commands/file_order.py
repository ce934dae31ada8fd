"""Answering tools from their records in the order in which they met the files.

A record fits only the files that its tool found. Tools that a command starts at once may happen to run one after the
other, and in another order next time. So a tool waits for those that came before it, where that makes a difference.
"""

from __future__ import annotations

import functools
import threading
import time
from typing import Any, NamedTuple

from gitstate._commands.records import Record
from gitstate._commands.session import Session
from gitstate._recording.files import request_digest
from gitstate._recording.protocols.messages import as_list, as_object
from gitstate._store.call_log import slot_for
from gitstate._values.records import Call

_MOST_SECONDS, _SECONDS_BETWEEN_LOOKS = 10.0, 0.1


class _Tool(NamedTuple):
    record: Record
    request: str
    files: dict[str, Any]

    @property
    def writes(self) -> bool:
        return self.files.get("after") not in (None, self.files.get("before"))

    def must_follow(self, earlier: _Tool) -> bool:
        """Not so for its own inner calls, nor for those that ran beside it, which fit in any order."""
        meta, other = self.record.step.meta, earlier.record.step.meta
        beside = [as_list(call)[:1] for call in as_list(self.files.get("beside"))]
        is_peer = all(meta.get(key) == other.get(key) for key in ("inside", "during"))
        return (self.writes or earlier.writes) and is_peer and [earlier.files.get("name")] not in beside


class FileOrder:
    """A session has one, and holds its lock around every use."""

    def __init__(self, session: Session) -> None:
        self._session, self._changed = session, threading.Condition(session.lock)
        self._given_up: set[Record] = set()

    def wait_for_turn(self, call: Call) -> None:
        """The lock is free meanwhile. A tool that fails to come is not waited for twice."""
        earlier, deadline = self._earlier(call), time.monotonic() + _MOST_SECONDS
        while any(self._is_due(record, call) for record in earlier) and not self._session.error:
            if not self._changed.wait(_SECONDS_BETWEEN_LOOKS) and time.monotonic() > deadline:
                self._given_up.update(earlier)
        self._changed.notify_all()

    def _earlier(self, call: Call) -> list[Record]:
        waiting = [tool for tool in self._tools if not tool.record.used]
        request = request_digest(call) if waiting else ""
        own = next((tool for tool in waiting if tool.request == request), None)
        before = waiting[: waiting.index(own)] if own else []
        return [tool.record for tool in before if own and own.must_follow(tool)]

    def _is_due(self, record: Record, waiting: Call) -> bool:
        """Past the fork point, only a tool that the model has asked for is sure to come."""
        if record.used or record in self._given_up:
            return False
        asked = self._session.turns.not_begun(record.fields.get("called", record.name))
        return record.kept or asked > (record.name == waiting.name)

    @functools.cached_property
    def _tools(self) -> list[_Tool]:
        """In the order that they ended, which is the call log's. Their steps have the order that was asked."""
        answers = self._session.answers
        records = [record for record in (answers.records if answers else ()) if "files" in record.fields]
        branches = dict.fromkeys(record.step.branch for record in records)
        entries = (entry for branch in branches for entry in records[0].log.in_slot(slot_for("calls", branch)))
        place = {entry.id: number for number, entry in enumerate(entries)}
        return [
            _Tool(record, request_digest(record.load()), as_object(record.fields["files"]))
            for record in sorted((record for record in records if record.id in place), key=lambda r: place[r.id])
        ]
