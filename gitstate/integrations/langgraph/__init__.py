"""A LangGraph checkpointer: a thread is a run, and a checkpoint a commit."""

import importlib.util

if importlib.util.find_spec("langgraph") is None:
    raise ModuleNotFoundError(
        "The LangGraph checkpointer needs LangGraph, which is not installed. "
        "Install it with: pip install 'gitstate-store[langgraph]'",
        name="langgraph",
    )

from gitstate.integrations.langgraph._saver import GitStateSaver
from gitstate.integrations.langgraph._sqlite import import_sqlite

__all__ = ["GitStateSaver", "import_sqlite"]
