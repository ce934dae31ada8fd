"""The kinds of entry in the call log. Only a kind that is declared here can be written."""

from __future__ import annotations

from typing import NamedTuple


class EntryKind(NamedTuple):
    name: str
    erasable: bool
    """Whether `drop-calls` erases it, unless the run still needs that entry."""
    ids: tuple[str, ...] = ()
    """The fields that hold gitstate's own ids and no text of the user's. `clean` does not redact them."""
    slot: tuple[str, ...] = ()
    """Where its fields decide its slot: the slot's first word, then those fields."""
    version: int = 1
    """The format version that a reader needs, where skipping such an entry would mislead it."""


CALL = EntryKind("call", erasable=True, ids=("key", "of", "salt", "instead_of", "others", "inner"))
EFFECT = EntryKind("effect", erasable=True, ids=("key", "position", "instead_of"))
TRACEBACK = EntryKind("traceback", erasable=True)
CAUGHT = EntryKind("caught", erasable=False)
STATUS = EntryKind("status", erasable=True, ids=("head", "waits", "traceback"))
ANSWER = EntryKind("answer", erasable=False, ids=("to", "behind"), slot=("inbox", "branch", "name"))
BRANCH = EntryKind("branch", erasable=False, ids=("base",))
WRITES = EntryKind("writes", erasable=False, ids=("task",))
TASK = EntryKind("task", erasable=False, ids=("task", "ns", "within"))
JOIN = EntryKind("join", erasable=True)
COMMAND = EntryKind("command", erasable=True)
INPUT = EntryKind("input", erasable=True)
FILES = EntryKind("files", erasable=True, version=2)
WHY = EntryKind(
    "why",
    erasable=True,
    ids=("head", "snapshot", "rescuing_snapshot", "recorded", "rescuing", "tried_from"),
    slot=("why", "branch"),
)

_KINDS = {kind.name: kind for kind in globals().values() if isinstance(kind, EntryKind)}


def entry_kind(name: str) -> EntryKind:
    """A later release's kind is kept, since the run may need it, and all its fields are redacted."""
    return _KINDS.get(name) or EntryKind(name, erasable=False)
