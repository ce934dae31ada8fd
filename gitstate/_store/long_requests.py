"""Storing a long conversation as a change to the one that an earlier call stored. The tree is the same either way."""

from __future__ import annotations

import itertools
import operator
import weakref
from typing import Any, NamedTuple

from gitstate._format import lists, wide
from gitstate._format.nodes import Stored
from gitstate._format.pages import LARGEST_LINE
from gitstate._format.tree import LARGEST_LIST_FILE, Deferred, Tree
from gitstate._store.call_log import CallLog
from gitstate._values.conversations import lines_of

_MOST_KEPT, _MOST_SINGLE_EDITS = 16, 4


class _Written(NamedTuple):
    entry: str
    lines: list[bytes]
    folder: Stored


_written: weakref.WeakKeyDictionary[CallLog, list[_Written]] = weakref.WeakKeyDictionary()
"""Each log's latest long lists: one for each conversation that is going on."""


class LongRequest:
    """Give `body` to `CallLog.append`, and then call `written`."""

    def __init__(self, log: CallLog, request: Any) -> None:
        self._log = log
        long = lines_of(request) if type(request) is dict and len(request) <= wide.MOST_NARROW_KEYS else {}
        self._lists = {
            key: _LongList(log, request[key], lines)
            for key, lines in long.items()
            if sum(map(len, lines)) > LARGEST_LIST_FILE
        }
        self.body = {**request, **self._lists} if self._lists else request

    def written(self, entry: str) -> None:
        for new in self._lists.values():
            assert new.folder is not None
            others = [known for known in _written.get(self._log, ()) if known is not new.base]
            _written[self._log] = [*others[1 - _MOST_KEPT :], _Written(entry, new.lines, new.folder)]


def _starts(lines: list[bytes], start: list[bytes]) -> bool:
    return lines[: len(start)] == start


class _LongList(Deferred):
    def __init__(self, log: CallLog, items: list[Any], lines: list[bytes]) -> None:
        self._items, self.lines = items, lines
        self.folder: Stored | None = None
        alike = [
            (len(known.lines) if _starts(lines, known.lines) else sum(map(operator.eq, known.lines, lines)), known)
            for known in _written.get(log, ())
        ]
        shared, base = max(alike, key=operator.itemgetter(0), default=(0, None))
        # Its pages are stored only as long as its entry is.
        self.base = base if base and shared * 2 > len(base.lines) and log.find(base.entry) else None

    def store(self, tree: Tree, family: str) -> Stored:
        def items(start: int, stop: int) -> list[lists.Item]:
            pairs = zip(self.lines[start:stop], self._items[start:stop], strict=True)
            return [line if len(line) <= LARGEST_LINE else tree.store(item, family + "/item") for line, item in pairs]

        end = len(self.lines)
        if self.base is None:
            folder = lists.Builder(tree.objects, family).add(items(0, end)).finish()
        else:
            folder, old = self.base.folder, self.base.lines
            differs = () if _starts(self.lines, old) else map(operator.ne, old, self.lines)
            changed = list(itertools.compress(itertools.count(), differs))
            tail = changed[_MOST_SINGLE_EDITS] if len(changed) > _MOST_SINGLE_EDITS else min(len(old), end)
            edits = [(index, index + 1, items(index, index + 1)) for index in changed[:_MOST_SINGLE_EDITS]]
            for start, stop, new in [*edits, (tail, len(old), items(tail, end))]:
                if folder and (new or start < stop):
                    grown = start == len(old) and lists.extend_last_page(tree.objects, folder, new, family)
                    folder = grown or lists.Builder(tree.objects, family).splice(folder, start, stop, new).finish()
        assert folder is not None
        self.folder = folder
        return folder
