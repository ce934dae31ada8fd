"""Streams of events, sent as server-sent events or as one JSON array, and the compact form that records them."""

from __future__ import annotations

import collections
import copy
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from gitstate._recording.protocols.credentials import without_echoed_credentials
from gitstate._recording.protocols.messages import as_object, objects
from gitstate._values.tagged import fingerprint

_TEXT_FIELDS = ("content", "text", "refusal", "reasoning", "reasoning_content", "thinking", "partial_json")
_NESTED_TEXT_FIELDS = ("text", "thinking", "summary", "transcript", "arguments")
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")
_OPENS, _FOLLOWS, _CLOSES = "[", ",", "]"
"""The events of a JSON array are named by the mark that comes before each, so each can be encoded alone."""

STREAM_KEY = "event_stream"
"""Where a recorded response keeps its packed events, and how they ended."""


class Event(NamedTuple):
    name: str | None
    data: Any
    """A JSON object, or else the text as it came."""

    @property
    def kind(self) -> Any:
        return self.data.get("type") if isinstance(self.data, dict) else None

    @property
    def is_error(self) -> bool:
        if self.name == "error" or self.kind in ("error", "response.failed"):
            return True
        return isinstance(self.data, dict) and bool(self.data.get("error"))

    @property
    def is_last(self) -> bool:
        return self.data == "[DONE]" or self.kind in _LAST_EVENTS or self.name == _CLOSES

    @property
    def ends_answer(self) -> bool:
        """Gemini has no closing event: a reader may stop at a reason for finishing, though more can follow it."""
        blocked = as_object(as_object(self.data).get("promptFeedback")).get("blockReason")
        return bool(blocked) or any(candidate.get("finishReason") for candidate in objects(self.data, "candidates"))

    @property
    def text(self) -> str:
        return self.data if isinstance(self.data, str) else json.dumps(self.data)

    def encode(self) -> bytes:
        if self.name in (_OPENS, _FOLLOWS, _CLOSES):
            return f"{self.name}{self.text}\n".encode()
        lines = [f"event: {self.name}"] if self.name else []
        lines += [f"data: {line}" for line in self.text.split("\n")]
        return "\n".join([*lines, "", ""]).encode()


class EventParser:
    """Takes bytes cut anywhere. Comments, ids and an unfinished last event are dropped, as browsers drop them."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._after_return = False
        self._name: str | None = None
        self._data: list[str] = []

    def feed(self, data: bytes) -> Iterator[Event]:
        if self._after_return:
            data = data.removeprefix(b"\n")
        self._after_return = data.endswith(b"\r")
        for piece in data.splitlines(keepends=True):
            self._partial.append(piece)
            if piece.endswith((b"\r", b"\n")):
                line = b"".join(self._partial).rstrip(b"\r\n").decode("utf-8-sig", "replace")
                self._partial.clear()
                yield from self._line(line)

    def _line(self, line: str) -> Iterator[Event]:
        field, _, value = line.partition(":")
        if field == "data":
            self._data.append(value.removeprefix(" "))
        elif field == "event":
            self._name = value.removeprefix(" ")
        elif not line:
            name, data, self._name, self._data = self._name, self._data, None, []
            if data:
                yield parse_event(name, "\n".join(data))


class ArrayParser:
    """Gives each object of a JSON array as an event, as soon as it is whole. Takes bytes cut anywhere."""

    _MARKS = re.compile(rb'[][{}"\\]')

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._at = self._depth = 0
        self._in_text = False
        self._name = _OPENS

    def feed(self, data: bytes) -> Iterator[Event]:
        self._buffer += data
        while found := self._MARKS.search(self._buffer, self._at):
            mark, self._at = found[0], found.end()
            if mark == b"\\":
                self._at += 1
            elif mark == b'"':
                self._in_text = not self._in_text
            elif not self._in_text:
                self._depth += 1 if mark in b"[{" else -1
                yield from self._after(mark)
        self._at = max(self._at, len(self._buffer))

    def _after(self, mark: bytes) -> Iterator[Event]:
        if mark == b"}" and self._depth == 1:
            text = self._buffer[max(self._buffer.find(b"{", 0, self._at), 0) : self._at].decode(errors="replace")
            self._buffer, self._at = self._buffer[self._at :], 0
            name, self._name = self._name, _FOLLOWS
            yield parse_event(name, text)
        elif mark == b"]" and self._depth == 0:
            if self._name == _OPENS:
                yield Event(_OPENS, "")
            yield Event(_CLOSES, "")


def as_array(events: list[Event]) -> list[Event]:
    return [*(Event(_FOLLOWS if n else _OPENS, event.data) for n, event in enumerate(events)), Event(_CLOSES, "")]


def is_streamed(response: Any) -> bool:
    return isinstance(response, dict) and STREAM_KEY in response


def content_type(response: dict[str, Any]) -> str:
    """Of a recorded stream."""
    first = next(iter(objects(response[STREAM_KEY], "chunks")), {})
    return "application/json" if first.get("event") == _OPENS else "text/event-stream"


def parse_event(name: str | None, text: str) -> Event:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return Event(name, text)
    if not isinstance(data, dict):
        return Event(name, text)
    data.pop("obfuscation", None)  # random padding, which would make every chunk unlike the last
    if "response" in data:
        data["response"] = without_echoed_credentials(data["response"])
    return Event(name, data)


def pack(events: list[Event]) -> dict[str, Any]:
    """Each text is kept whole, and each chunk keeps only the length of its piece.

    A secret that the model spelled over several chunks is thus still found by redaction. A chunk that differs from
    the one before only in its piece is just that length.
    """
    texts: dict[str, list[str]] = collections.defaultdict(list)
    chunks: list[Any] = []
    previous, is_nested = None, False
    for event in events:
        data, lengths = copy.deepcopy(event.data), []
        if any(_places(data, int)) or any(_nested_places(data, int)):  # such a number would be taken for a length
            chunks.append({"event": event.name, "data": data, "as_sent": True})
            previous = None
            continue
        nested = list(_nested_places(data, str))
        places, is_nested = [*_places(data, str), *nested], is_nested or bool(nested)
        for channel, parent, key in places:
            texts[channel].append(parent[key])
            lengths.append(len(parent[key]))
            parent[key] = 0
        if len(places) == 1 and previous is not None and _follows(Event(event.name, data), previous):
            chunks.append(lengths[0])
            previous = Event(event.name, data)
            continue
        previous = Event(event.name, copy.deepcopy(data))
        for (_, parent, key), length in zip(places, lengths, strict=True):
            parent[key] = length
        chunks.append({"event": event.name, "data": data} if event.name else {"data": data})
    packed = {"texts": {channel: "".join(pieces) for channel, pieces in texts.items()}, "chunks": chunks}
    return {**packed, "nested": True} if is_nested else packed


def unpack(packed: dict[str, Any]) -> list[Event]:
    events: list[Event] = []
    cuts = collections.defaultdict(list)
    for chunk in packed["chunks"]:
        short = isinstance(chunk, int)
        name, data = (events[-1].name, _next(events[-1].data)) if short else (chunk.get("event"), chunk["data"])
        events.append(Event(name, copy.deepcopy(data)))
        if not short and chunk.get("as_sent"):
            continue
        nested = _nested_places(events[-1].data, int) if packed.get("nested") else ()
        for channel, parent, key in (*_places(events[-1].data, int), *nested):
            cuts[channel].append((parent, key, chunk if short else parent[key]))
    for channel, text in packed["texts"].items():
        start = 0
        for parent, key, length in cuts[channel][:-1]:
            parent[key] = text[start : start + length]
            start += length
        parent, key, _ = cuts[channel][-1]
        parent[key] = text[start:]  # all the rest, since redaction may have changed the length
    return events


def _follows(event: Event, previous: Event) -> bool:
    """Compared as text, since 1 equals 1.0 and True."""
    return event.name == previous.name and fingerprint(event.data) == fingerprint(_next(previous.data))


def _next(data: Any) -> Any:
    """OpenAI's Responses API numbers its events."""
    if isinstance(data, dict) and type(data.get("sequence_number")) is int:
        return {**data, "sequence_number": data["sequence_number"] + 1}
    return data


def _places(data: Any, kind: type) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Where an event holds pieces of text (or their lengths), and which text each belongs to."""
    if not isinstance(data, dict):
        return
    if type(data.get("delta")) is kind:
        yield f"{data.get('output_index', 0)}/{data.get('type')}", data, "delta"
    for candidate in objects(data, "candidates"):
        for part in objects(candidate.get("content"), "parts"):
            if type(part.get("text")) is kind:
                yield f"{candidate.get('index', 0)}/{'thought' if part.get('thought') else 'text'}", part, "text"
    for part in (data, *objects(data, "choices")):
        delta = part.get("delta", None if part is data else part)
        if not isinstance(delta, dict):
            continue
        index = part.get("index", 0)
        yield from ((f"{index}/{key}", delta, key) for key in _TEXT_FIELDS if type(delta.get(key)) is kind)
        for call in objects(delta, "tool_calls"):
            function = call.get("function")
            if isinstance(function, dict) and type(function.get("arguments")) is kind:
                yield f"{index}/tool_calls/{call.get('index', 0)}", function, "arguments"


def _nested_places(data: Any, kind: type) -> Iterator[tuple[str, dict[str, Any], str]]:
    """The same, in the lists and objects of a chat chunk's delta. A block of text goes on its parent's text."""

    def within(holder: dict[str, Any], channel: str) -> Iterator[tuple[str, dict[str, Any], str]]:
        for name, value in holder.items():
            items = () if name == "tool_calls" else value if type(value) is list else [value]
            for item in (item for item in items if type(item) is dict):
                for key in (key for key in _NESTED_TEXT_FIELDS if type(item.get(key)) is kind):
                    yield f"{channel}/{name}" if key == "text" else f"{channel}/{name}/{key}", item, key
                yield from within(item, f"{channel}/{name}")

    for choice in objects(data, "choices"):
        yield from within(as_object(choice.get("delta")), str(choice.get("index", 0)))
