"""Finding the class that a record names. A run never says what gets executed, so nothing is imported for it."""

from __future__ import annotations

import functools
import sys
from typing import Any


def name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def short_name(name: str) -> str:
    return name.partition(":")[2].rpartition(".")[2]


def find(name: str) -> Any:
    """The loaded class of this name, or None."""
    module, _, qualified = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualified.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else search(module, qualified)


@functools.lru_cache(maxsize=256)
def search(module: str, qualified: str) -> Any:
    """A class that was defined in a function, or made from a generic one, is known only to its bases.

    This visits every class, so the answer is kept for the other values of one result.
    """
    classes: list[Any] = [object]
    seen: set[int] = set()
    found = None
    for kind in classes:
        children: list[type] = type.__subclasses__(kind)
        fresh = [child for child in children if id(child) not in seen]
        seen.update(map(id, fresh))
        classes += fresh
        if kind.__qualname__ == qualified and kind.__module__ == module and "_gitstate_copy" not in vars(kind):
            found = kind
    return found


def slots_of(kind: type) -> list[str]:
    declared = [vars(base).get("__slots__", ()) for base in kind.__mro__]
    names = [name for slots in declared for name in ([slots] if isinstance(slots, str) else slots)]
    return [name for name in names if name not in ("__dict__", "__weakref__")]


def is_inert(kind: Any) -> bool:
    """Whether an instance is no more than its attributes. These methods would act on what a record put in them."""
    acts = any(name in vars(base) for base in kind.__mro__ for name in ("__del__", "__call__", "__exit__"))
    return kind is not object and kind.__new__ is object.__new__ and not acts


class StandIn:
    """Takes the place of a value that cannot be rebuilt. It has the text and the numeric attributes of the original."""

    def __init__(self, name: str, text: str, representation: str, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _name=name, _text=text, _representation=representation)

    def __str__(self) -> str:
        return str(vars(self)["_text"])

    def __repr__(self) -> str:
        return str(vars(self)["_representation"])

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"This {vars(self).get('_name')} came from a gitstate record, which holds its text but not {name!r}. "
            "Have the tool return plain data, a dataclass or a pydantic model."
        )
