"""Sharing and retention work on a store's files, so a connected store or a run's name will not do."""

from __future__ import annotations

from gitstate._errors import InvalidArgument
from gitstate._store.run import Run
from gitstate._store.store import Store
from gitstate._values.paths import brief


def require_local(given: object, kind: type[Run] | type[Store]) -> None:
    if not isinstance(given, kind):
        wanted = "gitstate.Store(path).open(name)" if kind is Run else "gitstate.Store(path)"
        raise InvalidArgument(f"{brief(given)} is not a {kind.__name__} on this machine.", f"Give {wanted}.")
