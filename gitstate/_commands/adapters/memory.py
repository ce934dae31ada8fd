"""What a tool changes in the object that an agent hands to all its tools: OpenAI's `context`, Pydantic AI's `deps`."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any

from .calls import Call
from .encoding import Encoder, TooLarge, attributes_of

_MOST_VALUES = 5_000
_endings = itertools.count(1)
# By object and attribute: the object, which keeps its id from being reused, and the latest ending applied to it.
_applied: dict[tuple[int, str], tuple[Any, int]] = {}


class CallWithMemory(Call):
    """Records the public attributes, or keys, that changed while the tool ran. No other is stored: it may be a key."""

    def __init__(self, name: str, arguments: Any, call_id: str | None, memory: Any) -> None:
        super().__init__(name, arguments, call_id)
        self._memory = memory
        self._before: dict[str, Any] = {}

    def prepare(self) -> None:
        self._before = self._encoded()

    def changes(self, error: BaseException | None) -> Any:
        members = _members(self._memory)
        changed = {name: members[name] for name, now in self._encoded().items() if now != self._before.get(name)}
        return {"order": next(_endings), "values": changed} if changed else None

    def apply(self, changes: Any, error: BaseException | None) -> None:
        memory = self._memory
        for name, value in changes["values"].items() if changes else ():
            # Parallel calls see each other's changes, so the one that ended last has the whole value.
            if name.startswith("_") or _applied.get((id(memory), name), (None, 0))[1] > changes["order"]:
                continue
            _applied[id(memory), name] = memory, changes["order"]
            held: Any = _members(memory).get(name)
            if type(held) is type(value) and isinstance(held, (list, dict, set)):
                held.clear()  # the agent may hold the same container under another name
                getattr(held, "extend" if isinstance(held, list) else "update")(value)
            elif isinstance(memory, dict):
                memory[name] = value
            else:
                setattr(memory, name, value)

    def _encoded(self) -> dict[str, Any]:
        found = {}
        for name, value in _members(self._memory).items():
            encoder = Encoder(most_values=_MOST_VALUES)
            with contextlib.suppress(TooLarge):
                encoded = encoder.encode(value)
                if not encoder.lost:
                    found[name] = encoded
        return found


def _members(memory: Any) -> dict[str, Any]:
    if isinstance(memory, list):
        return {"items": memory}
    members = dict(memory) if isinstance(memory, dict) else attributes_of(memory)
    return {name: value for name, value in members.items() if type(name) is str and not name.startswith("_")}
