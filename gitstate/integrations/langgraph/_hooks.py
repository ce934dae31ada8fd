"""Putting the recorder in the way of LangChain's models and tools. Outside a recorded thread they run as before."""

from __future__ import annotations

import functools

from gitstate._errors import InvalidArgument
from gitstate.integrations.langgraph._models import cover_models
from gitstate.integrations.langgraph._tools import cover_tools


@functools.cache
def install() -> None:
    try:
        cover_models()
        cover_tools()
    except (AttributeError, TypeError) as error:
        message = f"Calls cannot be recorded with this version of langchain-core: {error}."
        raise InvalidArgument(message, "Upgrade gitstate, or do without record_calls().") from error
