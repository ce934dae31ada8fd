"""Joining the parts in which a stream spells out an object."""

from __future__ import annotations

from typing import Any

_GROWING = frozenset(
    {"content", "refusal", "reasoning", "reasoning_content", "arguments", "text", "thinking", "partial_json"}
    | {"summary", "transcript", "data"}
)
_SPELLED = ("text", "thinking", "summary", "signature")
"""A list's item that has one of these may go on in the next chunk. Any other item arrives whole."""


class _Pieces(list[str]):
    """Text that is still arriving. Joining once at the end keeps a long stream linear."""


def absorb(whole: dict[str, Any], part: Any, skip: str = "") -> None:
    """Texts and lists grow, objects are joined key by key, and any other value replaces the last."""
    for key, value in part.items() if isinstance(part, dict) else ():
        if key == skip or value is None:
            continue
        held = whole.get(key)
        if key in _GROWING and isinstance(value, str):
            if type(held) is list:
                _extend(held, _blocks(value))
            elif isinstance(held, _Pieces):
                held.append(value)
            else:
                whole[key] = _Pieces([value])
        elif isinstance(value, list):
            if type(held) is not list:
                held = whole[key] = [] if not isinstance(held, _Pieces) else _started("".join(held))
            _extend(held, value)
        elif isinstance(value, dict):
            if not isinstance(held, dict):
                held = whole[key] = {}
            absorb(held, value)
        elif value != "" or key not in whole:
            whole[key] = value


def _blocks(text: str) -> list[Any]:
    """Mistral sends one message's content now as text and now as a list of blocks."""
    return [{"type": "text", "text": text}] if text else []


def _started(text: str) -> list[Any]:
    items: list[Any] = []
    _extend(items, _blocks(text))
    return items


def _extend(items: list[Any], more: list[Any]) -> None:
    for item in more:
        if not (isinstance(item, dict) and any(key in item for key in _SPELLED)):
            items.append(item)
            continue
        if not (items and _continues(items[-1], item)):
            items.append({})
        absorb(items[-1], item)


def _continues(last: Any, item: dict[str, Any]) -> bool:
    """A signature seals its block: text that is added to it would no longer be what the server signed."""
    if not isinstance(last, dict) or not any(key in last for key in _SPELLED):
        return False
    if last.get("signature") and any(item.get(key) for key in _SPELLED):
        return False
    return all(item[key] == last[key] for key in ("type", "index", "id") if item.get(key) is not None and key in last)


def joined(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, dict):
        return {key: joined(item) for key, item in value.items()}
    return [joined(item) for item in value] if isinstance(value, list) else value
