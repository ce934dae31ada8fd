"""The messages of a LangGraph DeltaChannel, which is stored as a seed and the writes since, read as one list.

The channel's reducer is code that a reader does not have. This follows the rules of LangGraph's own reducers for
messages: a write appends, replaces the message with its id, or removes one.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from gitstate._values.paths import Path

SEED, WRITES, SNAPSHOT = "$seed", "$writes", "$snapshot"

_ROLES = ("user", "human", "assistant", "ai", "system", "developer")
_OVERWRITE, _REMOVE_ALL = "__overwrite__", "__remove_all__"


class Placed(NamedTuple):
    message: Any
    path: Path
    """Where it is stored, within the channel."""


class Reducer:
    """The messages that a channel's seed and writes have made so far."""

    def __init__(self, seed: Any, path: Path = ()) -> None:
        self._messages: dict[object, Placed] = {}
        self._is_evident = self._holds_other = False
        self.writes = 0
        """How many it has been given."""
        is_snapshot = type(seed) is dict and SNAPSHOT in seed
        self._update(*((seed[SNAPSHOT], (*path, SNAPSHOT)) if is_snapshot else (seed, path)))

    @property
    def messages(self) -> list[Placed] | None:
        """None unless the channel has held messages and nothing else."""
        return list(self._messages.values()) if self._is_evident and not self._holds_other else None

    def add(self, writes: Iterable[Any]) -> None:
        for write in writes:
            self._update(write, (WRITES, str(self.writes)))
            self.writes += 1

    def _update(self, value: Any, path: Path) -> None:
        if key := _overwriting(value):
            self._messages.clear()
            value, path = value[key], (*path, key)
        is_many = type(value) is list and not _is_pair(value)
        listed = [(item, (*path, str(index))) for index, item in enumerate(value)] if is_many else [(value, path)]
        for item, place in listed if value is not None else ():
            if (message := _as_message(item)) is None:
                self._holds_other = True
                return
            self._is_evident |= type(item) is not str
            id = message["id"] if type(message.get("id")) is str else place
            if message.get("type") != "remove":
                self._messages[id] = Placed(message, place)
            elif id == _REMOVE_ALL:
                self._messages.clear()
            else:
                self._messages.pop(id, None)


def delta_messages(channel: Any) -> list[Placed] | None:
    """None unless the stored value is a DeltaChannel that holds messages and nothing else."""
    if type(channel) is not dict:
        return None
    if type(channel.get(WRITES)) is not list:
        return Reducer(channel).messages if SNAPSHOT in channel else None
    reducer = Reducer(channel.get(SEED), (SEED,))
    reducer.add(channel[WRITES])
    return reducer.messages


def as_messages(channel: Any) -> Any:
    """The list of a DeltaChannel's messages; or the value as it is, if it is anything else."""
    found = delta_messages(channel)
    return channel if found is None else [placed.message for placed in found]


def earlier_form(placed: Placed, now: list[Placed], before: list[Placed]) -> Placed | None:
    """The same message in an earlier list. One written with no id has got one, if a snapshot holds it now."""
    id, content = placed.message.get("id"), placed.message["content"]
    if id and (same := next((old for old in before if old.message.get("id") == id), None)):
        return same
    if placed.path[0] == WRITES:
        return None
    known = {old.message.get("id") for old in before} - {None}
    alike = [new for new in now if new.message["content"] == content and new.message.get("id") not in known]
    unnamed = [old for old in before if old.message["content"] == content and not old.message.get("id")]
    return next((old for new, old in zip(alike, unnamed, strict=False) if new is placed), None)


def _overwriting(value: Any) -> str | None:
    """The key of the value that an `Overwrite` puts in place of all before it."""
    if type(value) is not dict:
        return None
    if "value" in value and (value.get("type") == _OVERWRITE or str(value.get("$class")).endswith(":Overwrite")):
        return "value"
    return _OVERWRITE if _OVERWRITE in value else None


def _as_message(item: Any) -> dict[str, Any] | None:
    """LangChain takes text, and a pair of a role and content, for a message too."""
    if type(item) is dict:
        return item if "content" in item and ("role" in item or "$model" in item) and _has_role(item) else None
    if _is_pair(item):
        return {"role": item[0], "content": item[1]}
    return {"role": "user", "content": item} if type(item) is str else None


def _is_pair(item: Any) -> bool:
    return type(item) is list and len(item) == 2 and item[0] in _ROLES


def _has_role(item: dict[str, Any]) -> bool:
    return "role" in item or ("type" in item and "additional_kwargs" in item)
