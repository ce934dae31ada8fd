"""The events of one streamed call, one at a time: from the network while recording them, or from the record."""

from __future__ import annotations

import collections
import threading
from typing import Any

from gitstate._errors import ModelError, ReplayDivergence
from gitstate._recording.http.background import Job
from gitstate._recording.http.wire import Wire
from gitstate._recording.protocols import assemble, finish_reason, token_counts
from gitstate._recording.protocols.sse import Event, EventParser, pack, parse_event, unpack
from gitstate._recording.recorder import Ticket

STREAM_KEY = "event_stream"


def record(ticket: Ticket, response: Any, *, complete: bool = True) -> Any:
    input_tokens, output_tokens = token_counts(response)
    return ticket.finish(response, input_tokens=input_tokens, output_tokens=output_tokens, complete=complete)


def is_streamed(response: Any) -> bool:
    return isinstance(response, dict) and STREAM_KEY in response


class LiveFeed:
    """The record holds exactly the events handed out, and is durable before the reader learns that they have ended."""

    def __init__(self, wire: Wire, ticket: Ticket) -> None:
        self._wire, self._ticket = wire, ticket
        self._parser = EventParser()
        self._arrived: collections.deque[Event] = collections.deque()
        self._given: list[Event] = []
        self._lock = threading.Lock()
        self._ended = False
        self.response: Any = None

    def next(self) -> Job[Event | None]:
        while not self._arrived and not self._ended:
            try:
                data = yield from self._wire.read()
            except ModelError as error:
                self._end({"end": "broken", "error": error.message, "hint": error.hint, "details": error.details})
                raise
            self._arrived.extend(self._parser.feed(data))
            if not data:
                self._end({"end": "closed"})
        if self._ended:
            return None
        event = self._arrived.popleft()
        if event.is_error:
            event = parse_event(event.name, self._wire.clean(event.text))
        self._given.append(event)
        if event.is_last or event.is_error:
            self._end({"end": "closed"})
        return event

    def close(self) -> None:
        self._end({"end": "left"})

    def _end(self, how: dict[str, Any]) -> None:
        with self._lock:
            if self._ended:
                return
            self._ended = True
            closed, events = how["end"] == "closed", self._given[:]
            self._wire.close(drain=closed)
            response = assemble(events)
            complete = closed and is_whole(events, response)
            self.response = record(self._ticket, {**response, STREAM_KEY: pack(events) | how}, complete=complete)


class RecordedFeed:
    def __init__(self, response: dict[str, Any]) -> None:
        self.response = response
        self._events = iter(unpack(response[STREAM_KEY]))

    def next(self) -> Job[Event | None]:
        yield from ()
        event, stream = next(self._events, None), self.response[STREAM_KEY]
        if event is None and stream["end"] == "broken":
            raise ModelError(stream["error"], stream["hint"], **stream["details"])
        if event is None and stream["end"] == "left":
            raise ReplayDivergence(
                "The step reads further into a model's stream than it did when it was recorded.",
                "Its code has changed; fork the run at this step to ask the model again.",
            )
        return event

    def close(self) -> None:
        pass


def is_whole(events: list[Event], response: dict[str, Any]) -> bool:
    """Not every server sends a closing event, but then it has given a reason for finishing."""
    return bool(events) and not events[-1].is_error and (events[-1].is_last or finish_reason(response) is not None)
