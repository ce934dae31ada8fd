"""Warning before a thread that came from elsewhere is read by a serializer that imports whatever it names."""

from __future__ import annotations

import warnings

from langgraph.checkpoint.serde.base import SerializerProtocol

from gitstate._storage.layout import RECEIVED
from gitstate._store.run import Run

_warned: set[str] = set()


def warn_if_foreign(run: Run, serde: SerializerProtocol) -> None:
    """Once for each run in a process."""
    inner = getattr(serde, "serde", serde)  # an encrypting serializer wraps another
    is_open = getattr(inner, "_allowed_msgpack_modules", None) is True or getattr(inner, "pickle_fallback", False)
    if is_open and (run.path / RECEIVED).exists() and str(run.path) not in _warned:
        warnings.warn(
            f"Thread {run.name!r} was pulled or imported, and reading a checkpoint imports and calls whatever it "
            "names. Unless you trust its sender, set LANGGRAPH_STRICT_MSGPACK=true, and leave pickle_fallback off.",
            UserWarning,
            stacklevel=2,
        )
        _warned.add(str(run.path))
