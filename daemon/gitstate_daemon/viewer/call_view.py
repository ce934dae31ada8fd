"""A recorded call: what the model saw and said, or what a tool was given and gave."""

from __future__ import annotations

import functools
from typing import Any

from gitstate._analysis.steps import Source
from gitstate._errors import CallNotFound
from gitstate._format.nodes import Node
from gitstate._recording.protocols import read_exchange
from gitstate._recording.protocols.sse import STREAM_KEY
from gitstate._store.call_log import LogEntry
from gitstate._values.records import Call
from gitstate_daemon.viewer.outlines import Document, Outliner
from gitstate_daemon.viewer.turns import Conversation, context_change, turn_of

_MESSAGE_LISTS = ("messages", "input", "contents")


class CallView:
    """A model's request stays as it is stored, since each one repeats the conversation so far."""

    def __init__(self, source: Source, entry: LogEntry | None) -> None:
        if entry is None:
            raise CallNotFound(
                "This call is not in this copy of the run.", "It was dropped, or left out when it was shared."
            )
        self._tree = tree = source.tree
        self._fields = source.log.fields(entry)
        bodies = tree.objects.folder(entry.tree)
        self._request: Node = bodies.get("request")
        self._response = tree.load(bodies.get("response"))

    @property
    def values(self) -> dict[str, Node]:
        request, response, error = self._request, self._response, self._fields.get("error")
        if self._fields.get("kind") != "model":
            request = self._tree.load(request)
            if type(request) is dict and request.keys() == {"args", "kwargs"}:
                request = {key: value for key, value in request.items() if value}
        elif type(response) is dict:  # where a stream's chunks were cut is of no interest to a reader
            response = {key: value for key, value in response.items() if key != STREAM_KEY}
        return {"request": request, "response": response, **({"error": error} if error else {})}

    @property
    def conversation(self) -> Conversation:
        return self._exchange[0]

    @functools.cached_property
    def _exchange(self) -> tuple[Conversation, Document]:
        tree, request, items = self._tree, self._tree.opened(self._request), list[Any]()
        if tree.is_list(request):
            request, items = [], request
        elif tree.mark(request) == "":
            members = {key: tree.opened(node) for key, node in tree.members(request).items()}
            if field := next((key for key in _MESSAGE_LISTS if tree.is_list(members.get(key))), None):
                items, members[field] = members[field], []
            request = {key: tree.load(node) for key, node in members.items()}
        found = read_exchange(Call(name="", request=tree.load(request), response=self._response))
        conversation = Conversation(list(map(turn_of, found.seen)), items, [turn_of(found.said)] if found.said else [])
        return conversation, {"tools": found.tools, "finish_reason": found.finish_reason}

    def document(self, show: Outliner, previous: CallView | None = None, *, is_same_thread: bool = False) -> Document:
        """`previous` is the model call before this one, with whose context this one's is compared."""
        tree, fields = self._tree, self._fields
        document: Document = {name: show.value(tree, value) for name, value in self.values.items()}
        document |= {name: fields[name] for name in ("cached_tokens", "reasoning_tokens") if _is_number(fields, name)}
        if _is_number(fields, "seconds"):
            document["seconds"] = f"{fields['seconds']:.3f}"
        if not fields.get("complete", True):
            document["incomplete"] = True
        if fields.get("kind") == "model":
            conversation, facts = self._exchange
            if conversation.opening or conversation.closing or tree.length(conversation.items):
                document |= {name: fact for name, fact in facts.items() if fact}
                document["turns"] = show.turns(tree, conversation)
                before = previous and previous.conversation
                if change := before and context_change(tree, before, conversation, is_same_thread=is_same_thread):
                    document["change"] = change
        return document


def _is_number(fields: dict[str, Any], name: str) -> bool:
    return type(fields.get(name)) in (int, float) and abs(fields[name]) < 2**53
