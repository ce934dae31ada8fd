"""The MCP tools that explain a run: calls, blame and compare. A tool's docstring is what the model reads."""

from typing import Annotated, Any

from pydantic import Field

from gitstate._analysis.blame import blame
from gitstate._analysis.compare import compare
from gitstate._client.wire import document
from gitstate._recording.protocols import read_exchange
from gitstate._recording.protocols.messages import Message
from gitstate._store.call_entries import load_call
from gitstate._store.history import MAIN
from gitstate._store.interface import call_log_of
from gitstate._store.store import Store
from gitstate._values.records import Call
from gitstate._values.tagged import dumps

_MOST_CALLS, _MOST_DIFFERENCES, _ROOM, _LEAST_ROOM = 20, 20, 60_000, 200

RunName = Annotated[str, Field(description="The run's name.")]
Revision = Annotated[str, Field(description="A branch, a snapshot's hash, a step's name, or a number such as v2.")]


class ExplainingTools:
    def __init__(self, store: Store) -> None:
        self._store = store

    def calls(
        self,
        run: RunName,
        revision: Annotated[str, Field(description="The step: its hash, or its name, such as model#3.")] = MAIN,
        messages: Annotated[int, Field(ge=0, le=200, description="How many of a prompt's last messages.")] = 10,
        start: Annotated[int, Field(ge=0, description="The first call to show, counted from 0.")] = 0,
    ) -> dict[str, Any]:
        """Show one step's model and tool calls: what the model saw and said, and a tool's arguments and result.

        Long values are cut in the middle. Ask for fewer `messages` to see more of each.
        """
        snapshot = self._store.open(run).at(revision)
        shown = snapshot.step.calls[start : start + _MOST_CALLS]
        calls = [load_call(call_log_of(snapshot.run), summary["id"]) for summary in shown]
        return {
            "id": snapshot.id,
            "step": snapshot.step.name,
            "count": len(snapshot.step.calls),
            "calls": [
                {**summary, **_bodies(call, messages, _ROOM // len(calls))}
                for summary, call in zip(shown, calls, strict=True)
            ],
        }

    def blame(
        self,
        run: RunName,
        path: Annotated[str, Field(description="The value's path, such as outputs/answer.")],
        revision: Revision = MAIN,
    ) -> dict[str, Any]:
        """Name the step that last wrote a value, with what it had read and called. Give its `snapshot` to `calls`."""
        found: dict[str, Any] = document(blame(self._store.open(run).at(revision), path))
        return {key: _cut(value, _ROOM // 4) for key, value in found.items()}

    def compare(
        self,
        run: RunName,
        revision: Revision = MAIN,
        other_run: Annotated[str | None, Field(description="The run to compare it with. Default: the same.")] = None,
        other_revision: Revision = MAIN,
        ignore: Annotated[list[str] | None, Field(description="Paths at which nothing counts as a difference.")] = None,
        path: Annotated[str | None, Field(description="Only the differences that reached this path.")] = None,
    ) -> dict[str, Any]:
        """Find the step at which two runs, or two branches of one, part, and its cause: a prompt, an answer, a tool.

        `differences` lists the first twenty of `count`.
        """
        a, b = self._store.open(run).at(revision), self._store.open(other_run or run).at(other_revision)
        found: dict[str, Any] = document(compare(a, b, ignore=ignore or (), path=path))
        brief = [{**each, "diff": _cut(each["diff"], 2000)} for each in found["differences"][:_MOST_DIFFERENCES]]
        return {**found, "differences": brief, "count": len(found["differences"])}


def _bodies(call: Call, messages: int, room: int) -> dict[str, Any]:
    exchange = read_exchange(call) if call.kind == "model" else None
    error = {"error": {key: _cut(call.error.get(key), room) for key in ("type", "message")}} if call.error else {}
    if not (exchange and exchange.seen and (exchange.said or call.error)):
        return {"request": _cut(call.request, room // 2), "response": _cut(call.response, room // 2), **error}
    last = exchange.seen[max(len(exchange.seen) - messages, 0) :]
    each = room // (len(last) + 1)
    return {
        "earlier_messages": len(exchange.seen) - len(last),
        "messages": [_message(message, each) for message in last],
        "tools": _cut(exchange.tools, each),
        "answer": exchange.said and _message(exchange.said, each),
        **error,
    }


def _message(message: Message, room: int) -> dict[str, Any]:
    asked = [{"name": call.name, "arguments": call.arguments} for call in message.tool_calls]
    more = {"tool": message.result and message.result.name, "tool_calls": asked and _cut(asked, room)}
    return {"role": message.role, "text": _cut(message.text, room), **{key: part for key, part in more.items() if part}}


def _cut(value: Any, room: int) -> Any:
    """A value that is too long becomes the two ends of its text."""
    text, half = value if type(value) is str else dumps(value).decode(), max(room, _LEAST_ROOM) // 2
    if len(text) <= 2 * half:
        return value
    return f"{text[:half]} [… {len(text) - 2 * half:,} characters left out …] {text[-half:]}"
