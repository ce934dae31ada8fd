"""Following a command's conversations: which tools each answer asked for, and when their steps are due.

Tools finish in any order. Their calls are written as they finish, and their steps wait for the order that was asked.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gitstate._recording.protocols import read_request
from gitstate._recording.protocols.messages import Message, ToolCall, ToolResult, as_object

_CONVERSATIONS = ("messages", "input", "contents")
_OPENING, _MOST_OPEN = 8, 1000
_LONGEST_COUNTED_ID = 12


@dataclass(eq=False)
class Ask:
    """One tool call that an answer asked for."""

    call: ToolCall
    turn: Turn
    was_reported: bool
    """Whether an adapter had named the tool by then."""
    has_begun: bool = False
    commit: Callable[[], None] | None = None
    """Set once the tool has finished."""


@dataclass(eq=False)
class Turn:
    conversation: int
    place: dict[str, Any]
    """The tools that the conversation runs inside, as its steps' meta has them."""
    asks: deque[Ask] = field(default_factory=deque)
    """Those without a step yet."""
    size: int = 0
    is_over: bool = False
    """Whether its steps have stopped waiting for each other."""


class Arrival(NamedTuple):
    """What a request says of the turn before it."""

    conversation: int
    is_new: bool
    results: list[tuple[Ask, ToolResult]]
    turn: Turn | None
    tools: list[str]
    """The names of the tools whose results it ends with."""


class Turns:
    """A session has one, and holds its lock around every use."""

    def __init__(self) -> None:
        self._open: list[Turn] = []
        self._numbers: dict[object, int] = {}
        self._count = 0
        self._claimed: set[int] = set()
        self._random_ids: set[str] = set()

    def receive(self, request: Any) -> Arrival:
        """A conversation is known by its opening, by the results that it carries, or by the answer that it names."""
        messages = read_request(request)
        pairs = _last_results(messages)
        system = "\n".join(message.text for message in messages[:_OPENING] if message.role in ("system", "developer"))
        task = next((message.text for message in messages if message.role == "user"), "")
        previous = as_object(request).get("previous_response_id")
        known = self._numbers.get(previous if isinstance(previous, str) else (hash(system), hash(task)))
        if known is None and any(message.role == "assistant" for message in messages):
            known = self._numbers.get(hash(task))
        turns = sorted(self._open, key=lambda turn: turn.conversation != known) if pairs else []
        # Conversations with one opening share a number, so where a result's id names its turn, no other is tried.
        own = known if self._random_ids.isdisjoint(result.id for _, result in pairs) else None
        fitting = ((turn, list(_carried(turn, pairs, turn.conversation == own))) for turn in turns)
        turn, results = next(((turn, results) for turn, results in fitting if results), (None, []))
        number = turn.conversation if turn else known or self._count + 1
        is_new, self._count = number > self._count, max(self._count, number)
        self._numbers[hash(system), hash(task)] = self._numbers[hash(task)] = number
        names = [result.name for _, result in pairs if result.name] or [ask.call.name for ask, _ in results]
        return Arrival(number, is_new, results, turn, names if messages and messages[-1].role != "assistant" else [])

    def answer(
        self, conversation: int, place: dict[str, Any], id: Any, asked: Sequence[ToolCall], reported: set[str]
    ) -> None:
        if isinstance(id, str):
            self._numbers[id] = conversation
        if asked:
            turn = Turn(conversation, place, size=len(asked))
            turn.asks.extend(Ask(call, turn, call.name in reported) for call in asked)
            self._open.append(turn)
            self._random_ids.update(call.id for call in asked if is_random_id(call.id))
        if len(self._open) > _MOST_OPEN:
            self.end(self._open[0])

    def claim(self, name: str, arguments: Any, call_id: str | None) -> Ask | None:
        """The ask behind a tool that is about to run. A framework may have converted its arguments or its name."""

        def likeness(ask: Ask) -> tuple[bool, ...]:
            call = ask.call
            return call.name == name, bool(call_id) and call.id == call_id, call.arguments == arguments

        alike = [ask for ask in self._due() if ask.call.name == name or _is_alias(ask.call, name, arguments, call_id)]
        if ask := max(alike, key=likeness, default=None):
            ask.has_begun = True
            self._claimed.add(_identity(ask.call.name, ask.call.arguments))
        self._claimed.add(_identity(name, arguments))
        return ask

    def was_claimed(self, ask: Ask) -> bool:
        """Conversations that ask for the same call cannot be told apart, so the tool of one stands for them all."""
        return ask.has_begun or _identity(ask.call.name, ask.call.arguments) in self._claimed

    def not_begun(self, name: str) -> int:
        """How many calls of this tool were asked for, and are yet to begin."""
        return sum(ask.call.name == name for ask in self._due())

    def finish(self, ask: Ask | None, commit: Callable[[], None]) -> None:
        if ask is None or ask.turn.is_over:
            commit()
            return
        ask.commit, asks = commit, ask.turn.asks
        while asks and (due := asks[0].commit):
            asks.popleft()
            due()
        if not asks:
            self.end(ask.turn)

    def end(self, turn: Turn) -> None:
        """The conversation has moved on, so no finished tool waits for an earlier one any longer."""
        if turn in self._open:
            self._open.remove(turn)
        self._stop_waiting(turn)

    def release(self, conversation: int | None = None) -> None:
        """Commit the finished tools that wait only for tools that never began: of a conversation, or all.

        Their turns stay open, since a request may yet carry the result of one that is uncovered.
        """
        for turn in [turn for turn in self._open if conversation in (None, turn.conversation)]:
            is_running = any(ask.has_begun and not ask.commit for ask in turn.asks)
            if conversation is None or (not is_running and any(ask.commit for ask in turn.asks)):
                self._stop_waiting(turn)

    def _stop_waiting(self, turn: Turn) -> None:
        if not turn.is_over:
            turn.is_over = True
            for ask in turn.asks:
                if ask.commit:
                    ask.commit()

    def _due(self) -> Iterator[Ask]:
        return (ask for turn in self._open if not turn.is_over for ask in turn.asks if not ask.has_begun)


def both_ends(request: Any) -> Any:
    """A request with only the opening and the last turn of its conversation, so a long one is as quick to read."""
    fields = as_object(request)
    key = next((key for key in _CONVERSATIONS if type(fields.get(key)) is list), "")
    items, last = fields.get(key, ()), _OPENING // 2
    while len(items) > _OPENING + last:
        roles = [message.role for message in read_request({**fields, key: items[-last:]})]
        if any(before != "assistant" == role for before, role in itertools.pairwise(roles)):
            return {**fields, key: items[:_OPENING] + items[-last:]}
        last *= 2
    return request


def is_random_id(id: str) -> bool:
    """A short one, such as "call_1", may come again in any turn."""
    return len(id) > _LONGEST_COUNTED_ID


def _identity(name: str, arguments: Any) -> int:
    return hash((name, repr(arguments)))


def _is_alias(asked: ToolCall, name: str, arguments: Any, call_id: str | None) -> bool:
    """Agents put a server's name before an MCP tool's, and CrewAI tells the model a name in snake case."""
    plain, plain_asked = ("".join(filter(str.isalnum, text.lower())) for text in (name, asked.name))
    same_call = asked.arguments == arguments or (bool(call_id) and asked.id == call_id)
    return plain == plain_asked or (same_call and plain_asked.endswith(plain))


def _last_results(messages: list[Message]) -> list[tuple[ToolCall | None, ToolResult]]:
    """The results since the model's last turn began, each with its call if the request holds that."""
    end = next((index for index in reversed(range(len(messages))) if messages[index].role == "assistant"), -1)
    start = end
    while start > 0 and messages[start - 1].role == "assistant":  # the Responses API has an item for each call
        start -= 1
    calls = [call for message in messages[max(start, 0) : end + 1] for call in message.tool_calls]
    pairs = []
    for result in (message.result for message in messages[end + 1 :] if message.result):
        by_id = (call for call in calls if result.id and call.id == result.id)
        call = next(by_id, None) or next((call for call in calls if call.name == result.name), None)
        if call:
            calls.remove(call)
        pairs.append((call, result))
    return pairs


def _carried(
    turn: Turn, pairs: list[tuple[ToolCall | None, ToolResult]], is_own: bool
) -> Iterator[tuple[Ask, ToolResult]]:
    """The results that answer this turn's asks. Servers may give no ids, or the same in every conversation."""

    def fits(asked: ToolCall, call: ToolCall | None, result: ToolResult) -> bool:
        is_equal = call is not None and (call.name, call.arguments) == (asked.name, asked.arguments)
        if asked.id and asked.id == result.id:
            return is_equal or (call is None and is_own) or is_random_id(asked.id)
        return is_own and (is_equal or (call is None and not asked.id and result.name == asked.name))

    left = list(pairs)
    for ask in turn.asks:
        found = [pair for pair in left if fits(ask.call, *pair)]
        if pair := min(found, key=lambda pair: pair[1].id != ask.call.id, default=None):
            left.remove(pair)
            yield ask, pair[1]
