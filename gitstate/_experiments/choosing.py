"""The agent that the arguments of `why` and `evaluate` describe."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

from gitstate._errors import InvalidArgument
from gitstate._experiments.agents import Agent
from gitstate._experiments.workflows import WorkflowAgent
from gitstate._values.paths import MISSING, brief
from gitstate._workflows.workflow import Workflow

Runnable: TypeAlias = "Workflow[...] | Sequence[str]"

_FOR_WORKFLOWS, _FOR_COMMANDS = ("deps", "executor"), ("run_tools", "masks")
_LISTS = ("run_tools", "stub_tools", "masks", "keep")


class AgentOptions(TypedDict, total=False):
    model: str | None
    """The model that gets the requests. By default, the run's own."""
    stub_tools: Collection[str] | Mapping[str, Any]
    """Tools that get their recorded result whatever the arguments; or, by tool, the result to give."""
    files: str | os.PathLike[str] | None
    keep: Sequence[str]
    deps: Any
    executor: Any
    run_tools: Collection[str]
    """The tools of a command that may really run, or "all"."""
    masks: Sequence[str]


def agent_of(agent: Runnable, options: AgentOptions) -> Agent:
    is_workflow = isinstance(agent, Workflow)
    if not is_workflow and not (isinstance(agent, list | tuple) and agent and all(type(w) is str for w in agent)):
        hint = 'Give a @gitstate.workflow, or a command as a list, such as ["python", "agent.py"].'
        raise InvalidArgument(f"{brief(agent)} is no agent.", hint)
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if unknown := next((name for name in given if name not in AgentOptions.__annotations__), None):
        raise TypeError(f"There is no option {unknown}=.")
    if other := next((name for name in (_FOR_COMMANDS if is_workflow else _FOR_WORKFLOWS) if name in given), None):
        raise InvalidArgument(f"{other}= is not for a {'workflow' if is_workflow else 'command'}.", "Leave it out.")
    given |= {name: [given[name]] for name in _LISTS if isinstance(given.get(name), str)}
    stubs = given.pop("stub_tools", ())
    given["stubs"] = stubs if isinstance(stubs, Mapping) else dict.fromkeys(stubs, MISSING)
    if isinstance(agent, Workflow):
        if "executor" in given and not callable(getattr(given["executor"], "submit", None)):
            raise InvalidArgument(f"executor= cannot be {brief(given['executor'])}.", "Give an object with submit().")
        return WorkflowAgent(workflow=agent, **given)
    from gitstate._commands.options import Options
    from gitstate._experiments.commands import CommandAgent

    folder = given.pop("files", None)
    return CommandAgent(agent, Options(folder=folder and os.fspath(folder), files=bool(folder), **given))
