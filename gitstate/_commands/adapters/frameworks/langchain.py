"""LangChain, LangGraph and deepagents: `BaseTool.run` learns of the call, and the tool's own `_run` is answered."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import sys
from typing import TYPE_CHECKING, Any

from .. import recorder
from ..calls import Call, covering
from ..patching import after_init, each_subclass, is_patched, patch, require

if TYPE_CHECKING:
    from collections.abc import Iterator

_SEND, _SCRATCHPAD = "__pregel_send", "__pregel_scratchpad"
# Modules whose tools only run a subagent or another tool, or change the graph's state.
_INTERNAL = (
    "deepagents.middleware.subagents",
    "deepagents.middleware.summarization",
    "langchain.agents.middleware.todo",
    "langchain.agents.middleware.tool_search",
    "langgraph_supervisor.handoff",
    "langgraph_swarm.handoff",
)
# Modules whose `invoke` and `ainvoke` go through `run` or `arun`.
_LEADING_TO_RUN = {f"langchain_core.tools{part}" for part in ("", ".base", ".simple", ".structured")}
# A list that holds the call which `run` is making, until `_run` takes it.
_pending: contextvars.ContextVar[list[Any]] = contextvars.ContextVar("gitstate_langchain_call")
_interrupted: set[str | None] = set()


def install(module: Any) -> None:
    base = getattr(sys.modules.get("langchain_core.tools.base", module), "BaseTool")  # noqa: B009
    if is_patched(base.run):
        return
    require(base, "run", "tool_input")
    require(base, "arun", "tool_input")
    require(base, "_run")
    patch(base, "run", noting_run)
    patch(base, "arun", noting_arun)
    each_subclass(base, _cover_class)
    after_init(base, _announce_if_internal)


def install_tool_node(module: Any) -> None:
    """Only a tool in a `ToolNode` is sure to be run as a tool: a loop of the user's own may call its bare function.

    The recorder takes any other tool as covered if the recording shows that it was.
    """

    def announce(node: Any) -> None:
        for tool in node.tools_by_name.values():
            is_wrapped = all(is_patched(getattr(tool, method)) for method in ("run", "arun", "_run", "_arun"))
            if is_wrapped and {tool.invoke.__module__, tool.ainvoke.__module__} <= _LEADING_TO_RUN:
                recorder.announce(tool.name, internal=_is_internal(tool))

    after_init(module.ToolNode, announce)


def install_parsers(module: Any) -> None:
    """`with_structured_output` asks for its answer as a call of a tool that nothing runs."""

    def announce(parser: Any) -> None:
        for schema in getattr(parser, "tools", None) or [getattr(parser, "key_name", None)]:
            if schema is not None:
                recorder.announce(getattr(schema, "__name__", str(schema)), internal=True)

    if hasattr(module, "JsonOutputToolsParser"):
        after_init(module.JsonOutputToolsParser, announce)


def _cover_class(kind: type) -> None:
    for method in ("_run", "_arun"):
        patch(kind, method, lambda function: covering(function, _take_call, "langchain_core"))


def _announce_if_internal(tool: Any) -> None:
    if _is_internal(tool):
        recorder.announce(tool.name, internal=True)


def _is_internal(tool: Any) -> bool:
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    if function is None:  # a schema for structured output
        return type(tool).__module__ == "langchain_core.tools.structured"
    module = getattr(function, "__module__", None)
    if module == "deepagents.middleware.filesystem":
        middleware = inspect.getclosurevars(function).nonlocals.get("self")
        return type(getattr(middleware, "backend", None)).__name__ == "StateBackend"
    return module in _INTERNAL


@contextlib.contextmanager
def _calling(tool: Any, tool_input: Any, options: dict[str, Any]) -> Iterator[None]:
    token = _pending.set([(tool, tool_input, options.get("tool_call_id"))])
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # an abandoned coroutine is closed in another context
            _pending.reset(token)


def noting_run(run: Any) -> Any:
    @functools.wraps(run)
    def wrapper(self: Any, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        with _calling(self, tool_input, kwargs):
            return run(self, tool_input, *args, **kwargs)

    return wrapper


def noting_arun(arun: Any) -> Any:
    @functools.wraps(arun)
    async def wrapper(self: Any, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        with _calling(self, tool_input, kwargs):
            return await arun(self, tool_input, *args, **kwargs)

    return wrapper


def pending_call(tool: Any) -> Any:
    """The tool, its input and the call's id, once for each `run`. None for a tool that is part of the framework."""
    pending = _pending.get([])
    if not pending or pending[0][0] is not tool:
        return None
    found = pending.pop()
    return None if _is_internal(tool) else found


def _take_call(*args: Any, **_: Any) -> Call | None:
    found = pending_call(args[0])
    return GraphCall(*found) if found else None


def _from_model(tool: Any, tool_input: Any) -> dict[str, Any]:
    """The arguments without those that the graph injects, such as its state."""
    if not isinstance(tool_input, dict):
        return {"input": tool_input}
    if hasattr(tool, "_filter_injected_args"):
        return dict(tool._filter_injected_args(tool_input))
    schema = getattr(tool, "tool_call_schema", None)
    fields = getattr(schema, "model_fields", None) or getattr(schema, "__fields__", tool_input)
    return {name: value for name, value in tool_input.items() if name in fields}


class GraphCall(Call):
    """Within a graph, a tool may also write to the state's channels, and may interrupt to ask a person."""

    def __init__(self, tool: Any, tool_input: Any, call_id: str | None) -> None:
        super().__init__(tool.name, _from_model(tool, tool_input), call_id)
        self._has_artifact = getattr(tool, "response_format", None) == "content_and_artifact"
        self._config = getattr(sys.modules.get("langchain_core.runnables.config"), "var_child_runnable_config", None)
        self._options = ((self._config and self._config.get()) or {}).get("configurable") or {}
        self._writes: list[Any] = []
        self._resumed = self._options.get(_SCRATCHPAD) if call_id in _interrupted else None
        if self._resumed is not None:
            # The person's answers decide what the tool does, so a record serves only for the same answers.
            latest = self._resumed.get_null_resume(False)
            self.arguments["__resume__"] = [*self._resumed.resume, *([] if latest is None else [latest])]

    def prepare(self) -> None:
        send = self._options.get(_SEND)
        if send is not None and self._config is not None:

            def note_and_send(writes: Any) -> Any:
                self._writes += writes
                return send(writes)

            # `run` has given the tool a context of its own, so this ends with the call.
            self._config.set({**self._config.get(), "configurable": {**self._options, _SEND: note_and_send}})

    def changes(self, error: BaseException | None) -> Any:
        self._note_interrupt(error)
        return self._writes

    def apply(self, changes: Any, error: BaseException | None) -> None:
        self._note_interrupt(error)
        if self._resumed is not None:
            self._resumed.get_null_resume(True)
        if changes:
            self._options[_SEND](changes)

    def from_record(self, result: Any) -> Any:
        return (result, None) if self._has_artifact and not isinstance(result, tuple) else result

    def _note_interrupt(self, error: BaseException | None) -> None:
        if type(error).__name__ == "GraphInterrupt":
            _interrupted.add(self.call_id)
