"""Keeping what is in `configurable`, where people put keys, out of what is stored."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointMetadata, get_checkpoint_metadata

from gitstate._values.redaction import REDACTED, scrub

_SECRET_NAME = re.compile(r"(?i)key|token|secret|password|credential|auth(?!or(?!iz))")
_SHORTEST_SECRET = 8
_KEPT = ("run_id", "assistant_id", "graph_id")


def is_secret(name: str, value: Any) -> bool:
    return isinstance(value, str) and len(value) >= _SHORTEST_SECRET and bool(_SECRET_NAME.search(name))


def _secrets(config: RunnableConfig) -> list[str]:
    return [value for name, value in config["configurable"].items() if is_secret(name, value)]


def stored_metadata(config: RunnableConfig, metadata: CheckpointMetadata) -> dict[str, Any]:
    """The checkpoint's metadata and the config's. Other savers add all of `configurable` too."""
    configurable = config["configurable"]
    given: Mapping[str, Any] = config.get("metadata") or {}
    secrets = _secrets(config) if given else []
    safe: RunnableConfig = {
        # Some versions of LangChain copy `configurable` into the metadata.
        "metadata": {name: value for name, value in given.items() if not (type(value) is str and value in secrets)},
        "configurable": {name: configurable[name] for name in _KEPT if name in configurable},
    }
    return cast(dict[str, Any], get_checkpoint_metadata(safe, metadata))


def error_text(config: RunnableConfig, error: Any) -> Any:
    """A task's error as LangGraph stores it, less likely credentials: nobody chose to store those."""
    text = repr(error) if isinstance(error, BaseException) else error
    if not isinstance(text, str):
        return error
    for secret in _secrets(config):
        text = text.replace(secret, REDACTED)
    return scrub(text)
