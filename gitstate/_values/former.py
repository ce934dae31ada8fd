"""Values that release 1.0 wrote in another form. Its records match only when they are written that way again."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass
class Form:
    is_former: bool
    mattered: bool = False
    """Whether anything was written that has two forms."""


_form: contextvars.ContextVar[Form | None] = contextvars.ContextVar("gitstate_form", default=None)


def wants_former() -> bool:
    """Asked by whatever is about to write a value that has two forms."""
    if (form := _form.get()) is None:
        return False
    form.mattered = True
    return form.is_former


@contextlib.contextmanager
def writing(*, former: bool) -> Iterator[Form]:
    outer = _form.get()
    token = _form.set(form := Form(former or bool(outer and outer.is_former)))
    try:
        yield form
    finally:
        _form.reset(token)
        if outer and form.mattered:
            outer.mattered = True


def both_forms(make: Callable[[], T]) -> tuple[T, T]:
    """Today's and the former. `make` runs once, and they are one object, unless they may differ."""
    with writing(former=False) as form:
        value = make()
    if form.is_former or not form.mattered:
        return value, value
    with writing(former=True):
        return value, make()
