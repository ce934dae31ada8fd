"""The variables that make a child process, and its own children, load the adapters."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

RECORDER, MODE = "GITSTATE_RECORDER", "GITSTATE_MODE"
_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
# A replay or a fork must not show up in the user's tracing service as one more real run.
NO_TRACE_EXPORT = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGFUSE_TRACING_ENABLED": "false",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


def child_environment(environ: Mapping[str, str], recorder: str, *, rerun: bool) -> dict[str, str]:
    """What to add to `environ` for a command whose tool routes are at the URL `recorder`."""
    paths = environ["PYTHONPATH"].split(os.pathsep) if environ.get("PYTHONPATH") else []
    return {
        RECORDER: recorder,
        MODE: "rerun" if rerun else "record",
        "PYTHONPATH": os.pathsep.join([_BOOT, *(path for path in paths if path != _BOOT)]),
        **(NO_TRACE_EXPORT if rerun else {}),
    }


def pass_to_mcp_servers(stdio: Any) -> None:
    """The MCP SDK gives a server only a few variables. Without these, `gitstate wrap-mcp` would see no recording."""
    if hasattr(stdio, "DEFAULT_INHERITED_ENV_VARS"):
        stdio.DEFAULT_INHERITED_ENV_VARS = [*stdio.DEFAULT_INHERITED_ENV_VARS, RECORDER, MODE]
