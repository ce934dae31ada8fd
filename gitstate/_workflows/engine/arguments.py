"""Keeping a function from changing its caller's values.

A resume passes over steps and tools, so a change that one made to its arguments would be there only the first time.
"""

from __future__ import annotations

import copy
from typing import Any, TypeVar

T = TypeVar("T")


def private(value: T) -> T:
    """A deep copy, with its types, of a value that can be recorded."""
    try:
        return copy.deepcopy(value)
    except TypeError:  # it holds a read-only view, or a model with a client in a private field
        return _private_parts(value)  # type: ignore[no-any-return]


def _private_parts(value: Any) -> Any:
    if type(value) is dict:
        return {key: private(item) for key, item in value.items()}
    return type(value)(map(private, value)) if type(value) in (list, tuple) else value
