"""Pydantic AI: `call_tool` of each toolset that has tools of its own, under the name that the model was given."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib
from typing import Any

from .. import recorder
from ..calls import Call, covering
from ..memory import CallWithMemory
from ..patching import each_subclass, guarded, is_patched, patch, require

# These pass a call on, after any check of their own, or only parse the agent's output.
_NOT_LEAVES = {"WrapperToolset", "CombinedToolset", "DynamicToolset", "OutputToolset", "ExternalToolset"}
_RENAMING = {"PrefixedToolset", "RenamedToolset"}
# These add a tool that only reveals other tools.
_REVEALING = {"ToolSearchToolset", "DeferredCapabilityLoaderToolset"}
# The id of the call that a renaming toolset is passing on, and the name that it had there.
_renamed: contextvars.ContextVar[tuple[Any, str]] = contextvars.ContextVar("gitstate_pydantic_ai_name")


def install(module: Any) -> None:
    base = importlib.import_module("pydantic_ai.toolsets").AbstractToolset
    require(base, "call_tool", "name", "tool_args", "ctx", "tool")
    require(base, "get_tools", "ctx")
    announce = guarded(base, _announce)

    def listing(get_tools: Any) -> Any:
        @functools.wraps(get_tools)
        async def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
            tools = await get_tools(self, *args, **kwargs)
            announce(self, tools)
            return tools

        return wrapper

    def cover(kind: type) -> None:
        if kind is not base:
            patch(kind, "get_tools", listing)
            if _is_a(kind, _RENAMING):
                patch(kind, "call_tool", _keeping_name)
            elif not _is_a(kind, _NOT_LEAVES):
                patch(kind, "call_tool", lambda function: covering(function, _describe, "pydantic_ai"))

    each_subclass(base, cover)


def _is_a(kind: type, names: set[str]) -> bool:
    return any(base.__name__ in names and base.__module__.startswith("pydantic_ai.") for base in kind.__mro__)


def _announce(toolset: Any, tools: dict[str, Any]) -> None:
    kind = type(toolset)
    for name, tool in tools.items():
        if tool.tool_def.kind == "output":
            if _is_a(kind, {"OutputToolset"}) and not _runs_user_code(toolset.processors[name]):
                recorder.announce(name, internal=True)
        elif _is_a(kind, _REVEALING) and tool.toolset is toolset:
            recorder.announce(name, internal=True)
        elif tool.tool_def.kind != "external" and (_is_a(kind, _RENAMING) or not _is_a(kind, _NOT_LEAVES)):
            recorder.announce(name)


def _runs_user_code(processor: Any) -> bool:
    """An output function may do anything, so it needs consent like any tool, unless `@gitstate.tool` covers it."""
    schema = processor._function_schema
    return schema is not None and not is_patched(schema.function)


def _name_for_model(name: str, ctx: Any) -> str:
    call_id, outer = _renamed.get((None, name))
    return outer if call_id == ctx.tool_call_id else name


def _keeping_name(call_tool: Any) -> Any:
    @functools.wraps(call_tool)
    async def wrapper(self: Any, name: str, tool_args: Any, ctx: Any, tool: Any) -> Any:
        token = _renamed.set((ctx.tool_call_id, _name_for_model(name, ctx)))
        try:
            return await call_tool(self, name, tool_args, ctx, tool)
        finally:
            with contextlib.suppress(ValueError):  # an abandoned coroutine is closed in another context
                _renamed.reset(token)

    return wrapper


def _describe(self: Any, name: str, tool_args: Any, ctx: Any, *_: Any, **__: Any) -> Call:
    return CallWithMemory(_name_for_model(name, ctx), tool_args, ctx.tool_call_id, ctx.deps)
