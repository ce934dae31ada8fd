"""CrewAI: a tool's own `_run` and `_arun`, or the function that `@tool` made it from."""

from __future__ import annotations

import inspect
import sys
from typing import Any

from .. import recorder
from ..calls import Call, covering
from ..decorator import named_arguments
from ..patching import after_init, each_subclass, is_patched, patch, require

# Modules whose tools only delegate to a coworker, or read what the crew was given.
_INTERNAL = ("crewai.tools.agent_tools.", "crewai.skills.")


def install(module: Any) -> None:
    base, from_function = module.BaseTool, module.Tool
    require(base, "_run")
    require(base, "to_structured_tool")

    def cover_method(method: Any) -> Any:
        return covering(method, lambda *args, **kwargs: _describe(args[0], method, args, kwargs), "crewai")

    def cover_class(kind: type) -> None:
        for name in ("_run", "_arun"):
            if getattr(kind, name, None) is not getattr(from_function, name, None):
                patch(kind, name, cover_method)

    def cover_tool(tool: Any) -> None:
        function = vars(tool).get("func")
        if isinstance(tool, from_function) and not is_patched(function):  # its `run` does not go through `_run`
            vars(tool)["func"] = covering(function, lambda *a, **k: _describe(tool, function, a, k), "crewai")
        if isinstance(tool, from_function) or is_patched(tool._run):
            recorder.announce(_name(tool), internal=_is_internal(tool))

    each_subclass(base, cover_class)
    after_init(base, cover_tool)


def _name(tool: Any) -> str:
    """The name as the model is given it."""
    sanitize = getattr(sys.modules.get("crewai.utilities.string_utils"), "sanitize_tool_name", str)
    return str(sanitize(tool.name))


def _is_internal(tool: Any) -> bool:
    return type(tool).__module__.startswith(_INTERNAL)


def _describe(tool: Any, function: Any, args: Any, kwargs: Any) -> Call | None:
    arguments = None if _is_internal(tool) else named_arguments(inspect.signature(function), args, kwargs)
    if arguments is None:
        return None
    return Call(_name(tool), {name: value for name, value in arguments.items() if value is not tool})
