"""The events of one streamed call, one at a time: from the network while recording them, or from the record."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

from gitstate._errors import ModelError, ReplayDivergence
from gitstate._recording.http.background import Job
from gitstate._recording.http.mapped_events import MappedEvents
from gitstate._recording.http.wire import Wire
from gitstate._recording.protocols import is_whole, reported_error, streamed_response
from gitstate._recording.protocols.credentials import without_echoed_credentials
from gitstate._recording.protocols.endpoints import OTHER
from gitstate._recording.protocols.sse import STREAM_KEY, ArrayParser, Event, EventParser, parse_event, unpack
from gitstate._recording.recorder import Ticket
from gitstate._recording.turns import until_cancelled
from gitstate._values.tokens import token_usage


def record(ticket: Ticket, response: Any, *, complete: bool = True, status: int = 200) -> Any:
    """An answer that reports an error is incomplete, so a resume or a fork asks again."""
    usage = token_usage(response)
    return ticket.finish(
        without_echoed_credentials(response),
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        complete=complete and (ticket.call.protocol == OTHER or not reported_error(response)),
        status=None if status == 200 else status,
    )


class LiveFeed:
    """The record holds exactly the events handed out, and is durable before the reader learns that they have ended."""

    def __init__(self, wire: Wire, ticket: Ticket) -> None:
        self._wire, self._ticket = wire, ticket
        self._parser = ArrayParser() if wire.is_array else EventParser()
        self._arrived: collections.deque[Event] = collections.deque()
        self._given: list[Event] = []
        self._last: collections.deque[Event] = collections.deque()
        """Events that are recorded already, and yet to be handed out."""
        self._lock = threading.Lock()
        self._ended = False
        self._broken: ModelError | None = None
        self.response: Any = None
        to_agent = ticket.recorder.to_agent
        self._mapping = MappedEvents(to_agent.value) if to_agent.pattern else None
        self._mapped: collections.deque[Event] = collections.deque()
        self._send: Callable[[bytes], None] | None = None
        self._unsent: list[bytes] = []
        self._is_ending = False
        self._began = time.monotonic()

    def relay(self, send: Callable[[bytes], None]) -> Job[None]:
        """In place of `next`: hand the stream to `send` in the very bytes that came, unless it is mapped."""
        self._send = None if self._mapping else send
        try:
            while event := (yield from self.next()):
                if self._mapping:
                    send(event.encode())
        finally:
            self._send_on()

    def _send_on(self) -> None:
        if self._send and (data := b"".join(self._unsent)):
            self._send(data)
        self._unsent.clear()

    def next(self) -> Job[Event | None]:
        if self._mapping is None:
            return (yield from self._unmapped())
        while not self._mapped:
            event = yield from self._unmapped()
            self._mapped += self._mapping.add(event) if event else self._mapping.flush()
            if event is None:
                break
        return self._mapped.popleft() if self._mapped else None

    def _unmapped(self) -> Job[Event | None]:
        if self._last:
            return self._last.popleft()
        event = yield from self._next()
        if event and event.ends_answer:
            self._is_ending = True
            # A stream that breaks from here on has given its answer, and the record says that it broke.
            with contextlib.suppress(ModelError):
                while later := (yield from self._next()):
                    self._last.append(later)
        if event is None and self._broken:
            raise self._broken
        return event

    def _next(self) -> Job[Event | None]:
        while not self._arrived and not self._ended:
            if not self._is_ending:
                self._send_on()
            try:
                data = yield from self._wire.read()
            except ModelError as error:
                self._broken = error
                self._end({"end": "broken", "error": error.message, "hint": error.hint, "details": error.details})
                raise
            except asyncio.CancelledError:
                self._end({"end": "left", "cancelled_after": round(time.monotonic() - self._began, 3)})
                raise
            self._unsent.append(data)
            self._arrived.extend(self._parser.feed(data))
            if not data:
                self._end({"end": "closed"})
        if self._ended:
            return None
        event = self._arrived.popleft()
        if event.is_error:
            event = parse_event(event.name, self._wire.clean(event.text))
        self._given.append(event)
        if event.is_last and self._arrived and self._arrived[0].is_last:  # some servers close a stream twice
            self._last.append(self._arrived.popleft())
            self._given.append(self._last[-1])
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
            response = streamed_response(events, how)
            complete = closed and is_whole(events, response)
            self.response = record(self._ticket, response, complete=complete, status=self._wire.status)


class RecordedFeed:
    def __init__(self, response: dict[str, Any]) -> None:
        self.response = response
        self._events = iter(unpack(response[STREAM_KEY]))

    def next(self) -> Job[Event | None]:
        event, stream = next(self._events, None), self.response[STREAM_KEY]
        if event is None and stream["end"] == "broken":
            raise ModelError(stream["error"], stream["hint"], **stream["details"])
        if event is None and stream["end"] == "left":
            if type(seconds := stream.get("cancelled_after")) is float:
                yield until_cancelled(seconds)
            raise ReplayDivergence(
                "The step reads further into a model's stream than it did when it was recorded.",
                "Its code has changed; fork the run at this step to ask the model again.",
            )
        return event

    def close(self) -> None:
        pass
