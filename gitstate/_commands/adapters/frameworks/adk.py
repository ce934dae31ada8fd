"""Google ADK: `run_async` of every tool, with what it does to the session's state and to the flow of control."""

from __future__ import annotations

import functools
from typing import Any

from .. import recorder
from ..calls import Call, covering
from ..encoding import CALL_ID, plain
from ..patching import each_subclass, guarded, is_patched, patch, require

# Modules whose tools only run a subagent, or steer the run.
_INTERNAL = {
    "google.adk.agents.llm.task._finish_task_tool",
    "google.adk.tools.agent_tool",
    "google.adk.tools.exit_loop_tool",
    "google.adk.tools.get_user_choice_tool",
    "google.adk.tools.load_artifacts_tool",
    "google.adk.tools.set_model_response_tool",
    "google.adk.tools.transfer_to_agent_tool",
}


def install(module: Any) -> None:
    base = module.BaseTool
    require(base, "run_async", "args", "tool_context")
    require(base, "process_llm_request")
    announce = guarded(base, _announce)

    def offering(process: Any) -> Any:
        @functools.wraps(process)
        async def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            announce(self)
            return await process(self, *args, **kwargs)

        return wrapper

    def cover(kind: type) -> None:
        patch(kind, "run_async", lambda function: covering(function, _describe, "google.adk"))
        patch(kind, "process_llm_request", offering)

    each_subclass(base, cover)


def _is_internal(tool: Any) -> bool:
    # A subclass that the user wrote is internal as long as it runs as its base does.
    functions = (type(tool).run_async, getattr(tool, "func", None))
    return any(getattr(function, "__module__", None) in _INTERNAL for function in functions)


def _announce(tool: Any) -> None:
    if is_patched(tool.run_async):
        recorder.announce(tool.name, internal=_is_internal(tool))


def _describe(tool: Any, *, args: dict[str, Any], tool_context: Any, **_: Any) -> Call | None:
    return None if _is_internal(tool) else _SessionCall(tool.name, args, tool_context)


class _SessionCall(Call):
    """A tool changes the session through its context's `actions`, which belong to this one call."""

    def __init__(self, name: str, args: dict[str, Any], context: Any) -> None:
        confirmation = getattr(context, "tool_confirmation", None)
        arguments = args if confirmation is None else {**args, "__confirmation__": confirmation}
        super().__init__(name, arguments, getattr(context, "function_call_id", None))
        self._context = context
        self._before: dict[str, Any] = {}

    def prepare(self) -> None:
        self._before = {name: plain(value) for name, value in self._actions().items()}

    def changes(self, error: BaseException | None) -> Any:
        changed = {name: value for name, value in self._actions().items() if plain(value) != self._before[name]}
        if "artifact_delta" in changed:
            recorder.notice(f"The tool {self.name} saved an artifact, which is not recorded.")
        return {name: _rekeyed(value, self.call_id, CALL_ID) for name, value in changed.items()}

    def apply(self, changes: Any, error: BaseException | None) -> None:
        for name, value in (changes or {}).items():
            if name == "state_delta":
                self._context.state.update(value)
            elif name != "artifact_delta":
                setattr(self._context.actions, name, _rekeyed(value, CALL_ID, self.call_id))

    def _actions(self) -> dict[str, Any]:
        if self._context is None:
            return {}
        self._context.state.has_delta()  # this notes changes within a list or dict that the tool read
        return dict(self._context.actions)


def _rekeyed(value: Any, old: str | None, new: str | None) -> Any:
    """Requests for confirmation and for credentials are filed under the call's id."""
    return {new if key == old else key: item for key, item in value.items()} if isinstance(value, dict) else value
