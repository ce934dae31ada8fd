"""OpenAI Agents: the `on_invoke_tool` of each `FunctionTool`, which includes the tools of MCP servers."""

from __future__ import annotations

import json
import types
from typing import Any

from .. import recorder
from ..calls import Call, covering
from ..memory import CallWithMemory
from ..patching import after_init, guarded, is_patched, require


def install(module: Any) -> None:
    kind = module.FunctionTool
    require(kind, "__init__", "name", "on_invoke_tool")
    assign, cover = kind.__setattr__, guarded(kind, _cover)

    def set_attribute(tool: Any, name: str, value: Any) -> None:
        assign(tool, name, value)
        if name in ("on_invoke_tool", "name", "_is_agent_tool") and "on_invoke_tool" in vars(tool):
            cover(tool)

    kind.__setattr__ = set_attribute


def install_handoffs(module: Any) -> None:
    after_init(module.Handoff, lambda handoff: recorder.announce(handoff.tool_name, internal=True))


def _cover(tool: Any) -> None:
    def describe(*args: Any) -> Call | None:
        context, text = args[-2:]
        if getattr(tool, "_is_agent_tool", False):
            return None
        try:
            arguments = json.loads(text or "{}")
        except ValueError:
            arguments = text
        name, call_id = getattr(context, "tool_name", tool.name), getattr(context, "tool_call_id", None)
        return CallWithMemory(name, arguments, call_id, getattr(context, "context", None))

    # The SDK's own invokers turn an exception into text for the model, and it checks their types. So the function
    # within them is the one to wrap.
    holder, attribute = tool, "on_invoke_tool"
    while True:
        function = getattr(holder, attribute)
        inner = [name for name in ("_invoke_tool_impl", "_invoke") if name in getattr(function, "__dict__", ())]
        if not inner or not type(function).__module__.startswith("agents."):
            break
        holder, attribute = function, inner[0]
    if not is_patched(function):
        bound = isinstance(function, types.MethodType)  # a copy of the tool binds its method anew
        wrapper = covering(function.__func__ if bound else function, describe, "agents", is_async=True)
        vars(holder)[attribute] = types.MethodType(wrapper, function.__self__) if bound else wrapper
    recorder.announce(tool.name, internal=vars(tool).get("_is_agent_tool", False))
