"""Joining the parts in which a stream spells out an object."""

from __future__ import annotations

from typing import Any

_GROWING = ("content", "refusal", "reasoning", "reasoning_content", "arguments", "text", "thinking", "partial_json")


class _Pieces(list[str]):
    """Text that is still arriving. Joining once at the end keeps a long stream linear."""


def absorb(whole: dict[str, Any], part: Any, skip: str = "") -> None:
    for key, value in part.items() if isinstance(part, dict) else ():
        if key == skip or value is None:
            continue
        if key in _GROWING and isinstance(value, str):
            if not isinstance(whole.get(key), _Pieces):
                whole[key] = _Pieces()
            whole[key].append(value)
        elif isinstance(value, dict):
            if not isinstance(whole.get(key), dict):
                whole[key] = {}
            absorb(whole[key], value)
        elif value != "" or key not in whole:
            whole[key] = value


def joined(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, dict):
        return {key: joined(item) for key, item in value.items()}
    return [joined(item) for item in value] if isinstance(value, list) else value
