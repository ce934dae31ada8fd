"""Which tools gitstate can answer for, and the refusal to let any other run again unasked."""

from __future__ import annotations

import difflib
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from gitstate._commands.options import ALL, Options
from gitstate._commands.records import Record
from gitstate._errors import EffectBlocked
from gitstate._recording.protocols import read_answer
from gitstate._recording.protocols.messages import ToolCall, as_object, objects
from gitstate._values.paths import MISSING, brief
from gitstate._values.tagged import dumps

_CALL = '"(tool_?calls?|tool_?use|function_?call)"'
_ASKS = re.compile(rf"""{_CALL}\s*(:\s*\[?\s*\{{|,\s*"(id|name)")|"type"\s*:\s*{_CALL}""", re.IGNORECASE)
_NAME = re.compile(r'"name"\s*:\s*"([\w.-]{1,128})"')
_REACH = "There is no sandbox: even in a scratch copy, a tool can reach the network and files outside the folder."
_MCP_SERVERS = ("mcp_servers", "mcpServers")


class Coverage:
    """What the adapters have reported in this execution, and what the records show. A session has one."""

    def __init__(self, records: Sequence[Record] = ()) -> None:
        self.reported: set[str] = set()
        self.internal: set[str] = set()
        """A framework's own tools, such as a handoff, which only steer the agent."""
        self.has_unfit_adapter = False
        # A tool that an adapter reported then must be reported now. Only one that nobody reports is taken on trust.
        self._unreported = {
            str(record.fields.get("called", record.name))
            for record in records
            if record.kind == "tool" and not (record.is_uncovered or record.fields.get("reported"))
        }
        self._uncovered = dict.fromkeys(record.name for record in records if record.is_uncovered)

    def covers(self, name: str) -> bool:
        return name in self.reported or (name in self._unreported and not self.has_unfit_adapter)

    def check(self, asked: Sequence[ToolCall], options: Options) -> None:
        """Refuse an answer that would make the command run a tool that gitstate cannot stop."""
        allowed = {call.name for call in asked if self.covers(call.name) or options.may_run(call.name)} | self.internal
        if not (names := list(dict.fromkeys(call.name for call in asked if call.name not in allowed))):
            return
        listed, them = " and ".join(map(repr, names)), "it" if len(names) == 1 else "them"
        stubbed = f" So --stub-tool cannot answer for {them}." if any(name in options.stubs for name in names) else ""
        later = [name for name in self._uncovered if not (name in names or options.may_run(name) or self.covers(name))]
        others = f"The run's other uncovered tools need the same: {', '.join(later)}. " if later else ""
        raise EffectBlocked(
            f"The model asks for {listed}, which would really run: gitstate does not cover {them}.{stubbed} "
            "The command was stopped before it got that answer.",
            f"Allow that with --run-tools {shlex.quote(','.join(names))}, or cover {them} with @gitstate.tool. "
            f"{others}{_REACH}",
            call=names[0],
            tools=names,
        )


def asked_for(response: Any) -> list[ToolCall]:
    """With several choices or candidates, the command may follow any."""
    several = [{key: [each]} for key in ("choices", "candidates") for each in objects(response, key)]
    bodies = several if several[1:] else [response]
    return [call for body in bodies if (message := read_answer(body)) for call in message.tool_calls]


def may_ask_for(response: Any, *, is_model: bool) -> list[ToolCall]:
    """A request that names no model may fetch an answer too, as for a background response or an assistant's run."""
    if type(response) is not str and read_answer(response) is not None:
        return asked_for(response)
    return _asked_in_any_shape(response if is_model else as_object(response).get("required_action"))


def check_remote_tools(request: Any, options: Options) -> None:
    """Refuse to send a request that lets the model's server call an MCP server, where gitstate cannot stop it."""
    tools = objects(request, "tools")
    servers = [tool for tool in tools if tool.get("type") in ("mcp", "mcp_server")]
    servers += [each for part in (request, *tools) for key in _MCP_SERVERS for each in objects(part, key)]
    names = dict.fromkeys(str(server.get("server_label") or server.get("name") or "mcp") for server in servers)
    if refused := [name for name in names if not options.may_run(name)]:
        raise EffectBlocked(
            f"The request lets the model's server run the tools of {' and '.join(map(repr, refused))} over MCP, "
            "where gitstate cannot stop them. The command was stopped before it was sent.",
            f"Allow that with --run-tools {shlex.quote(','.join(refused))}.",
            call=refused[0],
            tools=refused,
        )


def _asked_in_any_shape(response: Any) -> list[ToolCall]:
    """For an answer in a protocol that gitstate cannot read, such as Ollama's: the tools that it seems to ask for."""
    text = response if type(response) is str else dumps(response).decode()
    if not (found := _ASKS.search(text)):
        return []
    return [ToolCall("", name, None) for name in _NAME.findall(text, found.start()) or _NAME.findall(text) or [ALL]]


def check_has_calls(run: str, records: Sequence[Record], command: Sequence[str], options: Options) -> None:
    """A command that was recorded with no call has probably reached its model, and run its tools, past the proxy."""
    if command and not records and ALL not in options.run_tools:
        raise EffectBlocked(
            f"Run {run!r} holds no call, so its command would do all that it does again, for real. It was not started.",
            "Record it again, with its base URL taken from OPENAI_BASE_URL or the like, or from a variable that "
            "--upstream names. To run it all the same, give --run-tools all.",
            call=ALL,
            tools=[ALL],
        )


def misspellings(records: Sequence[Record], options: Options) -> Iterator[str]:
    """A name that resembles no recorded one passes, since a fork may reach a tool that the run never did."""
    recorded = {record.name for record in records if record.kind == "tool"}
    for option, names in (("--run-tools", options.run_tools), ("--stub-tool", options.stubs)):
        for name in sorted({*names} - recorded - {ALL}):
            if close := difflib.get_close_matches(name, recorded, n=1, cutoff=0.75):
                yield f"{option} names {name!r}, which the run never called. Did you mean {close[0]!r}?"


def needs_check(options: Options) -> bool:
    return ALL not in options.run_tools or bool(options.stubs)


def needs_consent(name: str, reason: str, arguments: Any = MISSING, *, can_stub: bool = True) -> EffectBlocked:
    given = "" if arguments is MISSING else f" with {brief(arguments, 200)}"
    stub = f", or answer for it with --stub-tool {shlex.quote(name)}[=JSON]" if can_stub else ""
    return EffectBlocked(
        f"The tool {name!r} would run{given}, and {reason}. The command was stopped before it.",
        f"Allow that with --run-tools {shlex.quote(name)}{stub}. {_REACH}",
        call=name,
        tools=[name],
    )
