"""Finding, from inside a model or a tool, the task of a recorded thread that is calling it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from langchain_core.runnables.config import var_child_runnable_config

from gitstate._commands.adapters.patching import is_patched, marked
from gitstate._recording.recorder import Recorder
from gitstate._store.thread_tasks import Task
from gitstate.integrations.langgraph._calls import ALLOW_EFFECTS, Calls
from gitstate.integrations.langgraph._invocations import RUNTIME
from gitstate.integrations.langgraph._threads import Threads

FRESH = "gitstate_fresh"

_MARK = "_gitstate_thread_patch"


class Caller(NamedTuple):
    """A running task of a thread whose saver records calls."""

    threads: Threads
    configurable: dict[str, Any]

    @property
    def is_fresh(self) -> bool:
        return bool(self.configurable.get(FRESH))

    def open(self) -> tuple[Recorder, Calls]:
        """The task's recorder, and its invocation's calls. This may write to the disk."""
        given = self.configurable
        within = [[ns, str(id)] for ns, id in given["checkpoint_map"].items()]
        task = Task(str(given["__pregel_task_id"]), given["checkpoint_ns"], within)
        thread = self.threads.for_write(given["thread_id"], *within[0])
        calls = self.threads.calls_of(thread)
        attempt = getattr(getattr(given.get(RUNTIME), "execution_info", None), "node_attempt", 1)
        return calls.recorder(task, attempt, allow_effects=bool(given.get(ALLOW_EFFECTS))), calls


def current_caller() -> Caller | None:
    given = (var_child_runnable_config.get() or {}).get("configurable") or {}
    threads = getattr(given.get("__pregel_checkpointer"), "_threads", None)
    is_recorded = isinstance(threads, Threads) and threads.run_again is not None
    is_task = given.get("checkpoint_map") and "__pregel_task_id" in given and "thread_id" in given
    return Caller(threads, given) if threads and is_recorded and is_task else None


def wrap_method(owner: type, name: str, wrap: Callable[[Any], Any], *, unless: Any = None) -> None:
    """Replace a method, the class's own or inherited, once. `gitstate record` may have wrapped it too."""
    found = next((vars(base)[name] for base in owner.__mro__ if name in vars(base)), None)
    if callable(found) and found is not unless and getattr(found, _MARK, None) is not found:
        wrapper = wrap(found)
        setattr(wrapper, _MARK, wrapper)
        setattr(owner, name, marked(wrapper) if is_patched(found) else wrapper)
