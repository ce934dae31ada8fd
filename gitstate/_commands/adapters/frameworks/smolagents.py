"""smolagents: `Tool.__call__`, which a `CodeAgent`'s code goes through as well."""

from __future__ import annotations

import sys
from typing import Any

from .. import recorder
from ..calls import Call, covering
from ..patching import after_init, each_subclass, is_patched, patch, require


def install(module: Any) -> None:
    require(module.Tool, "__call__", "sanitize_inputs_outputs")
    agent, final_answer = module.MultiStepAgent, module.FinalAnswerTool.forward

    def is_internal(tool: Any) -> bool:
        return getattr(type(tool), "forward", None) is final_answer

    def describe(*args: Any, sanitize_inputs_outputs: bool = False, **kwargs: Any) -> Call | None:
        tool, *values = args
        if is_internal(tool):
            return None
        if len(values) == 1 and not kwargs and isinstance(values[0], dict) and set(values[0]) <= set(tool.inputs):
            values, kwargs = [], values[0]
        return _AgentTypeCall(tool, {**dict(zip(tool.inputs, values)), **kwargs}, sanitize_inputs_outputs)

    def announce(tool: Any) -> None:
        if is_patched(type(tool).__call__):
            recorder.announce(tool.name, internal=is_internal(tool))

    def announce_all(agent: Any) -> None:
        for tool in agent.tools.values():
            announce(tool)
        for name in agent.managed_agents:
            recorder.announce(name, internal=True)

    each_subclass(
        module.Tool, lambda kind: patch(kind, "__call__", lambda call: covering(call, describe, "smolagents"))
    )
    after_init(agent, announce_all)


class _AgentTypeCall(Call):
    """An agent asks for results wrapped as `AgentText` and the like. The record holds the value within."""

    def __init__(self, tool: Any, arguments: dict[str, Any], wrapped: bool) -> None:
        super().__init__(tool.name, arguments)
        self._output_type, self._wrapped = tool.output_type, wrapped

    def to_record(self, result: Any) -> Any:
        return result.to_raw() if self._wrapped and hasattr(type(result), "to_raw") else result

    def from_record(self, result: Any) -> Any:
        wrap = sys.modules["smolagents.agent_types"].handle_agent_output_types
        return wrap(result, self._output_type) if self._wrapped else result
